"""Fixed two-dimensional wavelet transforms."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.models.wavelet_names import Wavelet

# Low-pass taps in cross-correlation order.
LOW_PASS: dict[Wavelet, tuple[float, ...]] = {
    "haar": (math.sqrt(0.5), math.sqrt(0.5)),
    "sym2": (0.482962913145, 0.836516303737, 0.224143868042, -0.129409522551),
    "db3": (0.33267055295, 0.80689150931, 0.45987750212, -0.13501102001, -0.08544127388, 0.03522629189),
    "db4": (
        *(0.230377813309, 0.714846570553, 0.630880767930, -0.027983769417),
        *(-0.187034811719, 0.030841381836, 0.032883011667, -0.010597401785),
    ),
}


class FilterBank(nn.Module):
    """One level of a wavelet transform of each channel, with zero padding. The filters are constants.

    Bands are stacked band by band, as LL, LH, HL, HH. Each is its own depthwise convolution, since that
    is the grouping that CPU and GPU libraries have fast kernels for.
    """

    kernels: Tensor

    def __init__(self, wavelet: Wavelet, channels: int) -> None:
        super().__init__()
        low = torch.tensor(LOW_PASS[wavelet], dtype=torch.float64)
        high = low.flip(0) * (-1) ** torch.arange(len(low))
        bands = torch.stack([torch.outer(down, across) for across in (low, high) for down in (low, high)])
        kernels = bands.float().repeat_interleave(channels, dim=0).unsqueeze(1)
        self.register_buffer("kernels", kernels, persistent=False)
        self.channels = channels
        self.padding = len(low) // 2 - 1

    def bands(self, x: Tensor) -> Tensor:
        """(B, C, H, W) -> (B, 4C, H/2, W/2), for even H and W."""
        return self._analyse(x, self.kernels.chunk(4))

    def high_bands(self, x: Tensor) -> Tensor:
        """(B, C, H, W) -> (B, 3C, H/2, W/2): `bands` without LL."""
        return self._analyse(x, self.kernels.chunk(4)[1:])

    def reconstruct(self, bands: Tensor) -> Tensor:
        """The inverse of `bands`: exact for Haar, and for longer filters away from the border."""
        first, *rest = (
            F.conv_transpose2d(band, kernel, stride=2, padding=self.padding, groups=self.channels)
            for band, kernel in zip(bands.chunk(4, dim=1), self.kernels.chunk(4), strict=True)
        )
        return sum(rest, start=first)

    def _analyse(self, x: Tensor, kernels: tuple[Tensor, ...]) -> Tensor:
        bands = [
            F.conv2d(x, kernel, stride=2, padding=self.padding, groups=self.channels) for kernel in kernels
        ]
        return torch.cat(bands, dim=1)
