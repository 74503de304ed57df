"""The confidence threshold at which a detector reaches a wanted precision or recall."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from uavbench.metrics.detections import Array
from uavbench.metrics.evaluation import Curves

Goal = Literal["precision", "recall"]
DECIMALS = 4  # only such thresholds are tried, so a printed one gives exactly the printed figures
_CANDIDATES = np.arange(10**DECIMALS + 1) / 10**DECIMALS


@dataclass(frozen=True)
class Threshold:
    """The detections whose scores are at least `confidence`. It may only come nearest to the goal."""

    is_reached: bool
    confidence: float | None  # None without any hit
    precision: float | None
    recall: float
    hits: int
    false_alarms: int


@dataclass(frozen=True)
class Thresholds:
    """The thresholds for one goal."""

    wanted: float
    per_class: dict[str, Threshold | None]  # None for a class without objects
    all_classes: Threshold | None  # one threshold for all, with every object counting alike


def thresholds_for(curves: Curves, goal: Goal, wanted: float) -> Thresholds:
    """Find the thresholds that reach the goal, and give up as little of the other figure as they can."""
    (hits, false), objects = curves.outcomes(), curves.objects.sum(axis=0)
    detections = curves.evaluation.detections

    def of(kept: Array, total: float) -> Threshold | None:
        if not total:
            return None
        return _best(detections.scores[kept & hits], detections.scores[kept & false], total, goal, wanted)

    classes = curves.evaluation.truth.classes
    per_class = {name: of(detections.labels == label, objects[label]) for label, name in enumerate(classes)}
    return Thresholds(wanted, per_class, of(detections.labels >= 0, objects.sum()))


def _best(hit_scores: Array, false_scores: Array, objects: float, goal: Goal, wanted: float) -> Threshold:
    if not len(hit_scores):
        return Threshold(False, None, None, 0.0, 0, 0)
    hits, false = (len(own) - np.sort(own).searchsorted(_CANDIDATES) for own in (hit_scores, false_scores))
    precision, recall = hits / (hits + false).clip(1), hits / objects
    aim, other = (precision, recall) if goal == "precision" else (recall, precision)
    # The last key counts first: the goal as far as it is wanted, and then the other figure.
    best = np.lexsort([_CANDIDATES, aim, other, aim.clip(max=wanted)])[-1]
    return Threshold(
        is_reached=bool(aim[best] >= wanted),
        confidence=float(_CANDIDATES[best]),
        precision=float(precision[best]),
        recall=float(recall[best]),
        hits=int(hits[best]),
        false_alarms=int(false[best]),
    )
