"""Faster convolutions for training on processors with AVX2 but no AVX-512, for any model.

There, oneDNN computes a wide kernel's weight gradient at a third of the speed of a matrix product, and has
no Winograd kernel. Both are written here as matrix products. The choice follows from shapes alone, never
from a stopwatch, so a run stays repeatable bit for bit. It takes a sixth off an epoch of RT-DETR-R50.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

CHUNK_VALUES = 2**20  # of unfolded patches at a time, which then stay in the processor's cache
MIN_CHANNELS = (32, 64)  # in and out, below which oneDNN is no slower
MIN_WINOGRAD_CHANNELS = 128
MIN_WINOGRAD_SIDE = 32

# F(4, 3) of Lavin and Gray (2016): 4 x 4 outputs from 6 x 6 inputs, with a quarter of the products.
_ONE_DIMENSIONAL = (
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ],
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
)
_FROM_INPUT, _FROM_KERNEL, _TO_OUTPUT = (
    torch.kron(matrix, matrix) for matrix in (torch.tensor(m, dtype=torch.float32) for m in _ONE_DIMENSIONAL)
)


def fast_convolutions(device: torch.device) -> AbstractContextManager[object]:
    """Within it, float32 convolutions take the faster forms wherever those pay."""
    pays = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return FastConvolutions() if pays else nullcontext()


class FastConvolutions(TorchFunctionMode):
    """Within it, each convolution takes a faster form if its shape has one."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7 and (form := _faster_form(*args)):  # as nn.Conv2d calls it
            x, weight, bias, stride, padding = args[:5]
            y = form.apply(x, weight, stride, padding)
            return y if bias is None else y + bias.view(-1, 1, 1)
        return func(*args, **(kwargs or {}))


def _faster_form(
    x: Tensor, weight: Tensor, _bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Any:
    outputs, inputs, *kernel = weight.shape
    is_plain = (x.ndim, x.dtype, dilation, groups) == (4, torch.float32, (1, 1), 1)
    if not (is_plain and isinstance(stride, tuple) and isinstance(padding, tuple) and weight.requires_grad):
        return None
    if kernel == [1, 1] or inputs < MIN_CHANNELS[0] or outputs < MIN_CHANNELS[1]:
        return None
    if torch.is_autocast_enabled("cpu"):
        return None
    fits_tiles = all(side >= MIN_WINOGRAD_SIDE and side % 4 == 0 for side in x.shape[2:])
    is_wide = min(inputs, outputs) >= MIN_WINOGRAD_CHANNELS
    is_same = (kernel, stride, padding) == ([3, 3], (1, 1), (1, 1))
    return _Winograd if is_same and is_wide and fits_tiles else _UnfoldedGradient


def _patches(x: Tensor, kernel: Any, stride: Any, padding: Any) -> Tensor:
    """(B, C, H, W) -> a (B, rows, columns, *kernel, C) view."""
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, padding[1], padding[1], padding[0], padding[0]))
    return padded.unfold(1, kernel[0], stride[0]).unfold(2, kernel[1], stride[1]).permute(0, 1, 2, 4, 5, 3)


class _UnfoldedGradient(torch.autograd.Function):
    """The usual convolution, whose weight gradient is the product of the output's and the input's patches."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = stride, padding
        return F.conv2d(x, weight, None, stride, padding)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        x, weight = ctx.saved_tensors
        outputs, inputs, *kernel = weight.shape
        patches, size = _patches(x, kernel, *ctx.geometry), weight[0].numel()
        # Two halves as a batch: a product this narrow is not spread over threads otherwise.
        halves = 2 - grad.shape[3] % 2
        total = weight.new_zeros(halves, outputs, size)
        rows = max(1, CHUNK_VALUES // (size * grad.shape[3]))
        for image_patches, image_grad in zip(patches, grad.permute(0, 2, 3, 1), strict=True):
            for some, their_grad in zip(image_patches.split(rows), image_grad.split(rows), strict=True):
                total.baddbmm_(their_grad.reshape(halves, -1, outputs).mT, some.reshape(halves, -1, size))
        wanted = [ctx.needs_input_grad[0], False, False]
        grad_x, _, _ = torch.ops.aten.convolution_backward(
            grad, x, weight, None, *ctx.geometry, (1, 1), False, (0, 0), 1, wanted
        )
        return grad_x, total.sum(0).view(outputs, *kernel, inputs).permute(0, 3, 1, 2), None, None


class _Winograd(torch.autograd.Function):
    """A 3x3 convolution that keeps the size, and both its gradients."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, _stride: Any, _padding: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _winograd(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight = ctx.saved_tensors
        outputs, inputs = weight.shape[:2]
        total = weight.new_zeros(36, outputs, inputs)
        for tiles, grad_tiles in zip(_tiles(x, 6), _tiles(grad, 4), strict=True):
            total.baddbmm_(_transformed(_TO_OUTPUT.T, grad_tiles).mT, _transformed(_FROM_INPUT, tiles))
        grad_weight = (_FROM_KERNEL.T @ total.flatten(1)).view(3, 3, outputs, inputs).permute(2, 3, 0, 1)
        return _winograd(grad, weight.flip(2, 3).transpose(0, 1)), grad_weight, None, None


def _tiles(x: Tensor, side: int) -> Tensor:
    """(B, C, H, W) -> (B, side, side, H/4, W/4, C)."""
    return _patches(x, (side, side), (4, 4), (side // 2 - 2,) * 2).permute(0, 3, 4, 1, 2, 5)


def _transformed(matrix: Tensor, tiles: Tensor) -> Tensor:
    """(side, side, ..., C) -> (36, tiles, C)."""
    return (matrix @ tiles.reshape(matrix.shape[1], -1)).view(36, -1, tiles.shape[-1])


def _winograd(x: Tensor, weight: Tensor) -> Tensor:
    (batch, _, height, width), outputs = x.shape, len(weight)
    kernels = _transformed(_FROM_KERNEL, weight.permute(2, 3, 1, 0))
    y = torch.empty(batch, outputs, height, width, memory_format=torch.channels_last)
    places = y.permute(0, 2, 3, 1).view(batch, height // 4, 4, width // 4, 4, outputs)
    for tiles, place in zip(_tiles(x, 6), places.permute(0, 2, 4, 1, 3, 5), strict=True):
        products = _transformed(_FROM_INPUT, tiles) @ kernels
        place.copy_((_TO_OUTPUT @ products.flatten(1)).view(place.shape))
    return y
