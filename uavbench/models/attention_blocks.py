"""Stock attention blocks. Each keeps the shape of its (B, C, H, W) map, and starts as the identity.

The papers' gates are sigmoids, which would halve a pretrained map at the first step. Ours are twice a
sigmoid, and the layers that feed them start at zero.
"""

import math
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.models.layers import ConvNorm
from uavbench.models.switch_args import AttentionKind

LEAST_HIDDEN = 8  # channels; a narrower bottleneck can die at the start


def _gate(logits: Tensor) -> Tensor:
    return 2 * logits.sigmoid()


def _zeroed(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _channel_mlp(channels: int, reduction: int) -> nn.Sequential:
    hidden = max(LEAST_HIDDEN, channels // reduction)
    return nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), _zeroed(nn.Linear(hidden, channels)))


class SE(nn.Module):
    """Squeeze-and-excitation (Hu et al., 2018): weighs the channels by their means."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.excite = _channel_mlp(channels, reduction)

    def forward(self, x: Tensor) -> Tensor:
        return x * _gate(self.excite(x.mean(dim=(2, 3))))[:, :, None, None]


class CBAM(nn.Module):
    """The convolutional block attention module (Woo et al., 2018): weighs channels, and then positions."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.excite = _channel_mlp(channels, reduction)
        self.locate = _zeroed(nn.Conv2d(2, 1, 7, padding=3, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        by_channel = self.excite(x.mean(dim=(2, 3))) + self.excite(x.amax(dim=(2, 3)))
        x = x * _gate(by_channel)[:, :, None, None]
        return x * _gate(self.locate(torch.stack([x.mean(dim=1), x.amax(dim=1)], dim=1)))


class ECA(nn.Module):
    """Efficient channel attention (Wang et al., 2020): one convolution along the channels' means."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        size = int((math.log2(channels) + 1) / 2)
        kernel = size if size % 2 else size + 1
        self.mix = _zeroed(nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        means = x.mean(dim=(2, 3))[:, None]  # (B, 1, C)
        return x * _gate(self.mix(means))[:, 0, :, None, None]


class CoordinateAttention(nn.Module):
    """Coordinate attention (Hou et al., 2021): weighs each channel's rows and columns by their means."""

    def __init__(self, channels: int, reduction: int = 32) -> None:
        super().__init__()
        hidden = max(LEAST_HIDDEN, channels // reduction)
        self.squeeze = ConvNorm(channels, hidden, activation=None)
        self.by_row = _zeroed(nn.Conv2d(hidden, channels, 1))
        self.by_column = _zeroed(nn.Conv2d(hidden, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        means = torch.cat([x.mean(dim=3), x.mean(dim=2)], dim=2)[..., None]  # (B, C, H + W, 1)
        rows, columns = F.hardswish(self.squeeze(means)).split(list(x.shape[2:]), dim=2)
        return x * _gate(self.by_row(rows)) * _gate(self.by_column(columns)).transpose(2, 3)


BLOCKS = {"none": nn.Identity, "se": SE, "cbam": CBAM, "eca": ECA, "ca": CoordinateAttention}


class LevelAttention(nn.Module):
    """One block for each map of a pyramid. It is named after its level, such as `level3` at stride 8."""

    def __init__(self, kind: AttentionKind, channels: Iterable[int], strides: Iterable[int]) -> None:
        super().__init__()
        for width, stride in zip(channels, strides, strict=True):
            self.add_module(f"level{round(math.log2(stride))}", BLOCKS[kind](width))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [block(x) for block, x in zip(self.children(), maps, strict=True)]
