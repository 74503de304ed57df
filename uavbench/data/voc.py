"""Pascal VOC's format, which HIT-UAV and DIOR use: Annotations/, JPEGImages/ and ImageSets/Main/."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from uavbench.data.cards import Card, read_split_list
from uavbench.data.images import IMAGE_SUFFIXES
from uavbench.data.sources import Files, SourceImage, SourceObject, find_folder, find_folders
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.files import read_small_file
from uavbench.schema import SPLITS

_FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}


class VocReader:
    def __init__(self, root: Path, card: Card) -> None:
        if card.facts.folder and find_folders(root, card.facts.folder):
            root = find_folder(root, card.facts.folder)
        labels = find_folder(root, "Annotations")
        # DIOR has oriented labels beside the horizontal ones, and its images in two folders.
        self.labels = Files(
            find_folders(labels, "Horizontal Bounding Boxes") or [labels], {".xml"}, "XML label file"
        )
        parts = [name for name in ("JPEGImages-trainval", "JPEGImages-test") if find_folders(root, name)]
        self.images = Files(
            [find_folder(root, name) for name in parts or ["JPEGImages"]], IMAGE_SUFFIXES, "image"
        )
        self.classes = card.facts.classes
        self.splits = card.splits
        if not self.splits:
            lists = Files([find_folder(root, "Main")], {".txt"}, "split list")
            self.splits = {split: read_split_list(lists[split]) for split in SPLITS if split in lists.by_stem}
            if not self.splits:
                raise InputError(f"{lists.folder}: holds none of train.txt, val.txt and test.txt")

    def read(self, name: str) -> SourceImage:
        objects, size = read_annotation(self.labels[name], self.classes)
        return SourceImage(name, self.images[name], objects, size)


def read_annotation(
    path: Path, classes: Sequence[str]
) -> tuple[list[SourceObject], tuple[float, float] | None]:
    """One file's objects, and the image size that it states."""
    try:
        root = ElementTree.fromstring(read_small_file(path).lstrip())
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from error
    if root.tag != "annotation":
        raise InputError(f"{path}: the outermost element is <{root.tag}>, not <annotation>")
    labels = {name.casefold(): label for label, name in enumerate(classes)}
    objects, faults = [], []
    for number, element in enumerate(root.iterfind("object"), 1):
        place = f"{path}: object {number}"
        try:
            name = element.findtext("name", "").strip()
            if name.casefold() not in labels:
                raise InputError(f"{place}: {unknown('class', name, classes)}")
            difficult = element.findtext("difficult", "").strip().lower()
            if difficult not in _FLAGS:
                raise InputError(f"{place}: <difficult> should be 0 or 1, not '{difficult}'")
            x1, y1, x2, y2 = (
                _number(element, f"bndbox/{tag}", place) for tag in ("xmin", "ymin", "xmax", "ymax")
            )
            objects.append(SourceObject(place, (x1, y1, x2, y2), labels[name.casefold()], _FLAGS[difficult]))
        except InputError as error:
            faults.append(str(error))
    raise_faults(faults)
    if not root.findtext("size/width", "").strip():
        return objects, None
    size = _number(root, "size/width", str(path)), _number(root, "size/height", str(path))
    return objects, size if all(size) else None  # some labelling tools write 0 for "not known"


def _number(element: Element, tag: str, place: str) -> float:
    text = element.findtext(tag)
    if text is None:
        raise InputError(f"{place}: has no <{tag}>")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{place}: <{tag}> should be a number, not '{text.strip()}'")
    return value
