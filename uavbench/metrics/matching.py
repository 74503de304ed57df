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
    is_first = np.ones(len(detections) + 1, np.bool_)
    is_first[1:-1] = detections[1:] != detections[:-1]
    asking = np.flatnonzero(is_first[:-1])
    # Choices are in the order of their detections, so of those that ask for an object, the lowest holds it.
    free = len(detections)
    held = np.full(len(reusable), free)
    holds = np.zeros(free, np.bool_)
    while len(asking):
        holds[asking] = True
        asking = asking[~reusable[objects[asking]]]
        wanted = objects[asking]
        before = held[wanted]
        np.minimum.at(held, wanted, asking)
        wins = held[wanted] == asking
        losers = np.concatenate([asking.compress(~wins), before.compress(wins & (before != free))])
        holds[losers] = False
        following = losers + 1
        asking = following.compress(~is_first[following] & second_choice)
    return choices[np.flatnonzero(holds)]
