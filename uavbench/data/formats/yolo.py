"""YOLO's format: a text file for each image, with rows `class x y width height` in fractions of the image."""

import functools
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath

from uavbench.data.cards import Card
from uavbench.data.data_yaml import DataYaml, is_data_yaml, moved_path
from uavbench.data.formats.base import TURNED, UNLABELLED, Labels, Reader, SourceObject, numbers
from uavbench.data.names import IMAGE_SUFFIXES, SPLIT_WORD, image_ids, stem_and_suffix
from uavbench.data.sources import YAML_SUFFIXES, Files, Source
from uavbench.errors import InputError
from uavbench.files import read_lines
from uavbench.schema import IGNORED_REGION, SPLITS, UNSCORED_OBJECT, Split
from uavbench.yamlfile import YamlFile

MAX_FRACTION = 2  # beyond it, a row is in pixels
_NOT_LABELS = {"classes", "readme", "readme.dataset", "readme.roboflow", *SPLITS}
_CLASS_LISTS = ("classes.txt", "obj.names", "classes.names")

Place = tuple[Path, str]  # an image's folder and stem


class YoloReader(Reader):
    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        self._images_in = functools.cache(lambda folder: source.files([folder], IMAGE_SUFFIXES, "image"))
        self._rows_in = functools.cache(self._label_files)
        self._file = source.named_file or _find_data_yaml(source)
        self._stated = YamlFile(source.watch(self._file)).parse(DataYaml) if self._file else None
        self._places: dict[Split, dict[str, Place]] = {}
        for split, places in (self._stated_splits() if source.named_file else self._found_splits()).items():
            if places and not any(stem in self._rows_in(folder) for folder, stem in places):
                if split == "test":
                    self.notes.append("The test split is left out: it has no label files.")
                    continue
                self.faults.append(
                    f"{self._rows_in(places[0][0]).place}: no label files for the {split} split"
                )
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

    def _label_files(self, images: Path, name: str = "labels") -> Files:
        return self.source.files([_label_folder(images, name)], {".txt"}, "label file")

    def _in_folders(self, folders: list[Path]) -> list[Place]:
        """Stems of both kinds, so that labels without an image are reported."""
        places: list[Place] = []
        for folder in folders:
            labelled = {stem for stem in self._rows_in(folder).by_stem if stem.lower() not in _NOT_LABELS}
            places += [(folder, stem) for stem in sorted(labelled | self._images_in(folder).by_stem.keys())]
        return places

    def _found_splits(self) -> dict[Split, list[Place]]:
        """By folder names, since the paths in a re-packaged copy's data.yaml are those of another machine."""
        pictured = self.source.holding(IMAGE_SUFFIXES)
        labelled = {_split_folder(folder) for folder in pictured if self._rows_in(folder).by_stem}
        folders = [folder for folder in pictured if _split_folder(folder) in labelled]
        for folder in (f for f in pictured if _split_folder(f) not in labelled and self.source.split_of(f)):
            self.notes.append(
                f"The images in {folder.parent.name}/{folder.name} are left out: they have no labels."
            )
        read = {_label_folder(folder) for folder in folders}
        for labels in self.source.called("labels"):  # a whole folder of images may be missing
            unread = (f for f in self.source.within(labels).holding({".txt"}) if f not in read)
            folders += [labels.with_name("images") / folder.relative_to(labels) for folder in unread]
        folders = [folder for folder in folders if self._in_folders([folder])]
        found = {split: [f for f in folders if self.source.split_of(f) == split] for split in SPLITS}
        if self.card.splits:
            found = {"train": folders}
        elif strays := [folder for folder in folders if not self.source.split_of(folder)]:
            raise InputError(f"{strays[0]}: its name tells no split. Pass a data.yaml that lists the splits")
        return {split: self._in_folders(folders) for split, folders in found.items() if folders}

    def _stated_splits(self) -> dict[Split, list[Place]]:
        stated, file = self._stated, self._file
        assert stated is not None
        assert file is not None
        written: dict[Split, list[str]] = {
            "train": stated.train,
            "val": stated.val,
            "test": stated.test,
        }
        paths: dict[Split, list[Path]] = {}
        for split, places in written.items():
            try:
                paths[split] = [stated.locate(place, file) for place in places]
            except InputError:
                if split != "test":
                    raise
                paths[split] = []  # Roboflow names a test folder even where it has made none
                self.notes.append(f"The test split is left out: {places[0]} is not there.")
                for folder in (file.parent, *file.parent.glob("images")):
                    self.source.watch(folder)
        if paths["test"] and [p.resolve() for p in paths["test"]] == [p.resolve() for p in paths["val"]]:
            self.notes.append(
                "The test split is left out: it is the val split, on which checkpoints are chosen."
            )
            del paths["test"]
        return {
            split: list(dict.fromkeys(place for path in found for place in self._listed_by(path)))
            for split, found in paths.items()
            if found
        }

    def _listed_by(self, path: Path) -> list[Place]:
        if path.is_dir():
            folders = list(self.source.within(path).folders)
            if (labels := _label_folder(path)).is_dir():  # a whole folder of images may be missing
                folders += [
                    path / folder.relative_to(labels) for folder in self.source.within(labels).folders
                ]
            of_labels = {labels for folder in folders if (labels := _label_folder(folder)) != folder}
            return self._in_folders([folder for folder in dict.fromkeys(folders) if folder not in of_labels])
        assert self._file is not None
        bases = (path.parent, self._file.parent)

        @functools.cache
        def folder_of(written: str) -> Path | None:
            return next(filter(None, (moved_path(PurePosixPath(written), base) for base in bases)), None)

        places: list[Place] = []
        for number, line in read_lines(self.source.watch(path)):
            written, name = os.path.split(line.replace("\\", "/"))
            folder, stem = folder_of(written), stem_and_suffix(name)[0]
            if folder and stem in self._images_in(folder):
                places.append((folder, stem))
            else:
                self.faults.append(f"{path}:{number}: no such image: {line[:200]}")
        return places

    def _numbering(self) -> dict[int, str]:
        """The class of each number: as the files say, or as the counts show, or else in the card's order."""
        facts = self.card.facts
        if self._stated and (self._stated.names or self._stated.classes == facts.classes):
            return dict(enumerate(self._stated.classes))
        listing = next(
            (p for p in self.source.find({".txt", ".names"}) if p.name.lower() in _CLASS_LISTS), None
        )
        if listing:
            return dict(enumerate(name for _, name in read_lines(self.source.watch(listing))))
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


def _split_folder(images: Path) -> Path:
    """`images/train` or `train/images`, for any folder within them."""
    naming = (f for f in (images, *images.parents) if f.name.lower() == "images" or SPLIT_WORD.search(f.name))
    return next(naming, images)


def _label_folder(images: Path, name: str = "labels") -> Path:
    """With `name` in place of the last `images` or else, for the labels proper, beside the images."""
    parts = images.parts
    places = [index for index, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    options = [
        Path(*parts[:n], spelt, *parts[n + 1 :]) for n in places[-1:] for spelt in (name, name.title())
    ]
    if not options and images.is_symlink():
        return _label_folder(images.resolve(), name)
    if name == "labels" and (not options or Files([images], {".txt"}, "label file").by_stem):
        options.append(images)
    return next((option for option in options if option.is_dir()), options[0] if options else images / name)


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
