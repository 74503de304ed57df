"""What every format's reader gives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uavbench.config.schema import IGNORED_REGION, UNSCORED_OBJECT, Split
from uavbench.data.cards import Card
from uavbench.data.importing.sources import Files, Source
from uavbench.data.names import plain
from uavbench.errors import unknown
from uavbench.util.files import read_lines

Box = tuple[float, float, float, float]
TURNED = "outlines or turned boxes, read as the upright boxes around them"
UNLABELLED = "no label file, so taken to hold no objects"
_VISDRONE_ROLES = {"ignoredregions": IGNORED_REGION, "ignored": IGNORED_REGION, "others": UNSCORED_OBJECT}


@dataclass(frozen=True)
class SourceObject:
    """One object as the source has it, before it is checked against its image."""

    place: str  # file and line, for messages
    xyxy: Box
    label: int
    ignored: bool = False
    attributes: dict[str, int] = field(default_factory=dict)
    area: float | None = None  # as the source states it, where the dataset's protocol goes by that


@dataclass
class Labels:
    """What a reader found for one image, before the image is opened."""

    objects: list[SourceObject] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None  # the width and height that the labels were drawn on
    in_fractions: bool = False  # of the image's size, not in pixels
    source_id: int | str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    group: str | None = None
    remarks: set[str] = field(default_factory=set)  # what was assumed; each follows "N images: "

    def add(self, place: str, parse: Callable[[], SourceObject]) -> None:
        """Add the object that `parse` gives. A ValueError becomes a fault, and the rest are still read."""
        try:
            self.objects.append(parse())
        except ValueError as error:
            self.faults.append(f"{place}: {error}")

    def add_rows(self, path: Path, parse: Callable[[str, str], SourceObject]) -> "Labels":
        for number, line in read_lines(path):
            place = f"{path}:{number}"
            self.add(place, lambda: parse(place, line))  # noqa: B023 (called at once)
        return self


class Reader(ABC):
    """Finds the splits of a source in one format, and each image's file and labels."""

    def __init__(self, source: Source, card: Card) -> None:
        self.source, self.card = source, card
        self.splits: dict[Split, list[str]] = {}  # a source without splits lists everything under train
        self.faults: list[str] = []  # that belong to no one image
        self.notes: list[str] = []
        self.class_ids: dict[Split, list[int]] = {}  # where the source numbers the classes in its own way
        self._labels = dict(_VISDRONE_ROLES) if card.facts.format == "visdrone" else {}
        for spell in (plain, str):
            self._labels |= {spell(name): label for label, name in enumerate(card.facts.classes)}

    @abstractmethod
    def image(self, split: Split, name: str) -> Path: ...

    @abstractmethod
    def labels(self, split: Split, name: str) -> Labels: ...

    def group(self, name: str) -> str | None:
        """Give an image's capture group, if the layout shows it. A split list may name a whole group."""
        return "_".join(name_fields(self.card, name).values()) or None

    def label(self, class_name: str) -> int:
        """Give a class's label by its name, since re-packaged copies number their classes in other orders."""
        label = self._labels.get(class_name, self._labels.get(plain(class_name)))
        if label is None:
            raise ValueError(unknown("class", class_name, self.card.facts.classes))
        return label


class PairedReader(Reader):
    """Reads a format in which an image and its label file have the same stem."""

    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        self.images: dict[Split, Files] = {}
        self.label_files: dict[Split, Files] = {}

    def add_split(self, split: Split, images: Files, label_files: Files) -> None:
        """Take the names from both, so that a missing image or label file is reported."""
        self.images[split], self.label_files[split] = images, label_files
        self.splits[split] = sorted({*images.by_stem, *label_files.by_stem})

    def image(self, split: Split, name: str) -> Path:
        return self.images[split][name]


def name_fields(card: Card, name: str) -> dict[str, str]:
    """Read the card's fields off the start of an image's name."""
    fields = card.facts.name_fields
    parts = name.rpartition("/")[2].split("_")
    return dict(zip(fields, parts, strict=False)) if len(parts) > len(fields) else {}


def numbers(texts: Sequence[str]) -> list[float]:
    """Parse the texts, or give an empty list unless all are finite numbers."""
    try:
        values = list(map(float, texts))
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []
