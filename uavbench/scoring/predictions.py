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
        raise_faults(list(_number_faults(rows, is_json=path.is_file())))
        if rows.passed_over:
            tell(f"{path}: only its own .txt files are read. Passed over: {listed(rows.passed_over)}.")
        images = images_of(path, rows, truth, image_ids, tell)
        found = _of_rows(path, rows, images, truth, card, first_class_id, tell)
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
    path: Path,
    rows: Rows,
    images: Array,
    truth: Truth,
    card: Card,
    first_class_id: int | None,
    tell: Callable[[str], None],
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
    found = Detections(images, _in_pixels(path, rows, images, truth), _labels(rows, ids), rows.scores)
    if rows.is_yolo:
        _refuse_other_columns(path, rows, found, truth)
    is_known = (found.labels >= 0) | np.isin(rows.class_ids, spare)
    doubts = list(_unknown_classes(rows, is_known, ids))
    if not rows.is_yolo:
        doubts += _misplaced_boxes(path, found, truth)
    if first_class_id is None and not named:
        doubts += _shifted_classes(path, found, rows.class_ids, ids, truth)
    # pycocotools scores any COCO results against COCO labels, so there a doubt is only a note.
    if path.is_dir() or card.facts.format != "coco":
        raise_faults(doubts[:1])
    for doubt in doubts:
        tell(doubt)
    if unknown := np.count_nonzero(~is_known):
        tell(f"As in pycocotools, the {unknown:,} detections of unknown classes are left out.")
    return _as_pycocotools_reads(path, found if is_known.all() else found[is_known], tell)


def _as_pycocotools_reads(path: Path, found: Detections, tell: Callable[[str], None]) -> Detections:
    """Take boxes with a negative side, and scores outside 0 to 1."""
    _, _, width, height = found.xywh.T
    if count := np.count_nonzero((width < 0) | (height < 0)):
        tell(
            f"{path}: {count:,} of the detections have a negative width or height. As in pycocotools, they "
            "are left out if one side is negative, and are false alarms if both are."
        )
        found = found[width * height >= 0]
    low, high = found.scores.min(initial=0), found.scores.max(initial=1)
    if low < 0 or high > 1:
        tell(f"{path}: scores are scaled from the range {low:g} to {high:g} into 0 to 1. AP is the same.")
        found = replace(found, scores=(found.scores - low) / (high - low))
    return found


def _number_faults(rows: Rows, *, is_json: bool) -> Iterator[str]:
    x, y, width, height = rows.xywh.T
    broken = ~np.isfinite(x + y + width + height + rows.scores + rows.class_ids)
    columns = f". Is the order of the columns '{YOLO_ROW}'?" if rows.is_yolo else ""
    checks = {"holds a NaN or infinite number; the model's output is broken": broken}
    if not is_json:  # in a text file, these are signs of other columns
        checks["the width or height is negative"] = (width < 0) | (height < 0)
        checks[f"the score should be from 0 to 1{columns}"] = (rows.scores < 0) | (rows.scores > 1)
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
    if not rows.is_yolo:
        return xywh
    if xywh.max() > 2:
        place = rows.place(int(xywh.max(axis=1).argmax()))
        raise InputError(f"{place}: YOLO's boxes are in fractions of the image's size, not pixels")
    if np.isinf(sizes[images]).any():
        raise InputError(f"{path}: YOLO's boxes need each image's width and height, which the labels lack")
    return _from_centres(xywh) * np.tile(sizes[images], 2)


def _misplaced_boxes(path: Path, found: Detections, truth: Truth) -> Iterator[str]:
    """Say if the boxes seem not to be x, y, width and height in the image's pixels."""
    some = slice(None, None, len(found) // SAMPLE + 1)
    near, far, sizes = found.xywh[some, :2], found.xywh[some, 2:], truth.scenes.sizes[found.images[some]]
    overhangs = (near + far > 1.05 * sizes).any(axis=1)
    if found.xywh.max(initial=0) <= 2 and found.xywh[:, 2:].any():
        yield f"{path}: the boxes look normalised; they should be in the original image's pixels"
    # As corners, the third and fourth numbers always exceed the first two. As sizes they seldom do.
    elif len(near) >= 20 and (far >= near).all() and overhangs.mean() > 0.2:
        yield f"{path}: the boxes look like corners (x1, y1, x2, y2); they should be x, y, width, height"
    elif (near > sizes).any(axis=1).sum() >= max(5, len(near) / 5):
        yield f"{path}: many boxes lie outside their image; are they in the network input's pixels?"


def _labels(rows: Rows, ids: Sequence[int]) -> Array:
    """Each row's class, or -1 if the dataset has no class with that id."""
    known = {class_id: label for label, class_id in enumerate(ids)}
    used = np.unique(rows.class_ids)
    labels = np.array([known.get(class_id, -1) for class_id in used.tolist()], np.int64)
    return labels[np.searchsorted(used, rows.class_ids)]


def _unknown_classes(rows: Rows, is_known: Array, ids: Sequence[int]) -> Iterator[str]:
    if is_known.all():
        return
    strays = np.unique(rows.class_ids[~is_known]).tolist()
    named = ", ".join(f"{class_id:g}" for class_id in strays[:MAX_LISTED_FAULTS])
    text = f"{rows.place(int(is_known.argmin()))}: unknown class {named}; the dataset's are {_span(ids)}."
    fitting = [first for first in (0, 1) if np.isin(rows.class_ids, first + np.arange(len(ids))).all()]
    yield f"{text} {_shift_hint(fitting[0], ids)}" if fitting else text


def _shifted_classes(
    path: Path, found: Detections, class_ids: Array, ids: Sequence[int], truth: Truth
) -> Iterator[str]:
    """Ids that are off by one can all be valid, if the last class was never detected."""
    rows = most_confident(found.scores)
    pairs = on_objects(found.xywh[rows], found.images[rows], truth)
    true_labels = truth.labels[pairs.objects]
    right = int((found.labels[rows[pairs.detections]] == true_labels).sum())
    for first in (0, 1):
        shifted = int((class_ids[rows[pairs.detections]] - first == true_labels).sum())
        is_valid = ((first <= class_ids) & (class_ids < first + len(ids))).all()
        if shifted >= max(10, 4 * right, len(true_labels) / 3) and is_valid:
            yield (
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
