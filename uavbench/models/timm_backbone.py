"""Any of timm's image classifiers as a backbone. Building one needs no network, and gives random weights."""

import copy
import importlib
import logging
import os
from collections.abc import Sequence
from itertools import pairwise
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from uavbench.errors import InputError, unknown


def _library() -> ModuleType:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    return importlib.import_module("timm")  # it takes seconds to import


def _features(name: str, **options: object) -> Any:
    timm = _library()
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise InputError(
            unknown("backbone", f"timm:{name}", ["timm:resnet18", "timm:mobilenetv4_conv_small"])
        )
    if tag and name not in (published := timm.list_pretrained(f"{architecture}.*")):
        raise InputError(unknown("backbone", f"timm:{name}", [f"timm:{own}" for own in published]))
    return timm.create_model(name, features_only=True, **options)


def published_weights(name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a backbone's pretrained tensors from the Hugging Face Hub or its cache, and timm's facts."""
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns that the classifier's own layers go unused
    body = _features(name, pretrained=True)
    return body.state_dict(), body.pretrained_cfg


class TimmBackbone(nn.Module):
    """From RGB in [0, 1] to the classifier's maps at the given strides."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, strides: Sequence[int], *, pretrained: bool) -> None:
        super().__init__()
        self.name, self.wants_pretrained = name, pretrained  # the run loads them, not the constructor
        self.body = _features(name)
        levels = self.body.feature_info
        last_at = {stride: index for index, stride in enumerate(levels.reduction())}
        if lacking := [stride for stride in strides if stride not in last_at]:
            raise InputError(f"timm:{name} gives no map at stride {lacking[0]}; choose another backbone")
        self.chosen = [last_at[stride] for stride in strides]
        self.out_channels: tuple[int, ...] = tuple(levels.channels()[index] for index in self.chosen)
        self.is_channels_last = getattr(self.body, "output_fmt", None) == "NHWC"  # as Swin's maps are
        config = self.body.pretrained_cfg
        self.register_buffer("mean", torch.tensor(config["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(config["std"]).view(3, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body((images - self.mean) / self.deviation)
        return [
            maps[index].permute(0, 3, 1, 2) if self.is_channels_last else maps[index] for index in self.chosen
        ]

    @torch.no_grad()
    def fold(self) -> None:
        """Merge each batch norm into the convolution that is declared just before it."""
        folded = copy.deepcopy(self.body)
        for parent in list(folded.modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                if not isinstance(conv, nn.Conv2d) or not isinstance(norm, nn.BatchNorm2d):
                    continue
                if conv.out_channels == norm.num_features:
                    setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm's may hold one
        # A network need not run its layers in the order in which it declares them.
        probe = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)).to(self.mean)
        pairs = zip(self.body(probe), folded(probe), strict=True)
        if all((before - after).abs().max() <= 1e-3 * before.abs().max() for before, after in pairs):
            self.body = folded
