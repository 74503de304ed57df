"""The area under a precision-recall curve.

Every protocol first raises each precision to the best at any higher recall, so the curve is a staircase that
steps only at hits. They differ in how much weight each stretch of recall gets.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from uavbench.metrics.detections import Array

RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Integration:
    """How a protocol weights the stretches of recall."""

    samples: Array | None = None  # recalls; None for the exact area
    weights: Array | None = None
    reached: Literal["left", "right"] = "right"  # "right": a sample is reached by a recall equal to it
    tail: bool = False  # credits a line from the last point to no precision at full recall

    def weight_up_to(self, recall: Array) -> Array:
        if self.samples is None or self.weights is None:
            return recall
        return np.concatenate([[0], self.weights.cumsum()])[self.samples.searchsorted(recall, self.reached)]

    def area(self, precision: Array, recall: Array, final_precision: Array) -> Array:
        """Of R curves, each from its (R, hits) points and its precision after the last detection."""
        reached = self.weight_up_to(recall)
        steps = reached.copy()
        steps[:, 1:] -= reached[:, :-1]  # np.diff with a prepended 0 takes several times as long
        area = (envelope(precision) * steps).sum(axis=1)
        if self.tail and self.samples is not None and recall.size:
            last = recall[:, -1:]
            line = (self.samples >= last) * (1 - self.samples) / (1 - last).clip(1e-12)
            area += final_precision * (line @ self.weights)
        return np.minimum(area, 1)  # the weights sum to 1 only within rounding


def envelope(precision: Array) -> Array:
    """Raise each precision to the best one at any higher recall."""
    return np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]


_ENDS_HALVED = np.array([0.005, *[0.01] * 99, 0.005])
ALL_POINT = Integration()
SAMPLED = Integration(RECALLS, np.full(101, 1 / 101))
ELEVEN_POINT = Integration(0.1 * np.arange(11), np.full(11, 1 / 11))
TRAPEZOID = Integration(RECALLS, _ENDS_HALVED, "left")
WITH_TAIL = Integration(RECALLS, _ENDS_HALVED, "left", tail=True)
