"""How well detections sit on the objects, which shows whether their images and classes were read rightly."""

import numpy as np

from uavbench.errors import InputError
from uavbench.metrics.detections import Array, Detections, Truth
from uavbench.metrics.overlaps import on_objects

SAMPLE = 2000  # detections are enough to judge a file by
CONFIDENT = 0.25
MIN_OBJECTS = 10
OVERWHELMING = 0.85


def most_confident(scores: Array) -> Array:
    """The rows of the sample with the highest scores."""
    if len(scores) <= SAMPLE:
        return np.arange(len(scores))
    return np.argpartition(-scores, SAMPLE - 1)[:SAMPLE]


def best_overlaps(xywh: Array, images: Array, truth: Truth) -> Array:
    """Each box's best IoU with an object of any class in its image, or 0 where that is under 0.5."""
    pairs = on_objects(xywh, images, truth)
    best = np.zeros(len(xywh))
    np.maximum.at(best, pairs.detections, pairs.overlaps)
    return best


def refuse_other_class_order(detections: Detections, truth: Truth, origin: str) -> None:
    """Raise `InputError` if classes have changed places. Classes that are merely confused pass."""
    counts = _confusion(detections, truth)
    # Both ways: nearly all of a class's detections lie on one class, which hardly any other detections find.
    totals = np.maximum(counts.sum(axis=1, keepdims=True), counts.sum(axis=0))
    is_paired = (counts >= MIN_OBJECTS) & (counts >= OVERWHELMING * totals)
    moved = {int(called): int(real) for called, real in np.argwhere(is_paired) if called != real}
    # One class alone may be a weak model's habit. In another order, the class that it displaces moves too.
    if moved.keys() & moved.values():
        evidence = "".join(
            f"\n  what it calls '{truth.classes[called]}' is '{truth.classes[real]}' "
            f"in {counts[called, real]} of {counts[called].sum()} cases"
            for called, real in moved.items()
        )
        raise InputError(
            f"{origin}: its classes are in another order than the dataset's. List the dataset's classes in "
            f"the order of the weights, or give the variant a recipe to fine-tune it.{evidence}"
        )


def _confusion(detections: Detections, truth: Truth) -> Array:
    """Objects, by the class of the most confident detection on each (rows) and by their own (columns)."""
    found = detections[(detections.scores >= CONFIDENT) & (detections.labels >= 0)]
    pairs = on_objects(found.xywh, found.images, truth)
    pairs = pairs[np.argsort(-found.scores[pairs.detections], kind="stable")]
    objects, best = np.unique(pairs.objects, return_index=True)
    counts = np.zeros((len(truth.classes), len(truth.classes)), np.int64)
    np.add.at(counts, (found.labels[pairs.detections[best]], truth.labels[objects]), 1)
    return counts
