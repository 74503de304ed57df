"""COCO's format: a JSON file for each split."""

import functools
import os
from pathlib import Path

from uavbench.config.schema import SPLITS, Split
from uavbench.data.cards import Card
from uavbench.data.coco_file import (
    CocoFile,
    CocoImage,
    looks_like_coco,
    read_coco,
    sibling_folder,
    with_siblings,
)
from uavbench.data.importing.formats.base import TURNED, Labels, Reader, SourceObject
from uavbench.data.importing.sources import Files, Source, entries
from uavbench.data.names import IMAGE_SUFFIXES, image_ids, listed, plain, split_named_by, stem_and_suffix
from uavbench.errors import InputError

_IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img", "data", "positiveimageset")  # the last is NWPU's
_TRIED_NAMES = 50


class CocoReader(Reader):
    """Reads a COCO file for each split, and finds the folders of their images."""

    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        self._images_in = functools.cache(lambda folder: source.files([folder], IMAGE_SUFFIXES, "image"))
        self._coco: dict[Split, CocoFile] = {}
        self._images: dict[Split, dict[str, CocoImage]] = {}
        files = self._files()
        self._note_other_files(list(files.values()))
        for split, path in sorted(files.items(), key=lambda item: SPLITS.index(item[0])):
            coco = self._coco[split] = read_coco(source.watch(path))
            has_labels = (
                coco.faults or coco.strays or any(image.annotations for image in coco.images.values())
            )
            if split == "test" and len(files) > 1 and not has_labels:
                self.notes.append(f"The test split is left out: {path.name} has no labels.")
                continue
            self.faults += [*coco.faults, *coco.strays]
            ids = image_ids([image.file_name for image in coco.images.values()])
            self._images[split] = {}
            for name, image in zip(ids, coco.images.values(), strict=True):
                if (first := self._images[split].setdefault(name, image)) is not image:
                    both = f"{first.coco_id} and {image.coco_id}"
                    self.faults.append(f"{path}: the images {both} are both called {name}")
            self.splits[split] = sorted(self._images[split])
            if card.is_users_data:
                self.class_ids[split] = coco.class_ids(self.label, len(card.facts.classes))
        self._folders = {split: self._image_folder(split) for split in self.splits}

    def image(self, split: Split, name: str) -> Path:
        file_name = self._images[split][name].file_name
        folder, stem = _place(self._folders[split], file_name)
        if stem not in self._images_in(folder):
            raise InputError(f"{self._coco[split].path}: no image '{file_name}' in {folder}")
        return self._images_in(folder).exactly(file_name.replace("\\", "/").rpartition("/")[2])

    def labels(self, split: Split, name: str) -> Labels:
        image = self._images[split][name]
        found = Labels(stated_size=image.size, source_id=image.coco_id, tags=image.tags, group=image.group)
        for item in self._coco[split].objects(image, self.label, found.faults):
            x, y, width, height = item.xywh
            box = x, y, x + width, y + height
            attributes = {key: int(value) for key, value in item.attributes.items() if isinstance(value, int)}
            found.objects.append(SourceObject(item.place, box, item.label, item.ignored, attributes))
            if item.is_turned:
                found.remarks.add(TURNED)
        return found

    def _files(self) -> dict[Split, Path]:
        source, stated = self.source, self.card.facts.annotations
        if stated:
            return {split: self._located(file) for split, file in stated.items()}
        if source.named_file:
            base = source.watch(sibling_folder(source.named_file))
            for entry in entries(base):
                if entry.is_dir() and split_named_by(Path(entry.name)):
                    source.watch(Path(entry.path))  # its JSON file may come later
            return with_siblings(source.named_file)
        files = source.find({".json"})
        for folder in (*source.roots, *(file.parent for file in files)):
            source.watch(folder)
        if self.card.splits:
            labels = files if len(files) == 1 else list(filter(looks_like_coco, files))
            if len(labels) == 1:
                return {"train": labels[0]}
        found: dict[Split, Path] = {}
        for file in files:
            if (split := source.split_of(file)) and found.setdefault(split, file) != file:
                raise InputError(
                    f"both {found[split]} and {file} could be the {split} split; pass one of them"
                )
        if not found:
            raise InputError(
                f"{source}: holds no JSON file named after a split; list them under `annotations`"
            )
        return found

    def _note_other_files(self, read: list[Path]) -> None:
        if self.card.facts.annotations or not self.card.is_users_data:
            return  # the card has chosen
        source = self.source
        if source.named_file:
            base = sibling_folder(source.named_file)
            files = [*base.glob("*.json"), *base.glob("*/*.json")]
        else:
            files = source.find({".json"})
        others = [file for file in sorted(files) if file not in read and looks_like_coco(file)]
        if names := [f"{file.absolute().parent.name}/{file.name}" for file in others]:
            self.notes.append(f"These COCO files are left out; a card can name them: {listed(names)}.")

    def _located(self, written: str) -> Path:
        """A card's path, from the source's top or from the folder that an archive wraps everything in."""
        folders = self.source.roots if self.source.named_file else self.source.folders
        found = next((folder / written for folder in folders if (folder / written).exists()), None)
        if not found:
            raise InputError(f"{self.source}: holds no '{written}', which {self.card.path} names")
        return found

    def _image_folder(self, split: Split) -> Path:
        """Of the places where COCO datasets keep their images, the first that has most of this file's."""
        if split in self.card.facts.images:
            return self._located(self.card.facts.images[split])
        here = self._coco[split].path.absolute().parent
        candidates: list[Path] = []
        subset = self._coco[split].path.stem.partition("_")[2]  # CVAT: instances_NAME.json and images/NAME
        for top in (here, here.parent):
            inner = _subfolders(top, split, subset)
            deeper = [path for folder in inner for path in _subfolders(folder, split, subset)]
            candidates += [*deeper, *inner, top]
        # A split's own folder comes first: names such as 0001.jpg may be in every split.
        candidates.sort(key=lambda folder: split_named_by(folder.relative_to(here.parent)) != split)
        names = [image.file_name for image in self._images[split].values()][:_TRIED_NAMES]
        images_in = functools.cache(lambda folder: Files([folder], IMAGE_SUFFIXES, "image"))

        def found_in(top: Path) -> int:
            return sum(stem in images_in(folder) for folder, stem in (_place(top, name) for name in names))

        best = max(candidates, key=found_in)
        return best if found_in(best) or not names else self._other_image_folder(split, here) or best

    def _other_image_folder(self, split: Split, here: Path) -> Path | None:
        """The one folder of any name, beside the labels, that has all of their images."""
        top = here.parent if plain(here.name) in ("annotations", "labels") else here
        stems = {_place(top, image.file_name)[1] for image in self._images[split].values()}
        folders = [Path(entry.path) for entry in entries(top) if entry.is_dir() and os.access(entry, os.R_OK)]
        fitting = [
            folder
            for folder in folders
            if not split_named_by(Path(folder.name))
            and stems <= Files([folder], IMAGE_SUFFIXES, "image").by_stem.keys()
        ]
        if len(fitting) > 1:
            raise InputError(
                f"{self._coco[split].path}: its images could be in {fitting[0]} or in {fitting[1]}; "
                "name the folder under `images` in a card"
            )
        if fitting:
            self.notes.append(f"The {split} images are taken from the folder {fitting[0].name}.")
        return fitting[0] if fitting else None


def _place(top: Path, file_name: str) -> tuple[Path, str]:
    """Folder and stem. The name's own folders count only if they exist: often they are another machine's."""
    written, name = os.path.split(file_name.replace("\\", "/"))
    return top / written if written and (top / written).is_dir() else top, stem_and_suffix(name)[0]


def _subfolders(folder: Path, split: Split, subset: str) -> list[Path]:
    found = [Path(entry.path) for entry in entries(folder) if entry.is_dir()]
    names = (*_IMAGE_FOLDERS, plain(subset))
    return [path for path in found if plain(path.name) in names or split_named_by(Path(path.name)) == split]
