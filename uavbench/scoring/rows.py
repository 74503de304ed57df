"""Detections as another framework's files have them, before they are checked against a dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from uavbench.metrics.detections import Array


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
