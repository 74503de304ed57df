"""A large image as overlapping tiles. Training and sliced inference cut the same ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uavbench.config.schema import Inference
from uavbench.data.augment import MIN_VISIBLE_IN_CROP
from uavbench.data.dataset import Sample
from uavbench.data.images import Image
from uavbench.data.raster import Window


def tile_windows(width: int, height: int, side: int, overlap: float) -> list[Window]:
    """Cover an image row by row, with squares that overlap by at least this share of their side."""

    def starts(length: int) -> list[int]:
        spare = max(0, length - side)
        steps = math.ceil(spare / (side * (1 - overlap)))
        return np.linspace(0, spare, steps + 1).round().astype(int).tolist()

    return [
        (x, y, min(x + side, width), min(y + side, height)) for y in starts(height) for x in starts(width)
    ]


@dataclass(frozen=True, kw_only=True)
class Tile(Sample):
    """A window of a larger image, with the boxes that reach into it in the window's own pixels."""

    whole: Sample
    window: Window

    def read(self) -> Image:
        left, top, right, bottom = self.window
        return self.whole.read()[top:bottom, left:right]


def sliced(samples: Sequence[Sample], side: int | None) -> list[Sample]:
    """Put its tiles in the place of each image that is larger than `side`."""
    found: list[Sample] = []
    for sample in samples:
        if side and max(sample.width, sample.height) > side:
            windows = tile_windows(sample.width, sample.height, side, Inference().slice_overlap)
            found += [_tile(sample, window) for window in windows]
        else:
            found.append(sample)
    return found


def _tile(sample: Sample, window: Window) -> Tile:
    left, top, right, bottom = window
    width, height = right - left, bottom - top
    moved = sample.xyxy - (left, top, left, top)
    clipped = moved.clip(0, (width, height, width, height))
    inside, whole = ((xyxy[:, 2:] - xyxy[:, :2]).prod(axis=1) for xyxy in (clipped, moved))
    rows = inside > 0
    ignored = sample.ignored | (inside < MIN_VISIBLE_IN_CROP * whole)
    return Tile(
        id=f"{sample.id} at {left}, {top}",
        path=sample.path,
        width=width,
        height=height,
        xyxy=clipped[rows],
        labels=sample.labels[rows],
        ignored=ignored[rows],
        whole=sample,
        window=window,
    )
