"""How much of a split a limit on the number of detections leaves within reach."""

import math

import numpy as np

from uavbench.metrics.detections import Array, Truth


def object_counts(truth: Truth, *, per_class: bool = False) -> Array:
    """The number of scored objects in each image, or of each class in each image."""
    if not per_class:
        return truth.objects_per_image()
    return np.bincount((truth.images * len(truth.classes) + truth.labels)[~truth.ignored])


def recall_ceiling(truth: Truth, cap: int, *, per_class: bool = False) -> float | None:
    """The share of the scored objects that `cap` detections an image can find, or None if they can find all.

    With `per_class`, the cap holds for each class in each image.
    """
    counts = object_counts(truth, per_class=per_class)
    if counts.max(initial=0) <= cap:
        return None
    return float(counts.clip(max=cap).sum() / counts.sum())


def percent_down(ceiling: float) -> str:
    """Write a ceiling in percent. It is rounded down, so that it never reads as 100%."""
    return f"{math.floor(1000 * ceiling + 1e-9) / 10:.1f}%"
