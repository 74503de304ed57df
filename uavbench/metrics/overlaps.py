"""Which detections overlap which objects, without trying every pair."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from uavbench.metrics.detections import Array, Truth
from uavbench.metrics.threads import in_threads

_CHUNK = 2**16  # boxes or pairs at a time, which keeps them in the processor's cache
_STRIPS_PER_BOX = 2  # more strips leave fewer pairs to try, but take longer to list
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
    # At an IoU of a half or more, the object's centre lies between the box's left and right sides.
    strip_count = 1 if inside or least < 0.5 else _STRIPS_PER_BOX * len(boxes)
    group_count = max(groups.max(), object_groups[rows].max()) + 1
    strips = _Strips(objects[rows], object_groups[rows], group_count, max(1, strip_count // group_count))
    rows = rows[strips.order]
    their_x, their_y, their_width, their_height = np.ascontiguousarray(objects[rows].T)
    their_right, their_bottom = their_x + their_width, their_y + their_height
    epsilon = np.float32(1e-7) if boxes.dtype == np.float32 else 0  # as Ultralytics adds

    def pairs_from(first: int) -> Pairs:
        x, y, width, height = np.ascontiguousarray(boxes[first : first + _CHUNK].T)
        found = []
        for own, other in _spans(*strips.under(x, width, groups[first : first + _CHUNK])):
            top = y[own]
            tall = np.minimum(top + height[own], their_bottom[other]) - np.maximum(top, their_y[other])
            near = np.flatnonzero(tall > 0)
            own, other, tall = own[near], other[near], tall[near]
            wide = np.minimum(x[own] + width[own], their_right[other]) - np.maximum(x[own], their_x[other])
            shared, area = wide.clip(0) * tall, width[own] * height[own]
            whole = area if inside else area + their_width[other] * their_height[other] - shared + epsilon
            overlap = np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0)
            found.append(Pairs(first + own, rows[other], overlap)[np.flatnonzero(overlap >= least)])
        return Pairs.joined(found)

    return Pairs.joined(in_threads(pairs_from, range(0, len(boxes), _CHUNK), len(boxes)))


def on_objects(xywh: Array, images: Array, truth: Truth, least: float = 0.5) -> Pairs:
    """Pair each box with the scored objects that it overlaps in its image, whatever their class."""
    return overlapping(xywh, images, truth.xywh, truth.images, ~truth.ignored, least=least)


def enclosed(xywh: Array, images: Array, regions: Truth) -> Array:
    """Say of each box whether it lies inside one of its image's regions, and touches no side of it."""
    regions = regions[np.argsort(regions.images)]
    starts, stops = regions.images.searchsorted(images), regions.images.searchsorted(images, "right")
    found = np.zeros(len(images), np.bool_)
    for own, other in _spans(starts, stops):
        (near, size), (their_near, their_size) = np.hsplit(xywh[own], 2), np.hsplit(regions.xywh[other], 2)
        is_inside = ((their_near < near) & (near + size < their_near + their_size)).all(axis=1)
        found[own[is_inside]] = True
    return found


class _Strips:
    """Objects in the order of their groups, and then of the upright strips that their centres lie in."""

    def __init__(self, objects: Array, groups: Array, group_count: int, per_group: int) -> None:
        centres = objects[:, 0].astype(np.float64) + objects[:, 2] / 2
        self._per_group, self._low = per_group, centres.min()
        self._width = (centres.max() + 1 - self._low) / per_group or 1
        numbers = self._numbers(centres, groups)
        self.order = np.argsort(numbers)
        # Strips without objects start where the next one does.
        gaps = np.diff(numbers[self.order], prepend=-1, append=group_count * per_group)
        self._starts = np.arange(len(gaps), dtype=np.int32).repeat(gaps)

    def under(self, x: Array, width: Array, groups: Array) -> tuple[Array, Array]:
        """For each box, where the objects of the strips that it touches start and stop."""
        left = x.astype(np.float64)
        first, last = self._numbers(left - _SLACK, groups), self._numbers(left + width + _SLACK, groups)
        return self._starts[first], self._starts[last + 1]

    def _numbers(self, x: Array, groups: Array) -> Array:
        # Unlike clip, these two turn NaN into a number.
        within = np.fmin(np.fmax((x - self._low) / self._width, 0), self._per_group - 1)
        return groups * self._per_group + within.astype(np.int64)


def _spans(starts: Array, stops: Array) -> Iterator[tuple[Array, Array]]:
    """Every (i, j) with starts[i] <= j < stops[i], in chunks."""
    rows = np.flatnonzero(stops > starts)
    counts = (stops - starts)[rows]
    ends = counts.cumsum()
    cuts = np.searchsorted(ends, np.arange(_CHUNK, counts.sum(), _CHUNK))
    for part, sizes in zip(np.split(rows, cuts), np.split(counts, cuts), strict=True):
        yield part.repeat(sizes), np.arange(sizes.sum()) + (stops[part] - sizes.cumsum()).repeat(sizes)
