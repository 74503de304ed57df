"""A split's labels in the form that the metrics take."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uavbench.config.schema import SPLITS, UNSCORED_OBJECT, Split
from uavbench.data.cards import Card
from uavbench.data.coco_file import CocoImage, read_coco, with_siblings
from uavbench.data.names import image_ids, listed, roboflow_original
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.metrics.detections import Scenes, Truth, from_corners, image_indices

if TYPE_CHECKING:  # it brings OpenCV along, which scoring against a COCO file does without
    from uavbench.data.dataset import Dataset, Sample


def truth_of(samples: Sequence["Sample"], classes: Sequence[str]) -> Truth:
    """Join the labels of some samples."""
    scenes = _scenes(samples, [s.id for s in samples], [(s.width, s.height) for s in samples])
    xyxy = np.concatenate([s.xyxy for s in samples])
    labels = np.concatenate([s.labels for s in samples])
    ignored = np.concatenate([s.ignored for s in samples])
    attributes = {
        key: np.array([value for s in samples for value in s.attributes.get(key) or [0] * len(s.labels)])
        for key in dict.fromkeys(key for s in samples for key in s.attributes)
    }
    images = image_indices([len(s.labels) for s in samples])
    truth = Truth(classes, scenes, images, from_corners(xyxy), labels, ignored, attributes)
    areas = [area for sample in samples for area in sample.stated_areas or ()]
    if len(areas) == len(labels):
        truth = replace(truth, stated_areas=np.array(areas, float))
    return truth[labels != UNSCORED_OBJECT]


def truth_of_split(dataset: "Dataset", split: Split) -> Truth:
    """Join the labels of a prepared split, with the ids that its source gives the classes."""
    truth = truth_of(dataset.samples(split), dataset.manifest.classes)
    return replace(truth, class_ids=dataset.class_ids(split))


def load_truth(card: Card, split: Split | None) -> tuple[Truth, str, list[str]]:
    """Give a split's labels, its title, and notes for a reader of its scores. A COCO file needs no images."""
    if split and split not in SPLITS:
        raise InputError(f"--split: {unknown('split', split, SPLITS)}")
    notes = []
    if card.path.suffix.lower() == ".json":
        path = with_siblings(card.path).get(split) if split else card.path
        if not path and with_siblings(card.path) != {"test": card.path}:
            raise InputError(f"{card.path}: no file beside it holds the {split} split")
        truth, title = _of_coco_file(path or card.path, card), str(path or card.path)
        if strays := read_coco(path or card.path).strays:
            notes.append(
                f"As in pycocotools, {len(strays):,} of the labels are left out: {listed(strays, 2)}."
            )
    else:
        from uavbench.data.importing.prepare import ensure_prepared  # its readers are slow to import

        dataset = ensure_prepared(card)
        if dataset.manifest.partial:
            notes.append(f"Made from a partial or altered copy: {dataset.manifest.partial}.")
        if card.facts.caveat:
            notes.append(card.facts.caveat)
        should_have_test = not card.is_users_data and "test" in card.facts.counts
        if not split and "test" not in dataset.manifest.splits and not should_have_test:
            split = "val"
            notes.append("The dataset has no test split, so this is scored on val.")
        notes += dataset.manifest.remarks
        truth, title = truth_of_split(dataset, split or "test"), f"{card.title}, {split or 'test'} split"
    return truth, title, [*notes, *_ignored_notes(title, truth)]


def _ignored_notes(title: str, truth: Truth) -> Iterator[str]:
    """Name the classes whose boxes are marked as crowds or as ignored, and refuse labels of nothing else."""
    objects = truth[truth.labels >= 0]
    if not len(objects.labels):
        yield "The labels hold no object, so every figure is undefined."
    elif objects.ignored.all():
        raise InputError(
            f"{title}: all {len(objects.labels):,} boxes are marked iscrowd or ignored, so nothing is "
            "scored. CVAT marks every mask so. If they are single objects, set iscrowd to 0 in the labels."
        )
    totals, ignored = np.bincount(objects.labels), np.bincount(objects.labels[objects.ignored])
    if parts := [f"{truth.classes[n]} ({own:,} of {totals[n]:,})" for n, own in enumerate(ignored) if own]:
        yield f"Boxes that are marked iscrowd or ignored cannot be hits: {listed(parts, 10)}."


def _of_coco_file(path: Path, card: Card) -> Truth:
    """The boxes are as the file has them, unclipped, so that its scores are pycocotools' own."""
    coco, classes = read_coco(path), card.facts.classes
    if not coco.images:
        raise_faults(coco.faults or [f"{path}: lists no images"])

    @functools.cache
    def label_of(name: str) -> int:
        if name not in classes:
            raise ValueError(f"the category '{name}' is none of those in {card.path}")
        return classes.index(name)

    names = image_ids([image.file_name for image in coco.images.values()])
    named = sorted(zip(names, coco.images.values(), strict=True), key=lambda pair: pair[0])
    images = [replace(image, group=image.group or roboflow_original(name)) for name, image in named]
    scenes = _scenes(images, sorted(names), [image.size or (np.inf, np.inf) for image in images])
    faults = list(coco.faults)
    by_image = [list(coco.objects(image, label_of, faults)) for image in images]
    objects = list(chain.from_iterable(by_image))
    xywh = np.fromiter(chain.from_iterable([item.xywh for item in objects]), float).reshape(-1, 4)
    for row in np.flatnonzero((xywh[:, 2] < 0) | (xywh[:, 3] < 0)).tolist():
        faults.append(f"{objects[row].place}: the width or height is negative")
    raise_faults(faults)
    keys = sorted({key for item in objects for key in item.attributes})
    columns = {key: [item.attributes.get(key, 0) for item in objects] for key in keys}
    attributes = {key: np.array(own) for key, own in columns.items() if set(map(type, own)) <= {int, bool}}
    numbers = image_indices([len(own) for own in by_image])
    labels = np.array([item.label for item in objects], np.int64)
    ignored = np.array([item.ignored for item in objects], np.bool_)
    class_ids = coco.class_ids(label_of, len(classes))
    areas = np.array([item.area for item in objects], float)
    truth = Truth(classes, scenes, numbers, xywh, labels, ignored, attributes, class_ids, areas)
    return truth[labels != UNSCORED_OBJECT]


def _scenes(
    images: Sequence["Sample | CocoImage"], ids: list[str], sizes: list[tuple[float, float]]
) -> Scenes:
    numbers: dict[str | int, int] = {}
    groups = [numbers.setdefault(image.group or n, len(numbers)) for n, image in enumerate(images)]
    keys = dict.fromkeys(key for image in images for key in image.tags)
    tags = {key: np.array([image.tags.get(key, "") for image in images]) for key in keys}
    return Scenes(ids, [image.coco_id for image in images], np.array(sizes, float), np.array(groups), tags)
