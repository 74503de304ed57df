"""Detections drawn on their image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from uavbench.data.images import Image
from uavbench.metrics.detections import Array, Detections
from uavbench.scoring.verdicts import Verdicts
from uavbench.tools.canvas import INK, PAPER, Colour, class_colour, headed, text_size_for, text_width, write

# Okabe and Ito's, which stay apart without colour vision. Each also has its own shape.
HIT, FALSE_ALARM, MISS = (86, 180, 233), (255, 110, 20), (240, 228, 66)
MAX_CAPTIONS = 60


@dataclass(frozen=True)
class _Mark:
    xywh: Array
    colour: Colour
    caption: str
    shape: Literal["box", "crossed", "corners"] = "box"


def with_detections(image: Image, found: Detections, classes: Sequence[str], scale: float = 1) -> Image:
    """Draw boxes in their classes' colours. `scale` is that of the image, if it has been resized."""
    return _drawn(image, list(_marks(found, classes, None, "box")), scale)


def with_verdicts(
    image: Image, verdicts: Verdicts, classes: Sequence[str], title: str, scale: float = 1
) -> Image:
    """Draw the hits, false alarms and misses, under a heading that counts them."""
    missed = zip(verdicts.missed_xywh, verdicts.missed_labels, strict=True)
    marks = [_Mark(xywh, MISS, classes[label], "corners") for xywh, label in missed]
    marks += _marks(verdicts.false_alarms, classes, FALSE_ALARM, "crossed")
    marks += _marks(verdicts.hits, classes, HIT, "box")
    hits, false_alarms, misses = verdicts.counts.values()
    words = [(f"hits {hits}", HIT), (f"false alarms {false_alarms}", FALSE_ALARM), (f"misses {misses}", MISS)]
    return headed(_drawn(image, marks, scale), [(title, INK), *words], text_size_for(image) + 2)


def _marks(
    found: Detections, classes: Sequence[str], colour: Colour | None, shape: Literal["box", "crossed"]
) -> Iterator[_Mark]:
    for xywh, label, score in zip(found.xywh, found.labels.tolist(), found.scores, strict=True):
        yield _Mark(xywh, colour or class_colour(label), f"{classes[label]} {score:.2f}", shape)


def _drawn(image: Image, marks: Sequence[_Mark], scale: float) -> Image:
    """The first marks lie on top, and are the first to get a caption."""
    image, size = image.copy(), text_size_for(image)
    thickness = 1 if max(image.shape) < 500 else max(2, size // 10)
    xywh = np.array([mark.xywh for mark in marks]).reshape(-1, 4) * scale
    corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).round().astype(int)
    for mark, (x1, y1, x2, y2) in reversed(list(zip(marks, corners.tolist(), strict=True))):
        if mark.shape == "corners":
            across, down = (x2 - x1) // 3, (y2 - y1) // 3
            for x, dx in ((x1, across), (x2, -across)):
                bends = [np.array([(x + dx, y), (x, y), (x, y + dy)]) for y, dy in ((y1, down), (y2, -down))]
                cv2.polylines(image, bends, False, mark.colour, thickness)
        else:
            cv2.rectangle(image, (x1, y1), (x2, y2), mark.colour, thickness)
        if mark.shape == "crossed":
            cv2.line(image, (x1, y2), (x2, y1), mark.colour, max(1, thickness // 2), cv2.LINE_AA)
    _caption(image, marks, corners, size)
    return image


def _caption(image: Image, marks: Sequence[_Mark], corners: Array, size: int) -> None:
    """Above or below a box, but only where that hides no other object and no other caption."""
    taken, height = corners, size + size // 3
    for mark, (x1, y1, _, y2) in zip(marks[:MAX_CAPTIONS], corners.tolist(), strict=False):
        width = text_width(mark.caption, size) + 4
        left = max(0, min(x1, image.shape[1] - width))
        for top in (y1 - height, y2, y1):
            place = np.array([left, top, left + width, top + height])
            touches = ((place[:2] < taken[:, 2:]) & (taken[:, :2] < place[2:])).all(axis=1)
            # It may lie in a box that is far larger than itself.
            is_roomy = (taken[:, 2:] - taken[:, :2]).prod(axis=1) > 12 * width * height
            if 0 <= top <= len(image) - height and not (touches & ~is_roomy).any():
                image[top : top + height, left : left + width] = mark.colour
                write(image, mark.caption, left + 2, top + size, PAPER, size)
                taken = np.vstack([taken, place])
                break
