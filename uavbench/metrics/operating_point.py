"""Precision and recall at the one confidence that gives the best mean F1, as the papers report them."""

from collections.abc import Iterable

import numpy as np

from uavbench.metrics.detections import Array

CONFIDENCES = np.linspace(0, 1, 1000)
SMOOTHING = 101


def best_f1_point(classes: Iterable[tuple[Array, Array, int]]) -> tuple[float | None, float | None]:
    """From each class's falling scores, which of them are hits, and its number of objects."""
    curves = [_curves(*rows) for rows in classes if rows[2]]
    if not curves:
        return None, None
    precision, recall = np.array(curves).transpose(1, 0, 2)
    f1 = (2 * precision * recall / (precision + recall + 1e-16)).mean(axis=0)
    best = np.convolve(np.pad(f1, SMOOTHING // 2, mode="edge"), np.ones(SMOOTHING), mode="valid").argmax()
    return float(precision[:, best].mean()), float(recall[:, best].mean())


def _curves(scores: Array, is_hit: Array, objects: int) -> tuple[Array, Array]:
    if not len(scores):
        return np.zeros_like(CONFIDENCES), np.zeros_like(CONFIDENCES)
    hits = is_hit.cumsum()
    precision = hits / np.arange(1, len(hits) + 1)
    return np.interp(-CONFIDENCES, -scores, precision, left=1), np.interp(
        -CONFIDENCES, -scores, hits / objects, left=0
    )
