"""Where a YOLO dataset's images and label files are, split by split."""

import functools
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

from uavbench.config.schema import SPLITS, Split
from uavbench.data.data_yaml import DataYaml, moved_path, project_folders
from uavbench.data.importing.sources import Files, Source
from uavbench.data.names import IMAGE_SUFFIXES, NOT_LABELS, SPLIT_WORD, listed, stem_and_suffix
from uavbench.errors import InputError
from uavbench.util.files import read_lines

Place = tuple[Path, str]  # an image's folder and stem


class YoloLayout:
    """Finds the images of each split, and adds what it leaves out to `notes` and `faults`."""

    def __init__(self, source: Source, notes: list[str], faults: list[str]) -> None:
        self.source, self.notes, self.faults = source, notes, faults
        self.images_in = functools.cache(lambda folder: source.files([folder], IMAGE_SUFFIXES, "image"))
        self.rows_in = functools.cache(self._label_files)

    def _label_files(self, images: Path, name: str = "labels") -> Files:
        return self.source.files([_label_folder(images, name)], {".txt"}, "label file")

    def _in_folders(self, folders: list[Path]) -> list[Place]:
        """Stems of both kinds, so that labels without an image are reported."""
        places: list[Place] = []
        for folder in folders:
            labelled = {stem for stem in self.rows_in(folder).by_stem if stem.lower() not in NOT_LABELS}
            places += [(folder, stem) for stem in sorted(labelled | self.images_in(folder).by_stem.keys())]
        return places

    def found_splits(self, *, pooled: bool) -> dict[Split, list[Place]]:
        """Find the splits by folder names, since a copy's data.yaml has another machine's paths."""
        pictured = self.source.holding(IMAGE_SUFFIXES)
        labelled = {_split_folder(folder) for folder in pictured if self.rows_in(folder).by_stem}
        folders = [folder for folder in pictured if _split_folder(folder) in labelled]
        for folder in pictured:
            if _split_folder(folder) not in labelled and self.source.split_of(folder):
                name = f"{folder.parent.name}/{folder.name}"
                self.notes.append(f"The images in {name} are left out: they have no labels.")
        read = {_label_folder(folder) for folder in folders}
        for labels in self.source.called("labels"):  # a whole folder of images may be missing
            unread = (f for f in self.source.within(labels).holding({".txt"}) if f not in read)
            folders += [labels.with_name("images") / folder.relative_to(labels) for folder in unread]
        folders = [folder for folder in folders if self._in_folders([folder])]
        found = {split: [f for f in folders if self.source.split_of(f) == split] for split in SPLITS}
        if pooled:
            found = {"train": folders}
        elif strays := [folder for folder in folders if not self.source.split_of(folder)]:
            raise InputError(f"{strays[0]}: its name tells no split. Pass a data.yaml that lists the splits")
        return {split: self._in_folders(folders) for split, folders in found.items() if folders}

    def stated_splits(self, stated: DataYaml, file: Path) -> dict[Split, list[Place]]:
        """Find the splits where a data.yaml says that they are."""
        written: dict[Split, list[str]] = {"train": stated.train, "val": stated.val, "test": stated.test}
        paths: dict[Split, list[Path]] = {}
        for split, places in written.items():
            try:
                paths[split] = [stated.locate(place, file, self.source.watch) for place in places]
            except InputError:
                if split != "test":
                    raise
                paths[split] = []  # Roboflow names a test folder even where it has made none
                self.notes.append(f"The test split is left out: {places[0]} is not there.")
        if others := listed(stated.other_splits):
            self.notes.append(f"Only train, val and test are read, so these are left out: {others}.")
        return {
            split: list(dict.fromkeys(place for path in found for place in self._listed_by(path, file)))
            for split, found in paths.items()
            if found
        }

    def has_images(self, stated: DataYaml, file: Path) -> bool:
        """Whether any image of any split is there."""
        for place in (*stated.train, *stated.val, *stated.test):
            with suppress(InputError):
                places = self._listed_by(stated.locate(place, file, self.source.watch), file)
                if any(stem in self.images_in(folder) for folder, stem in places):
                    return True
        return False

    def _listed_by(self, path: Path, file: Path) -> list[Place]:
        if path.is_dir():
            folders = list(self.source.within(path).folders)
            if (labels := _label_folder(path)).is_dir():  # a whole folder of images may be missing
                folders += [path / inner.relative_to(labels) for inner in self.source.within(labels).folders]
            of_labels = {labels for folder in folders if (labels := _label_folder(folder)) != folder}
            return self._in_folders([folder for folder in dict.fromkeys(folders) if folder not in of_labels])
        bases = (path.parent, file.parent, *project_folders(file))

        @functools.cache
        def folder_of(written: str) -> Path | None:
            found = (moved_path(PurePosixPath(written), base, self.source.watch) for base in bases)
            return next(filter(None, found), None)

        places: list[Place] = []
        for number, line in read_lines(self.source.watch(path)):
            written, name = os.path.split(line.replace("\\", "/"))
            folder, stem = folder_of(written), stem_and_suffix(name)[0]
            if folder and stem in self.images_in(folder):
                places.append((folder, stem))
            else:
                self.faults.append(f"{path}:{number}: no such image: {line[:200]}")
        return places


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
