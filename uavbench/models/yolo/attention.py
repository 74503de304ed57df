"""Area attention and the A2C2f stage built from it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.models.layers import ConvNorm

HEAD_CHANNELS = 32


class AreaAttention(nn.Module):
    """Self-attention within each of `areas` equal runs of the row-by-row token sequence."""

    def __init__(self, channels: int, areas: int) -> None:
        super().__init__()
        self.areas = areas
        self.heads = channels // HEAD_CHANNELS
        self.query_key = ConvNorm(channels, 2 * channels, activation=None)
        self.value = ConvNorm(channels, channels, activation=None)
        self.position = ConvNorm(channels, channels, 5, groups=channels, activation=None)
        self.output = ConvNorm(channels, channels, activation=None)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        query, key = self.query_key(x).chunk(2, dim=1)
        value = self.value(x)
        attended = F.scaled_dot_product_attention(self._runs(query), self._runs(key), self._runs(value))
        attended = attended.transpose(1, 2).reshape(batch, height, width, channels).permute(0, 3, 1, 2)
        return self.output(attended + self.position(value))

    def _runs(self, x: Tensor) -> Tensor:
        """(B, C, H, W) -> (B * areas, heads, tokens, HEAD_CHANNELS)."""
        tokens = x.permute(0, 2, 3, 1).reshape(x.shape[0] * self.areas, -1, self.heads, HEAD_CHANNELS)
        return tokens.transpose(1, 2)


class AttentionBlock(nn.Module):
    """Area attention and an MLP, each with a shortcut."""

    def __init__(self, channels: int, areas: int) -> None:
        super().__init__()
        self.attention = AreaAttention(channels, areas)
        self.mlp = nn.Sequential(
            ConvNorm(channels, 2 * channels), ConvNorm(2 * channels, channels, activation=None)
        )
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.mlp(x)


class AttentionStage(nn.Module):
    """A2C2f: two pairs of attention blocks in series, with every step's output merged."""

    def __init__(self, channels: int, areas: int) -> None:
        super().__init__()
        hidden = channels // 2
        self.project = ConvNorm(channels, hidden)
        self.pairs = nn.ModuleList(
            nn.Sequential(AttentionBlock(hidden, areas), AttentionBlock(hidden, areas)) for _ in range(2)
        )
        self.merge = ConvNorm(3 * hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        steps = [self.project(x)]
        for pair in self.pairs:
            steps.append(pair(steps[-1]))
        return self.merge(torch.cat(steps, dim=1))
