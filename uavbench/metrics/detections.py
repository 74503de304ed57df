"""A split's detections and labels as flat arrays.

Boxes are x, y, width and height, as COCO's and VisDrone's files have them: going by way of corners would
round some overlaps to the other side of a threshold.
"""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uavbench.errors import InputError
from uavbench.metrics.threads import in_threads
from uavbench.util.files import atomic_write

Array = NDArray[Any]


@dataclass(frozen=True)
class Detections:
    """The detections of a whole split, one in each row."""

    images: Array  # (N,) index into the split
    xywh: Array  # (N, 4) in the original image's pixels
    labels: Array  # negative for VisDrone's two categories that are not scored
    scores: Array

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Array) -> "Detections":
        rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return Detections(*in_threads(lambda array: array.take(rows, axis=0), vars(self).values(), len(rows)))

    def equals(self, other: "Detections") -> bool:
        """Whether both hold the same detections, in any order."""
        if len(self) != len(other):
            return False
        ours, theirs = (np.column_stack(list(vars(side).values())) for side in (self, other))
        return np.array_equal(ours[np.lexsort(ours.T)], theirs[np.lexsort(theirs.T)])

    def save(self, path: Path, image_ids: Sequence[str], classes: Sequence[str]) -> None:
        with atomic_write(path) as file:
            np.savez_compressed(file, image_ids=np.array(image_ids), classes=np.array(classes), **vars(self))

    @classmethod
    def load(cls, path: Path) -> tuple[Self, list[str], list[str]]:
        """Load a run's detections, with the image ids and the classes that they were saved with."""
        stored = load_arrays(path)
        try:
            found = cls(*(stored[name] for name in ("images", "xywh", "labels", "scores")))
            return found, stored["image_ids"].tolist(), stored["classes"].tolist()
        except KeyError as error:
            raise InputError(f"{path}: not a run's predictions, since it has no {error}") from error


@dataclass(frozen=True)
class Scenes:
    """What is known of each of a split's images."""

    ids: list[str]
    coco_ids: list[int | str]
    sizes: Array  # (N, 2) width and height; infinite where not known
    groups: Array  # from 0; images of one group show the same place
    tags: dict[str, Array] = field(default_factory=dict)

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1


@dataclass(frozen=True)
class Truth:
    """The objects of a whole split, one in each row."""

    classes: Sequence[str]
    scenes: Scenes
    images: Array
    xywh: Array
    labels: Array  # a class, or IGNORED_REGION
    ignored: Array
    attributes: dict[str, Array] = field(default_factory=dict)
    class_ids: Sequence[int] = ()  # what predictions call the classes
    stated_areas: Array | None = None  # where a COCO file gives them

    def __getitem__(self, rows: Array) -> "Truth":
        columns = {name: getattr(self, name)[rows] for name in ("images", "xywh", "labels", "ignored")}
        attributes = {key: array[rows] for key, array in self.attributes.items()}
        areas = None if self.stated_areas is None else self.stated_areas[rows]
        return replace(self, **columns, attributes=attributes, stated_areas=areas)

    def objects_per_image(self) -> Array:
        return np.bincount(self.images[~self.ignored], minlength=len(self.scenes.ids))


def image_indices(rows_per_image: Sequence[int] | Array) -> Array:
    """Give each row the index of its image."""
    return np.repeat(np.arange(len(rows_per_image)), rows_per_image)


def from_corners(xyxy: Array) -> Array:
    """Turn (N, 4) corners into x, y, width and height."""
    near, far = np.hsplit(xyxy.astype(np.float64), 2)
    return np.hstack([near, far - near])


def load_arrays(path: Path, *only: str) -> dict[str, Array]:
    """Load the arrays of an .npz file, or `only` some of them."""
    try:
        with np.load(path, allow_pickle=False) as stored:
            return {name: stored[name] for name in only or stored}
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: damaged, or not a file of NumPy arrays") from error
