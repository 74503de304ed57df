"""Greedy matching of detections to objects, compiled because each match depends on the ones before."""

import numba
import numpy as np

from uavbench.metrics.detections import Array

FALSE, TRUE, NEUTRAL = 0, 1, 2


@numba.njit(cache=True)
def match(
    boxes: Array,
    groups: Array,
    objects: Array,
    object_groups: Array,
    crowd: Array,
    ignored: Array,
    thresholds: Array,
) -> Array:
    """Each detection's outcome at each threshold, as (N, T).

    A group is one class in one image. Both sides are sorted by group, and detections then by falling score.
    A detection takes the best free object; failing that, the best free ignored one, which makes it neutral.
    Overlap with a crowd box is the share of the detection inside it, and a crowd box is never used up.
    """
    outcomes = np.zeros((len(boxes), len(thresholds)), np.int8)
    claimed = np.zeros((len(objects), len(thresholds)), np.bool_)
    near, overlaps = np.empty(len(objects), np.int64), np.empty(len(objects))
    first = 0
    for index in range(len(boxes)):
        while first < len(objects) and object_groups[first] < groups[index]:
            first += 1
        x1, y1, x2, y2 = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        area = (x2 - x1) * (y2 - y1)
        count = 0
        for other in range(first, len(objects)):
            if object_groups[other] != groups[index]:
                break
            width = min(x2, objects[other, 2]) - max(x1, objects[other, 0])
            height = min(y2, objects[other, 3]) - max(y1, objects[other, 1])
            if width > 0 and height > 0:
                other_area = (objects[other, 2] - objects[other, 0]) * (objects[other, 3] - objects[other, 1])
                whole = area if crowd[other] else area + other_area - width * height
                near[count], overlaps[count] = other, width * height / whole
                count += 1
        for level in range(len(thresholds)):
            best, best_rank = -1, (False, 0.0)
            for n in range(count):
                other = near[n]
                rank = (not ignored[other], overlaps[n])
                if overlaps[n] >= thresholds[level] and not claimed[other, level] and rank >= best_rank:
                    best, best_rank = other, rank
            if best >= 0:
                claimed[best, level] = not crowd[best]
                outcomes[index, level] = NEUTRAL if ignored[best] else TRUE
    return outcomes
