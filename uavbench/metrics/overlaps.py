"""Which detections overlap which objects, without trying every pair."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from uavbench.metrics.detections import Array, Truth

_CHUNK = 2**16  # pairs at a time, which keeps them in the processor's cache
_SLACK = 0.05  # pixels, for rounding


@dataclass(frozen=True)
class Pairs:
    """Pairs of a detection and an object, by their rows, with the overlap of each pair."""

    detections: Array
    objects: Array
    overlaps: Array

    def __getitem__(self, rows: Array) -> "Pairs":
        return Pairs(self.detections[rows], self.objects[rows], self.overlaps[rows])

    @classmethod
    def joined(cls, parts: "list[Pairs]") -> "Pairs":
        empty = Pairs(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32))
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in [empty, *parts]), strict=True)))

    def best_first(self, *, tie_to_later: bool = False) -> "Pairs":
        """By detection, and then by falling overlap."""
        order = np.argsort(self.detections, kind="stable")
        shared = np.bincount(self.detections)[self.detections[order]] > 1
        rivals = self[order[shared]]
        ties = -rivals.objects if tie_to_later else rivals.objects
        order[shared] = order[shared][np.lexsort((ties, -rivals.overlaps, rivals.detections))]
        return self[order]


def overlapping(
    boxes: Array,
    groups: Array,
    objects: Array,
    object_groups: Array,
    chosen: Array,
    *,
    least: float = 0.5,
    inside: bool = False,
) -> Pairs:
    """Pairs of a box and a `chosen` object of its group, whose IoU is at least `least`.

    With `inside`, the overlap is the share of the box that lies in the object. It is worked out in the boxes'
    own precision.
    """
    rows = np.flatnonzero(chosen)
    if not len(rows) or not len(boxes):
        return Pairs.joined([])
    if inside or least < 0.5:
        rows = rows[np.argsort(object_groups[rows], kind="stable")]
        counts = np.bincount(object_groups[rows], minlength=groups.max() + 1)
        stops = counts.cumsum()[groups]
        starts = stops - counts[groups]
    else:
        rows, starts, stops = _centres_within(boxes, groups, objects, object_groups, rows)

    x, y, width, height = np.ascontiguousarray(boxes.T)
    their_x, their_y, their_width, their_height = np.ascontiguousarray(objects[rows].T)
    their_right, their_bottom = their_x + their_width, their_y + their_height
    epsilon = np.float32(1e-7) if boxes.dtype == np.float32 else 0  # as Ultralytics adds
    found = []
    for own, other in _spans(starts, stops):
        top = y[own]
        tall = np.minimum(top + height[own], their_bottom[other]) - np.maximum(top, their_y[other])
        near = np.flatnonzero(tall > 0)
        own, other, tall = own[near], other[near], tall[near]
        wide = np.minimum(x[own] + width[own], their_right[other]) - np.maximum(x[own], their_x[other])
        shared, area = wide.clip(0) * tall, width[own] * height[own]
        whole = area if inside else area + their_width[other] * their_height[other] - shared + epsilon
        overlap = np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0)
        found.append(Pairs(own, rows[other], overlap)[np.flatnonzero(overlap >= least)])
    return Pairs.joined(found)


def on_objects(xywh: Array, images: Array, truth: Truth, least: float = 0.5) -> Pairs:
    """Pair each box with the scored objects that it overlaps in its image, whatever their class."""
    return overlapping(xywh, images, truth.xywh, truth.images, ~truth.ignored, least=least)


def _centres_within(
    boxes: Array, groups: Array, objects: Array, object_groups: Array, rows: Array
) -> tuple[Array, Array, Array]:
    """At an IoU of a half or more, the object's centre lies between the box's left and right sides."""
    centres = objects[rows, 0].astype(np.float64) + objects[rows, 2] / 2
    low, high = centres.min() - 1, centres.max() + 1
    keys = object_groups[rows] * (high - low) + centres
    order = np.argsort(keys)
    left, offsets = boxes[:, 0].astype(np.float64), groups * (high - low)
    sides = (left - _SLACK, left + boxes[:, 2] + _SLACK)
    starts, stops = (np.searchsorted(keys[order], offsets + side.clip(low, high)) for side in sides)
    return rows[order], starts, stops


def _spans(starts: Array, stops: Array) -> Iterator[tuple[Array, Array]]:
    """Every (i, j) with starts[i] <= j < stops[i], in chunks."""
    rows = np.flatnonzero(stops > starts)
    counts = (stops - starts)[rows]
    ends = counts.cumsum()
    cuts = np.searchsorted(ends, np.arange(_CHUNK, counts.sum(), _CHUNK))
    for part, sizes in zip(np.split(rows, cuts), np.split(counts, cuts), strict=True):
        yield part.repeat(sizes), np.arange(sizes.sum()) + (stops[part] - sizes.cumsum()).repeat(sizes)
