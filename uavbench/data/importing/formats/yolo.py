"""YOLO's format: a text file for each image, with rows `class x y width height` in fractions of the image."""

import functools
from collections import Counter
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
    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        layout = YoloLayout(source, self.notes, self.faults)
        self._images_in, self._rows_in = layout.images_in, layout.rows_in
        file = source.named_file or _find_data_yaml(source)
        self._stated = YamlFile(source.watch(file)).parse(DataYaml) if file else None
        if source.named_file and self._stated:
            splits = layout.stated_splits(self._stated, source.named_file)
        else:
            splits = layout.found_splits(pooled=bool(card.splits))
        self._places: dict[Split, dict[str, Place]] = {}
        for split, places in splits.items():
            ids = image_ids([f"{folder}/{stem}.jpg" for folder, stem in places])
            self._places[split] = dict(zip(ids, places, strict=True))
            self.splits[split] = sorted(ids)
        if not self.splits:
            raise InputError(f"{source}: names no train, val or test images with YOLO labels")
        self._classes = self._numbering()

    def image(self, split: Split, name: str) -> Path:
        folder, stem = self._places[split][name]
        return self._images_in(folder)[stem]

    def labels(self, split: Split, name: str) -> Labels:
        folder, stem = self._places[split][name]
        found, rows = Labels(in_fractions=True), self._rows_in(folder)
        if stem not in rows:
            found.remarks.add(UNLABELLED)
            return found
        found.add_rows(rows[stem], functools.partial(self._parse, found, rows[stem], False))
        if (
            self._stated
            and self._stated.ignored
            and stem in (more := self._rows_in(folder, self._stated.ignored))
        ):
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
        elif number in self._classes:
            label = self.label(self._classes[int(number)])
        else:
            raise ValueError(
                f"unknown class {number:g}; they run from {min(self._classes)} to {max(self._classes)}"
            )
        if len(row) == 4:
            x, y, width, height = row
            box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        else:
            found.remarks.add(TURNED)
            box = min(row[::2]), min(row[1::2]), max(row[::2]), max(row[1::2])
        return SourceObject(place, box, label, ignored or label < 0)

    def _numbering(self) -> dict[int, str]:
        """The class of each number: as the files say, or as the counts show, or else in the card's order."""
        facts = self.card.facts
        if self._stated and (self._stated.names or self._stated.classes == facts.classes):
            return dict(enumerate(self._stated.classes))
        listing = next(
            (p for p in self.source.find({".txt", ".names"}) if p.name.lower() in _CLASS_LISTS), None
        )
        if listing and (lines := read_lines(self.source.watch(listing))):
            return dict(enumerate(name for _, name in lines))
        known = self._numbering_by_counts()
        if not known:
            known = dict(enumerate(facts.classes))
            self.notes.append("The files name no classes, so their numbers are taken in the card's order.")
        if facts.format == "visdrone":  # copies may keep its two other categories, before and after
            return {0: "ignored regions"} | known | {max(known) + 1: "others"}
        return known

    def _numbering_by_counts(self) -> dict[int, str] | None:
        classes = self.card.facts.classes
        expected = {split: c.per_class for split, c in self.card.facts.counts.items() if c.per_class}
        if not expected:
            return None
        found = {split: self._rows_by_number(split) for split in self.splits}
        used = sorted(set().union(*found.values()))
        if found.keys() == expected.keys() and not self.card.splits:
            theirs = [tuple(found[split][number] for split in expected) for number in used]
            ours = list(zip(*expected.values(), strict=True))
        else:  # split in another way, so only the totals can agree
            theirs = [(sum(rows[number] for rows in found.values()),) for number in used]
            ours = [(sum(column),) for column in zip(*expected.values(), strict=True)]
        if len(set(ours)) < len(ours) or any(theirs.count(counts) != 1 for counts in ours):
            return None
        return {used[theirs.index(counts)]: name for counts, name in zip(ours, classes, strict=True)}

    def _rows_by_number(self, split: Split) -> Counter[int]:
        totals: Counter[int] = Counter()
        for folder, stem in self._places[split].values():
            with suppress(InputError):  # reported when the file is read
                firsts = [_fields(line)[0] for _, line in read_lines(self._rows_in(folder)[stem])]
                totals.update(map(int, numbers(firsts)))
        return totals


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
