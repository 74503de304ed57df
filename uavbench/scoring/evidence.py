"""How well detections sit on the objects, which shows whether a file was read as its writer meant it."""

import numpy as np

from uavbench.metrics.detections import Array, Truth
from uavbench.metrics.overlaps import on_objects

SAMPLE = 2000  # detections are enough to judge a file by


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
