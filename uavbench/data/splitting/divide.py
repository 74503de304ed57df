"""Choose each image's split, once or for each of several folds."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from uavbench.config.schema import SPLITS, Split
from uavbench.data.images import Floats
from uavbench.data.names import listed
from uavbench.data.similar import Indices
from uavbench.data.splitting.groups import Likeness, flight_of
from uavbench.data.splitting.pool import Pool
from uavbench.data.splitting.shares import group_counts, share_out
from uavbench.errors import InputError


@dataclass(frozen=True)
class Wanted:
    """The split that the user asks for."""

    shares: Sequence[float]  # of train, val and test; without test if there are folds or there is to be none
    folds: int | None = None
    seed: int = 0
    flights: re.Pattern[str] | None = None  # finds the flight in an image's path; None to guess it

    def split_shares(self) -> list[float]:
        """Give each split's share of all images."""
        test = [1 / self.folds] if self.folds else []
        return [share / sum(self.shares) * (1 - sum(test)) for share in self.shares] + test


@dataclass(frozen=True)
class Division:
    """Each split's images, as places in the pool, for each fold or for the one plain split."""

    folds: list[dict[Split, list[int]]]
    notes: list[str]


@dataclass(frozen=True)
class _Attempt:
    groups: Indices  # each image's
    counts: Floats  # each group's images, and its boxes of each class
    splits: list[Indices]  # in each fold, each group's place in SPLITS

    def held(self, parts: int) -> Floats:
        """Add up the counts, (folds, splits, 1 + classes)."""
        return np.array([[self.counts[own == n].sum(axis=0) for n in range(parts)] for own in self.splits])


def divide(pool: Pool, wanted: Wanted) -> Division:
    """Keep whole flights together if that gives a usable split, and shorter stretches of them if not."""
    shares, classes = wanted.split_shares(), pool.card_keys["classes"]
    likeness, notes = Likeness(pool), []
    largest = max(2, int(len(pool.images) * min(shares) / 4))
    stated = _stated_flights(pool, wanted.flights) if wanted.flights else []
    guessed = [] if wanted.flights else [flight_of(place) for place in pool.places]

    def attempt_with(flights: Sequence[str | None], *, all_duplicates: bool) -> _Attempt:
        groups = likeness.groups(flights, largest, all_duplicates=all_duplicates)
        counts = group_counts(pool.images, groups, len(classes))
        return _Attempt(groups, counts, _splits_of_groups(counts, wanted))

    attempt = attempt_with(stated or guessed, all_duplicates=True)
    if guessed and not _is_usable(attempt, shares):
        attempt = attempt_with([], all_duplicates=True)
        notes.append(
            "The folders and names show too few flights to split by, so images are kept together by how "
            "alike they look. If the names do tell the flights, say how with --flights."
        )
    elif guessed and 1 < len(set(guessed)) < len(guessed):
        names = sorted(set(guessed))
        notes.append(f"The folders and names show {len(names):,} flights, each kept whole: {listed(names)}.")
    if not _is_usable(attempt, shares) and likeness.near_duplicates:
        attempt = attempt_with(stated, all_duplicates=False)

    held, sizes = attempt.held(len(shares)), attempt.counts[:, 0]
    if not held[:, :, 1:].sum(axis=2).all():
        raise InputError(
            f"The {len(pool.images):,} images form {len(sizes):,} groups that must stay together, and "
            f"{np.count_nonzero(attempt.counts[:, 1:].sum(axis=1)):,} of those hold objects. That is too few "
            "for every split to get some. Label more images, or ask for fewer splits or folds"
        )
    notes.append(
        f"The images form {len(sizes):,} groups that stay together, the largest of {sizes.max():,.0f}."
    )
    of_images = [own[attempt.groups] for own in attempt.splits]
    if cut := sum(any(own[a] != own[b] for own in of_images) for a, b in likeness.near_duplicates):
        notes.append(
            f"A chain of near-duplicates was too long for one split, so it is cut in {cut:,} places. "
            "Scores will be higher than on a new flight."
        )
    notes += _absent_classes(held, classes)
    folds = [{SPLITS[n]: np.flatnonzero(own == n).tolist() for n in range(len(shares))} for own in of_images]
    return Division(folds, notes)


def _stated_flights(pool: Pool, pattern: re.Pattern[str]) -> list[str | None]:
    matches = [pattern.search(place) for place in pool.places]
    if not any(matches):
        raise InputError(f"--flights {pattern.pattern}: matches none of the names: {listed(pool.places)}")
    return [str(match.groups() or match[0]) if match else None for match in matches]


def _splits_of_groups(counts: Floats, wanted: Wanted) -> list[Indices]:
    rng = np.random.default_rng(wanted.seed)
    if not wanted.folds:
        return [share_out(counts, wanted.shares, rng)]
    tested_in, folds = share_out(counts, [1] * wanted.folds, rng), []
    for fold in range(wanted.folds):
        splits = np.full(len(counts), SPLITS.index("test"))
        splits[tested_in != fold] = share_out(counts[tested_in != fold], wanted.shares, rng)
        folds.append(splits)
    return folds


def _is_usable(attempt: _Attempt, shares: Sequence[float]) -> bool:
    """Every split is near its size, training sees every class, and most classes are in every split."""
    held, totals = attempt.held(len(shares)), attempt.counts.sum(axis=0)
    sizes = held[:, :, 0] / totals[0] / shares
    has_class = held[:, :, 1:][:, :, totals[1:] > 0] > 0
    if not has_class.size or sizes.min() < 0.5 or sizes.max() > 2:
        return False
    # With folds, a class that one group holds alone is always absent from one fold's training.
    return bool(has_class[:, 0].any(axis=0).all() and has_class.all(axis=1).mean() >= 0.5)


def _absent_classes(held: Floats, classes: Sequence[str]) -> Iterator[str]:
    boxes = {name: held[:, :, column] for column, name in enumerate(classes, 1)}  # each (folds, splits)
    if unused := [name for name, own in boxes.items() if not own.any()]:
        yield f"No image holds {listed(unused)}."
    for number, split in enumerate(SPLITS[: held.shape[1]]):
        if absent := [name for name, own in boxes.items() if own.any() and not own[:, number].all()]:
            where = f"the {split} split of some folds" if len(held) > 1 else f"the {split} split"
            yield f"Too few groups hold {listed(absent)}, so {where} has none."
