"""An evaluation's figures, as they are stored and printed, and on resamples of the images."""

from collections.abc import Iterable

import numpy as np

from uavbench.config.object_sizes import AP_SIZES
from uavbench.metrics.ceiling import recall_ceiling
from uavbench.metrics.detections import Array, Detections, Truth
from uavbench.metrics.evaluation import Curves, MatchedSplit
from uavbench.metrics.operating_point import best_f1_point, resampled_point
from uavbench.metrics.protocols import Rules, rules_of
from uavbench.metrics.threads import in_threads
from uavbench.store.records import Scores

SIZES = {"ap_small", "ap_medium", "ap_large"}
TINY_SIZES = AP_SIZES.keys() - SIZES
# So that the tiny bins share no object. COCO's own do, where one is exactly 32 or 96 pixels across.
_JUST_UNDER = 1 - 1e-12

FigurePath = tuple[str, ...]  # within Scores, as ("per_class", "ship", "ap50")


def of_size(evaluation: MatchedSplit, name: str) -> Curves:
    """Give the curves for the objects that a figure such as `ap_small` covers, with both ends, as in COCO."""
    own = evaluation.rules.own_sizes
    low, high = own.get(name) or AP_SIZES[name]
    top = high * _JUST_UNDER if name in TINY_SIZES and name not in own else high
    objects, boxes = ((low**2 <= area) & (area <= top**2) for area in evaluation.areas)
    return evaluation.curves(objects, boxes)


def score(evaluation: MatchedSplit, sizes: Iterable[str] = SIZES) -> Scores:
    """Work out all of a protocol's figures, with AP for each of `sizes` or else for its own ranges."""
    rules, truth = evaluation.rules, evaluation.truth
    names = list(rules.own_sizes or sizes)

    def by_class(size: str | None) -> tuple[Curves, Array]:
        curves = of_size(evaluation, size) if size else evaluation.whole
        return curves, curves.average_precision(curves.unweighted)

    (whole, per_class), *parts = in_threads(by_class, [None, *names], len(evaluation.detections))
    ones = whole.unweighted
    figures: dict[str, object] = {**defined(by_threshold(whole.class_mean(per_class, ones), rules))}
    for name, (curves, values) in zip(names, parts, strict=True):
        figures[name] = defined(by_threshold(curves.class_mean(values, ones), rules))["ap"]
    for cap in rules.recall_caps:
        recall = (whole if cap == evaluation.cap else evaluation.curves(cap=cap)).recall()
        figures[f"ar{cap}"] = defined(by_threshold(whole.class_mean(recall, ones), rules))["ap"]
    if evaluation.cap:
        figures["cap"] = evaluation.cap
        figures["recall_ceiling"] = recall_ceiling(truth, evaluation.cap, per_class=rules.cap_per_class)
    figures["per_class"] = {
        name: defined(by_threshold(per_class[:, n], rules)) for n, name in enumerate(truth.classes)
    }
    present = per_class[0, whole.objects.any(axis=0)]
    if rules.classes_weighted and len(present):
        figures["plain_class_mean"] = defined(by_threshold(present.mean(axis=0)[None], rules))
    return Scores.model_validate(figures | best_f1_point(whole))


def headline_scores(detections: Detections, truth: Truth) -> Scores:
    """Score under the coco protocol without the sizes, which is all that validation needs."""
    return score(MatchedSplit(detections, truth, rules_of("coco")), sizes=())


def resampled(
    evaluation: MatchedSplit, scores: Scores, paths: Iterable[FigurePath], weights: Array
) -> dict[FigurePath, Array]:
    """The figures at `paths`, for each weighting of the images. NaN where one is not defined."""
    whole, rules = evaluation.whole, evaluation.rules
    per_class = whole.average_precision(weights)
    means = by_threshold(whole.class_mean(per_class, weights), rules)
    found: dict[FigurePath, Array] = {(name,): values for name, values in means.items()}
    result = {}
    for path in paths:
        if path[0] == "per_class" and path[1] in evaluation.truth.classes:
            label = evaluation.truth.classes.index(path[1])
            found[path] = by_threshold(per_class[:, label], rules)[path[2]]
        elif path[0] in (rules.own_sizes or AP_SIZES):
            found[path] = mean_ap(of_size(evaluation, path[0]), weights)["ap"]
        elif path[0] in ("precision", "recall") and path not in found and scores.confidence is not None:
            found["precision",], found["recall",] = resampled_point(whole, scores.confidence, weights)
        result[path] = found.get(path, np.full(len(weights), np.nan))
    return result


def mean_ap(curves: Curves, weights: Array) -> dict[str, Array]:
    """Give AP, AP50 and AP75 over the classes, for each weighting of the images."""
    return by_threshold(
        curves.class_mean(curves.average_precision(weights), weights), curves.evaluation.rules
    )


def by_threshold(values: Array, rules: Rules) -> dict[str, Array]:
    """Read AP, AP50 and AP75 off (R, thresholds) values. They are NaN where the threshold is not used."""
    figures = {"ap": values.mean(axis=1)}
    for name, iou in (("ap50", 0.5), ("ap75", 0.75)):
        columns = np.flatnonzero(np.abs(rules.thresholds - iou) < 1e-6)
        figures[name] = values[:, columns[0]] if len(columns) else np.full(len(values), np.nan)
    return figures


def defined(figures: dict[str, Array], row: int = 0) -> dict[str, float | None]:
    """Take one row of the figures, with None in place of NaN."""
    return {name: None if np.isnan(values[row]) else float(values[row]) for name, values in figures.items()}
