"""VisDrone's format: a folder for each split, with rows `x,y,w,h,score,category,truncation,occlusion`."""

from uavbench.config.schema import IGNORED_REGION, SPLITS, UNSCORED_OBJECT, Split
from uavbench.data.cards import Card
from uavbench.data.importing.formats.base import Labels, PairedReader, SourceObject, numbers
from uavbench.data.importing.sources import Source
from uavbench.data.names import IMAGE_SUFFIXES, plain
from uavbench.errors import InputError


class VisDroneReader(PairedReader):
    """Reads each `annotations` folder with the images beside it."""

    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        count = len(card.facts.classes)
        self._categories = {0: IGNORED_REGION, count + 1: UNSCORED_OBJECT} | {n + 1: n for n in range(count)}
        by_count = {counts.images: split for split, counts in card.facts.counts.items()}
        for folder in source.holding({".txt"}):
            if plain(folder.name) != "annotations":
                continue
            rows = source.files([folder], {".txt"}, "label file")
            # One of the downloads has no top folder, so its size is all that tells which it is.
            split = by_count.get(len(rows.by_stem)) or source.split_of(folder)
            if not split:
                raise InputError(f"{folder.parent}: name this folder after its split: train, val or test")
            if split in self.splits:
                raise InputError(
                    f"both {self.label_files[split].place} and {folder} are the {split} split; pass one"
                )
            beside = source.within(folder.parent).called("images") or [folder.parent / "images"]
            self.add_split(split, source.files(beside, IMAGE_SUFFIXES, "image"), rows)
        if not self.splits:
            raise InputError(
                f"{source}: holds no 'annotations' folder. Is it the right dataset, and complete?"
            )
        self.splits = {split: self.splits[split] for split in SPLITS if split in self.splits}

    def labels(self, split: Split, name: str) -> Labels:
        return Labels().add_rows(self.label_files[split][name], self._parse)

    def _parse(self, place: str, line: str) -> SourceObject:
        row = numbers(line.rstrip(", ").split(","))
        if len(row) != 8:
            raise ValueError(f"expected 'x,y,w,h,score,category,truncation,occlusion', found '{line[:80]}'")
        x, y, width, height, score, category, truncation, occlusion = row
        if category not in self._categories:
            raise ValueError(f"unknown category {category:g}; they run from 0 to {max(self._categories)}")
        if score not in (0, 1):
            raise ValueError(f"the score should be 0 or 1, not {score:g}; is this a file of detections?")
        label = self._categories[int(category)]
        attributes = {"truncation": int(truncation), "occlusion": int(occlusion)}
        return SourceObject(place, (x, y, x + width, y + height), label, not score or label < 0, attributes)
