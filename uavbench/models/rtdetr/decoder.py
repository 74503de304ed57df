"""Query selection, and the layers that refine each query's box."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uavbench.models.layers import ConvNorm, Pyramid
from uavbench.models.rtdetr.args import DetrArgs
from uavbench.models.rtdetr.attention import (
    LEVELS,
    DeformableAttention,
    Grids,
    SelfAttention,
    at_least_float32,
    mlp,
)
from uavbench.models.rtdetr.denoising import Denoising


@dataclass(frozen=True)
class Prediction:
    """A box and class logits for each query."""

    boxes: Tensor  # (B, Q, 4), centred and in [0, 1]
    logits: Tensor  # (B, Q, C)

    def __getitem__(self, queries: slice) -> "Prediction":
        return Prediction(self.boxes[:, queries], self.logits[:, queries])


class Heads(nn.Module):
    """The layers that turn a query into class logits and a change of its box."""

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.classes = nn.Linear(width, num_classes)
        self.box = mlp(width, width, width, 4)
        # The prior of the paper's baseline. It equals the original RT-DETR's only at 80 classes.
        nn.init.constant_(self.classes.bias, -math.log(99) * num_classes / 80)
        for parameter in self.box[-1].parameters():
            nn.init.zeros_(parameter)


class DecoderLayer(nn.Module):
    """Self-attention, deformable attention and an MLP, each followed by a norm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.attention_norm = SelfAttention(width), nn.LayerNorm(width)
        self.sampling, self.sampling_norm = DeformableAttention(width), nn.LayerNorm(width)
        self.mlp, self.mlp_norm = mlp(width, 4 * width, width), nn.LayerNorm(width)

    def forward(
        self,
        x: Tensor,
        positions: Tensor,
        boxes: Tensor,
        memory: Tensor,
        grids: Grids,
        visible: Tensor | None,
    ) -> Tensor:
        x = self.attention_norm(x + self.attention(x, positions, visible))
        x = self.sampling_norm(x + self.sampling(x + positions, boxes, memory, grids))
        return self.mlp_norm(x + self.mlp(x))


class Decoder(nn.Module):
    """Chooses the queries among the encoder's tokens, and refines their boxes layer by layer."""

    def __init__(self, num_classes: int, args: DetrArgs) -> None:
        super().__init__()
        width, depth = args.width, args.depth
        self.queries = args.queries
        self.projections = nn.ModuleList(ConvNorm(width, width, activation=None) for _ in range(LEVELS))
        self.token_projection = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.selection_heads = Heads(width, num_classes)
        self.position = mlp(4, 2 * width, width)
        self.label_embedding = nn.Embedding(num_classes, width)
        first = DecoderLayer(width)
        self.layers = nn.ModuleList(copy.deepcopy(first) for _ in range(depth))
        self.heads = nn.ModuleList(Heads(width, num_classes) for _ in range(depth))
        for part in (self.projections, self.token_projection, self.position):
            for module in part.modules():
                if isinstance(module, nn.Conv2d | nn.Linear):
                    nn.init.xavier_uniform_(module.weight)

    def forward(
        self, features: Pyramid, denoising: Denoising | None = None
    ) -> tuple[Prediction, list[Prediction]]:
        """The selection's prediction, and each layer's in training or else the last layer's.

        Denoising slots come before the ordinary queries in the layers' predictions.
        """
        grids = [(x.shape[2], x.shape[3]) for x in features]
        levels = zip(self.projections, features, strict=True)
        memory = torch.cat([project(x).flatten(2).transpose(1, 2) for project, x in levels], dim=1)
        content, selection = self._select(memory, grids)
        # Outside training the gradient is wanted whole, for heat maps.
        content = content.detach() if self.training else content
        boxes, visible = selection.boxes.detach(), None
        if denoising:
            filled = denoising.filled.unsqueeze(-1)
            visible = denoising.visibility(content.shape[1])
            content = torch.cat([self.label_embedding(denoising.labels) * filled, content], dim=1)
            boxes = torch.cat([torch.where(filled, denoising.boxes.clamp(1e-6, 1 - 1e-6), 0.5), boxes], dim=1)

        predictions, previous = [], boxes
        for layer, heads in zip(self.layers, self.heads, strict=True):
            assert isinstance(heads, Heads)
            content = layer(content, self.position(boxes.to(content.dtype)), boxes, memory, grids, visible)
            change = heads.box(content)
            refined = (change + _logit(boxes)).sigmoid()
            if self.training:
                # The same values as `refined`, but the loss also reaches the layer before.
                predictions.append(Prediction((change + _logit(previous)).sigmoid(), heads.classes(content)))
            elif layer is self.layers[-1]:
                predictions.append(Prediction(refined, heads.classes(content)))
            previous, boxes = refined, refined.detach()
        return selection, predictions

    def _select(self, memory: Tensor, grids: Grids) -> tuple[Tensor, Prediction]:
        """The tokens most likely to be objects, and what they predict by themselves."""
        anchors = _anchors(grids, memory)
        valid = ((anchors > 0.01) & (anchors < 0.99)).all(dim=1, keepdim=True)
        tokens = self.token_projection(memory * valid)
        logits = self.selection_heads.classes(tokens)
        chosen = logits.amax(dim=-1).topk(min(self.queries, memory.shape[1]), dim=1).indices
        images = torch.arange(len(memory), device=memory.device)[:, None]
        content, start = tokens[images, chosen], torch.where(valid, anchors.logit(), torch.inf)[chosen]
        return content, Prediction(
            (self.selection_heads.box(content) + start).sigmoid(), logits[images, chosen]
        )


def _anchors(grids: Grids, like: Tensor) -> Tensor:
    """(N, 4): a centred box on every cell, whose size doubles with each level."""
    anchors = []
    for level, grid in enumerate(grids):
        ys, xs = ((at_least_float32(torch.arange(count, device=like.device)) + 0.5) / count for count in grid)
        centres = torch.cartesian_prod(ys, xs).flip(1)
        anchors.append(torch.cat([centres, torch.full_like(centres, 0.05 * 2**level)], dim=1))
    return torch.cat(anchors)


def _logit(x: Tensor) -> Tensor:
    return (x.clamp(min=1e-5) / (1 - x).clamp(min=1e-5)).log()
