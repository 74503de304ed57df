"""YOLOv13's convolutional stages and fusion points."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from uavbench.models.layers import ConvNorm, SeparableConv


class DSBottleneck(nn.Module):
    """A 3x3 and a 7x7 separable convolution, with a shortcut."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = SeparableConv(channels, channels, 3)
        self.wide = SeparableConv(channels, channels, 7)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.wide(self.narrow(x))


class CrossStage(nn.Module):
    """Two projections of the input, one of them passed through `inner`, merged again."""

    def __init__(self, channels: int, hidden: int, inner: nn.Module) -> None:
        super().__init__()
        self.main = ConvNorm(channels, hidden)
        self.bypass = ConvNorm(channels, hidden)
        self.inner = inner
        self.merge = ConvNorm(2 * hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.inner(self.main(x)), self.bypass(x)], dim=1))


def dsc3k(channels: int, hidden: int | None = None) -> CrossStage:
    """Build DSC3k: a cross stage around two bottlenecks."""
    hidden = hidden or channels
    return CrossStage(channels, hidden, nn.Sequential(DSBottleneck(hidden), DSBottleneck(hidden)))


class SplitStage(nn.Module):
    """The C2f shell of DSC3k2 and C2f_AMSB: split in two, refine one half, merge all three."""

    def __init__(
        self, in_channels: int, out_channels: int, hidden: int, unit: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self.project = ConvNorm(in_channels, 2 * hidden)
        self.unit = unit(hidden)
        self.merge = ConvNorm(3 * hidden, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        halves = self.project(x)
        return self.merge(torch.cat([halves, self.unit(halves.chunk(2, dim=1)[1])], dim=1))


class Concat(nn.Module):
    """Joins two maps along their channels."""

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], dim=1)


class Tunnel(nn.Module):
    """FullPAD tunnel: adds HyperACE's features through a gate that starts shut."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        return x + self.gate * context
