"""Share out whole groups of images, so that each part gets its share of the images and of every class."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from uavbench.data.dataset import LabelledImage
from uavbench.data.images import Floats
from uavbench.data.similar import Indices

MAX_PASSES = 10
MAX_STARTS = 20
PLACINGS = 2000  # few groups get several random starts, until about so many have been placed


def group_counts(images: Sequence[LabelledImage], groups: Indices, classes: int) -> Floats:
    """Count each group's images and then its scored boxes of each class, (groups, 1 + classes)."""
    counts = np.zeros((groups.max() + 1, 1 + classes))
    for image, group in zip(images, groups, strict=True):
        scored = [label for label, ignored in zip(image.labels, image.ignored, strict=True) if not ignored]
        counts[group] += [1, *np.bincount(scored, minlength=classes)]
    return counts


def share_out(counts: Floats, shares: Sequence[float], rng: Generator) -> Indices:
    """Give each group's part, so that the chi-square distance of all counts from `shares` is small."""
    amounts = counts / counts.sum(axis=0).clip(min=1)
    # The number of images weighs as much as all classes together.
    weights = np.array([counts.shape[1] - 1] + [1] * (counts.shape[1] - 1))
    wanted = np.array(shares) / sum(shares)
    starts = min(MAX_STARTS, max(1, PLACINGS // max(1, len(counts))))
    tries = [_descend(amounts, weights, wanted, rng) for _ in range(starts)]
    return min(tries, key=lambda found: found[0])[1]


def _descend(amounts: Floats, weights: Floats, wanted: Floats, rng: Generator) -> tuple[float, Indices]:
    """Move each group in turn to the part that needs it most, until none moves. Returns the distance too."""
    parts = rng.choice(len(wanted), len(amounts), p=wanted)
    held = np.array([amounts[parts == part].sum(axis=0) for part in range(len(wanted))])
    for _ in range(MAX_PASSES):
        before = parts.copy()
        for group in rng.permutation(len(amounts)):
            amount = amounts[group]
            held[parts[group]] -= amount
            parts[group] = ((2 * held + amount) @ (weights * amount) / wanted).argmin()
            held[parts[group]] += amount
        if np.array_equal(parts, before):
            break
    return float((held**2 @ weights / wanted).sum()), parts
