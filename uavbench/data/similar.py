"""Near-duplicate images, by the correlation of their thumbnails, in time that grows with their number."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from uavbench.data.images import Floats, Image, read_grey
from uavbench.util.progress import in_parallel

THRESHOLD = 0.95
SIDE = 32
LEAF = 512  # images compared all against all
TREES = 16

Indices = NDArray[np.intp]


def thumbnails(paths: Sequence[Path]) -> Image:
    """Read the images as grey thumbnails, (N, SIDE, SIDE)."""
    return np.fromiter(in_parallel("Reading images", _thumbnail, paths), np.dtype((np.uint8, (SIDE, SIDE))))


def _thumbnail(path: Path) -> Image:
    return cv2.resize(read_grey(path), (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def nearest_earlier(thumbs: Image, splits: Indices) -> dict[tuple[int, int], float]:
    """Pairs at or above the threshold: for each image, its best match in each split, among earlier images.

    `splits` is sorted. One match for each keeps the result small even if all images are alike.
    """
    best = np.zeros((len(thumbs), splits.max(initial=0) + 1), np.float32)
    partner = np.zeros(best.shape, np.intp)
    for rows in _neighbourhoods(thumbs):
        unit = _unit(thumbs[rows])
        alike = np.tril(unit @ unit.T, -1)
        for split in np.unique(splits[rows]):
            start, stop = np.searchsorted(splits[rows], [split, split + 1])
            column = start + alike[:, start:stop].argmax(axis=1)
            value = alike[np.arange(len(rows)), column]
            better = value > best[rows, split]
            best[rows[better], split], partner[rows[better], split] = value[better], rows[column[better]]
    found = np.argwhere(best >= THRESHOLD).tolist()
    return {(row, int(partner[row, split])): min(1, float(best[row, split])) for row, split in found}


def linking_pairs(thumbs: Image) -> dict[tuple[int, int], float]:
    """Find enough near-duplicate pairs to link every image with all of its own, and their correlations."""
    from scipy.sparse.csgraph import minimum_spanning_tree  # slow to import

    pairs = {}
    for rows in _neighbourhoods(thumbs):
        unit = _unit(thumbs[rows])
        alike = np.tril(unit @ unit.T, -1)
        # A spanning tree keeps the result small even if all images are alike. Zero stands for no link.
        tree = minimum_spanning_tree(np.where(alike >= THRESHOLD, 2 - alike, 0))
        for one, other in zip(*tree.nonzero(), strict=True):
            pairs[int(rows[one]), int(rows[other])] = float(max(alike[one, other], alike[other, one]))
    return pairs


def likeness_to_next(thumbs: Image) -> list[float]:
    """Give each image's correlation with the one after it."""
    found: list[float] = []
    for start in range(0, len(thumbs), LEAF):
        unit = _unit(thumbs[start : start + LEAF + 1])
        found += (unit[:-1] * unit[1:]).sum(axis=1).tolist()
    return found


def _neighbourhoods(thumbs: Image) -> Iterator[Indices]:
    """Sorted sets that near-duplicates very likely share: the leaves of several random-projection trees."""
    if len(thumbs) <= TREES * LEAF // 2:
        yield np.arange(len(thumbs))
        return
    rng = np.random.default_rng(0)
    depth = int(np.ceil(np.log2(len(thumbs) / LEAF)))
    # Images differ mostly in their coarse layout, and near-duplicates mostly in fine detail.
    coarse = rng.normal(size=(TREES * depth, 8, 8)).astype(np.float32)
    directions = np.kron(coarse, np.ones((SIDE // 8, SIDE // 8), np.float32)).reshape(TREES * depth, -1)
    heights = np.concatenate(
        [_unit(thumbs[n : n + LEAF]) @ directions.T for n in range(0, len(thumbs), LEAF)]
    )
    for tree in heights.T.reshape(TREES, depth, -1):
        leaves = [np.arange(len(thumbs))]
        for level in tree:
            leaves = [half for rows in leaves for half in np.array_split(rows[level[rows].argsort()], 2)]
        yield from map(np.sort, leaves)


def _unit(thumbs: Image) -> Floats:
    """Centred and of length 1, so that products are correlations. A blank image is like no other."""
    flat = thumbs.reshape(len(thumbs), -1).astype(np.float32)
    flat -= flat.mean(axis=1, keepdims=True)
    return flat / np.linalg.norm(flat, axis=1, keepdims=True).clip(1e-3)
