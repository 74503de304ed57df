"""Check each of a source's images against its labels, and put both in the stored form."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from uavbench.config.schema import Split
from uavbench.data.dataset import LabelledImage
from uavbench.data.importing.formats.base import UNLABELLED, Box, Labels, Reader, name_fields
from uavbench.data.importing.pixels import Pixels, inspect
from uavbench.data.names import listed, roboflow_original
from uavbench.errors import InputError, raise_faults
from uavbench.util.files import file_digest
from uavbench.util.progress import in_parallel

DECIMALS = 6  # so that a box is the same whether it came as corners, as a size or as fractions
ROUNDING = 0.01  # pixels of overhang that come of YOLO's six decimals
# The public sets' stated sizes are nominal, and their boxes are in the pixels of the real image.
NOMINAL_SIZE_ERROR = 0.05

Known = dict[str, Pixels]  # the images that need no decoding again, by stored file name


@dataclass(frozen=True, slots=True)
class Checked:
    """One sound image in its stored form, with what checking it has shown."""

    source: str
    image: LabelledImage
    clipped: int
    cut: int  # of the clipped boxes, those that lost over a tenth of their area
    remarks: tuple[str, ...]
    pixels: Pixels
    empty: tuple[str, ...]  # the places of the boxes without area


def check_all(reader: Reader, known: Known) -> dict[Split, list[Checked]]:
    """Check every image of a source against its labels, and raise all faults at once."""
    plan = _plan(reader)
    faults = [*reader.faults, *(f"the {split} split lists no images" for split in plan if not plan[split])]
    checked: dict[Split, list[Checked]] = {split: [] for split in plan}
    for split, keys in plan.items():
        for result in in_parallel(f"Checking {split}", lambda key: _check(reader, *key, known), keys):
            if isinstance(result, list):
                faults += result
            else:
                checked[split].append(result)
    if reason := _why_test_is_no_test(checked):
        reader.notes.append(f"The test split is left out: {reason}.")
        del checked["test"]
    repeats = _repeats_of_train(checked) if reader.card.is_users_data else []
    for split in repeats:
        reader.notes.append(
            f"train and {split} name the same images, so scores on {split} say nothing about new images."
        )
    first_split: dict[str, Split] = {}
    for split, items in checked.items():
        if _is_unlabelled(items):
            faults.append(f"{reader.source}: no label files for the {split} split")
        if split in repeats:
            continue
        for item in items:
            if (first := first_split.setdefault(item.source, split)) != split:
                faults.append(f"'{item.image.id}' is listed in more than one split: {first} and {split}")
    images = [item for items in checked.values() for item in items]
    raise_faults([*dict.fromkeys(faults), *_misfit(reader, images)])
    return checked


def _why_test_is_no_test(checked: dict[Split, list[Checked]]) -> str | None:
    test, val = checked.get("test", []), checked.get("val", [])
    if not test or len(checked) == 1:
        return None
    if {item.source for item in test} == {item.source for item in val}:
        return "it is the val split, on which checkpoints are chosen"
    return "it has no labels" if _is_unlabelled(test) else None


def _repeats_of_train(checked: dict[Split, list[Checked]]) -> list[Split]:
    """A whole split is repeated on purpose, as in small trial datasets. A few shared images are a mistake."""
    sources = {split: {item.source for item in items} for split, items in checked.items()}
    return [
        split for split, own in sources.items() if own and split != "train" and own == sources.get("train")
    ]


def _is_unlabelled(items: Sequence[Checked]) -> bool:
    return bool(items) and all(UNLABELLED in item.remarks for item in items)


def _plan(reader: Reader) -> dict[Split, list[tuple[Split, str]]]:
    """Each split's images, by the split that the source has them in and their name."""
    card = reader.card
    if not card.splits:
        return {split: [(split, name) for name in names] for split, names in reader.splits.items()}
    origins = {name: split for split, names in reader.splits.items() for name in names}
    uses = Counter(name for names in reader.splits.values() for name in names)
    if name := next((name for name in uses if uses[name] > 1), None):
        raise InputError(
            f"{reader.source}: several images are called '{name}', so {card.name}'s lists fit none"
        )
    lists = _lists_of_images(reader, origins.keys())
    wanted = {name for names in lists.values() for name in names}
    if wanted.isdisjoint(origins):
        raise InputError(
            f"{reader.source}: has none of the images that {card.name}'s split lists name. "
            "Use a renamed copy as a dataset of its own, by its data.yaml or JSON file"
        )
    if unlisted := sorted(origins.keys() - wanted):
        note = f"{len(unlisted):,} images are in no split list, and are left out: {listed(unlisted)}."
        reader.notes.append(note)
    if not card.facts.counts:  # with counts, the copy is named as partial
        reader.faults += [f"{reader.source}: has no image '{n}'" for n in sorted(wanted - origins.keys())]
    plan = {split: [(origins[n], n) for n in names if n in origins] for split, names in lists.items()}
    return {split: names for split, names in plan.items() if names or not card.splits[split]}


def _lists_of_images(reader: Reader, images: Collection[str]) -> dict[Split, list[str]]:
    """The card's split lists, with a capture group's images in place of its name."""
    members: dict[str, list[str]] = {}
    for name in images:
        if (group := reader.group(name)) and group not in images:
            members.setdefault(group, []).append(name)
    return {
        split: sorted({name for entry in entries for name in members.get(entry, [entry])})
        for split, entries in reader.card.splits.items()
    }


def _check(reader: Reader, split: Split, name: str, known: Known) -> Checked | list[str]:
    """Check one image against its labels. Give its stored form, or else all of its faults."""
    if name != name.encode(errors="replace").decode():
        return [f"the name of the image {name!a} is not UTF-8; rename it and its label file"]
    try:
        labels = reader.labels(split, name)
    except InputError as error:
        labels = Labels(faults=list(error.faults))
    try:
        path = reader.image(split, name)
        file = file_digest(path) + path.suffix.lower()
        pixels = known[file] = known.get(file) or inspect(path, reader.card)
    except InputError as error:
        return [*labels.faults, *error.faults]
    except OSError as error:
        return [*labels.faults, f"{error.filename}: {error.strerror}"]

    width, height = pixels.size
    if labels.stated_size and labels.stated_size != (width, height):
        off = max(abs(labels.stated_size[0] / width - 1), abs(labels.stated_size[1] / height - 1))
        if reader.card.is_users_data or off > NOMINAL_SIZE_ERROR:
            stated = "{:g} x {:g}".format(*labels.stated_size)
            turned = " (an EXIF rotation is applied first)" if labels.stated_size == (height, width) else ""
            fault = f"{path}: is {width} x {height}{turned}, but its labels were drawn on {stated}"
            return [*labels.faults, fault]
        labels.remarks.add("a size slightly unlike the one that their labels state")
    boxes, clipped, cut = _boxes(labels, width, height)
    if labels.faults:
        return labels.faults
    fields, meanings = name_fields(reader.card, name), reader.card.facts.field_values
    if reader.card.facts.name_fields and not fields:
        labels.remarks.add("a name with too few parts for name_fields, so in no capture group")
    tags = labels.tags | {key: meanings.get(key, {}).get(value, value) for key, value in fields.items()}
    keys = dict.fromkeys(key for item in labels.objects for key in item.attributes)
    image = LabelledImage(
        id=name,
        file=file,
        width=width,
        height=height,
        xyxy=boxes,
        labels=[item.label for item in labels.objects],
        ignored=[item.ignored for item in labels.objects],
        attributes={key: [item.attributes.get(key, 0) for item in labels.objects] for key in keys} or None,
        tags=tags or None,
        group=reader.group(name) or labels.group or roboflow_original(name),
        source_id=labels.source_id,
        stated_areas=[item.area for item in labels.objects if item.area is not None] or None,
    )
    empty = tuple(
        item.place.rpartition(os.sep)[2]
        for item, (x1, y1, x2, y2) in zip(labels.objects, boxes, strict=True)
        if x1 == x2 or y1 == y2
    )
    source = os.path.abspath(path)  # noqa: PTH100 (folds ..)
    return Checked(source, image, clipped, cut, tuple(labels.remarks), pixels, empty)


def _boxes(labels: Labels, width: int, height: int) -> tuple[list[Box], int, int]:
    """In pixels and inside the image, with how many were clipped, and how many of those by much."""
    boxes, clipped, cut = [], 0, 0
    scale_x, scale_y = (width, height) if labels.in_fractions else (1, 1)
    for item in labels.objects:
        x1, x2 = (round(x * scale_x, DECIMALS) for x in item.xyxy[::2])
        y1, y2 = (round(y * scale_y, DECIMALS) for y in item.xyxy[1::2])
        box = (max(0, x1), max(0, y1), min(x2, width), min(y2, height))
        if x2 < x1 or y2 < y1:
            labels.faults.append(f"{item.place}: the far corner comes before the near one")
        elif x1 > width or y1 > height or x2 < 0 or y2 < 0:
            labels.faults.append(f"{item.place}: the box lies outside the {width} x {height} image")
        elif max(-x1, -y1, x2 - width, y2 - height) > ROUNDING:
            clipped += 1
            cut += (box[2] - box[0]) * (box[3] - box[1]) < 0.9 * (x2 - x1) * (y2 - y1)
        boxes.append(box)
    return boxes, clipped, cut


def _misfit(reader: Reader, images: Sequence[Checked]) -> Iterator[str]:
    """Labels in another convention than their format's, which no single box gives away."""
    boxes, cut = sum(len(item.image.xyxy) for item in images), sum(item.cut for item in images)
    if boxes and all(max(box) <= 2 for item in images for box in item.image.xyxy):
        yield f"{reader.source}: every box is within 2 pixels of the corner; are they fractions, not pixels?"
    if cut >= 10 and cut > boxes / 3:
        yield (
            f"{reader.source}: {cut:,} of {boxes:,} boxes reach well past their image. "
            "Were the images resized, or are corners given where sizes belong?"
        )
