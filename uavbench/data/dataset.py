"""A prepared dataset: the one form that training and scoring read, whatever the source's format."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uavbench.config.schema import SPLITS, Split
from uavbench.data.cards import Card
from uavbench.data.images import Decoding, Floats, Image, read_image
from uavbench.errors import InputError
from uavbench.store.records import Stored, StoredPart
from uavbench.util.files import file_digest, value_digest

MANIFEST = "dataset.json"


class LabelledImage(StoredPart):
    """One image's entry in a split's label file."""

    id: str
    file: str  # in the dataset's images folder; its stem is the digest of its bytes
    width: int
    height: int
    xyxy: list[tuple[float, float, float, float]]
    labels: list[int]
    ignored: list[bool]
    attributes: dict[str, list[int]] | None = None  # such as occlusion, for each box
    tags: dict[str, str] | None = None  # such as altitude, for the whole image
    group: str | None = None  # images of one group show the same place
    source_id: int | str | None = None  # in the COCO file that it came from
    stated_areas: list[float] | None = None  # of each box, where the dataset's protocol goes by them


class SplitLabels(Stored):
    """A split's label file."""

    images: list[LabelledImage]
    decoding: Decoding | None = None  # unless all of them are plain 8-bit images

    def text(self) -> str:
        # Without unused optional fields, so that adding one leaves every digest as it was.
        return self.model_dump_json(exclude_none=True) + "\n"


class SplitSummary(StoredPart):
    """The counts of a split's images and boxes."""

    images: int
    boxes: int  # scored boxes
    per_class: dict[str, int]
    ignored_boxes: int
    clipped_boxes: int  # overhung the image's edge
    empty_boxes: int  # have no area: scored, as the official evaluators do, but never learnt
    area: int = 0  # of the scored boxes together


def summary_of(images: Sequence[LabelledImage], classes: Sequence[str], clipped: int = 0) -> SplitSummary:
    """Count a split. Only its source can tell how many boxes were `clipped`."""
    scored: Counter[int] = Counter()
    area, empty = 0.0, 0
    for image in images:
        for (x1, y1, x2, y2), label, is_ignored in zip(image.xyxy, image.labels, image.ignored, strict=True):
            if x1 == x2 or y1 == y2:
                empty += 1
            if not is_ignored:
                scored[label] += 1
                area += (x2 - x1) * (y2 - y1)
    return SplitSummary(
        images=len(images),
        boxes=scored.total(),
        per_class={name: scored[label] for label, name in enumerate(classes)},
        ignored_boxes=sum(image.ignored.count(True) for image in images),
        clipped_boxes=clipped,
        empty_boxes=empty,
        area=round(area),
    )


class Origin(StoredPart):
    """Where a user's data came from, so that an edit there is noticed."""

    sources: list[Path]
    stamps: dict[Path, str]


class Manifest(Stored):
    """The file that describes a prepared dataset and names its label files."""

    dataset: str
    classes: list[str]
    splits: dict[Split, SplitSummary]
    label_files: dict[Split, str]
    partial: str | None = None  # how this copy differs from the complete dataset
    caveats: list[str] = []  # for every table made from this copy
    notes: list[str] = []  # what preparing it assumed or left out
    class_ids: dict[Split, list[int]] = {}  # of the COCO files that it came from
    origin: Origin | None = None
    decoding: Decoding | None = None  # for other images of the same camera too
    decoding_notes: list[str] = []  # those of the notes that change with the decoding
    made_with: str | None = None  # digest of the readers' revision, and of the card's keys outside its own
    downloads: list[str] | None = None  # the keys of the archives, if a user's card had them fetched
    archives: list[str] | None = None  # the downloads that it was made from, each as KEY/FILE
    base: str | None = None  # the folder's name of the prepared dataset that it divides anew

    @property
    def remarks(self) -> list[str]:
        """What a reader of any figure from this copy should know."""
        return [*self.caveats, *self.notes]


@dataclass(frozen=True)
class Sample:
    """One prepared image with its labels as arrays."""

    id: str
    path: Path
    width: int
    height: int
    xyxy: Floats  # (N, 4) in the image's pixels
    labels: NDArray[np.int64]
    ignored: NDArray[np.bool_]  # neither learnt nor scored; always so for a negative label
    attributes: dict[str, list[int]] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    group: str | None = None
    coco_id: int | str = 0  # the source's own; or the name, if all are numbers; or one made up
    decoding: Decoding | None = None
    stated_areas: list[float] | None = None

    @property
    def box_sizes(self) -> Floats:
        """The square root of the area of each scored box."""
        xyxy = self.xyxy[~self.ignored]
        return np.sqrt((xyxy[:, 2:] - xyxy[:, :2]).prod(axis=1))

    def read(self) -> Image:
        return read_image(self.path, self.decoding)


@dataclass(frozen=True)
class Dataset:
    """A prepared dataset on this machine."""

    card: Card
    folder: Path
    manifest: Manifest

    def digest(self, split: Split) -> str:
        """Give the digest of a split's labels and, through their file names, of its images."""
        labels, ids = file_digest(self._label_file(split)), self.manifest.class_ids.get(split)
        return value_digest([labels, ids]) if ids else labels

    def class_ids(self, split: Split) -> list[int]:
        return self.card.facts.class_ids or self.manifest.class_ids.get(split) or self.card.class_ids

    def labels(self, split: Split) -> SplitLabels:
        return SplitLabels.read(self._label_file(split))

    def samples(self, split: Split) -> list[Sample]:
        """Load a split's labels. The images are decoded only by `Sample.read`."""
        labels = self.labels(split)
        images, folder = labels.images, self.folder / "images"
        numbers = [int(image.id) for image in images if image.id.isdecimal() and len(image.id) < 16]
        if len(set(numbers)) < len(images):
            # Unlike the ids of any other split or converter, so that predictions for those are refused.
            numbers = [(SPLITS.index(split) + 1) * 10**7 + place for place in range(1, len(images) + 1)]
        return [
            Sample(
                image.id,
                folder / image.file,
                image.width,
                image.height,
                np.array(image.xyxy, np.float64).reshape(-1, 4),
                np.array(image.labels, np.int64),
                np.array(image.ignored, np.bool_),
                image.attributes or {},
                image.tags or {},
                image.group,
                number if image.source_id is None else image.source_id,
                labels.decoding,
                image.stated_areas,
            )
            for number, image in zip(numbers, images, strict=True)
        ]

    def verify(self, split: Split) -> None:
        """Refuse images that no longer are what `digest` stands for."""
        for sample in self.samples(split):
            if not sample.path.is_file() or file_digest(sample.path) != sample.path.stem:
                raise InputError(f"{sample.path}: missing or changed; run `{prepare_command(self.card)}`")

    def _label_file(self, split: Split) -> Path:
        if split not in self.manifest.label_files:
            raise InputError(f"{self.card.name} has no {split} split")
        path = self.folder / self.manifest.label_files[split]
        if not path.is_file():
            raise InputError(f"{path}: missing; run `{prepare_command(self.card)}`")
        return path


def open_dataset(card: Card) -> Dataset | None:
    """The prepared copy of a card's dataset, if there is one."""
    folder = card.folder
    if not (folder / MANIFEST).is_file():
        return None
    return Dataset(card, folder, Manifest.read(folder / MANIFEST))


def prepare_command(card: Card) -> str:
    """Give the command that prepares a card's dataset."""
    source = "" if card.facts.scenes or card.data_path or card.facts.based_on else " --from ARCHIVE_OR_FOLDER"
    return f"uavbench data prepare {shlex.quote(card.reference)}{source}"


def not_prepared(card: Card) -> str:
    """Say that a dataset is not prepared, and how to get it."""
    if base := card.facts.based_on:
        return f"{card.title} is based on {base}, which is not on this machine. Get and prepare that first"
    where = f"Get it from {card.facts.source} and run" if card.facts.source else "Run"
    return f"{card.title} is not prepared. {where}: {prepare_command(card)}"
