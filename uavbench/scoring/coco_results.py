"""Reading a JSON list of COCO results.

This module imports little, so that `score` can start on a large file while it imports the rest.
"""

import itertools
import math
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Annotated, NamedTuple

import msgspec
import numpy as np

from uavbench.errors import InputError
from uavbench.metrics.detections import Array
from uavbench.scoring.rows import Rows
from uavbench.util.jsonfile import MAX_BYTES, decode, read_json
from uavbench.util.processes import die_with_parent, usable_cores

_EXPECTED = "COCO results are a list of {image_id, category_id, bbox, score}, or [] for none"
_PIECE_BYTES = 2**17
_AHEAD_BYTES = 2**22  # a smaller file is read in a thirtieth of a second
_AHEAD_SHARE = 0.8  # the command reads the rest, after its imports and the labels
_NOT_IN_PIECES = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # a bad cut, or a faulty file

_Key = tuple[int | str, str | None]  # an image_id and a file_name
_ClassId = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
ResultsReader = Callable[[Path], Rows]


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: _ClassId
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None  # Ultralytics writes it, beside an id that it makes up from the name


class _Mask(msgspec.Struct):
    size: tuple[Annotated[int, msgspec.Meta(gt=0)], Annotated[int, msgspec.Meta(gt=0)]]
    counts: str


class _AnyResult(msgspec.Struct, gc=False):
    """A result that may have a mask or keypoints in the place of its box."""

    image_id: int | str
    category_id: _ClassId
    score: float
    bbox: list[float] = []
    segmentation: msgspec.Raw = msgspec.Raw()
    keypoints: msgspec.Raw = msgspec.Raw()
    file_name: str | None = None


class _Wrapped(msgspec.Struct):
    annotations: list[_AnyResult]


class _Columns(NamedTuple):
    keys: list[_Key]  # in the order of their first detections
    images: Array  # index into those
    xywh: Array
    class_ids: Array
    scores: Array


def read_coco_results(path: Path) -> Rows:
    """Read a JSON list of COCO results, which may be wrapped as `annotations`."""
    content = read_json(path)
    try:
        return _rows(path, _read_pieces(content, _spans(content)))
    except _NOT_IN_PIECES:
        whole = decode(content, path, list[_AnyResult] | _Wrapped, _EXPECTED)
        results = whole.annotations if isinstance(whole, _Wrapped) else whole
        boxed = [
            _Result(r.image_id, r.category_id, _box_of(r, f"{path}: detection {row}"), r.score, r.file_name)
            for row, r in enumerate(results)
        ]
        return _rows(path, _columns([boxed]))


def _box_of(result: _AnyResult, place: str) -> tuple[float, float, float, float]:
    """Without a bbox, pycocotools takes the box around the mask or the keypoints."""
    box = result.bbox
    with suppress(msgspec.DecodeError, ValueError, OverflowError):
        if not box and result.segmentation:
            from pycocotools.mask import toBbox  # seldom needed

            mask = msgspec.json.decode(result.segmentation, type=_Mask)
            box = toBbox({"size": list(mask.size), "counts": mask.counts}).tolist()
        elif not box and result.keypoints:
            points = msgspec.json.decode(result.keypoints, type=list[float])
            xs, ys = points[0::3], points[1::3]
            box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
    if len(box) != 4:
        raise InputError(f"{place}: needs a bbox of four numbers, [x, y, width, height]. {_EXPECTED}")
    return box[0], box[1], box[2], box[3]


@contextmanager
def reading_ahead(path: Path) -> Iterator[ResultsReader]:
    """Start to read a large file on another core, and yield what then stands in for `read_coco_results`.

    This forks, since decoding JSON holds the interpreter's lock. So it is for commands, not for libraries.
    """
    size = path.stat().st_size if path.suffix.lower() == ".json" and path.is_file() else 0
    if not _AHEAD_BYTES <= size <= MAX_BYTES or sys.platform != "linux" or usable_cores() == 1:
        yield read_coco_results
        return
    with (
        path.open("rb") as source,
        mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as content,
        tempfile.TemporaryFile() as file,
    ):
        spans = _spans(content)
        middle = math.ceil(_AHEAD_SHARE * len(spans))
        context = multiprocessing.get_context("fork")
        process = context.Process(target=_hand_over, args=(content, spans[:middle], file))
        process.start()

        def finish(path: Path) -> Rows:
            with suppress(*_NOT_IN_PIECES):
                rest = _read_pieces(content, spans[middle:])
                content.close()
                process.join()
                if not process.exitcode:
                    file.seek(0)
                    return _rows(path, _joined(pickle.load(file), rest))
            return read_coco_results(path)  # which names the fault, if there is one

        try:
            yield finish
        finally:
            process.kill()
            process.join()


def _hand_over(content: bytes | mmap.mmap, spans: list[slice], file: IO[bytes]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback
    die_with_parent()
    with suppress(*_NOT_IN_PIECES, OSError):
        pickle.dump(_read_pieces(content, spans), file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        os._exit(0)
    os._exit(1)


def _spans(content: bytes | mmap.mmap) -> list[slice]:
    """Cut the list into short pieces, which stay in the processor's cache and take far less memory.

    A cut anywhere but between two detections leaves a piece that is not valid JSON.
    """
    spans, start = [], 0
    while (cut := content.find(b"},", start + _PIECE_BYTES)) >= 0:
        spans.append(slice(start, cut + 1))
        start = cut + 2
    return [*spans, slice(start, None)]


def _read_pieces(content: bytes | mmap.mmap, spans: list[slice]) -> _Columns:
    pieces = (b"".join([b"[" if s.start else b"", content[s], b"]" if s.stop else b""]) for s in spans)
    return _columns(map(msgspec.json.Decoder(list[_Result], strict=False).decode, pieces))


def _columns(pieces: Iterable[list[_Result]]) -> _Columns:
    numbers = _numbering()
    columns = []
    for results in itertools.chain([[]], pieces):  # the empty one gives the shapes, if there is no other
        count = len(results)
        images = np.fromiter([numbers[r.image_id, r.file_name] for r in results], np.int64, count)
        boxes = np.fromiter(itertools.chain.from_iterable([r.bbox for r in results]), float, 4 * count)
        class_ids = np.fromiter([r.category_id for r in results], np.int64, count)
        scores = np.fromiter([r.score for r in results], float, count)
        columns.append((images, boxes.reshape(-1, 4), class_ids, scores))
    return _Columns(list(numbers), *map(np.concatenate, zip(*columns, strict=True)))


def _joined(*parts: _Columns) -> _Columns:
    numbers = _numbering()
    columns = []
    for part in parts:
        renumbered = np.array([numbers[key] for key in part.keys], np.int64)
        columns.append((renumbered[part.images], part.xywh, part.class_ids, part.scores))
    return _Columns(list(numbers), *map(np.concatenate, zip(*columns, strict=True)))


def _numbering() -> dict[_Key, int]:
    """A dictionary that gives each new key the next number."""
    return defaultdict(itertools.count().__next__)


def _rows(path: Path, columns: _Columns) -> Rows:
    keys, images, xywh, class_ids, scores = columns
    ids, names = [image_id for image_id, _ in keys], [name for _, name in keys]
    return Rows(ids, images, xywh, class_ids, scores, lambda row: f"{path}: detection {row}", names)
