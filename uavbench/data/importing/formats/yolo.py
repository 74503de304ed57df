"""YOLO's format: a text file for each image, with rows `class x y width height` in fractions of the image."""

import functools
from contextlib import suppress
from pathlib import Path

from uavbench.config.schema import IGNORED_REGION, UNSCORED_OBJECT, Split
from uavbench.data.cards import Card
from uavbench.data.data_yaml import DataYaml, is_data_yaml
from uavbench.data.importing.formats.base import TURNED, UNLABELLED, Labels, Reader, SourceObject, numbers
from uavbench.data.importing.formats.yolo_layout import Place, YoloLayout
from uavbench.data.importing.sources import YAML_SUFFIXES, Source
from uavbench.data.names import image_ids
from uavbench.errors import InputError
from uavbench.util.files import read_lines
from uavbench.util.yamlfile import YamlFile

MAX_FRACTION = 2  # beyond it, a row is in pixels
_CLASS_LISTS = ("classes.txt", "obj.names", "classes.names")


class YoloReader(Reader):
    """Reads YOLO's labels, with or without a data.yaml."""

    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        self._layout = YoloLayout(source, self.notes, self.faults)
        file = source.named_file or _find_data_yaml(source)
        self._stated = YamlFile(source.watch(file)).parse(DataYaml) if file else None
        if source.named_file and self._stated:
            splits = self._layout.stated_splits(self._stated, source.named_file)
        else:
            splits = self._layout.found_splits(pooled=bool(card.splits))
        self._places: dict[Split, dict[str, Place]] = {}
        for split, places in splits.items():
            ids = image_ids([f"{folder}/{stem}.jpg" for folder, stem in places])
            self._places[split] = dict(zip(ids, places, strict=True))
            self.splits[split] = sorted(ids)
        if not self.splits:
            raise InputError(f"{source}: names no train, val or test images with YOLO labels")
        self._classes = self._class_names()

    def image(self, split: Split, name: str) -> Path:
        folder, stem = self._places[split][name]
        return self._layout.images_in(folder)[stem]

    def labels(self, split: Split, name: str) -> Labels:
        folder, stem = self._places[split][name]
        found, rows = Labels(in_fractions=True), self._layout.rows_in(folder)
        if stem not in rows:
            found.remarks.add(UNLABELLED)
            return found
        found.add_rows(rows[stem], functools.partial(self._parse, found, rows[stem], False))
        ignored = self._stated.ignored if self._stated else None
        if ignored and stem in (more := self._layout.rows_in(folder, ignored)):
            found.add_rows(more[stem], functools.partial(self._parse, found, more[stem], True))
        return found

    def _parse(self, found: Labels, path: Path, ignored: bool, place: str, line: str) -> SourceObject:
        number, *row = numbers(_fields(line)) or [0]
        if self._stated and self._stated.kpt_shape:
            row = row[:4]
            found.remarks.add("keypoints, which are left out")
        if len(row) in (5, 6) and not (len(row) == 6 and _has_outlines(path)):
            raise ValueError(f"has {len(row) + 1} columns, not 'class x y width height'; is it a detection?")
        if len(row) < 4 or len(row) % 2:
            raise ValueError(f"expected 'class x y width height' with decimal points, found '{line[:80]}'")
        if max(map(abs, row)) > MAX_FRACTION:
            raise ValueError(
                f"coordinates should be fractions of the image's size, not pixels: '{line[:80]}'"
            )
        if ignored and number in (IGNORED_REGION, UNSCORED_OBJECT):
            label = int(number)
        elif number in range(len(self._classes)):
            label = self.label(self._classes[int(number)])
        else:
            raise ValueError(f"unknown class {number:g}; they run from 0 to {len(self._classes) - 1}")
        if len(row) == 4:
            x, y, width, height = row
            box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        else:
            found.remarks.add(TURNED)
            box = min(row[::2]), min(row[1::2]), max(row[::2]), max(row[1::2])
        return SourceObject(place, box, label, ignored or label < 0)

    def _class_names(self) -> list[str]:
        """In the order of their numbers, as the files say or else as a user's own card does."""
        classes = self.card.facts.classes
        if self._stated and (self._stated.names or self._stated.classes == classes):
            return self._stated.classes
        lists = [path for path in self.source.find({".txt", ".names"}) if path.name.lower() in _CLASS_LISTS]
        if lists and (lines := read_lines(self.source.watch(lists[0]))):
            return [name for _, name in lines]
        if not self.card.is_users_data:  # copies of the public datasets number their classes in many ways
            raise InputError(
                f"{self.source}: nothing says which class each number in its YOLO labels stands for. Add a "
                "classes.txt with one name on each line, from class 0 on. For an archive, put that file in a "
                f"folder and name it with a second --from. The dataset's own order is: {', '.join(classes)}"
            )
        self.notes.append("The files name no classes, so their numbers are taken in the card's order.")
        return classes


def _fields(line: str) -> list[str]:
    line = line.rstrip(", ")
    # Commas part the columns only where they cannot be decimal commas.
    return (line.replace(",", " ") if "." in line else line).split() or [""]


def _has_outlines(path: Path) -> bool:
    """Seven columns are a triangle among other outlines, but otherwise a box with a score and a track."""
    return any(len(_fields(line)) > 7 for _, line in read_lines(path))


def _find_data_yaml(source: Source) -> Path | None:
    for path in source.find(YAML_SUFFIXES):
        with suppress(InputError):
            if is_data_yaml(YamlFile(path)):
                return path
    return None
