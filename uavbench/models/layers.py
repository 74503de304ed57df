"""Convolution blocks that the networks share."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

Activation = Callable[[], nn.Module]
Pyramid = tuple[Tensor, Tensor, Tensor]  # strides 8, 16 and 32, called P3, P4 and P5


def batch_norm(channels: int) -> nn.BatchNorm2d:
    """Return a batch norm with YOLO's constants."""
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)


class ConvNorm(nn.Module):
    """Convolution, batch norm and activation. An odd kernel is padded to keep the size."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int | tuple[int, int] = 1,
        *,
        stride: int = 1,
        groups: int = 1,
        dilation: int = 1,
        activation: Activation | None = nn.SiLU,
    ) -> None:
        super().__init__()
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = (dilation * ((height - 1) // 2), dilation * ((width - 1) // 2))
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel, stride, padding, dilation, groups, bias=False
        )
        self.norm: nn.Module = batch_norm(out_channels)
        self.activation = activation() if activation else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))

    def fold(self) -> None:
        """Merge the batch norm into the convolution."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv = fuse_conv_bn_eval(self.conv, self.norm)
            self.norm = nn.Identity()


class SeparableConv(nn.Module):
    """DSConv: depthwise and pointwise convolutions, then one batch norm and SiLU.

    The norm is never folded, as in the official YOLOv13, whose fused parameter counts we reproduce.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel: int, *, stride: int = 1) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(
            in_channels, in_channels, kernel, stride, kernel // 2, groups=in_channels, bias=False
        )
        self.pointwise = nn.Conv2d(in_channels, out_channels, 1, bias=False)
        self.norm = batch_norm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.norm(self.pointwise(self.depthwise(x))))


@torch.no_grad()
def merge_point_branch(square: nn.Conv2d, point: nn.Conv2d) -> None:
    """Add a folded 1x1 convolution into the folded 3x3 one that runs beside it."""
    assert square.bias is not None
    assert point.bias is not None
    square.weight.add_(F.pad(point.weight, (1, 1, 1, 1)))
    square.bias.add_(point.bias)


def fold_layers(model: nn.Module) -> None:
    """Call `fold` on every layer that has one."""
    for module in list(model.eval().modules()):
        if callable(fold := getattr(module, "fold", None)):
            fold()


def upsample(x: Tensor) -> Tensor:
    """Double a map's height and width."""
    return F.interpolate(x, scale_factor=2.0, mode="nearest")
