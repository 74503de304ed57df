"""The two blocks of CGWT-DETR."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.models.layers import ConvNorm
from uavbench.models.wavelet_names import Wavelet
from uavbench.models.wavelets import FilterBank


class WaveletUnit(nn.Module):
    """The unit of WTF: one depthwise 5x5 on the map, and one on each of its four wavelet bands."""

    def __init__(self, channels: int, wavelet: Wavelet) -> None:
        super().__init__()
        self.wavelet = FilterBank(wavelet, channels)
        self.spatial = ScaledDepthwise(channels, scale=1.0)
        self.spectral = ScaledDepthwise(4 * channels, scale=0.1)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        even = F.pad(x, (0, width % 2, 0, height % 2)) if height % 2 or width % 2 else x
        filtered = self.wavelet.reconstruct(self.spectral(self.wavelet.bands(even)))
        return self.spatial(x) + filtered[..., :height, :width]


class ScaledDepthwise(nn.Conv2d):
    """A depthwise 5x5 with a learned scale for each channel."""

    def __init__(self, channels: int, scale: float) -> None:
        super().__init__(channels, channels, 5, padding=2, groups=channels, bias=False)
        self.scale = nn.Parameter(torch.full((channels,), scale))

    def forward(self, x: Tensor) -> Tensor:
        # Scaling the kernel is the same as scaling the map, and much less work.
        return F.conv2d(x, self.weight * self.scale.view(-1, 1, 1, 1), padding=2, groups=self.groups)


class CGD(nn.Module):
    """Context-guided downsampling: local and surrounding features, gated by their global mean."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        prelu = partial(nn.PReLU, channels)
        self.downsample = ConvNorm(channels, channels, 3, stride=2, activation=prelu)
        # A norm and PReLU on each half equals one on their concatenation, and can be folded.
        self.local = ConvNorm(channels, channels, 3, groups=channels, activation=prelu)
        self.surrounding = ConvNorm(channels, channels, 3, groups=channels, dilation=2, activation=prelu)
        self.join = nn.Conv2d(2 * channels, channels, 1, bias=False)
        self.gate = nn.Sequential(
            nn.Linear(channels, channels // 16), nn.ReLU(), nn.Linear(channels // 16, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) -> (B, C, H/2, W/2)."""
        x = self.downsample(x)
        joint = self.join(torch.cat([self.local(x), self.surrounding(x)], dim=1))  # Eq. 8
        return joint * self.gate(joint.mean(dim=(2, 3))).sigmoid()[:, :, None, None]  # Eq. 9 and 10
