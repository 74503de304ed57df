"""Kestrel's own properties, and recipes that follow the data. test_contract.py covers the rest."""

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from test_contract import batch, build

from uavbench.config.catalog import resolve_model
from uavbench.config.schema import Recipe
from uavbench.data.dataset import Sample
from uavbench.data.fitting import fitted
from uavbench.detector import Target
from uavbench.errors import InputError
from uavbench.util.decoding import select

FOLLOWING = Recipe(image_size="by-objects", crop_size="auto", augment={"turns": "auto"})


@pytest.mark.parametrize(("name", "millions"), [("kestrel-n", 3), ("kestrel-s", 9)])
def test_sizes(name, millions):
    assert round(sum(tensor.numel() for tensor in build(name, {}).parameters()) / 1e6) == millions


@pytest.mark.parametrize("strides", [[4], [4, 8, 16], [4, 8, 16, 32], [16, 32]], ids=str)
def test_the_head_has_the_strides_asked_for_and_every_parameter_learns(strides):
    model, (images, targets) = build("kestrel-n", {"strides": strides}), batch()
    assert [scores.shape[2:] for _, scores in model(images)] == [(64 // s, 96 // s) for s in strides]
    sum(model.loss(images, targets).values()).backward()
    assert [name for name, tensor in model.named_parameters() if tensor.grad is None] == []


@pytest.mark.parametrize("strides", [[], [4, 16], [16, 8], [2, 4], [8, 8]], ids=str)
def test_other_strides_are_refused(strides):
    with pytest.raises(ValidationError, match="neighbours among 4, 8, 16 and 32"):
        resolve_model("kestrel-n", {"strides": strides})


@pytest.mark.parametrize("least_side", [False, True])
def test_an_object_between_the_anchors_is_learnt_only_with_a_least_side(least_side):
    model = build("kestrel-n", {"least_side": least_side, "strides": [8, 16, 32]})
    speck = Target(torch.tensor([[28.5, 28.5, 31.5, 31.5]]), torch.tensor([0]))
    assert (model.loss(batch()[0], [speck] * 2)["box"] > 0) == least_side


@pytest.mark.parametrize("share", [0, 0.1, 1])
@torch.no_grad()
def test_decoding_only_what_passes_gives_the_same_detections(share):
    model = build("kestrel-n", {})
    raw = model(batch()[0])
    boxes, scores = model.candidates(raw)
    limits = {"conf": scores.quantile(1 - share).item(), "iou": 0.6, "max_det": 300}
    for image, found in enumerate(model.decode(raw, **limits)):
        expected = select(boxes[image], scores[image], "nms", **limits)
        assert bool(len(found.labels)) == bool(share)
        torch.testing.assert_close(vars(found), vars(expected))


def frames(width, height, *sides):
    xyxy = np.array([[0, 0, *own] for own in sides], float).reshape(-1, 4)
    return [Sample("a", None, width, height, xyxy, np.zeros(len(sides), int), np.zeros(len(sides), bool))] * 3


@pytest.mark.parametrize(
    ("samples", "size", "crop", "turns"),
    [
        (frames(1920, 1080, (8, 20), (10, 22)), "1280x736", "512", False),  # tiny and upright
        (frames(1920, 1080, (48, 48)), "960x544", "384", True),
        (frames(1920, 1080, (100, 200), (200, 100)), "640x384", "256", True),  # large, in any direction
        (frames(320, 256, (6, 6)), "320x256", "128", True),  # never enlarged
        (frames(800, 400, (700, 380)), "640x320", "640x320", False),  # too large for a crop
    ],
)
def test_a_recipe_follows_the_objects(samples, size, crop, turns):
    recipe = fitted(FOLLOWING, samples)
    assert (str(recipe.size), str(recipe.crop), recipe.augment.turns) == (size, crop, turns)
    assert recipe.left_to_data() == []


def test_a_recipe_cannot_follow_data_without_objects():
    with pytest.raises(InputError, match="train split has no objects"):
        fitted(FOLLOWING, frames(640, 480))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_size": "640x384", "crop_size": 416}, "does not fit into image_size 640x384"),
        ({"crop_size": 256, "augment": {"translate": 0.2}}, "translate has no effect with crop_size"),
    ],
)
def test_crop_settings_without_effect_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Recipe(**settings)
