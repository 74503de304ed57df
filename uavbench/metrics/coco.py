"""COCO's average precision, with a cap that suits crowded aerial images."""

from collections.abc import Sequence

import numpy as np

from uavbench.metrics import COCO_CAP
from uavbench.metrics.detections import Array, Detections, Truth
from uavbench.metrics.matching import FALSE, NEUTRAL, TRUE, match
from uavbench.metrics.operating_point import best_f1_point
from uavbench.records import Scores

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}


def score_coco(detections: Detections, truth: Truth, classes: Sequence[str]) -> Scores:
    xyxy, scores = detections.xyxy.astype(np.float64), detections.scores
    groups = detections.images * len(classes) + detections.labels
    # Equal scores are ordered by their boxes, so that the order of the input decides nothing.
    order = np.lexsort((*xyxy.T[::-1], -scores, groups))
    order = order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < COCO_CAP]
    xyxy, scores, groups, labels = xyxy[order], scores[order], groups[order], detections.labels[order]
    by_score = np.argsort(-scores, kind="stable")
    ranked = [by_score[labels[by_score] == label] for label in range(len(classes))]

    object_groups = truth.images * len(classes) + truth.labels
    order = np.argsort(object_groups, kind="stable")
    objects, crowd = truth.xyxy[order].astype(np.float64), truth.ignored[order]

    ap = {}
    for name, limits in AREAS.items():
        ignored = crowd | _outside(objects, limits)
        outcomes = match(xyxy, groups, objects, object_groups[order], crowd, ignored, THRESHOLDS)
        outcomes[(outcomes == FALSE) & _outside(xyxy, limits)[:, None]] = NEUTRAL
        totals = np.bincount(truth.labels[order][~ignored], minlength=len(classes))
        ap[name] = np.array(
            [_average_precision(outcomes[rows], n) for rows, n in zip(ranked, totals, strict=True)]
        )

        if name == "all":
            counted = [rows[outcomes[rows, 0] != NEUTRAL] for rows in ranked]
            curves = [
                (scores[rows], outcomes[rows, 0] == TRUE, n) for rows, n in zip(counted, totals, strict=True)
            ]
            precision, recall = best_f1_point(curves)

    return Scores(
        **_headline(ap["all"]),
        precision=precision,
        recall=recall,
        ap_small=_mean(ap["small"]),
        ap_medium=_mean(ap["medium"]),
        ap_large=_mean(ap["large"]),
        per_class={name: _headline(row) for name, row in zip(classes, ap["all"], strict=True)},
    )


def _average_precision(outcomes: Array, objects: int) -> Array:
    """One class's AP at each threshold, from its (N, T) outcomes by falling score. NaN without objects."""
    if not objects:
        return np.full(len(THRESHOLDS), np.nan)
    result = []
    for column in outcomes.T:
        # Precision peaks only at hits, so the envelope needs no other points.
        places = np.flatnonzero(column[column != NEUTRAL] == TRUE) + 1
        hits = np.arange(1, len(places) + 1)
        envelope = np.maximum.accumulate((hits / places)[::-1])[::-1]
        result.append(np.append(envelope, 0)[np.searchsorted(hits / objects, RECALLS)].mean())
    return np.array(result)


def _outside(xyxy: Array, limits: tuple[float, float]) -> Array:
    areas = (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
    return (areas < limits[0]) | (areas > limits[1])


def _headline(ap: Array) -> dict[str, float | None]:
    return {"ap": _mean(ap), "ap50": _mean(ap[..., 0]), "ap75": _mean(ap[..., 5])}


def _mean(values: Array) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
