"""Precision and recall at the one confidence that gives the best mean F1, as the papers report them."""

import numpy as np

from uavbench.metrics.detections import Array
from uavbench.metrics.evaluation import Curves

CONFIDENCES = np.linspace(0, 1, 1000)
SMOOTHING = 101


def best_f1_point(curves: Curves) -> dict[str, float]:
    """Give the confidence, precision and recall at the best mean F1, or nothing if there are no objects."""
    (hits, false), totals = curves.outcomes(), curves.objects.sum(axis=0)
    scores, starts = curves.evaluation.detections.scores, curves.evaluation.class_starts
    by_class = []
    for label in np.flatnonzero(totals):
        own = slice(starts[label], starts[label + 1])
        counts = hits[own] | false[own]
        by_class.append(_by_confidence(scores[own][counts], hits[own][counts], totals[label]))
    if not by_class:
        return {}
    precision, recall = np.array(by_class).transpose(1, 0, 2)
    f1 = (2 * precision * recall / (precision + recall + 1e-16)).mean(axis=0)
    best = np.convolve(np.pad(f1, SMOOTHING // 2, mode="edge"), np.ones(SMOOTHING), mode="valid").argmax()
    return {
        "confidence": CONFIDENCES[best],
        "precision": precision[:, best].mean(),
        "recall": recall[:, best].mean(),
    }


def resampled_point(curves: Curves, confidence: float, weights: Array) -> tuple[Array, Array]:
    """Precision and recall for each weighting of the images, with the confidence held where it is."""
    found, shape = curves.evaluation.detections, curves.objects.shape
    cells, kept = found.images * shape[1] + found.labels, found.scores >= confidence
    hits, false = (
        weights @ np.bincount(cells[kept & kind], minlength=curves.objects.size).reshape(shape).astype(float)
        for kind in curves.outcomes()
    )
    totals = weights @ curves.objects
    speaks = np.diff(curves.evaluation.class_starts) > 0
    precision = np.where(hits + false > 0, hits / (hits + false).clip(1), speaks)
    present = np.where((totals > 0).any(axis=1), (totals > 0).sum(axis=1), np.nan)
    return precision.sum(axis=1, where=totals > 0) / present, (hits / totals.clip(1)).sum(axis=1) / present


def _by_confidence(scores: Array, is_hit: Array, objects: float) -> tuple[Array, Array]:
    if not len(scores):
        return np.zeros_like(CONFIDENCES), np.zeros_like(CONFIDENCES)
    hits = is_hit.cumsum()
    precision = np.interp(-CONFIDENCES, -scores, hits / np.arange(1, len(hits) + 1), left=1)
    return precision, np.interp(-CONFIDENCES, -scores, hits / objects, left=0)
