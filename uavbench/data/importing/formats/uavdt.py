"""UAVDT's format: a folder of frames for each sequence, and text files that label whole sequences."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from uavbench.config.schema import IGNORED_REGION, Split
from uavbench.data.cards import Card
from uavbench.data.importing.formats.base import Labels, Reader, SourceObject, numbers
from uavbench.data.importing.sources import Files, Source
from uavbench.data.names import IMAGE_SUFFIXES, listed
from uavbench.errors import InputError
from uavbench.util.files import read_lines

_COLUMNS = "frame,track,left,top,width,height,out_of_view,occlusion,class"
# One of the official names, "M0701 _attr.txt", has a space.
_FILE_NAME = re.compile(r"(.+?) *_(gt_whole|gt_ignore|attr)\.txt", re.IGNORECASE)
# The files' codes are in no order. These levels rise from 0 for none, as VisDrone's do.
_OUT_OF_VIEW = {1: 0, 3: 1, 2: 2}
_OCCLUSION = {1: 0, 4: 1, 3: 2, 2: 3}
# What each of a sequence's flags stands for. The views do not exclude each other.
_FLAGS = [
    *(("weather", value) for value in ("daylight", "night", "fog")),
    *(("altitude", value) for value in ("low", "medium", "high")),
    *(("view", value) for value in ("front", "side", "bird")),
    ("duration", "long"),
]


@dataclass(frozen=True)
class _Rows:
    """The lines of one file with their numbers, by frame. They are parsed when their frame is checked."""

    path: Path
    by_frame: dict[int, list[tuple[int, str]]]


@dataclass(frozen=True)
class _Sequence:
    """One video's files."""

    name: str
    images: Files
    objects: _Rows
    regions: _Rows
    tags: dict[str, str]


def label_files(source: Source) -> dict[tuple[str, str], list[Path]]:
    """Find the files of objects, regions and attributes, by their sequence and their kind."""
    found = defaultdict(list)
    for path in source.find({".txt"}):
        if name := _FILE_NAME.fullmatch(path.name):
            found[name[1], name[2].lower()].append(path)
    return dict(found)


class UavdtReader(Reader):
    """Reads every sequence whose frames are there. The card's lists then split the sequences."""

    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        self._files = label_files(source)
        if not any(kind == "gt_whole" for _, kind in self._files):
            raise InputError(
                f"{source}: holds no labels such as M0101_gt_whole.txt. "
                "They come in the toolkit, UAV-benchmark-MOTD_v1.0, so pass that too"
            )
        sequences = [self._read_sequence(name, folders) for name, folders in self._image_folders().items()]
        if not sequences:
            raise InputError(
                f"{source}: holds no folder of frames that is named after its sequence, such as M0101. "
                "They come in UAV-benchmark-M, so pass that too"
            )
        self._frames: dict[str, tuple[_Sequence, str, int]] = {}
        for sequence in sequences:
            self._add_frames(sequence)
        self.splits["train"] = sorted(self._frames)
        if untagged := [sequence.name for sequence in sequences if not sequence.tags]:
            self.notes.append(
                f"Without their files from M_attr, these sequences have no weather, altitude or view: "
                f"{listed(untagged)}."
            )

    def image(self, split: Split, name: str) -> Path:
        sequence, stem, _ = self._frames[name]
        return sequence.images[stem]

    def labels(self, split: Split, name: str) -> Labels:
        sequence, _, frame = self._frames[name]
        found = Labels(tags=sequence.tags)

        def add(rows: _Rows, parse: Callable[[str, str], SourceObject]) -> None:
            for number, line in rows.by_frame.get(frame, []):
                place = f"{rows.path}:{number}"
                found.add(place, functools.partial(parse, place, line))

        add(sequence.objects, self._object)
        add(sequence.regions, _region)
        return found

    def group(self, name: str) -> str:
        return self._frames[name][0].name

    def _image_folders(self) -> dict[str, list[Path]]:
        known = {name for name, _ in self._files}.union(*self.card.splits.values())
        found = defaultdict(list)
        for folder in self.source.holding(IMAGE_SUFFIXES):
            # Copies for trackers keep the frames in M0101/img1.
            name = folder.parent.name if folder.name == "img1" else folder.name
            if name in known:
                found[name].append(folder)
        return dict(sorted(found.items()))

    def _read_sequence(self, name: str, folders: list[Path]) -> _Sequence:
        images = self.source.files(folders, IMAGE_SUFFIXES, "image")
        objects, regions = self._rows(name, "gt_whole"), self._rows(name, "gt_ignore")
        return _Sequence(name, images, objects, regions, self._tags(name))

    def _file(self, sequence: str, kind: str) -> Path | None:
        paths = self._files.get((sequence, kind))
        if paths and any(path.read_bytes() != paths[0].read_bytes() for path in paths[1:]):
            raise InputError(f"these files differ, so keep one: {', '.join(map(str, paths))}")
        if not paths:
            return None
        self.source.watch(paths[0].parent)
        return paths[0]

    def _rows(self, sequence: str, kind: str) -> _Rows:
        path = self._file(sequence, kind)
        if not path:
            self.faults.append(f"{self.source}: has the frames of {sequence}, but no {sequence}_{kind}.txt")
            return _Rows(Path(), {})
        by_frame = defaultdict(list)
        for number, line in read_lines(path):
            first = numbers([line.partition(",")[0]])
            if first and first[0].is_integer():
                by_frame[int(first[0])].append((number, line))
            else:
                self.faults.append(f"{path}:{number}: {_expected(line)}")
        return _Rows(path, by_frame)

    def _tags(self, sequence: str) -> dict[str, str]:
        path = self._file(sequence, "attr")
        if not path:
            return {}
        flags = numbers(" ".join(line for _, line in read_lines(path)).replace(",", " ").split())
        if len(flags) != len(_FLAGS) or not set(flags) <= {0, 1}:
            self.faults.append(f"{path}: expected {len(_FLAGS)} flags, each 0 or 1, with commas between them")
            return {}
        values = defaultdict(list)
        for (key, value), flag in zip(_FLAGS, flags, strict=True):
            if flag:
                values[key].append(value)
        return {"duration": "short"} | {key: " and ".join(own) for key, own in values.items()}

    def _add_frames(self, sequence: _Sequence) -> None:
        frames = set()
        for stem in sequence.images.by_stem:
            if digits := re.search(r"[0-9]+$", stem):
                frames.add(int(digits[0]))
                self._frames[f"{sequence.name}_{stem}"] = sequence, stem, int(digits[0])
            else:
                self.faults.append(f"{sequence.images[stem]}: the name does not end in a frame's number")
        if missing := sorted(sequence.objects.by_frame.keys() - frames):
            self.faults.append(
                f"{sequence.images.place}: has no image for {len(missing):,} of the frames that "
                f"{sequence.objects.path.name} labels: {listed([str(frame) for frame in missing])}"
            )

    def _object(self, place: str, line: str) -> SourceObject:
        x, y, width, height, out_of_view, occlusion, category = _columns(line)
        count = len(self.card.facts.classes)
        if category not in range(1, count + 1):
            raise ValueError(f"unknown class {category:g}; classes are numbered 1 to {count}")
        if out_of_view not in _OUT_OF_VIEW or occlusion not in _OCCLUSION:
            raise ValueError(f"out_of_view should be 1 to 3 and occlusion 1 to 4, found '{line[:80]}'")
        levels = {"out_of_view": _OUT_OF_VIEW[int(out_of_view)], "occlusion": _OCCLUSION[int(occlusion)]}
        return SourceObject(place, (x, y, x + width, y + height), int(category) - 1, attributes=levels)


def _region(place: str, line: str) -> SourceObject:
    x, y, width, height, *_ = _columns(line)
    return SourceObject(place, (x, y, x + width, y + height), IGNORED_REGION, ignored=True)


def _columns(line: str) -> list[float]:
    """The numbers of a row that follow its frame and its track."""
    row = numbers(line.rstrip(", ").split(","))
    if len(row) != 9:
        raise ValueError(_expected(line))
    return row[2:]


def _expected(line: str) -> str:
    return f"expected '{_COLUMNS}', found '{line[:80]}'"
