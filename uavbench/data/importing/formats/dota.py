"""DOTA's format: a text file for each image, with rows `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`."""

import functools
import re
from contextlib import suppress
from pathlib import Path

from uavbench.config.schema import SPLITS, Split
from uavbench.data.cards import Card
from uavbench.data.importing.formats.base import TURNED, Labels, PairedReader, SourceObject, numbers
from uavbench.data.importing.sources import Source, entries
from uavbench.data.names import IMAGE_SUFFIXES, NOT_LABELS
from uavbench.errors import InputError
from uavbench.util.files import read_lines

_HEADER = re.compile(r"(imagesource|gsd|acquisition dates) *:(.*)", re.IGNORECASE)
# The official download has the labels several times: as upright boxes too, and in later versions.
_OTHER_LABELS = re.compile(r"reclabel|task2|hbb|v1[._]5|v2[._]0", re.IGNORECASE)
_DIFFICULT = {"0": False, "1": True, "2": True}  # the devkit writes 2 for an object that a tile cuts
_TRIED_FILES = 20


def label_folders(source: Source) -> list[Path]:
    """Find the folders of labels by their content, since every copy gives them other names."""
    return [folder for folder in source.holding({".txt"}) if _has_dota_rows(folder)]


def _has_dota_rows(folder: Path) -> bool:
    paths = [Path(entry.path) for entry in entries(folder) if entry.name.lower().endswith(".txt")]
    for path in paths[:_TRIED_FILES]:
        with suppress(InputError):  # a file that cannot be read is reported if it turns out to be a label
            for _, line in read_lines(path):
                fields = line.split()
                has_class = len(fields) > 8 and not numbers(fields[8:9])
                if _HEADER.fullmatch(line) or (has_class and numbers(fields[:8])):
                    return True
    return False


class DotaReader(PairedReader):
    """Reads each rotated box as the upright box around it."""

    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        by_split: dict[Split | None, list[Path]] = {}
        for folder in label_folders(source):
            by_split.setdefault(self._split_of(folder), []).append(folder)
        if not by_split:
            raise InputError(
                f"{source}: holds no labels with rows of 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult'. "
                "If labelTxt.zip lies in a subfolder, unpack it there"
            )
        if None in by_split:
            if len(by_split) > 1:
                raise InputError(f"{by_split[None][0]}: put these labels in a folder named train or val")
            by_split["train"] = by_split.pop(None)
            if not card.splits:
                self.notes.append("Nothing says which split the labels are in, so they are taken as train.")
        for split in SPLITS:
            if split in by_split:
                self._add(split, self._chosen(split, by_split[split]))

    def labels(self, split: Split, name: str) -> Labels:
        path, found = self.label_files[split][name], Labels()
        for number, line in read_lines(path):
            if not (header := _HEADER.fullmatch(line)):
                place = f"{path}:{number}"
                found.add(place, functools.partial(self._parse, found, place, line))
            elif header[1].lower() == "imagesource":
                found.tags["source"] = header[2].strip()
        return found

    def _split_of(self, folder: Path) -> Split | None:
        """Each split's archive is called labelTxt.zip, so its size may be all that tells which it is."""
        by_count = {counts.images: split for split, counts in self.card.facts.counts.items()}
        return self.source.split_of(folder) or by_count.get(len(entries(folder)))

    def _chosen(self, split: Split, folders: list[Path]) -> Path:
        # The folders above those that they share are not the dataset's, and may have any name.
        shared = set.intersection(*(set(folder.parts) for folder in folders))
        usual = [
            folder
            for folder in folders
            if not any(_OTHER_LABELS.search(part) for part in folder.parts if part not in shared)
        ]
        if len(usual) != 1:
            names = ", ".join(map(str, usual or folders))
            raise InputError(f"several folders could hold the {split} labels; keep one: {names}")
        return usual[0]

    def _add(self, split: Split, folder: Path) -> None:
        source = self.source
        # The official images come in parts whose names say nothing of their split.
        pictured = [own for own in source.holding(IMAGE_SUFFIXES) if source.split_of(own) in (split, None)]
        if not pictured:
            raise InputError(
                f"{source}: holds no images for the {split} labels. "
                "If archives such as part1.zip lie in a subfolder, unpack them there"
            )
        self.images[split] = source.files(pictured, IMAGE_SUFFIXES, "image")
        self.label_files[split] = source.files([folder], {".txt"}, "label file")
        stems = self.label_files[split].by_stem
        self.splits[split] = sorted(stem for stem in stems if stem.lower() not in NOT_LABELS)

    def _parse(self, found: Labels, place: str, line: str) -> SourceObject:
        fields = line.split()
        corners = numbers(fields[:8])
        if len(fields) not in (9, 10) or not corners:
            raise ValueError(f"expected 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult', found '{line[:80]}'")
        flag = fields[9] if len(fields) == 10 else "0"
        if flag not in _DIFFICULT:
            raise ValueError(f"difficult should be 0, 1 or 2, not '{flag[:80]}'")
        xs, ys = corners[::2], corners[1::2]
        if self.card.is_users_data and max(len(set(xs)), len(set(ys))) > 2:  # DOTA's own card says so
            found.remarks.add(TURNED)
        box = min(xs), min(ys), max(xs), max(ys)
        return SourceObject(place, box, self.label(fields[8]), _DIFFICULT[flag])
