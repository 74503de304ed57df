"""The matcher: each detection, best score first, takes the best object that is still free."""

import numpy as np

from uavbench.metrics.detections import Array
from uavbench.metrics.overlaps import Pairs


def match(choices: Pairs, reusable: Array, *, second_choice: bool = True) -> Pairs:
    """The pairs that hold. `choices` is sorted by detection, and then as each prefers; a lower index wins.

    All detections ask for their first choice at once, and the losers move on to their next. Every object
    ranks the detections alike, so that ends as taking them one by one would, in a few rounds of array work.
    """
    detections, objects = choices.detections, choices.objects
    is_first = np.diff(detections, prepend=-1, append=-1) != 0
    asking = np.flatnonzero(is_first[:-1])
    holder = np.full(len(reusable), np.iinfo(detections.dtype).max)
    held = np.full(len(reusable), -1)  # by which of the choices
    excused = []
    while len(asking):
        shares = reusable[objects[asking]]
        excused.append(asking[shares])
        asking = asking[~shares]
        wanted = objects[asking]
        np.minimum.at(holder, wanted, detections[asking])
        wins = holder[wanted] == detections[asking]
        ousted = held[wanted[wins]]
        held[wanted[wins]] = asking[wins]
        following = np.concatenate([asking[~wins], ousted[ousted >= 0]]) + 1
        asking = following[~is_first[following] & second_choice]
    return choices[np.sort(np.concatenate([held[held >= 0], *excused]))]
