"""Multi-head self-attention, deformable attention and the MLPs around them."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HEADS = 8
LEVELS = 3
POINTS = 4

Grids = list[tuple[int, int]]  # each level's rows and columns


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Return linear layers of these widths, with an activation between them."""
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def at_least_float32(x: Tensor) -> Tensor:
    """Positions need it: 16 bits cannot tell neighbouring pixels apart."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class SelfAttention(nn.Module):
    """Positions are added to queries and keys, but not to values."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        bound = math.sqrt(6 / (4 * width))  # Xavier's, for the three matrices stacked
        for projection in (self.query, self.key, self.value):
            nn.init.uniform_(projection.weight, -bound, bound)
            nn.init.zeros_(projection.bias)
        nn.init.zeros_(self.output.bias)

    def forward(self, tokens: Tensor, positions: Tensor, visible: Tensor | None = None) -> Tensor:
        placed = tokens + positions
        query, key, value = (
            x.unflatten(2, (HEADS, -1)).transpose(1, 2)
            for x in (self.query(placed), self.key(placed), self.value(tokens))
        )
        return self.output(
            F.scaled_dot_product_attention(query, key, value, visible).transpose(1, 2).flatten(2)
        )


class DeformableAttention(nn.Module):
    """Each head of a query reads a few learned points of every level, placed relative to the query's box."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.offsets = nn.Linear(width, HEADS * LEVELS * POINTS * 2)
        self.weights = nn.Linear(width, HEADS * LEVELS * POINTS)
        self.value, self.output = nn.Linear(width, width), nn.Linear(width, width)
        for tensor in (self.offsets.weight, *self.weights.parameters(), self.value.bias, self.output.bias):
            nn.init.zeros_(tensor)
        nn.init.xavier_uniform_(self.value.weight)
        nn.init.xavier_uniform_(self.output.weight)
        # Each head starts by looking along its own direction, at distances 1 to POINTS.
        angles = torch.arange(HEADS) * (2 * math.pi / HEADS)
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], dim=1), p=math.inf, dim=1)
        steps = directions[:, None, None] * torch.arange(1, POINTS + 1)[:, None]
        self.offsets.bias = nn.Parameter(steps.repeat(1, LEVELS, 1, 1).flatten())

    def forward(self, queries: Tensor, boxes: Tensor, memory: Tensor, grids: Grids) -> Tensor:
        """(B, Q, D) queries, their (B, Q, 4) centred boxes in [0, 1], and (B, N, D) memory -> (B, Q, D)."""
        batch, count, width = queries.shape
        centres, sizes = boxes[:, :, None, None, None].chunk(2, dim=-1)
        offsets = self.offsets(queries).view(batch, count, HEADS, LEVELS, POINTS, 2)
        places = (2 * (centres + offsets * sizes / (2 * POINTS)) - 1).transpose(1, 2).flatten(0, 1)
        weights = self.weights(queries).view(batch, count, HEADS, -1).to(places.dtype).softmax(dim=-1)
        weights = weights.transpose(1, 2).reshape(batch * HEADS, 1, count, LEVELS * POINTS)

        values = (
            self.value(memory).to(places.dtype).transpose(1, 2).reshape(batch * HEADS, width // HEADS, -1)
        )
        maps = values.split([rows * columns for rows, columns in grids], dim=2)
        samples = [
            F.grid_sample(maps[level].unflatten(2, grid), places[:, :, level], align_corners=False)
            for level, grid in enumerate(grids)
        ]
        attended = (torch.cat(samples, dim=-1) * weights).sum(dim=-1)
        return self.output(attended.view(batch, width, count).transpose(1, 2).to(queries.dtype))
