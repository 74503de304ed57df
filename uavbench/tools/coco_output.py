"""Detections as COCO JSON, written as they come so that memory does not grow."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from uavbench.data.cards import load_card
from uavbench.metrics.detections import Detections
from uavbench.util.files import atomic_write, bundled

Rows = Callable[[Iterable[Mapping[str, object]]], None]


def class_ids(classes: list[str]) -> list[int]:
    """Guess the ids of an unknown dataset: those of a built-in one with these classes, or else from 0."""
    cards = map(load_card, bundled("dataset"))
    return next(
        (card.class_ids for card in cards if card.facts.classes == classes), list(range(len(classes)))
    )


def header(ids: Sequence[int], classes: Sequence[str]) -> dict[str, object]:
    """Return all of a COCO file of labels but its images."""
    categories = [{"id": number, "name": name} for number, name in zip(ids, classes, strict=True)]
    return {"info": {}, "categories": categories, "annotations": []}


def results(image_id: int | str, found: Detections, ids: Sequence[int]) -> Iterator[dict[str, object]]:
    """Yield an image's detections as COCO results."""
    columns = found.xywh.round(4).tolist(), found.labels.tolist(), found.scores.tolist()
    for box, label, score in zip(*columns, strict=True):
        yield {"image_id": image_id, "category_id": ids[label], "bbox": box, "score": float(f"{score:.8g}")}


@contextmanager
def json_list(path: Path, beside: Mapping[str, object] | None = None, key: str = "images") -> Iterator[Rows]:
    """Write a list row by row. With `beside`, write that object, with the list under `key`."""
    with atomic_write(path) as file:
        file.write((json.dumps(beside)[:-1] + f', "{key}": [' if beside else "[").encode())
        separator = "\n"

        def add(rows: Iterable[Mapping[str, object]]) -> None:
            nonlocal separator
            for row in rows:
                file.write(f"{separator}{json.dumps(row)}".encode())
                separator = ",\n"

        yield add
        file.write(b"\n]}\n" if beside else b"\n]\n")
