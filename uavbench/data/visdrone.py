"""VisDrone's format: a folder for each split, with rows `x,y,w,h,score,category,truncation,occlusion`."""

import math
from pathlib import Path

from uavbench.data.cards import Card
from uavbench.data.dataset import IGNORED_REGION, UNSCORED_OBJECT
from uavbench.data.images import IMAGE_SUFFIXES
from uavbench.data.sources import Files, SourceImage, SourceObject, find_folder
from uavbench.errors import raise_faults
from uavbench.files import read_lines
from uavbench.schema import Split

FOLDERS: dict[Split, str] = {
    "train": "VisDrone2019-DET-train",
    "val": "VisDrone2019-DET-val",
    "test": "VisDrone2019-DET-test-dev",
}


class VisDroneReader:
    def __init__(self, root: Path, card: Card) -> None:
        self.class_count = len(card.facts.classes)
        self.splits: dict[Split, list[str]] = {}
        self._files: dict[str, tuple[Files, Files]] = {}
        for split, name in FOLDERS.items():
            folder = find_folder(root, name)
            images = Files([find_folder(folder, "images")], IMAGE_SUFFIXES, "image")
            labels = Files([find_folder(folder, "annotations")], {".txt"}, "label file")
            # Names from both, so that an image without labels is reported, and labels without an image too.
            self.splits[split] = sorted(images.by_stem.keys() | labels.by_stem.keys())
            self._files |= dict.fromkeys(self.splits[split], (images, labels))

    def read(self, name: str) -> SourceImage:
        images, labels = self._files[name]
        return SourceImage(name, images[name], read_objects(labels[name], self.class_count))


def read_objects(path: Path, class_count: int) -> list[SourceObject]:
    labels = {0: IGNORED_REGION, class_count + 1: UNSCORED_OBJECT} | {n + 1: n for n in range(class_count)}
    objects, faults = [], []
    for number, line in read_lines(path):
        place = f"{path}:{number}"
        try:
            x, y, width, height, score, category, truncation, occlusion = row = list(
                map(float, line.rstrip(", ").split(","))
            )
        except ValueError:
            row = [math.nan]
        if not all(map(math.isfinite, row)):
            faults.append(
                f"{place}: expected 'x,y,w,h,score,category,truncation,occlusion', found '{line[:80]}'"
            )
        elif category not in labels:
            faults.append(f"{place}: unknown category {category:g}; they run from 0 to {class_count + 1}")
        elif score not in (0, 1):
            faults.append(
                f"{place}: the score should be 0 or 1, not {score:g}; is this a file of detections?"
            )
        else:
            label, attributes = (
                labels[int(category)],
                {"truncation": int(truncation), "occlusion": int(occlusion)},
            )
            objects.append(
                SourceObject(place, (x, y, x + width, y + height), label, not score or label < 0, attributes)
            )
    raise_faults(faults)
    return objects
