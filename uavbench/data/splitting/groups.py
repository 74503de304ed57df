"""Which images must stay in one split, because they show the same scene."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from uavbench.data.names import SPLIT_WORD, roboflow_original
from uavbench.data.similar import Indices, likeness_to_next, linking_pairs, thumbnails
from uavbench.data.splitting.pool import Pool

NEIGHBOUR_LIKENESS = 0.6  # frames that follow each other and correlate so much show overlapping ground


def flight_of(place: str) -> str:
    """Guess an image's flight: its folder and its name, without the frame's number and any split's name."""
    folder, _, name = place.rpartition("/")
    without_number = re.sub(r"(?<!\d)\d+\D*$", "", roboflow_original(name) or name)
    parts = SPLIT_WORD.sub("", f"{folder}/{without_number}")
    return parts.strip("/")


class Likeness:
    """How a pool's images resemble each other."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        thumbs = thumbnails(pool.files)
        self.near_duplicates = linking_pairs(thumbs)
        order = sorted(range(len(thumbs)), key=lambda index: _with_numbers(pool.places[index]))
        in_turn = zip(pairwise(order), likeness_to_next(thumbs[order]), strict=True)
        self.neighbours = {pair: value for pair, value in in_turn if value >= NEIGHBOUR_LIKENESS}

    def groups(self, flights: Sequence[str | None], largest: int, *, all_duplicates: bool) -> Indices:
        """Number the groups, and give each image's.

        Exact copies, capture groups and `flights` are always whole, and so are near-duplicates with
        `all_duplicates`. Other similar images join, closest first, while a group stays within `largest`.
        """
        images = self.pool.images
        joined = DisjointSet(range(len(images)))
        _join_equal(joined, (image.file for image in images))
        _join_equal(joined, (image.group for image in images))
        _join_equal(joined, flights)
        if all_duplicates:
            for pair in self.near_duplicates:
                joined.merge(*pair)
        similar = self.neighbours | self.near_duplicates
        for one, other in sorted(similar, key=lambda pair: -similar[pair]):
            if joined.subset_size(one) + joined.subset_size(other) <= largest:
                joined.merge(one, other)
        return np.unique([joined[index] for index in range(len(images))], return_inverse=True)[1]


def _join_equal(joined: DisjointSet, keys: Iterable[str | None]) -> None:
    first: dict[str, int] = {}
    for index, key in enumerate(keys):
        if key is not None:
            joined.merge(first.setdefault(key, index), index)


def _with_numbers(place: str) -> str:
    """A key by which frame 9 sorts before frame 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), place)
