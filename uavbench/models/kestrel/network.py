"""Kestrel: plain convolutions, a narrow neck, and a light form of YOLO's head at strides of one's choice."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from uavbench.detector import Detector, Target
from uavbench.models.attention_blocks import LevelAttention
from uavbench.models.box_losses import build_box_loss
from uavbench.models.kestrel.args import STRIDES, KestrelArgs
from uavbench.models.layers import ConvNorm, fold_layers, upsample
from uavbench.models.timm_backbone import TimmBackbone
from uavbench.models.yolo.head import BINS, BOX_CHANNELS, AnchorOutput, Head, Levels, class_layer
from uavbench.models.yolo.loss import detection_loss

# ReLU keeps no second copy of a map for the backward pass, and INT8 runtimes merge it into the convolution.
conv = partial(ConvNorm, activation=partial(nn.ReLU, inplace=True))
# A tensor of a list that has an entry for each level, from the finest.
_OF_A_LEVEL = re.compile(r"((?:neck|head)\.[a-z_]+)\.(\d+)\.(.+)")


@dataclass(frozen=True)
class Scale:
    """The widths and depths of one size of Kestrel. Each tuple has a value for each of `STRIDES`."""

    stem: int
    channels: tuple[int, ...]
    units: tuple[int, ...]
    neck: tuple[int, ...]


SCALES = {
    "n": Scale(stem=16, channels=(32, 64, 128, 256), units=(1, 2, 3, 2), neck=(32, 64, 96, 128)),
    "s": Scale(stem=24, channels=(48, 96, 224, 448), units=(1, 2, 4, 2), neck=(48, 96, 160, 224)),
}


class Residual(nn.Module):
    """Two 3x3 convolutions through half the width, with a shortcut. It starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = conv(channels, channels // 2, 3)
        self.widen = conv(channels // 2, channels, 3, activation=None)
        nn.init.zeros_(self.widen.norm.get_parameter("weight"))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.widen(self.narrow(x))


class Backbone(nn.Module):
    """From images to the maps at `strides`, which are the last of `STRIDES`."""

    def __init__(self, scale: Scale, strides: Sequence[int]) -> None:
        super().__init__()
        self.stem = conv(3, scale.stem, 3, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv(before, after, 3, stride=2), *(Residual(after) for _ in range(units)))
            for (before, after), units in zip(
                pairwise((scale.stem, *scale.channels)), scale.units, strict=True
            )
        )
        self.out_channels = scale.channels[-len(strides) :]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-len(self.out_channels) :]


class Neck(nn.Module):
    """A top-down pass of sums over all maps, and a bottom-up pass over the first `outputs` of them."""

    def __init__(self, in_channels: Sequence[int], widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(conv(*pair) for pair in zip(in_channels, widths, strict=True))
        self.narrow = nn.ModuleList(conv(coarse, fine) for fine, coarse in pairwise(widths))
        self.top_down = nn.ModuleList(conv(width, width, 3) for width in widths)
        self.down = nn.ModuleList(conv(*pair, 3, stride=2) for pair in pairwise(widths[:outputs]))
        self.bottom_up = nn.ModuleList(conv(width, width, 3) for width in widths[1:outputs])

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        maps = [lateral(x) for lateral, x in zip(self.lateral, features, strict=True)]
        maps[-1] = self.top_down[-1](maps[-1])
        for level in reversed(range(len(maps) - 1)):
            maps[level] = self.top_down[level](maps[level] + upsample(self.narrow[level](maps[level + 1])))
        outputs = [maps[0]]
        for down, bottom_up, x in zip(self.down, self.bottom_up, maps[1:], strict=False):
            outputs.append(bottom_up(x + down(outputs[-1])))
        return outputs


def _box_branch(channels: int) -> nn.Sequential:
    hidden = max(32, channels // 2)
    logits = nn.Conv2d(hidden, BOX_CHANNELS, 1)
    # The first boxes are about three cells wide. Flat logits would give fifteen, far from any small object.
    logits.bias = nn.Parameter(-0.5 * torch.arange(BINS).repeat(4))
    return nn.Sequential(conv(channels, hidden, 3), logits)


def _class_branch(channels: int, num_classes: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        conv(channels, channels, 3, groups=channels),
        conv(channels, channels),
        class_layer(channels, num_classes, stride),
    )


class Kestrel(Detector):
    """A backbone, the neck and the head."""

    def __init__(self, num_classes: int, args: KestrelArgs) -> None:
        super().__init__()
        scale, self.strides = SCALES[args.scale], args.head_strides
        finest = STRIDES.index(self.strides[0])
        self.backbone: Backbone | TimmBackbone
        if args.timm_name:
            self.backbone = TimmBackbone(args.timm_name, STRIDES[finest:], pretrained=args.pretrained)
        else:
            self.backbone = Backbone(scale, STRIDES[finest:])
        widths = scale.neck[finest:]
        self.neck = Neck(self.backbone.out_channels, widths, len(self.strides))
        levels = list(zip(widths, self.strides, strict=False))
        self.head = Head(
            [_box_branch(width) for width, _ in levels],
            [_class_branch(width, num_classes, stride) for width, stride in levels],
        )
        self.attention = LevelAttention(args.attention, widths[: len(self.strides)], self.strides)
        self.box_loss = build_box_loss(args.box_loss)
        # A box of twice the stride holds at least one anchor, wherever it lies.
        self.least_side = 2 * self.strides[0] if args.least_side else 0

    def forward(self, images: Tensor) -> Levels:
        return self.head(self.attention(self.neck(self.backbone(images))))

    def loss(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        levels = self(images)
        with torch.autocast(images.device.type, enabled=False):
            output = AnchorOutput.of(levels, self.strides)
            return detection_loss(output, targets, None, self.least_side, self.box_loss)

    def candidates(self, raw: Levels) -> tuple[Tensor, Tensor]:
        output = AnchorOutput.of(raw, self.strides)
        return output.boxes(), output.class_logits.sigmoid()

    def candidates_above(self, raw: Levels, conf: float) -> Iterator[tuple[Tensor, Tensor]]:
        # Few of the many anchors pass, and a box costs far more to decode than a score.
        output = AnchorOutput.of(raw, self.strides)
        for image, scores in enumerate(output.class_logits.sigmoid()):
            (anchors,) = (scores.amax(dim=1) > conf).nonzero(as_tuple=True)
            yield output.boxes_at(torch.full_like(anchors, image), anchors), scores[anchors]

    def deploy(self) -> None:
        fold_layers(self)

    def feature_layers(self) -> list[str]:
        return [f"head.classes.{level}.1" for level in range(len(self.strides))]

    def translate_weights(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Renumber the levels of a file whose finest stride is another. Those that we lack are left out."""
        theirs, ours = _lateral_count(tensors), _lateral_count(self.state_dict())
        if not theirs or not ours:
            return tensors
        renamed = {}
        for name, tensor in tensors.items():
            if not (match := _OF_A_LEVEL.fullmatch(name)):
                renamed[name] = tensor
            elif (level := int(match[2]) + ours - theirs) >= 0:
                renamed[f"{match[1]}.{level}.{match[3]}"] = tensor
        return renamed


def _lateral_count(names: Iterable[str]) -> int:
    """The neck has a lateral convolution for each stride from its finest to 32."""
    return len({name.split(".")[2] for name in names if name.startswith("neck.lateral.")})


def build(*, num_classes: int, **args: Any) -> Kestrel:
    """Build the network from the arguments of `KestrelArgs`."""
    return Kestrel(num_classes, KestrelArgs(**args))
