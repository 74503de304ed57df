"""Choosing the settings that a recipe leaves to the data, from the training labels alone."""

import math
from collections.abc import Sequence

import numpy as np

from uavbench.config.schema import Recipe
from uavbench.config.sizes import DEFAULT_SIZE, SHORTEST_SIDE, STRIDE, Size, suited_size
from uavbench.data.dataset import Sample
from uavbench.data.images import Floats, resized_shape
from uavbench.data.tiles import sliced
from uavbench.errors import InputError

WANTED_OBJECT_SIZE = 24  # pixels, for the object that a quarter of all are smaller than
LARGEST_FITTED_SIDE = 1280
LEAST_CROP_SHARE = 0.4  # of the input's longer side
WHOLE_IN_CROP = 0.95  # this share of the objects take at most two thirds of a crop's side
MOST_UPRIGHTNESS = 0.15


def fitted(recipe: Recipe, samples: Sequence[Sample]) -> Recipe:
    """Return the recipe with a value in place of each `auto` and `by-objects`."""
    samples = sliced(samples, recipe.slice_size)
    if all(sample.ignored.all() for sample in samples):
        raise InputError(f"{recipe.left_to_data()[0]} cannot follow the data: the train split has no objects")
    if isinstance(recipe.image_size, str):
        side = _side_for_objects(samples) if recipe.image_size == "by-objects" else DEFAULT_SIZE.width
        size = suited_size([(sample.width, sample.height) for sample in samples], side)
        recipe = recipe.model_copy(update={"image_size": size})
    if recipe.crop_size == "auto":
        recipe = recipe.model_copy(update={"crop_size": _crop_size(samples, recipe)})
    if recipe.augment.turns == "auto":
        augment = recipe.augment.model_copy(update={"turns": uprightness(samples) < MOST_UPRIGHTNESS})
        recipe = recipe.model_copy(update={"augment": augment})
    return recipe


def uprightness(samples: Sequence[Sample]) -> float:
    """Measure how far the classes' typical boxes are from square, as a mean absolute log ratio.

    Seen from straight above, objects point in every direction, and this is near 0. In an oblique view,
    people are tall and cars are wide.
    """
    sides = np.concatenate([_sides(sample) for sample in samples])
    labels = np.concatenate([sample.labels[~sample.ignored] for sample in samples])
    ratios = np.log(sides[:, 0] / sides[:, 1])
    classes, counts = np.unique(labels, return_counts=True)
    return float(np.average([abs(np.median(ratios[labels == own])) for own in classes], weights=counts))


def _side_for_objects(samples: Sequence[Sample]) -> int:
    """The longer side at which small objects are large enough. It does not pass the images' own size."""
    longer = [max(sample.width, sample.height) for sample in samples]
    shares = [np.sqrt(_sides(sample).prod(axis=1)) / own for sample, own in zip(samples, longer, strict=True)]
    wanted = max(WANTED_OBJECT_SIZE / np.quantile(np.concatenate(shares), 0.25), DEFAULT_SIZE.width)
    return _whole_strides(min(wanted, float(np.median(longer)), LARGEST_FITTED_SIDE))


def _crop_size(samples: Sequence[Sample], recipe: Recipe) -> Size:
    lengths = []
    for sample in samples:
        shape = sample.width, sample.height
        scale = np.divide(resized_shape(*shape, recipe.size, recipe.resize), shape)
        lengths.append((_sides(sample) * scale).max(axis=1))
    for_objects = 1.5 * np.quantile(np.concatenate(lengths), WHOLE_IN_CROP)
    side = _whole_strides(max(for_objects, LEAST_CROP_SHARE * max(recipe.size)))
    return Size(min(side, recipe.size.width), min(side, recipe.size.height))


def _sides(sample: Sample) -> Floats:
    """The scored boxes' widths and heights, in the image's own pixels."""
    xyxy = sample.xyxy[~sample.ignored]
    return (xyxy[:, 2:] - xyxy[:, :2]).clip(min=1e-3)


def _whole_strides(length: float) -> int:
    return max(SHORTEST_SIDE, STRIDE * math.ceil(length / STRIDE))
