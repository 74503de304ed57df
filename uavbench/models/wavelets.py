"""Fixed two-dimensional wavelet transforms."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.catalog import Wavelet

# Low-pass taps in cross-correlation order.
LOW_PASS: dict[Wavelet, tuple[float, ...]] = {
    "haar": (math.sqrt(0.5), math.sqrt(0.5)),
    "sym2": (0.482962913145, 0.836516303737, 0.224143868042, -0.129409522551),
    "db4": (
        *(0.230377813309, 0.714846570553, 0.630880767930, -0.027983769417),
        *(-0.187034811719, 0.030841381836, 0.032883011667, -0.010597401785),
    ),
}


class HighBands(nn.Module):
    """The three detail bands of one decomposition level, with zero padding."""

    kernels: Tensor

    def __init__(self, wavelet: Wavelet, channels: int) -> None:
        super().__init__()
        low = torch.tensor(LOW_PASS[wavelet], dtype=torch.float64)
        high = low.flip(0) * (-1) ** torch.arange(len(low))
        bands = torch.stack([torch.outer(high, low), torch.outer(low, high), torch.outer(high, high)])
        kernels = bands.float().repeat_interleave(channels, dim=0).unsqueeze(1)
        self.register_buffer("kernels", kernels, persistent=False)
        self.channels = channels
        self.padding = len(low) // 2 - 1

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) -> (B, 3C, H/2, W/2): all of LH, then HL, then HH."""
        bands = [
            F.conv2d(x, kernel, stride=2, padding=self.padding, groups=self.channels)
            for kernel in self.kernels.chunk(3)
        ]
        return torch.cat(bands, dim=1)
