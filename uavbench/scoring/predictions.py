"""Any framework's predictions, checked against the dataset that they are said to be for."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from uavbench.data.cards import Card
from uavbench.data.names import without_image_suffix
from uavbench.errors import MAX_LISTED_FAULTS, InputError, raise_faults
from uavbench.metrics.detections import Array, Detections, Scenes, Truth
from uavbench.metrics.overlaps import overlapping
from uavbench.scoring.prediction_files import Rows, read_coco_results, read_text_folder

_SAMPLE = 2000  # the most confident detections, which show a shift of the class ids


def read_predictions(path: Path, truth: Truth, card: Card, first_class_id: int | None = None) -> Detections:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.suffix == ".npz":
        return _of_a_run(path, truth)
    if path.suffix.lower() == ".txt" and path.is_file():
        raise InputError(f"{path}: name the folder that holds a text file for each image")
    rows = read_text_folder(path) if path.is_dir() else read_coco_results(path)
    raise_faults(list(_number_faults(rows)))
    images = _image_numbers(path, rows.image_keys, truth.scenes)[rows.images]
    count = len(truth.classes)
    first = 0 if rows.is_yolo and first_class_id is None else first_class_id
    ids = truth.class_ids if first is None else list(range(first, first + count))
    # VisDrone's toolkit lets detections of its two other categories pass, unscored.
    spare = [0, count + 1] if card.facts.format == "visdrone" and first is None else []
    found = Detections(images, _in_pixels(path, rows, images, truth), _labels(rows, ids, spare), rows.scores)
    if first_class_id is None:
        _refuse_shifted_classes(path, found, rows.class_ids, ids, truth)
    return found


def _of_a_run(path: Path, truth: Truth) -> Detections:
    found, ids, classes = Detections.load(path)
    if classes != list(truth.classes):
        raise InputError(f"{path}: was made for other classes: {', '.join(classes)}")
    images = _image_numbers(path, ids, truth.scenes)[found.images]
    return Detections(images, found.xywh, found.labels, found.scores)


def _number_faults(rows: Rows) -> Iterator[str]:
    broken = ~np.isfinite(rows.xywh.sum(axis=1) + rows.scores + rows.class_ids)
    checks = {
        "holds a NaN or infinite number; the model's output is broken": broken,
        "the width or height is negative": (rows.xywh[:, 2] < 0) | (rows.xywh[:, 3] < 0),
        "the score should be from 0 to 1": (rows.scores < 0) | (rows.scores > 1),
    }
    for text, failing in checks.items():
        if count := int(failing.sum()):
            yield f"{rows.place(int(failing.argmax()))}: {text}" + f" ({count:,} detections are so)" * (
                count > 1
            )


def _image_numbers(path: Path, keys: Sequence[int | str], scenes: Scenes) -> Array:
    """By one rule for all keys, since an image's id can be another image's name."""
    by_name = {name: number for number, name in enumerate(scenes.ids)}
    by_id = {str(coco_id): number for number, coco_id in enumerate(scenes.coco_ids)}
    by_number = {name.lstrip("0") or "0": number for name, number in by_name.items() if name.isdecimal()}
    texts = list(map(str, keys))
    names = [without_image_suffix(text.replace("\\", "/")) for text in texts]
    named = [
        by_name.get(text, by_name.get(n, by_name.get(n.rpartition("/")[2])))
        for text, n in zip(texts, names, strict=True)
    ]
    numbered = [by_id.get(text) for text in texts]
    readings = [named, numbered] if any(isinstance(key, str) for key in keys) else [numbered, named]
    best = min([*readings, [by_number.get(text) for text in texts]], key=lambda found: found.count(None))
    if strays := [text for text, number in zip(texts, best, strict=True) if number is None]:
        cause = (
            "Are these detections for another split (--split) or dataset?"
            if len(strays) > len(keys) / 2
            else ""
        )
        raise InputError(
            f"{path}: {len(strays):,} of its {len(keys):,} images are not among the labels: "
            f"{', '.join(strays[:5])}. An image goes by its id or by its file's stem, such as "
            f"{scenes.coco_ids[0]} or '{scenes.ids[0]}'. {cause}".strip()
        )
    return np.array(best, np.int64)


def _in_pixels(path: Path, rows: Rows, images: Array, truth: Truth) -> Array:
    xywh, sizes = rows.xywh, truth.scenes.sizes
    if not len(xywh):
        return xywh
    in_fractions = xywh.max() <= 2
    if rows.is_yolo:
        if not in_fractions:
            row = int(xywh.max(axis=1).argmax())
            raise InputError(
                f"{rows.place(row)}: YOLO's boxes are in fractions of the image's size, not pixels"
            )
        if np.isinf(sizes[images]).any():
            raise InputError(
                f"{path}: YOLO's boxes need each image's width and height, which the labels lack"
            )
        return np.hstack([xywh[:, :2] - xywh[:, 2:] / 2, xywh[:, 2:]]) * np.tile(sizes[images], 2)
    if in_fractions and xywh[:, 2:].any():
        raise InputError(f"{path}: the boxes look normalised; they should be in the original image's pixels")
    # As corners, the third and fourth numbers always exceed the first two. As sizes they seldom do.
    some = slice(None, None, len(xywh) // _SAMPLE + 1)
    near, far = xywh[some, :2], xywh[some, 2:]
    if (
        len(near) >= 20
        and (far >= near).all()
        and (near + far > 1.05 * sizes[images[some]]).any(axis=1).mean() > 0.2
    ):
        raise InputError(
            f"{path}: the boxes look like corners (x1, y1, x2, y2); they should be x, y, width, height"
        )
    if (near > sizes[images[some]]).any(axis=1).sum() >= max(5, len(near) / 5):
        raise InputError(
            f"{path}: many boxes lie outside their image; are they in the network input's pixels?"
        )
    return xywh


def _labels(rows: Rows, ids: Sequence[int], spare: Sequence[int]) -> Array:
    known = dict.fromkeys(spare, -1) | {class_id: label for label, class_id in enumerate(ids)}
    used = np.unique(rows.class_ids)
    if strays := [class_id for class_id in used.tolist() if class_id not in known]:
        row = int(np.isin(rows.class_ids, strays).argmax())
        listed = ", ".join(f"{class_id:g}" for class_id in strays[:MAX_LISTED_FAULTS])
        text = f"{rows.place(row)}: unknown class {listed}; the dataset's are {_span(ids)}."
        fitting = [first for first in (0, 1) if np.isin(used, np.arange(first, first + len(ids))).all()]
        raise InputError(text + "".join(f" {_shift_hint(first, ids)}" for first in fitting[:1]))
    return np.array([known[class_id] for class_id in used.tolist()], np.int64)[
        np.searchsorted(used, rows.class_ids)
    ]


def _refuse_shifted_classes(
    path: Path, found: Detections, class_ids: Array, ids: Sequence[int], truth: Truth
) -> None:
    """Ids that are off by one can all be valid, if the last class was never detected."""
    rows = (
        np.argpartition(-found.scores, min(_SAMPLE, len(found)) - 1)[:_SAMPLE] if len(found) else found.images
    )
    pairs = overlapping(found.xywh[rows], found.images[rows], truth.xywh, truth.images, ~truth.ignored)
    true_labels = truth.labels[pairs.objects]
    right = int((found.labels[rows[pairs.detections]] == true_labels).sum())
    for first in (0, 1):
        shifted = int((class_ids[rows[pairs.detections]] - first == true_labels).sum())
        if shifted >= max(
            10, 4 * right, len(true_labels) / 3
        ) and first <= class_ids.min() <= class_ids.max() < first + len(ids):
            raise InputError(
                f"{path}: {shifted:,} confident detections sit on an object of another class, and "
                f"{right:,} on one of their own. The dataset's are {_span(ids)}. {_shift_hint(first, ids)}"
            )


def _span(ids: Sequence[int]) -> str:
    is_run = list(ids) == list(range(ids[0], ids[0] + len(ids)))
    return f"{ids[0]} to {ids[-1]}" if is_run else ", ".join(map(str, ids[:MAX_LISTED_FAULTS]))


def _shift_hint(first: int, ids: Sequence[int]) -> str:
    cause = "off by one" if abs(first - ids[0]) == 1 else "renumbered"
    mend = f"--first-class-id {first} (for `compare`, -a or -b after its name; in a suite, first_class_id)"
    return f"The class ids look {cause}. If they count from {first}, say so: {mend}"
