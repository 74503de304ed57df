"""One set of detections, matched under one protocol. Every figure is read off its curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uavbench.config.schema import IGNORED_REGION
from uavbench.metrics.detections import Array, Detections, Truth
from uavbench.metrics.matching import match
from uavbench.metrics.overlaps import Pairs, overlapping
from uavbench.metrics.protocols import Rules
from uavbench.metrics.selection import select
from uavbench.metrics.threads import in_threads

_CELLS = 2**20  # weightings times detections at a time


class MatchedSplit:
    """The detections and objects that a protocol keeps, and which of them overlap."""

    def __init__(self, detections: Detections, truth: Truth, rules: Rules) -> None:
        self.rules = rules
        self.detections, self.places, self.truth = select(detections, truth, rules)
        self.cap = rules.cap_for(self.truth)
        self.class_starts = np.searchsorted(self.detections.labels, np.arange(len(truth.classes) + 1))
        self._choices = self._pairs().best_first(tie_to_later=rules.tie_to_later)

    @cached_property
    def whole(self) -> "Curves":
        return self.curves()

    def curves(
        self, objects: Array | None = None, alarms: Array | None = None, cap: int | None = None
    ) -> "Curves":
        """For some `objects` alone. A detection on another is excused, as is a stray one outside `alarms`."""
        rules, truth, choices = self.rules, self.truth, self._choices
        objects = np.ones(len(truth.labels), np.bool_) if objects is None else objects
        wanted = objects & ~truth.ignored
        if cap and self.places is not None:
            choices = choices[self.places[choices.detections] < cap]
        if rules.second_choice:
            choices = choices[np.argsort(2 * choices.detections + ~wanted[choices.objects], kind="stable")]
        matches = []
        for threshold in rules.thresholds:
            choices = choices[np.flatnonzero(choices.overlaps >= threshold)]
            matches.append(match(choices, truth.ignored, second_choice=rules.second_choice))
        alarms = np.ones(len(self.detections), np.bool_) if alarms is None else alarms
        return Curves(self, matches, wanted, objects if rules.ignored == "toolkit" else wanted, alarms)

    @cached_property
    def areas(self) -> list[Array]:
        """The areas of the objects, and those of the detections."""
        return [self.rules.areas_of(self.truth), self.detections.xywh[:, 2] * self.detections.xywh[:, 3]]

    def _pairs(self) -> Pairs:
        rules, truth, detections = self.rules, self.truth, self.detections
        boxes, objects = detections.xywh, truth.xywh
        if rules.inclusive_pixels:
            boxes, objects = (xywh + np.array([0, 0, 1, 1]) for xywh in (boxes, objects))
        if rules.yolo_labels:
            boxes, objects = boxes.astype(np.float32), objects.astype(np.float32)
        groups = detections.labels * len(truth.scenes.ids) + detections.images
        object_groups = truth.labels * len(truth.scenes.ids) + truth.images
        is_region = truth.labels == IGNORED_REGION
        is_crowd = truth.ignored & (rules.ignored != "difficult")
        plain = overlapping(boxes, groups, objects, object_groups, ~is_crowd)
        in_crowds = overlapping(boxes, groups, objects, object_groups, is_crowd & ~is_region, inside=True)
        in_regions = overlapping(boxes, detections.images, objects, truth.images, is_region, inside=True)
        return Pairs.joined([plain, in_crowds, in_regions])


@dataclass(frozen=True)
class Curves:
    """The matches for some of the objects. `weights` are (R, images): how often a resample holds an image."""

    evaluation: MatchedSplit
    matches: list[Pairs]  # at each threshold
    wanted: Array  # the objects that give a hit
    counted: Array  # the objects in recall's denominator
    alarms: Array  # the detections that are false alarms unless matched
    alarm_shares: Array | None = None  # for each class, how much one false alarm counts

    @property
    def unweighted(self) -> Array:
        return np.ones((1, len(self.evaluation.truth.scenes.ids)), np.int32)

    @cached_property
    def objects(self) -> Array:
        """(images, classes)."""
        truth = self.evaluation.truth
        cells = truth.images[self.counted] * len(truth.classes) + truth.labels[self.counted]
        shape = len(truth.scenes.ids), len(truth.classes)
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).astype(np.float64)

    def average_precision(self, weights: Array) -> Array:
        """(R, classes, thresholds). NaN for a class without objects."""
        totals, integration = weights @ self.objects, self.evaluation.rules.integration
        found = np.full((*totals.shape, len(self.matches)), np.nan)

        def fill(label: int) -> None:
            step = max(1, _CELLS // max(1, np.diff(self.evaluation.class_starts)[label]))
            for part in (slice(start, start + step) for start in range(0, len(weights), step)):
                for level, (hits, seen, last) in enumerate(self.running_counts(label, weights[part])):
                    recall = hits / np.maximum(totals[part, label, None], 1)
                    precision = hits / np.maximum(seen, 1)
                    if self.alarm_shares is not None:
                        share = self.alarm_shares[label]
                        precision, last = (p / (p + share * (1 - p)) for p in (precision, last))
                    found[part, label, level] = integration.area(precision, recall, last)

        # A single weighting gives arrays that are too short for threads.
        rows = (len(weights) - 1) * len(self.evaluation.detections)
        in_threads(fill, np.flatnonzero(totals.any(axis=0)).tolist(), rows)
        found[totals == 0] = np.nan
        return found

    def running_counts(self, label: int, weights: Array) -> Iterator[tuple[Array, Array, Array]]:
        """At each threshold: hits and counted detections up to each hit, and the last precision."""
        start, stop = self.evaluation.class_starts[label : label + 2]
        own = weights.take(self.evaluation.detections.images[start:stop], axis=1)
        alarms = self.alarms[start:stop]
        # Most detections match nothing, so they are summed once, and each threshold only corrects the sum.
        unmatched = (own * alarms).cumsum(axis=1, dtype=np.int32)
        for pairs in self.matches:
            part = slice(*pairs.detections.searchsorted((start, stop)))
            rows, is_hit = pairs.detections[part] - start, self.wanted[pairs.objects[part]]
            matched, at_hits = own.take(rows, axis=1), is_hit.nonzero()[0]
            correction = matched * (is_hit.astype(np.int32) - alarms[rows])
            hits = matched.take(at_hits, axis=1).cumsum(axis=1, dtype=np.int32)
            seen = unmatched.take(rows[at_hits], axis=1)
            seen += correction.cumsum(axis=1, dtype=np.int32).take(at_hits, axis=1)
            in_all = unmatched[:, -1:].sum(axis=1) + correction.sum(axis=1)
            yield hits, seen, hits[:, -1:].sum(axis=1) / np.maximum(in_all, 1)

    def recall(self) -> Array:
        """(1, classes, thresholds), with all detections."""
        labels, totals = self.evaluation.truth.labels, self.objects.sum(axis=0)
        found = (pairs.objects[self.wanted[pairs.objects]] for pairs in self.matches)
        hits = [np.bincount(labels[objects], minlength=len(totals)) for objects in found]
        return np.where(totals, hits / totals.clip(1), np.nan).T[None]

    def outcomes(self) -> tuple[Array, Array]:
        """Which detections are hits and which are false alarms, at the lowest threshold."""
        pairs, hits, false = self.matches[0], np.zeros_like(self.alarms), self.alarms.copy()
        hits[pairs.detections], false[pairs.detections] = self.wanted[pairs.objects], False
        return hits, false

    def class_mean(self, values: Array, weights: Array) -> Array:
        """(R, classes, thresholds) to (R, thresholds), over the classes that have objects."""
        shares = weights @ (self.objects > 0).astype(np.float64)
        if not self.evaluation.rules.classes_weighted:
            shares = shares.clip(max=1)
        total = shares.sum(axis=1, keepdims=True)
        return (np.nan_to_num(values) * shares[..., None]).sum(axis=1) / np.where(total, total, np.nan)
