"""Turn a download into a prepared dataset.

Images and label files are stored under their digests and the manifest is replaced last. So an interrupted
or refused prepare leaves the previous copy whole, and a run under way keeps the files that it started with.
"""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from uavbench.data.cards import Card
from uavbench.data.dataset import (
    MANIFEST,
    Dataset,
    LabelledImage,
    Manifest,
    SplitLabels,
    SplitSummary,
    not_prepared,
    open_dataset,
)
from uavbench.data.images import read_image
from uavbench.data.nwpu import NwpuReader
from uavbench.data.sources import SourceImage, opened
from uavbench.data.synthetic import SyntheticReader
from uavbench.data.visdrone import VisDroneReader
from uavbench.data.voc import VocReader
from uavbench.errors import InputError, raise_faults
from uavbench.files import atomic_write, file_digest, value_digest, write_text
from uavbench.schema import Split

OnImage = Callable[[int, int], None]  # images done, and in all


class Reader(Protocol):
    splits: dict[Split, list[str]]

    def read(self, name: str) -> SourceImage: ...


READERS: dict[str, Callable[[Path, Card], Reader]] = {
    "nwpu": NwpuReader,
    "visdrone": VisDroneReader,
    "voc": VocReader,
    "synthetic": SyntheticReader,
}


@dataclass(frozen=True)
class _Checked:
    source: Path
    image: LabelledImage
    clipped: int
    empty: int


def ensure_prepared(card: Card, on_image: OnImage = lambda done, total: None) -> Dataset:
    return open_dataset(card) or prepare(card, None, on_image)


def prepare(card: Card, source: Path | None, on_image: OnImage = lambda done, total: None) -> Dataset:
    if card.facts.scenes and source:
        raise InputError(f"{card.name} is generated, so --from has no effect")
    if not card.facts.scenes and not source:
        raise InputError(not_prepared(card))
    folder = card.folder
    folder.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(folder / ".lock"),
        tempfile.TemporaryDirectory(dir=folder, prefix=".scratch-") as scratch,
        opened(source or Path(scratch), Path(scratch)) as root,
    ):
        splits = _check_all(READERS[card.facts.format](root, card), on_image)
        summaries = {split: _summary(images, card.facts.classes) for split, images in splits.items()}
        manifest = Manifest(
            dataset=card.name,
            classes=card.facts.classes,
            splits=summaries,
            label_files={split: _store(split, images, folder) for split, images in splits.items()},
            partial=_difference_from_card(summaries, card),
        )
        manifest.write(folder / MANIFEST)
    return Dataset(card, folder, manifest)


def _check_all(reader: Reader, on_image: OnImage) -> dict[Split, list[_Checked]]:
    uses = Counter(name for names in reader.splits.values() for name in names)
    faults = [
        f"the image '{name}' is listed in more than one split" for name, count in uses.items() if count > 1
    ]
    faults += [f"the {split} split lists no images" for split, names in reader.splits.items() if not names]

    def attempt(name: str) -> _Checked | InputError:
        try:
            return _check(reader.read(name))
        except InputError as error:
            return error

    checked = {}
    with ThreadPoolExecutor() as pool:
        for done, (name, result) in enumerate(zip(uses, pool.map(attempt, uses), strict=True), 1):
            if isinstance(result, InputError):
                faults += str(result).splitlines()
            else:
                checked[name] = result
            on_image(done, len(uses))
    raise_faults(faults)
    return {split: [checked[name] for name in names] for split, names in reader.splits.items()}


def _check(source: SourceImage) -> _Checked:
    height, width = read_image(source.path).shape[:2]
    if source.stated_size and source.stated_size != (width, height):
        stated = "{:g} x {:g}".format(*source.stated_size)
        raise InputError(f"{source.path}: is {width} x {height}, but its labels were drawn on {stated}")
    boxes, faults = [], []
    clipped = empty = 0
    for item in source.objects:
        x1, y1, x2, y2 = item.xyxy
        if x2 < x1 or y2 < y1:
            faults.append(f"{item.place}: the far corner comes before the near one")
        elif x1 > width or y1 > height or x2 < 0 or y2 < 0:
            faults.append(f"{item.place}: the box lies outside the {width} x {height} image")
        box = (max(x1, 0), max(y1, 0), min(x2, width), min(y2, height))
        clipped += box != item.xyxy
        empty += box[2] == box[0] or box[3] == box[1]
        boxes.append(box)
    raise_faults(faults)
    keys = source.objects[0].attributes if source.objects else {}
    image = LabelledImage(
        id=source.id,
        file=file_digest(source.path) + source.path.suffix.lower(),
        width=width,
        height=height,
        xyxy=boxes,
        labels=[item.label for item in source.objects],
        ignored=[item.ignored for item in source.objects],
        attributes={key: [item.attributes[key] for item in source.objects] for key in keys} or None,
    )
    return _Checked(source.path, image, clipped, empty)


def _store(split: Split, images: Sequence[_Checked], folder: Path) -> str:
    """Copy a split's images and write its labels. Returns the label file's name."""
    for item in images:
        copy = folder / "images" / item.image.file
        if not copy.is_file() or file_digest(copy) != copy.stem:
            with item.source.open("rb") as original, atomic_write(copy) as file:
                shutil.copyfileobj(original, file)
    text = SplitLabels(images=[item.image for item in images]).text()
    name = f"{split}-{value_digest(text)}.json"
    write_text(folder / name, text)
    return name


def _summary(images: Sequence[_Checked], classes: Sequence[str]) -> SplitSummary:
    rows = [row for item in images for row in zip(item.image.labels, item.image.ignored, strict=True)]
    scored = Counter(label for label, ignored in rows if not ignored)
    return SplitSummary(
        images=len(images),
        boxes=scored.total(),
        per_class={name: scored[label] for label, name in enumerate(classes)},
        ignored_boxes=len(rows) - scored.total(),
        clipped_boxes=sum(item.clipped for item in images),
        empty_boxes=sum(item.empty for item in images),
    )


def _difference_from_card(summaries: dict[Split, SplitSummary], card: Card) -> str | None:
    differences = []
    for split, expected in card.facts.counts.items():
        found = summaries.get(split)
        if not found or found.images != expected.images:
            differences.append(f"{split} has {found.images if found else 0:,} of {expected.images:,} images")
        elif expected.boxes is not None and found.boxes != expected.boxes:
            differences.append(f"{split} has {found.boxes:,} boxes in place of {expected.boxes:,}")
    return ", ".join(differences) or None
