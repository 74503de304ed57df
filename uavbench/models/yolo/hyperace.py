"""HyperACE: correlations across positions and scales through learned hyperedges."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.models.layers import ConvNorm, upsample
from uavbench.models.yolo.blocks import CrossStage, dsc3k

HEAD_CHANNELS = 16


class Hypergraph(nn.Module):
    """Hypergraph convolution with one vertex per position."""

    def __init__(self, channels: int, hyperedges: int) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(nn.init.xavier_uniform_(torch.empty(hyperedges, channels)))
        self.context = nn.Linear(2 * channels, hyperedges * channels)
        self.query = nn.Linear(channels, channels)
        self.dropout = nn.Dropout(0.1)
        self.edge = nn.Linear(channels, channels)
        self.vertex = nn.Linear(channels, channels)
        # The mean of the heads' scaled dot products is one dot product over all channels.
        self.scale = HEAD_CHANNELS**-0.5 / (channels // HEAD_CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        vertices = x.permute(0, 2, 3, 1).reshape(batch, -1, channels)
        summary = torch.cat([vertices.mean(dim=1), vertices.amax(dim=1)], dim=1)
        prototypes = self.prototypes + self.context(summary).view(batch, -1, channels)
        logits = self.query(vertices) @ prototypes.transpose(1, 2) * self.scale
        membership = self.dropout(logits).softmax(dim=1)  # over vertices: each hyperedge sums to 1
        edges = F.gelu(self.edge(membership.transpose(1, 2) @ vertices))
        vertices = vertices + F.gelu(self.vertex(membership @ edges))
        return vertices.view(batch, height, width, channels).permute(0, 3, 1, 2)


class HyperACE(nn.Module):
    """Fuses the three levels, and relates their positions through two hypergraphs."""

    def __init__(self, channels: int, hyperedges: int) -> None:
        super().__init__()
        hidden = channels // 2
        self.fuse = ConvNorm(4 * channels, channels)
        self.project = ConvNorm(channels, 3 * hidden)
        self.high_order1 = CrossStage(hidden, hidden, Hypergraph(hidden, hyperedges))
        self.high_order2 = CrossStage(hidden, hidden, Hypergraph(hidden, hyperedges))
        self.low_order = dsc3k(hidden, hidden // 2)
        self.merge = ConvNorm(5 * hidden, channels)

    def forward(self, p3: Tensor, p4: Tensor, p5: Tensor) -> Tensor:
        """Strides 8, 16 and 32 with C, C and 2C channels -> stride 16 with C."""
        fused = self.fuse(torch.cat([F.avg_pool2d(p3, 2), p4, upsample(p5)], dim=1))
        shortcut, high, low = self.project(fused).chunk(3, dim=1)
        parts = [shortcut, self.high_order1(high), low, self.low_order(low), self.high_order2(high)]
        return self.merge(torch.cat(parts, dim=1))
