"""A split's labels in the form that the metrics take."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uavbench.config.schema import IGNORED_REGION, UNSCORED_OBJECT, Split
from uavbench.data.cards import Card
from uavbench.data.coco_file import COPY_OF_REGION, ROLES, id_text, read_coco, with_siblings
from uavbench.data.names import image_ids, roboflow_original
from uavbench.errors import InputError, raise_faults
from uavbench.metrics.detections import Array, Scenes, Truth, from_corners, image_indices

if TYPE_CHECKING:  # it brings OpenCV along, which scoring against a COCO file does without
    from uavbench.data.dataset import Dataset, Sample


def truth_of(samples: Sequence["Sample"], classes: Sequence[str]) -> Truth:
    scenes = _scenes(
        [s.id for s in samples],
        [s.coco_id for s in samples],
        [(s.width, s.height) for s in samples],
        [s.group for s in samples],
        [s.tags for s in samples],
    )
    xyxy, labels, ignored = (
        np.concatenate([getattr(s, n) for s in samples]) for n in ("xyxy", "labels", "ignored")
    )
    attributes = {
        key: np.array([value for s in samples for value in s.attributes.get(key) or [0] * len(s.labels)])
        for key in dict.fromkeys(key for s in samples for key in s.attributes)
    }
    images = image_indices([len(s.labels) for s in samples])
    return Truth(classes, scenes, images, from_corners(xyxy), labels, ignored, attributes)[
        labels != UNSCORED_OBJECT
    ]


def truth_of_split(dataset: "Dataset", split: Split) -> Truth:
    return replace(
        truth_of(dataset.samples(split), dataset.manifest.classes), class_ids=dataset.class_ids(split)
    )


def load_truth(card: Card, split: Split | None) -> tuple[Truth, str, list[str]]:
    """With a name for it, and what a reader of its scores should know. A COCO file needs no images."""
    if card.path.suffix.lower() == ".json":
        path = with_siblings(card.path).get(split) if split else card.path
        if not path and with_siblings(card.path) != {"test": card.path}:
            raise InputError(f"{card.path}: no file beside it holds the {split} split")
        path = path or card.path
        return _of_coco_file(path, card), str(path), []

    from uavbench.data.importing.prepare import ensure_prepared  # its readers are slow to import

    dataset = ensure_prepared(card)
    manifest = dataset.manifest
    notes = [
        manifest.partial and f"Made from a partial or altered copy: {manifest.partial}.",
        card.facts.caveat,
    ]
    if not split and "test" not in manifest.splits and card.is_users_data:
        split = "val"
        notes.append("The dataset has no test split, so this is scored on val.")
    split = split or "test"
    truth = truth_of_split(dataset, split)
    return truth, f"{card.title}, {split} split", [*filter(None, notes), *manifest.remarks]


def _of_coco_file(path: Path, card: Card) -> Truth:
    """The boxes are as the file has them, unclipped, so that its scores are pycocotools' own."""
    coco, classes = read_coco(path), card.facts.classes
    if not coco.images:
        raise_faults(coco.faults or [f"{path}: lists no images"])
    listed = list(coco.images.values())
    ids, images = zip(
        *sorted(zip(image_ids([i.file_name for i in listed]), listed, strict=True), key=lambda pair: pair[0]),
        strict=True,
    )
    known = {str(number): classes.index(name) for number, name in coco.categories.items() if name in classes}
    rows, given, faults = [], [], list(coco.faults)
    for number, image in enumerate(images):
        for index, item in image.annotations:
            if item.role == COPY_OF_REGION:
                continue
            label = ROLES.get(str(item.role)) if item.role else None
            label = known.get(id_text(item.category_id)) if label is None else label
            try:
                if label is None:
                    raise ValueError(f"the category {item.category_id} is none of those in {card.path}")
                box = item.xywh()
                if box[2] < 0 or box[3] < 0:
                    raise ValueError("the width or height is negative")
                rows.append((number, label, item.is_ignored() or label == IGNORED_REGION, *box))
                given.append(item.attributes if isinstance(item.attributes, dict) else {})
            except ValueError as error:
                faults.append(f"{coco.place(index)}: {error}")
    raise_faults(faults)
    table = np.array(rows, np.float64).reshape(-1, 7)
    scenes = _scenes(
        list(ids),
        [image.id for image in images],
        [image.size or (np.inf, np.inf) for image in images],
        [image.group or roboflow_original(name) for name, image in zip(ids, images, strict=True)],
        [image.tags for image in images],
    )
    columns = {key: [item.get(key, 0) for item in given] for key in sorted(set().union(*given))}
    attributes = {
        key: np.array(column) for key, column in columns.items() if set(map(type, column)) <= {int, bool}
    }
    class_ids = coco.class_ids({int(number): label for number, label in known.items()}, len(classes))
    numbers, labels = table[:, :2].astype(np.int64).T
    truth = Truth(classes, scenes, numbers, table[:, 3:], labels, table[:, 2] > 0, attributes, class_ids)
    return truth[labels != UNSCORED_OBJECT]


def _scenes(
    ids: list[str],
    coco_ids: list[int | str],
    sizes: Sequence[tuple[float, float]],
    groups: Sequence[str | None],
    tags: Sequence[dict[str, str]],
) -> Scenes:
    numbers: dict[str | int, int] = {}
    numbered: Array = np.array(
        [numbers.setdefault(group or n, len(numbers)) for n, group in enumerate(groups)]
    )
    columns = {
        key: np.array([own.get(key, "") for own in tags]) for key in dict.fromkeys(k for t in tags for k in t)
    }
    return Scenes(ids, coco_ids, np.array(sizes, np.float64), numbered, columns)
