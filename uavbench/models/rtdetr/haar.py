"""Faster forms of WTF's unit under Haar's wavelet, for inference. Both equal it exactly.

Each is made from the unit's (C, 1, 5, 5) spatial kernel, its (4C, 1, 5, 5) spectral kernel and the four
2x2 filters. A pixel's phase is its place in its 2x2 block, counted row by row.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.models.layers import convolution_of


def _even(x: Tensor) -> Tensor:
    height, width = x.shape[-2:]
    return F.pad(x, (0, width % 2, 0, height % 2)) if height % 2 or width % 2 else x


class Butterfly(nn.Module):
    """The bands stay apart, and are joined by sums and differences. The faster form on a CPU."""

    def __init__(self, spatial: Tensor, spectral: Tensor, filters: Tensor) -> None:
        super().__init__()
        channels = len(spatial)
        self.spatial = convolution_of(spatial, padding=2, groups=channels)
        self.bands = nn.ModuleList(
            nn.Sequential(
                convolution_of(analysis.repeat(channels, 1, 1, 1), stride=2, groups=channels),
                convolution_of(kernel / 2, padding=2, groups=channels),  # halved for the sums that follow
            )
            for analysis, kernel in zip(filters, spectral.chunk(4), strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        even = _even(x)
        ll, lh, hl, hh = (band(even) for band in self.bands)
        e, f, g, h = ll + lh, hl + hh, ll - lh, hl - hh
        rows = [torch.cat(pair, dim=1).permute(0, 2, 3, 1) for pair in ((e + f, e - f), (g + h, g - h))]
        filtered = torch.stack(rows, dim=2).view(batch, *even.shape[2:], channels).permute(0, 3, 1, 2)
        return self.spatial(x) + filtered[..., :height, :width]


class Polyphase(nn.Module):
    """Both branches as one convolution among each channel's four phases: the fewest kernels for a GPU."""

    def __init__(self, spatial: Tensor, spectral: Tensor, filters: Tensor) -> None:
        super().__init__()
        channels, by_phase = len(spatial), filters.flatten(1)
        kernel = torch.einsum("bp,bcij,bq->cpqij", by_phase, spectral.reshape(4, channels, 5, 5), by_phase)
        # A tap of the spatial kernel leads from one phase to another, some whole blocks away.
        for phase, row, column in itertools.product(range(4), range(5), range(5)):
            (down, below), (across, right) = (
                divmod(phase // 2 + row - 2, 2),
                divmod(phase % 2 + column - 2, 2),
            )
            kernel[:, phase, 2 * below + right, down + 2, across + 2] += spatial[:, 0, row, column]
        self.conv = convolution_of(kernel.flatten(0, 1), padding=2, groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        return F.pixel_shuffle(self.conv(F.pixel_unshuffle(_even(x), 2)), 2)[..., :height, :width]
