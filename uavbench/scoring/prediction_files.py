"""Reading other frameworks' files of predictions as rows, and writing VisDrone's."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from uavbench.data.importing.sources import Files, entries
from uavbench.errors import InputError, raise_faults
from uavbench.metrics.detections import Array, Detections, image_indices
from uavbench.scoring.class_names import CLASS_LIST
from uavbench.util.files import read_lines, write_text
from uavbench.util.jsonfile import decode, read_json

VISDRONE_ROW = "x,y,w,h,score,category,truncation,occlusion"
YOLO_ROW = "class x y width height score"
_EXPECTED = "COCO results are a list of {image_id, category_id, bbox, score}, or [] for none"
_PIECE_BYTES = 2**17


@dataclass(frozen=True)
class Rows:
    """Detections as their files have them."""

    image_keys: list[int | str]  # image_ids, or the stems of text files
    images: Array  # index into those
    xywh: Array
    class_ids: Array
    scores: Array
    place: Callable[[int], str]  # of a row, for messages
    file_names: Sequence[str | None] = ()  # beside each of the image_ids; empty for text files
    passed_over: Sequence[str] = ()  # what else the folder holds
    is_yolo: bool = False  # boxes are centred and in fractions, and classes count from 0


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None  # Ultralytics writes it, beside an id that it makes up from the name


class _Wrapped(msgspec.Struct):
    annotations: list[_Result]


def read_coco_results(path: Path) -> Rows:
    """Read a JSON list of COCO results, which may be wrapped as `annotations`."""
    content = read_json(path)
    try:
        return _rows(path, map(msgspec.json.Decoder(list[_Result], strict=False).decode, _pieces(content)))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # a bad cut, or a faulty file
        whole = decode(content, path, list[_Result] | _Wrapped, _EXPECTED)
        return _rows(path, [whole.annotations if isinstance(whole, _Wrapped) else whole])


def _pieces(content: bytes) -> Iterator[bytes]:
    """The list as many short ones, which stay in the processor's cache and take far less memory.

    A cut anywhere but between two detections leaves a piece that is not valid JSON.
    """
    start, opening = 0, b""
    while (cut := content.find(b"},", start + _PIECE_BYTES)) >= 0:
        yield b"".join([opening, content[start : cut + 1], b"]"])
        start, opening = cut + 2, b"["
    yield opening + content[start:]


def _rows(path: Path, pieces: Iterable[list[_Result]]) -> Rows:
    numbers: dict[tuple[int | str, str | None], int] = {}
    columns = []
    for results in pieces:
        images = [numbers.setdefault((r.image_id, r.file_name), len(numbers)) for r in results]
        boxes = np.fromiter(chain.from_iterable([r.bbox for r in results]), float, 4 * len(results))
        class_ids = np.array([r.category_id for r in results], np.int64)
        scores = np.array([r.score for r in results], float)
        columns.append((np.array(images, np.int64), boxes, class_ids, scores))
    indices, boxes, class_ids, scores = map(np.concatenate, zip(*columns, strict=True))
    keys, names, xywh = [key for key, _ in numbers], [name for _, name in numbers], boxes.reshape(-1, 4)
    return Rows(keys, indices, xywh, class_ids, scores, lambda n: f"{path}: detection {n}", names)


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
