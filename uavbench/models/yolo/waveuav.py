"""The four blocks of WaveUAV-YOLO. Equation numbers are the paper's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.models.layers import ConvNorm
from uavbench.models.wavelet_names import Wavelet
from uavbench.models.wavelets import FilterBank
from uavbench.models.yolo.args import FfmNorm


class WHFD(nn.Module):
    """Downsampling that keeps high-frequency detail and uses it to gate the strided convolution."""

    def __init__(self, in_channels: int, out_channels: int, wavelet: Wavelet, *, pointwise: bool) -> None:
        super().__init__()
        self.downsample = ConvNorm(in_channels, out_channels, 3, stride=2)
        self.wavelet = FilterBank(wavelet, in_channels)
        self.project = ConvNorm(3 * in_channels, out_channels)
        self.gate = nn.Sequential(
            nn.Conv2d(out_channels, out_channels, 3, padding=1, groups=out_channels, bias=not pointwise)
        )
        if pointwise:
            self.gate.append(nn.Conv2d(out_channels, out_channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        """(B, C_in, H, W) -> (B, C_out, H/2, W/2)."""
        spatial = self.downsample(x)  # Eq. 2
        edges = self.project(self.wavelet.high_bands(x))  # Eq. 3
        mask = self.gate(edges).sigmoid()  # Eq. 4
        return F.silu(spatial + spatial * mask + edges)  # Eq. 5


class AMSB(nn.Module):
    """The unit of C2f_AMSB: square and asymmetric kernels side by side, at full width."""

    def __init__(self, channels: int, *, square: bool, asymmetric: bool) -> None:
        super().__init__()
        self.project = ConvNorm(channels, channels)
        self.branches = nn.ModuleDict()
        if square:
            self.branches["square"] = ConvNorm(channels, channels, 3, groups=4)
        if asymmetric:
            self.branches["horizontal"] = ConvNorm(channels, channels, (1, 3), groups=channels)
            self.branches["vertical"] = ConvNorm(channels, channels, (3, 1), groups=channels)
        self.merge = ConvNorm(len(self.branches) * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        projected = self.project(x)
        return x + self.merge(torch.cat([branch(projected) for branch in self.branches.values()], 1))  # Eq. 6


class FFMConcat(nn.Module):
    """Concatenation with one learned, normalised weight for each of its `channels`."""

    def __init__(self, channels: int, norm: FfmNorm) -> None:
        super().__init__()
        self.norm = norm
        self.weight = nn.Parameter(torch.ones(channels))

    def channel_weights(self) -> Tensor:
        if self.norm == "softmax":
            return self.weight.softmax(dim=0)
        positive = self.weight.relu()
        return positive / ((positive.mean() if self.norm == "mean" else positive.sum()) + 1e-5)  # Eq. 7

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        features = torch.cat([first, second], dim=1)
        return features * self.channel_weights().to(features.dtype).view(-1, 1, 1)  # Eq. 8


class CSFMFusion(nn.Module):
    """The sum of a neck and a HyperACE feature, masked by channel and by position."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel_mlp = nn.Sequential(
            nn.Linear(channels, channels // 16, bias=False),
            nn.ReLU(),
            nn.Linear(channels // 16, channels, bias=False),
        )
        self.locate_low = nn.Conv2d(channels, 1, 1)
        self.locate_high = nn.Conv2d(channels, 1, 1, bias=False)
        self.merge = ConvNorm(channels, channels)

    def forward(self, low: Tensor, high: Tensor) -> Tensor:
        base = low + high
        by_channel = self.channel_mlp(base.mean(dim=(2, 3))).sigmoid()[:, :, None, None]  # Eq. 9
        by_position = (self.locate_low(low) + self.locate_high(high)).sigmoid()  # Eq. 10
        return self.merge(base * by_channel * by_position)  # Eq. 11
