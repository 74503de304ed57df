"""Any framework's predictions, checked against the dataset that they are said to be for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from uavbench.data.cards import Card
from uavbench.data.names import listed
from uavbench.errors import MAX_LISTED_FAULTS, InputError, raise_faults
from uavbench.metrics.detections import Array, Detections, Truth, from_corners
from uavbench.metrics.overlaps import on_objects
from uavbench.scoring.class_names import ids_by_name, places_among
from uavbench.scoring.coco_results import ResultsReader, read_coco_results
from uavbench.scoring.evidence import SAMPLE, best_overlaps, most_confident
from uavbench.scoring.image_keys import Reading, images_named, images_of
from uavbench.scoring.notes import prediction_notes
from uavbench.scoring.prediction_files import YOLO_ROW, read_text_folder
from uavbench.scoring.rows import Rows
from uavbench.util.progress import say


def read_predictions(
    path: Path,
    truth: Truth,
    card: Card,
    first_class_id: int | None = None,
    image_ids: Reading | None = None,
    tell: Callable[[str], None] = say,
    reader: ResultsReader = read_coco_results,
) -> Detections:
    """Read predictions in any form. `tell` gets a note on each choice made and on all that is left out."""
    if first_class_id not in (None, 0, 1):
        raise InputError(f"--first-class-id should be 0 or 1, not {first_class_id!r}")
    if image_ids not in (None, "id", "stem"):
        raise InputError(f"--image-ids should be id or stem, not {image_ids!r}")
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.suffix.lower() == ".txt" and path.is_file():
        raise InputError(f"{path}: name the folder that holds a text file for each image")
    if path.suffix == ".npz":
        found = _of_a_run(path, truth)
    else:
        rows = read_text_folder(path) if path.is_dir() else reader(path)
        raise_faults(list(_number_faults(rows)))
        if rows.passed_over:
            tell(f"{path}: only its own .txt files are read. Passed over: {listed(rows.passed_over)}.")
        images = images_of(path, rows, truth, image_ids, tell)
        found = _of_rows(path, rows, images, truth, card, first_class_id)
    for note in prediction_notes(path, found, truth):
        tell(note)
    return found


def _of_a_run(path: Path, truth: Truth) -> Detections:
    found, ids, classes = Detections.load(path)
    labels = np.argsort(places_among(path, classes, truth.classes))
    images = images_named(path, ids, truth.scenes)[found.images]
    return replace(
        found, images=images, labels=np.where(found.labels < 0, found.labels, labels[found.labels])
    )


def _of_rows(
    path: Path, rows: Rows, images: Array, truth: Truth, card: Card, first_class_id: int | None
) -> Detections:
    count, spare = len(truth.classes), []
    named = None
    if first_class_id is None and (rows.is_yolo or path.is_file()):
        named = ids_by_name(path, truth.classes)
    if named:
        ids: Sequence[int] = named
    elif first_class_id is not None or rows.is_yolo:
        ids = range(first_class_id or 0, (first_class_id or 0) + count)
    else:
        ids = truth.class_ids
        if card.facts.format == "visdrone":  # its toolkit lets its two other categories pass, unscored
            spare = [0, count + 1]
    found = Detections(images, _in_pixels(path, rows, images, truth), _labels(rows, ids, spare), rows.scores)
    if rows.is_yolo:
        _refuse_other_columns(path, rows, found, truth)
    if first_class_id is None and not named:
        _refuse_shifted_classes(path, found, rows.class_ids, ids, truth)
    return found


def _number_faults(rows: Rows) -> Iterator[str]:
    x, y, width, height = rows.xywh.T
    broken = ~np.isfinite(x + y + width + height + rows.scores + rows.class_ids)
    columns = f". Is the order of the columns '{YOLO_ROW}'?" if rows.is_yolo else ""
    checks = {
        "holds a NaN or infinite number; the model's output is broken": broken,
        "the width or height is negative": (width < 0) | (height < 0),
        f"the score should be from 0 to 1{columns}": (rows.scores < 0) | (rows.scores > 1),
    }
    for text, failing in checks.items():
        if count := int(failing.sum()):
            others = f" ({count:,} detections are so)" if count > 1 else ""
            yield f"{rows.place(int(failing.argmax()))}: {text}{others}"


def _from_centres(boxes: Array) -> Array:
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]])


def _refuse_other_columns(path: Path, rows: Rows, found: Detections, truth: Truth) -> None:
    """Five fractions are valid in any order, so only the objects can show that another was meant."""
    columns = np.column_stack([rows.xywh, rows.scores])

    def share_on_objects(score_column: int, as_xywh: Callable[[Array], Array]) -> float:
        sample = most_confident(columns[:, score_column])
        images = found.images[sample]
        xywh = as_xywh(np.delete(columns[sample], score_column, axis=1))
        pixels = xywh * np.tile(truth.scenes.sizes[images], 2)
        return float(np.mean(best_overlaps(pixels, images, truth) > 0))

    usual = share_on_objects(4, _from_centres)
    if usual > 0.25:
        return
    orders: dict[str, tuple[int, Callable[[Array], Array]]] = {
        "class score x y width height": (0, _from_centres),
        "class score left top width height": (0, np.asarray),
        "class score left top right bottom": (0, from_corners),
        "class left top width height score": (4, np.asarray),
        "class left top right bottom score": (4, from_corners),
    }
    share, order = max((share_on_objects(*reading), order) for order, reading in orders.items())
    if share > max(0.02, 4 * usual):
        raise InputError(
            f"{path}: the order of the columns looks like '{order}'. Read so, {share:.0%} of the most "
            f"confident detections are on an object, against {usual:.0%}. Write them as '{YOLO_ROW}', "
            "where x and y are the centre."
        )


def _in_pixels(path: Path, rows: Rows, images: Array, truth: Truth) -> Array:
    xywh, sizes = rows.xywh, truth.scenes.sizes
    if not len(xywh):
        return xywh
    in_fractions = xywh.max() <= 2
    if rows.is_yolo:
        if not in_fractions:
            place = rows.place(int(xywh.max(axis=1).argmax()))
            raise InputError(f"{place}: YOLO's boxes are in fractions of the image's size, not pixels")
        if np.isinf(sizes[images]).any():
            raise InputError(
                f"{path}: YOLO's boxes need each image's width and height, which the labels lack"
            )
        return _from_centres(xywh) * np.tile(sizes[images], 2)
    if in_fractions and xywh[:, 2:].any():
        raise InputError(f"{path}: the boxes look normalised; they should be in the original image's pixels")
    # As corners, the third and fourth numbers always exceed the first two. As sizes they seldom do.
    some = slice(None, None, len(xywh) // SAMPLE + 1)
    near, far = xywh[some, :2], xywh[some, 2:]
    overhangs = (near + far > 1.05 * sizes[images[some]]).any(axis=1)
    if len(near) >= 20 and (far >= near).all() and overhangs.mean() > 0.2:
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
        raise InputError(f"{text} {_shift_hint(fitting[0], ids)}" if fitting else text)
    labels = np.array([known[class_id] for class_id in used.tolist()], np.int64)
    return labels[np.searchsorted(used, rows.class_ids)]


def _refuse_shifted_classes(
    path: Path, found: Detections, class_ids: Array, ids: Sequence[int], truth: Truth
) -> None:
    """Ids that are off by one can all be valid, if the last class was never detected."""
    rows = most_confident(found.scores)
    pairs = on_objects(found.xywh[rows], found.images[rows], truth)
    true_labels = truth.labels[pairs.objects]
    right = int((found.labels[rows[pairs.detections]] == true_labels).sum())
    for first in (0, 1):
        shifted = int((class_ids[rows[pairs.detections]] - first == true_labels).sum())
        is_valid = ((first <= class_ids) & (class_ids < first + len(ids))).all()
        if shifted >= max(10, 4 * right, len(true_labels) / 3) and is_valid:
            raise InputError(
                f"{path}: {shifted:,} confident detections sit on an object of another class, and "
                f"{right:,} on one of their own. The dataset's are {_span(ids)}. {_shift_hint(first, ids)}"
            )


def _span(ids: Sequence[int]) -> str:
    ids = sorted(ids)
    is_run = ids == list(range(ids[0], ids[0] + len(ids)))
    return f"{ids[0]} to {ids[-1]}" if is_run else ", ".join(map(str, ids[:MAX_LISTED_FAULTS]))


def _shift_hint(first: int, ids: Sequence[int]) -> str:
    cause = "off by one" if abs(first - ids[0]) == 1 else "renumbered"
    mend = f"--first-class-id {first} (for `compare`, -a or -b after its name; in a suite, first_class_id)"
    return f"The class ids look {cause}. If they count from {first}, say so: {mend}"
