"""Colours, text and layout for pictures that people look at."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from uavbench.data.images import Image
from uavbench.util.progress import printable, say

PAPER, INK, IGNORED = (24, 24, 24), (240, 240, 240), (170, 170, 170)
TEXT_SIZE = 15
GAP = 4
_FONT = cv2.FontFace("uni")  # built into OpenCV

Colour = tuple[int, int, int]


def class_colour(label: int) -> Colour:
    """Choose hues a golden angle apart, so that any number of classes stay distinct from their neighbours."""
    hsv = np.array([[[(30 + label * 68.75) % 180, (185, 110)[label // 5 % 2], 255]]], np.uint8)
    rgb = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    # Blues are dark, so they get white mixed in until dark text can be read on them.
    lightness = float(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[0, 0])
    red, green, blue = (255 - (255 - rgb[0, 0]) * min(1, 105 / (255 - lightness))).astype(int).tolist()
    return red, green, blue


def text_size_for(image: Image) -> int:
    """Choose a size of text that can be read when the whole image fills a screen."""
    return max(13, max(image.shape[:2]) // 80)


def text_width(text: str, size: int) -> int:
    """Measure a line of text in pixels."""
    return int(cv2.getTextSize((0, 0), printable(text), (0, 0), _FONT, size)[2])


def write(image: Image, text: str, left: int, baseline: int, colour: Colour, size: int) -> None:
    """Draw a line of text into the image."""
    cv2.putText(image, printable(text), (left, baseline), colour, _FONT, size)


def drawable_names(classes: Sequence[str]) -> list[str]:
    """Return class names for pictures. One that the font cannot show becomes its number, with a warning."""
    names = [
        name if all(map(_has_glyph, printable(name))) else f"class {label}"
        for label, name in enumerate(classes)
    ]
    if keys := [f"{shown} is {name}" for shown, name in zip(names, classes, strict=True) if shown != name]:
        say(f"The font lacks letters of some class names, so in pictures {', '.join(keys)}", "yellow")
    return names


@functools.cache
def _has_glyph(character: str) -> bool:
    """OpenCV draws a question mark for a character that its font lacks."""
    drawn, question_mark = blank(40, 40), blank(40, 40)
    write(drawn, character, 10, 30, INK, TEXT_SIZE)
    write(question_mark, "?", 10, 30, INK, TEXT_SIZE)
    return character == "?" or not np.array_equal(drawn, question_mark)


def blank(width: int, height: int) -> Image:
    """Make an empty picture in the colour of the background."""
    return np.full((height, width, 3), PAPER[0], np.uint8)


def headed(image: Image, words: Sequence[tuple[str, Colour]], size: int = TEXT_SIZE) -> Image:
    """Put coloured words above the image, on as many lines as they need."""
    width, height = image.shape[1], size * 3 // 2
    lines, left = [blank(width, height)], GAP
    for text, colour in words:
        length = text_width(text, size)
        if left + length > width and left > GAP:
            lines.append(blank(width, height))
            left = GAP
        write(lines[-1], text, left, size + size // 8, colour, size)
        left += length + size
    return np.concatenate([*lines, image])


def fitted(image: Image, side: int) -> Image:
    """Resize the image so that its long side has so many pixels."""
    ratio = side / max(image.shape[:2])
    width, height = (max(1, round(length * ratio)) for length in image.shape[1::-1])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if ratio < 1 else cv2.INTER_LINEAR)


def sheet(tiles: Sequence[Image], columns: int) -> Image:
    """Lay tiles out in rows. A row's tiles stand on one line, so that a longer heading moves no picture."""
    if len(tiles) == 1:
        return tiles[0]
    columns, step = min(columns, len(tiles)), max(tile.shape[1] for tile in tiles) + GAP
    strips = []
    for start in range(0, len(tiles), columns):
        row = tiles[start : start + columns]
        gap_above = GAP if start else 0
        strips.append(blank(columns * step - GAP, max(map(len, row)) + gap_above))
        for column, tile in enumerate(row):
            strips[-1][-len(tile) :, column * step : column * step + tile.shape[1]] = tile
    return np.concatenate(strips)
