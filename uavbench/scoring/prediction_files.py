"""Reading VisDrone's and YOLO's folders of text files as rows, and writing VisDrone's."""

import io
from pathlib import Path

import numpy as np

from uavbench.data.importing.sources import Files, entries
from uavbench.errors import InputError, raise_faults
from uavbench.metrics.detections import Array, Detections, image_indices
from uavbench.scoring.class_names import CLASS_LIST
from uavbench.scoring.rows import Rows
from uavbench.util.files import read_lines, write_text

VISDRONE_ROW = "x,y,w,h,score,category,truncation,occlusion"
YOLO_ROW = "class x y width height score"


def read_text_folder(folder: Path) -> Rows:
    """VisDrone's files or YOLO's, one for each image, told apart by their columns."""
    files = Files([folder], {".txt"}, "file of detections")
    stems = [stem for stem in files.by_stem if stem != "classes"]
    if not stems and any(path.is_dir() or path.suffix == ".json" for path in folder.iterdir()):
        raise InputError(f"{folder}: holds no .txt files itself; name the folder or the JSON file within it")
    tables = []
    faults: list[str] = []
    for stem in stems:
        try:
            tables.append(_table(files[stem]))
        except InputError as error:
            faults += error.faults
    raise_faults(faults)
    kinds = {table.shape[1]: stem for stem, table in zip(stems, tables, strict=True) if len(table)}
    if len(kinds) > 1:
        raise InputError(f"{folder}: {kinds[8]}.txt is in VisDrone's format, and {kinds[6]}.txt in YOLO's")
    images = image_indices([len(table) for table in tables])
    rows = np.concatenate([table for table in tables if len(table)] or [np.empty((0, 8))])

    def place(row: int) -> str:
        path = files[stems[images[row]]]
        return f"{path}:{read_lines(path)[row - np.searchsorted(images, images[row])][0]}"

    read = {files[stem].name for stem in stems} | {CLASS_LIST}
    others = [e.name + "/" if e.is_dir() else e.name for e in entries(folder) if e.name not in read]
    if 6 in kinds:
        xywh, class_ids, scores = rows[:, 1:5], rows[:, 0], rows[:, 5]
    else:
        xywh, class_ids, scores = rows[:, :4], rows[:, 5], rows[:, 4]
    return Rows(list(stems), images, xywh, class_ids, scores, place, passed_over=others, is_yolo=6 in kinds)


def _table(path: Path) -> Array:
    lines = [(number, line.rstrip(", ")) for number, line in read_lines(path)]
    if not lines:
        return np.empty((0, 8))
    # Decimal commas among spaces then give too many columns, and are not misread.
    text = "\n".join(line or "?" for _, line in lines)
    delimiter, columns = (",", 8) if text.partition("\n")[0].count(",") == 7 else (None, 6)

    def parsed(text: str) -> Array | None:
        try:
            table = np.loadtxt(io.StringIO(text), delimiter=delimiter, comments=None, ndmin=2)
        except ValueError:
            return None
        return table if table.shape[1] == columns else None

    if (table := parsed(text)) is not None:
        return table
    number, line = next((number, line) for number, line in lines if parsed(line or "?") is None)
    hint = ". It has no score: save detections with save_conf=True" if len(line.split()) == 5 else ""
    raise InputError(f"{path}:{number}: expected '{VISDRONE_ROW}' or '{YOLO_ROW}', found '{line[:80]}'{hint}")


def write_submission(predictions: Path, folder: Path) -> None:
    """A file for every image, by falling score: the toolkit keeps the first 500 rows as they come."""
    found, ids, _ = Detections.load(predictions)
    found = found[found.labels >= 0]
    found = found[np.lexsort((-found.scores, found.images))]
    starts = np.searchsorted(found.images, np.arange(len(ids) + 1))
    for number, name in enumerate(ids):
        own = found[np.arange(starts[number], starts[number + 1])]
        rows = zip(own.xywh.tolist(), own.scores.tolist(), own.labels.tolist(), strict=True)
        lines = [
            f"{x:.4f},{y:.4f},{w:.4f},{h:.4f},{score:.9g},{label + 1},-1,-1\n"
            for (x, y, w, h), score, label in rows
        ]
        write_text(folder / f"{name.replace('/', '_')}.txt", "".join(lines))
