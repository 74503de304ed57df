"""ResNet-18-D, ResNet-50 and HGNetv2-L."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.models.layers import ConvNorm, Pyramid

_relu_conv = partial(ConvNorm, activation=nn.ReLU)
_plain_conv = partial(ConvNorm, activation=None)


class Backbone(nn.Module):
    """A stem and four stages, of which the last three give the pyramid."""

    def __init__(self, stem: nn.Module, stages: list[nn.Module], out_channels: tuple[int, int, int]) -> None:
        super().__init__()
        self.stem = stem
        self.stage2, self.stage3, self.stage4, self.stage5 = stages
        self.out_channels = out_channels

    def forward(self, images: Tensor) -> Pyramid:
        p3 = self.stage3(self.stage2(self.stem(images)))
        p4 = self.stage4(p3)
        return p3, p4, self.stage5(p4)


class Residual(nn.Module):
    """A ResNet block: the sum of a main path and a shortcut."""

    def __init__(self, main: list[nn.Module], shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.main = nn.Sequential(*main)
        self.shortcut = shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.main(x) + self.shortcut(x))


def resnet18(width: int) -> Backbone:
    """With a deep stem, and pooling in the strided shortcuts."""

    def block(
        in_channels: int, channels: int, stride: int = 1, shortcut: nn.Module | None = None
    ) -> Residual:
        return Residual(
            [_relu_conv(in_channels, channels, 3, stride=stride), _plain_conv(channels, channels, 3)],
            shortcut,
        )

    def stage(in_channels: int, channels: int, stride: int) -> nn.Module:
        shortcut = nn.Sequential(
            nn.AvgPool2d(2) if stride == 2 else nn.Identity(), _plain_conv(in_channels, channels)
        )
        return nn.Sequential(block(in_channels, channels, stride, shortcut), block(channels, channels))

    half = width // 2
    stem = nn.Sequential(
        _relu_conv(3, half, 3, stride=2),
        _relu_conv(half, half, 3),
        _relu_conv(half, width, 3),
        nn.MaxPool2d(3, 2, 1),
    )
    stages = [stage(width, width, 1), *(stage(factor * width, 2 * factor * width, 2) for factor in (1, 2, 4))]
    return Backbone(stem, stages, (2 * width, 4 * width, 8 * width))


def resnet50(width: int) -> Backbone:
    """As in CGWT-DETR's baseline: SiLU inside the blocks, and ReLU only after each sum."""

    def main(in_channels: int, inner: int, stride: int = 1) -> list[nn.Module]:
        return [
            ConvNorm(in_channels, inner),
            ConvNorm(inner, inner, 3, stride=stride),
            _plain_conv(inner, 4 * inner),
        ]

    def stage(in_channels: int, inner: int, blocks: int, stride: int) -> nn.Module:
        first = Residual(main(in_channels, inner, stride), _plain_conv(in_channels, 4 * inner, stride=stride))
        return nn.Sequential(first, *(Residual(main(4 * inner, inner)) for _ in range(blocks - 1)))

    stem = nn.Sequential(ConvNorm(3, width, 7, stride=2), nn.MaxPool2d(3, 2, 1))
    stages = [
        stage(width, width, blocks=3, stride=1),
        stage(4 * width, 2 * width, blocks=4, stride=2),
        stage(8 * width, 4 * width, blocks=6, stride=2),
        stage(16 * width, 8 * width, blocks=3, stride=2),
    ]
    return Backbone(stem, stages, (8 * width, 16 * width, 32 * width))


class HGStem(nn.Module):
    """The stem of HGNetv2, to stride 4."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(_relu_conv(3, 32, 3, stride=2), nn.ZeroPad2d((0, 1, 0, 1)))
        self.branch = nn.Sequential(_relu_conv(32, 16, 2), nn.ZeroPad2d((0, 1, 0, 1)), _relu_conv(16, 32, 2))
        self.merge = nn.Sequential(_relu_conv(64, 32, 3, stride=2), _relu_conv(32, 48))

    def forward(self, images: Tensor) -> Tensor:
        x = self.first(images)
        return self.merge(torch.cat([F.max_pool2d(x, 2, stride=1), self.branch(x)], dim=1))


class HGBlock(nn.Module):
    """Six units in series, with the input and every unit's output merged."""

    def __init__(self, in_channels: int, inner: int, out_channels: int, *, light: bool) -> None:
        super().__init__()

        def unit(channels: int) -> nn.Module:
            if light:
                return nn.Sequential(_plain_conv(channels, inner), _relu_conv(inner, inner, 5, groups=inner))
            return _relu_conv(channels, inner, 3)

        self.units = nn.ModuleList(unit(channels) for channels in (in_channels, *[inner] * 5))
        self.merge = nn.Sequential(
            _relu_conv(in_channels + 6 * inner, out_channels // 2),
            _relu_conv(out_channels // 2, out_channels),
        )
        self.is_residual = in_channels == out_channels

    def forward(self, x: Tensor) -> Tensor:
        steps = [x]
        for unit in self.units:
            steps.append(unit(steps[-1]))
        merged = self.merge(torch.cat(steps, dim=1))
        return x + merged if self.is_residual else merged


def hgnet_l() -> Backbone:
    """Build HGNetv2-L."""

    def stage(in_channels: int, inner: int, out_channels: int, blocks: int, *, light: bool) -> nn.Module:
        inputs = [in_channels, *[out_channels] * (blocks - 1)]
        return nn.Sequential(
            _plain_conv(in_channels, in_channels, 3, stride=2, groups=in_channels),
            *(HGBlock(channels, inner, out_channels, light=light) for channels in inputs),
        )

    stages = [
        HGBlock(48, 48, 128, light=False),
        stage(128, 96, 512, blocks=1, light=False),
        stage(512, 192, 1024, blocks=3, light=True),
        stage(1024, 384, 2048, blocks=1, light=True),
    ]
    return Backbone(HGStem(), stages, (512, 1024, 2048))
