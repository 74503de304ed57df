"""Images to time or to calibrate on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from uavbench.data.dataset import Sample
from uavbench.data.images import Image, read_image
from uavbench.data.importing.sources import entries
from uavbench.data.names import IMAGE_SUFFIXES
from uavbench.data.synthetic import scene
from uavbench.errors import InputError

SYNTHETIC_FRAME = (1280, 720)
TIMED_IMAGES = 10  # as many as one round has

Item = TypeVar("Item")


def images_in(folder: Path, option: str) -> list[Path]:
    """List a folder's images. Errors name the option that gave the folder."""
    if not folder.is_dir():
        raise InputError(f"{option} {folder}: no such folder")
    paths = [Path(entry) for entry in entries(folder) if Path(entry).suffix.lower() in IMAGE_SUFFIXES]
    if not paths:
        raise InputError(f"{option} {folder}: holds no {', '.join(sorted(IMAGE_SUFFIXES))} files")
    return paths


def spread(paths: Sequence[Item], count: int) -> list[Item]:
    """Evenly, since datasets are often ordered by scene or class."""
    return [
        paths[index] for index in np.linspace(0, len(paths) - 1, min(len(paths), count)).round().astype(int)
    ]


@dataclass(frozen=True)
class Frames:
    """Images to time, with the words that a report has for them."""

    images: list[Image]
    description: str

    @classmethod
    def synthetic(cls) -> "Frames":
        images = [scene(*SYNTHETIC_FRAME, np.random.default_rng(seed)).image for seed in range(4)]
        return cls(images, "synthetic {} x {} frames".format(*SYNTHETIC_FRAME))

    @classmethod
    def of_folder(cls, folder: Path) -> "Frames":
        paths = spread(images_in(folder, "--images"), TIMED_IMAGES)
        return cls([read_image(path) for path in paths], f"images from {folder.resolve().name}")

    @classmethod
    def of_samples(cls, samples: Sequence[Sample], description: str) -> "Frames":
        return cls([sample.read() for sample in spread(samples, TIMED_IMAGES)], description)
