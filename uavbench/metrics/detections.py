"""A split's detections as flat arrays, and their file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uavbench.files import atomic_write

Array = NDArray[Any]


@dataclass(frozen=True)
class Detections:
    images: Array  # (N,) index into the split
    xyxy: Array  # (N, 4) in the original image's pixels
    labels: Array
    scores: Array

    def save(self, path: Path, image_ids: Sequence[str]) -> None:
        with atomic_write(path) as file:
            np.savez_compressed(file, image_ids=np.array(image_ids), **vars(self))


@dataclass(frozen=True)
class Truth:
    images: Array
    xyxy: Array
    labels: Array
    ignored: Array  # treated as COCO's crowd boxes


def image_indices(rows_per_image: Sequence[int]) -> Array:
    return np.repeat(np.arange(len(rows_per_image)), rows_per_image)
