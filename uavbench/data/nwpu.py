"""NWPU VHR-10's format: a text file for each image, with rows `(x1,y1),(x2,y2),class`."""

import re
from pathlib import Path

from uavbench.data.cards import Card
from uavbench.data.images import IMAGE_SUFFIXES
from uavbench.data.sources import Files, SourceImage, SourceObject, find_folder
from uavbench.errors import raise_faults
from uavbench.files import read_lines

_NUMBER = r"(-?\d+(?:\.\d*)?)"
_CORNER = rf"\( {_NUMBER} , {_NUMBER} \)"
_ROW = re.compile(rf"{_CORNER} , {_CORNER} , (\d{{1,6}})(?:\.0*)? ,?".replace(" ", r"\s*"))


class NwpuReader:
    def __init__(self, root: Path, card: Card) -> None:
        # The negative images are in no split, and their names repeat those of the positive ones.
        self.images = Files([find_folder(root, "positive image set")], IMAGE_SUFFIXES, "image")
        self.labels = Files([find_folder(root, "ground truth")], {".txt"}, "label file")
        self.splits = card.splits
        self.class_count = len(card.facts.classes)

    def read(self, name: str) -> SourceImage:
        return SourceImage(name, self.images[name], read_objects(self.labels[name], self.class_count))


def read_objects(path: Path, class_count: int) -> list[SourceObject]:
    objects, faults = [], []
    for number, line in read_lines(path):
        place = f"{path}:{number}"
        row = _ROW.fullmatch(line)
        if not row:
            faults.append(f"{place}: expected '(x1,y1),(x2,y2),class', found '{line[:80]}'")
        elif not 1 <= int(row[5]) <= class_count:
            faults.append(f"{place}: unknown class {row[5]}; classes are numbered 1 to {class_count}")
        else:
            x1, y1, x2, y2 = map(float, row.groups()[:4])
            objects.append(SourceObject(place, (x1, y1, x2, y2), int(row[5]) - 1))
    raise_faults(faults)
    return objects
