"""Labelled images as a contact sheet."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from uavbench.data.dataset import Sample
from uavbench.data.images import Image
from uavbench.progress import printable

TILE = 480
_LINE = 22  # height of a line of text
_PAPER, _INK, _IGNORED = (24, 24, 24), (240, 240, 240), (170, 170, 170)
_FONT = cv2.FontFace("uni")  # built into OpenCV, and covers most scripts

Colour = tuple[int, int, int]


def class_colour(label: int) -> Colour:
    """Hues a golden angle apart, so that any number of classes stay distinct from their neighbours."""
    hsv = np.array([[[(30 + label * 68.75) % 180, (185, 110)[label // 5 % 2], 255]]], np.uint8)
    red, green, blue = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0].tolist()
    return red, green, blue


def representative(samples: Sequence[Sample], count: int, seed: int) -> list[Sample]:
    """A seeded choice that shows each class at least once, as far as there is room."""
    order = np.random.default_rng(seed).permutation(len(samples)).tolist()
    firsts: dict[int, int] = {}
    for index in order:
        for label in samples[index].labels.tolist():
            firsts.setdefault(label, index)
    return [samples[index] for index in sorted(list(dict.fromkeys([*firsts.values(), *order]))[:count])]


def contact_sheet(samples: Sequence[Sample], classes: Sequence[str]) -> Image:
    tiles = [_tile(sample) for sample in samples]
    columns = math.ceil(math.sqrt(len(tiles)))
    width = columns * (TILE + 4)
    shown = sorted({label for s in samples for label in s.labels[~s.ignored].tolist()})
    legend = [(classes[label], class_colour(label)) for label in shown]
    legend += [("ignored (crossed)", _IGNORED)] * any(sample.ignored.any() for sample in samples)
    strips = [_legend(legend, width)]
    for start in range(0, len(tiles), columns):
        row = tiles[start : start + columns]
        strip = _blank(width, max(len(tile) for tile in row) + 4)
        for column, tile in enumerate(row):
            left = column * (TILE + 4) + 2
            strip[: len(tile), left : left + TILE] = tile
        strips.append(strip)
    return np.concatenate(strips)


def _tile(sample: Sample) -> Image:
    ratio = TILE / max(sample.width, sample.height)
    size = max(1, round(sample.width * ratio)), max(1, round(sample.height * ratio))
    image = cv2.resize(sample.read(), size, interpolation=cv2.INTER_AREA)
    corners = (sample.xyxy * ratio).round().astype(int).tolist()
    for (x1, y1, x2, y2), label, ignored in zip(corners, sample.labels.tolist(), sample.ignored, strict=True):
        cv2.rectangle(image, (x1, y1), (x2, y2), _IGNORED if ignored else class_colour(label))
        if ignored:
            cv2.line(image, (x1, y1), (x2, y2), _IGNORED)
            cv2.line(image, (x1, y2), (x2, y1), _IGNORED)
    tile = _blank(TILE, size[1] + _LINE)
    tile[_LINE:, : size[0]] = image
    _write(tile, f"{sample.id[-40:]} ({(~sample.ignored).sum()})", 2, _INK)
    return tile


def _legend(names: Sequence[tuple[str, Colour]], width: int) -> Image:
    lines, left = [_blank(width, _LINE + 4)], 4
    for name, colour in names:
        if left + cv2.getTextSize((0, 0), printable(name), (0, 0), _FONT, 15)[2] > width and left > 4:
            lines.append(_blank(width, _LINE + 4))
            left = 4
        left = _write(lines[-1], name, left, colour) + 18
    return np.concatenate(lines)


def _write(image: Image, text: str, left: int, colour: Colour) -> int:
    """Returns where the text ends."""
    return cv2.putText(image, printable(text), (left, _LINE - 6), colour, _FONT, 15)[0][0]


def _blank(width: int, height: int) -> Image:
    return np.full((height, width, 3), _PAPER, np.uint8)
