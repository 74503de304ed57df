"""The hybrid encoder: attention on the coarsest map, then fusion across scales."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.models.layers import ConvNorm, Pyramid, merge_point_branch, upsample
from uavbench.models.rtdetr.args import DetrArgs
from uavbench.models.rtdetr.attention import SelfAttention, at_least_float32, mlp
from uavbench.models.rtdetr.cgwt import CGD, WaveletUnit


class AIFI(nn.Module):
    """One post-norm transformer layer over a map's positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.attention_norm = SelfAttention(width), nn.LayerNorm(width)
        self.mlp, self.mlp_norm = mlp(width, 4 * width, width, activation=nn.GELU), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(2).transpose(1, 2)
        tokens = self.attention_norm(tokens + self.attention(tokens, _sine_positions(x)))
        tokens = self.mlp_norm(tokens + self.mlp(tokens))
        return tokens.transpose(1, 2).reshape(x.shape)


def _sine_positions(x: Tensor) -> Tensor:
    """(H * W, C): the sines and cosines of each token's row, then of its column."""
    _, channels, height, width = x.shape
    steps, rows, columns = (
        at_least_float32(torch.arange(n, device=x.device)) for n in (channels // 4, height, width)
    )
    angles = torch.cartesian_prod(rows, columns).view(-1, 2, 1) * 10_000 ** (-steps / len(steps))
    return torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(1).to(x.dtype)


class RepConv(nn.Module):
    """A 3x3 and a 1x1 convolution side by side, which fold into one."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.square = ConvNorm(channels, channels, 3, activation=None)
        self.point: ConvNorm | None = ConvNorm(channels, channels, activation=None)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.square(x) + self.point(x) if self.point else self.square(x))

    def fold(self) -> None:
        if self.point:
            self.square.fold()
            self.point.fold()
            merge_point_branch(self.square.conv, self.point.conv)
            self.point = None


class Fusion(nn.Module):
    """RepC3, or WTF when its units are wavelet units: merges two maps of `width` channels into one."""

    def __init__(self, width: int, hidden: int, unit: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.main, self.bypass = ConvNorm(2 * width, hidden), ConvNorm(2 * width, hidden)
        self.units = nn.Sequential(*(unit(hidden) for _ in range(3)))
        self.output = nn.Identity() if hidden == width else ConvNorm(hidden, width)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        x = torch.cat([first, second], dim=1)
        return self.output(self.units(self.main(x)) + self.bypass(x))


class Encoder(nn.Module):
    """AIFI on P5, then a top-down and a bottom-up pass."""

    def __init__(self, in_channels: tuple[int, ...], args: DetrArgs) -> None:
        super().__init__()
        width = args.width
        unit = partial(WaveletUnit, wavelet=args.wavelet) if args.wtf else RepConv
        fusion = partial(Fusion, width, width // 2 if args.is_light else width, unit)
        down = partial(CGD, width) if args.cgd else partial(ConvNorm, width, width, 3, stride=2)

        self.project3, self.project4, self.project5 = (
            ConvNorm(c, width, activation=None) for c in in_channels
        )
        self.aifi = AIFI(width)
        self.lateral5, self.top_down4 = ConvNorm(width, width), fusion()
        self.lateral4, self.top_down3 = ConvNorm(width, width), fusion()
        self.down4, self.bottom_up4 = down(), fusion()
        self.down5, self.bottom_up5 = down(), fusion()

    def forward(self, features: Pyramid) -> Pyramid:
        p3, p4, p5 = features
        p5 = self.lateral5(self.aifi(self.project5(p5)))
        p4 = self.lateral4(self.top_down4(upsample(p5), self.project4(p4)))
        p3 = self.top_down3(upsample(p4), self.project3(p3))
        p4 = self.bottom_up4(self.down4(p3), p4)
        return p3, p4, self.bottom_up5(self.down5(p4), p5)
