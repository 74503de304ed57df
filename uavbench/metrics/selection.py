"""Which detections and objects a protocol scores at all, and in which order."""

from dataclasses import replace

import numpy as np

from uavbench.config.schema import IGNORED_REGION
from uavbench.metrics.detections import Array, Detections, Truth, from_corners
from uavbench.metrics.overlaps import enclosed
from uavbench.metrics.protocols import Rules
from uavbench.metrics.threads import in_threads

POOLED_CLASS = "all classes"


def select(detections: Detections, truth: Truth, rules: Rules) -> tuple[Detections, Array | None, Truth]:
    """The detections by class and falling score, each one's place under the cap, and the objects.

    The places are None where they cannot matter.
    """
    if rules.ignored == "toolkit":
        regions = truth[truth.labels == IGNORED_REGION]
        detections = detections[~_in_regions(detections.images, detections.xywh, regions)]
        truth = truth[~_in_regions(truth.images, truth.xywh, regions)]
    if rules.ignored == "enclosing":
        regions = truth[truth.labels == IGNORED_REGION]
        detections = detections[~enclosed(detections.xywh, detections.images, regions)]
    if rules.ignored in ("dropped", "enclosing"):
        truth = truth[~truth.ignored]
    elif rules.ignored != "crowd":
        truth = truth[truth.labels != IGNORED_REGION]
    if rules.classes_pooled:  # the labels below 0 are of no class, and stay as they are
        detections = replace(detections, labels=detections.labels.clip(max=0))
        truth = replace(truth, classes=[POOLED_CLASS], labels=truth.labels.clip(max=0))
    if rules.yolo_labels:
        truth = truth[_first_of_each_row(truth)]
    if rules.clips_detections:
        near, sizes = detections.xywh[:, :2], truth.scenes.sizes[detections.images]
        corners = np.hstack([side.clip(0, sizes) for side in (near, near + detections.xywh[:, 2:])])
        detections = replace(detections, xywh=from_corners(corners))

    order, places = _by_class_and_score(detections, truth), None
    if cap := rules.cap_for(truth):
        groups = detections.images
        if rules.cap_per_class:
            groups = groups + len(truth.scenes.ids) * (detections.labels + 1)
        if rules.recall_caps or np.bincount(groups).max(initial=0) > cap:
            within = np.arange(len(detections)) if rules.cap_by_file_order else _ranks(-detections.scores)
            places = _places(groups, _sorted(groups * len(detections) + within, detections.xywh))
            order = order[places[order] < cap]
    return detections[order], None if places is None else places[order], truth


def _by_class_and_score(detections: Detections, truth: Truth) -> Array:
    """The rows of the scored classes. Equal scores are in the order of their images."""
    labels = detections.labels

    def by_score(rows: Array) -> Array:
        keys = _ranks(-detections.scores[rows]) * len(truth.scenes.ids) + detections.images[rows]
        return rows[_sorted(keys, detections.xywh.take(rows, axis=0))]

    # 16 bits hold any card's classes, and NumPy sorts those by counting. A class then fits the CPU's cache.
    by_class = np.argsort(labels.astype(np.int16), kind="stable")
    _unscored, *classes = np.split(by_class, np.bincount(labels.clip(-1) + 1, minlength=2).cumsum()[:-1])
    return np.concatenate(in_threads(by_score, classes, len(labels)))


def _ranks(values: Array) -> Array:
    """From 0 for the lowest value, and equal for equal values."""
    return np.unique(values, return_inverse=True)[1]


def _sorted(keys: Array, xywh: Array) -> Array:
    """Equal keys are ordered by their boxes, so that the order of the input decides nothing."""
    order = np.argsort(keys)
    places, keys = np.arange(len(keys)), keys[order]
    # Each column settles most of the ties, and only those that are left go on to the next.
    for column in (*xywh.T, np.arange(len(keys))):
        same = np.diff(keys) == 0
        if not same.any():
            break
        is_tied = np.append(same, False) | np.append(False, same)
        places, runs = places[is_tied], np.append(True, ~same)[is_tied].cumsum()
        keys = runs * len(places) + _ranks(column[order[places]])
        within = np.argsort(keys)
        order[places], keys = order[places[within]], keys[within]
    return order


def _places(groups: Array, order: Array) -> Array:
    counts, places = np.bincount(groups), np.empty(len(groups), np.int64)
    places[order] = np.arange(len(groups)) - (counts.cumsum() - counts).repeat(counts)
    return places


def _first_of_each_row(truth: Truth) -> Array:
    rows = np.column_stack([truth.images, truth.labels, truth.xywh])
    order = np.lexsort(rows.T)
    return np.sort(order[np.diff(rows[order], axis=0, prepend=np.nan).any(axis=1)])


def _in_regions(images: Array, xywh: Array, regions: Truth) -> Array:
    """The VisDrone toolkit's test: half of a box's cells, on a grid from 1, lie in some region."""
    found = np.zeros(len(images), np.bool_)
    rows = np.flatnonzero(np.isin(images, regions.images))
    if not len(rows):
        return found
    rows = rows[np.argsort(images[rows], kind="stable")]
    boxes, marked = (np.floor(values + 0.5).clip(1) for values in (xywh[rows], regions.xywh))
    sizes = regions.scenes.sizes[images[rows]]
    near = np.minimum(boxes[:, :2], sizes)
    far = np.minimum(near + boxes[:, 2:], sizes)
    # A region marks the cells at both of its ends.
    firsts = marked[:, :2] - 1
    lasts = np.minimum(marked[:, :2] + marked[:, 2:], regions.scenes.sizes[regions.images])
    present, starts = np.unique(images[rows], return_index=True)
    for image, start, stop in zip(present, starts, [*starts[1:], len(rows)], strict=True):
        own, part = regions.images == image, slice(start, stop)
        covers, lengths = [], []
        # The regions' sides cut the image into cells that are marked wholly or not at all.
        for axis in (0, 1):
            cuts = np.unique([firsts[own, axis], lasts[own, axis]])
            covers.append((firsts[own, axis, None] <= cuts[:-1]) & (cuts[1:] <= lasts[own, axis, None]))
            lengths.append(np.diff(cuts.clip(near[part, axis, None], far[part, axis, None])))
        cells = ((lengths[0] @ (covers[0].T @ covers[1])) * lengths[1]).sum(axis=1)
        found[rows[part]] = 2 * cells >= boxes[part, 2] * boxes[part, 3]
    return found
