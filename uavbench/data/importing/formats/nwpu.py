"""NWPU VHR-10's format: a text file for each image, with rows `(x1,y1),(x2,y2),class`."""

import re

from uavbench.config.schema import Split
from uavbench.data.cards import Card
from uavbench.data.importing.formats.base import Labels, PairedReader, SourceObject
from uavbench.data.importing.sources import Source
from uavbench.data.names import IMAGE_SUFFIXES

_NUMBER = r"(-?\d+(?:\.\d*)?)"
_CORNER = rf"\( {_NUMBER} , {_NUMBER} \)"
_ROW = re.compile(rf"{_CORNER} , {_CORNER} , (\d{{1,6}})(?:\.0*)? ,?".replace(" ", r"\s*"))


class NwpuReader(PairedReader):
    """Reads NWPU's positive images, which the card's lists then split."""

    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        # The negative images are in no split, and their names repeat those of the positive ones.
        images = source.files([source.folder("positive image set")], IMAGE_SUFFIXES, "image")
        self.add_split("train", images, source.files([source.folder("ground truth")], {".txt"}, "label file"))

    def labels(self, split: Split, name: str) -> Labels:
        return Labels().add_rows(self.label_files[split][name], self._parse)

    def _parse(self, place: str, line: str) -> SourceObject:
        row, count = _ROW.fullmatch(line), len(self.card.facts.classes)
        if not row:
            raise ValueError(f"expected '(x1,y1),(x2,y2),class', found '{line[:80]}'")
        if not 1 <= int(row[5]) <= count:
            raise ValueError(f"unknown class {row[5]}; classes are numbered 1 to {count}")
        x1, y1, x2, y2 = map(float, row.groups()[:4])
        return SourceObject(place, (x1, y1, x2, y2), int(row[5]) - 1)
