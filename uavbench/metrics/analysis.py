"""Where a detector fails: AP on parts of the split, the kinds of error, and which classes it confuses."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uavbench.config.object_sizes import AP_SIZES, size_label
from uavbench.metrics.detections import Array, Truth
from uavbench.metrics.evaluation import Curves, MatchedSplit
from uavbench.metrics.integration import RECALLS, envelope
from uavbench.metrics.matching import match
from uavbench.metrics.overlaps import Pairs, on_objects
from uavbench.metrics.scores import SIZES, defined, mean_ap, of_size
from uavbench.store.records import Analysis, Errors, Slice

CROWDING = {"up to 10": 0, "11 to 30": 11, "31 to 100": 31, "over 100": 101}  # objects in the image, from
MAX_VALUES = 12  # a tag with more, such as a sequence's number, is a name and not a condition
NEAR = 0.1  # the IoU under which a detection is on nothing


def analyse(evaluation: MatchedSplit, confidence: float) -> Analysis:
    """Errors and confusions are those of the detections at or above `confidence`, at the lowest IoU."""
    found, truth = evaluation.detections, evaluation.truth
    hits, false = (kind & (found.scores >= confidence) for kind in evaluation.whole.outcomes())
    rows = np.flatnonzero(hits | false)
    rows = rows[np.argsort(-found.scores[rows], kind="stable")]
    nearby = on_objects(found.xywh[rows], found.images[rows], truth, NEAR).best_first()
    return Analysis(
        slices=list(_slices(evaluation)),
        errors=_errors(evaluation, replace(nearby, detections=rows[nearby.detections]), hits, false),
        confusion=_confusion(evaluation, found.labels[rows], nearby).tolist(),
        pr_curves=dict(_pr_curves(evaluation.whole)),
    )


def unsliced(truth: Truth) -> list[str]:
    """The attributes and tags that have too many values to be conditions."""
    columns = [(key, values[~truth.ignored]) for key, values in truth.attributes.items()]
    columns += [(key, values[values != ""]) for key, values in truth.scenes.tags.items()]
    return [key for key, values in columns if len(np.unique(values)) > MAX_VALUES]


def _slices(evaluation: MatchedSplit) -> Iterator[Slice]:
    truth, whole = evaluation.truth, evaluation.whole

    def slices(by: str, names: list[str], curves: Curves, weights: Array) -> Iterator[Slice]:
        figures, objects = mean_ap(curves, weights.astype(np.int32)), weights * curves.objects.sum(axis=1)
        for row, name in enumerate(names):
            counts = {"objects": objects[row].sum(), "images": np.count_nonzero(objects[row])}
            yield Slice.model_validate({"by": by, "name": name} | counts | defined(figures, row))

    for name, ends in (evaluation.rules.own_sizes or AP_SIZES).items():
        label = f"{size_label(*ends)} px"
        if name in SIZES:
            label = f"{name.removeprefix('ap_')} ({label})"
        yield from slices("size", [label], of_size(evaluation, name), whole.unweighted)
    crowding = np.digitize(truth.objects_per_image(), list(CROWDING.values())) - 1
    yield from slices("crowding", list(CROWDING), whole, np.equal.outer(range(len(CROWDING)), crowding))
    for key, values in truth.attributes.items():
        for value in _conditions(values[~truth.ignored]):
            # A false alarm has no such attribute. Counted in full, it would make every rare part look hard.
            part = evaluation.curves(values == value)
            part = replace(part, alarm_shares=part.objects.sum(axis=0) / whole.objects.sum(axis=0).clip(1))
            yield from slices(key, [str(value)], part, whole.unweighted)
    for key, values in truth.scenes.tags.items():
        if names := _conditions(values[values != ""]):
            yield from slices(key, list(map(str, names)), whole, np.equal.outer(names, values))


def _conditions(values: Array) -> list[str | int]:
    found = np.unique(values).tolist()
    by_number = sorted(found, key=lambda value: (len(str(value)) if str(value).isdecimal() else 99, value))
    return by_number if 1 < len(found) <= MAX_VALUES else []


def _errors(evaluation: MatchedSplit, nearby: Pairs, hits: Array, false: Array) -> Errors:
    found, truth, matched = evaluation.detections, evaluation.truth, evaluation.whole.matches[0]
    nearby = nearby[false[nearby.detections]]
    same_class = found.labels[nearby.detections] == truth.labels[nearby.objects]
    # Each false alarm is of the first kind that fits, and explains the object that makes it so.
    is_close = nearby.overlaps >= evaluation.rules.least_iou
    kinds = np.select([same_class & is_close, is_close], [0, 1], 2)
    order = np.lexsort((~same_class, kinds, nearby.detections))
    firsts = order[np.unique(nearby.detections[order], return_index=True)[1]]
    duplicate, wrong_class, localisation = np.bincount(kinds[firsts], minlength=3).tolist()
    missed = ~truth.ignored
    missed[matched.objects[hits[matched.detections]]] = missed[nearby.objects[firsts]] = False
    return Errors(
        hits=hits.sum(),
        wrong_class=wrong_class,
        localisation=localisation,
        duplicate=duplicate,
        background=false.sum() - len(firsts),
        missed=missed.sum(),
    )


def _confusion(evaluation: MatchedSplit, labels: Array, nearby: Pairs) -> Array:
    """Matched whatever their class. Rows are true classes, and the last row and column the background."""
    truth, background = evaluation.truth, len(evaluation.truth.classes)
    pairs = match(nearby[nearby.overlaps >= evaluation.rules.least_iou], truth.ignored)
    true_labels, missed = np.full(len(labels), background), ~truth.ignored
    true_labels[pairs.detections], missed[pairs.objects] = truth.labels[pairs.objects], False
    matrix = np.zeros((background + 1, background + 1), np.int64)
    np.add.at(matrix, (true_labels, labels), 1)
    matrix[:-1, -1] = np.bincount(truth.labels[missed], minlength=background)
    return matrix


def _pr_curves(curves: Curves) -> Iterator[tuple[str, list[float]]]:
    totals = curves.objects.sum(axis=0)
    for label in np.flatnonzero(totals).tolist():
        (hits,), (seen,), _ = next(curves.running_counts(label, curves.unweighted))
        precision = np.append(envelope(hits / seen), 0)[np.searchsorted(hits / totals[label], RECALLS)]
        yield curves.evaluation.truth.classes[label], precision.round(4).tolist()
