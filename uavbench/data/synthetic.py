"""Seeded aerial-looking scenes: fields, water, roads and roofs, with small, long and crowded objects."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from uavbench.config.schema import SPLITS, Split
from uavbench.data.augment import Example
from uavbench.data.cards import Card
from uavbench.data.images import Image, encode
from uavbench.data.importing.formats.base import Labels, Reader, SourceObject
from uavbench.data.importing.sources import Source
from uavbench.errors import InputError

CLASSES = ["car", "bus", "boat"]
CAR, BUS, BOAT = range(3)
_LENGTHS = {CAR: (15, 20), BUS: (28, 38), BOAT: (22, 32)}
_WIDTHS = {CAR: (9, 11), BUS: (10, 12), BOAT: (10, 13)}
_PAINTS = {
    CAR: [(205, 40, 40), (235, 235, 235), (50, 90, 215), (190, 195, 205)],
    BUS: [(240, 195, 40), (240, 140, 35)],
    BOAT: [(245, 245, 240), (225, 215, 190)],
}
_AREA_PER_SITE = 128 * 128  # each such area gets one pond, one car park and so on


class _Painter:
    def __init__(self, width: int, height: int, rng: Generator) -> None:
        self.rng, self.size = rng, np.array([width, height])
        patches = rng.uniform(0, 1, (height // 40 + 2, width // 40 + 2, 1))
        fields = patches * (70, 110, 60) + (1 - patches) * (135, 125, 90)
        self.image: Image = cv2.resize(
            fields.astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC
        )
        self.taken = np.zeros((height, width), np.bool_)
        self.boxes: list[tuple[int, int, int, int]] = []
        self.labels: list[int] = []

    def anywhere(self) -> tuple[int, int]:
        x, y = self.rng.integers(self.size).tolist()
        return x, y

    def clutter(self) -> None:
        """A roof and some trees, which are not to be detected."""
        x, y = self.anywhere()
        width, height = self.rng.integers(16, 34, 2).tolist()
        cv2.rectangle(self.image, (x, y), (x + width, y + height), (140, 100, 85), -1)
        cv2.line(self.image, (x, y + height // 2), (x + width, y + height // 2), (105, 75, 65))
        for _ in range(4):
            cv2.circle(self.image, self.anywhere(), int(self.rng.integers(3, 7)), (40, 75, 40), -1)

    def pond(self) -> list[tuple[int, int, int, bool]]:
        x, y = self.anywhere()
        radii = self.rng.integers(28, 46, 2).tolist()
        cv2.ellipse(self.image, (x, y), radii, 0, 0, 360, (35, 75, 115), -1, cv2.LINE_AA)
        spots = self.rng.integers(-20, 21, (3, 2)).tolist()
        return [(BOAT, x + dx, y + dy, bool(self.rng.integers(2))) for dx, dy in spots]

    def road(self) -> list[tuple[int, int, int, bool]]:
        x, y = self.anywhere()
        upright = bool(self.rng.integers(2))
        dx, dy = (0, 1) if upright else (1, 0)
        ends = (x - 90 * dx, y - 90 * dy), (x + 90 * dx, y + 90 * dy)
        cv2.line(self.image, *ends, (85, 85, 90), 18)
        steps = self.rng.integers(-70, 71, 4).tolist()
        return [(BUS if n < 3 else CAR, x + at * dx, y + at * dy, upright) for n, at in enumerate(steps)]

    def car_park(self) -> list[tuple[int, int, int, bool]]:
        x, y = self.anywhere()
        upright, count = bool(self.rng.integers(2)), int(self.rng.integers(3, 7))
        dx, dy = (13, 0) if upright else (0, 13)
        far = x + (count - 1) * dx + 13, y + (count - 1) * dy + 13
        cv2.rectangle(self.image, (x - 13, y - 13), far, (100, 100, 104), -1)
        return [(CAR, x + n * dx, y + n * dy, upright) for n in range(count)]

    def place(self, label: int, x: int, y: int, upright: bool) -> None:
        """Paint an object centred on (x, y), unless it would leave the image or touch another."""
        length = int(self.rng.integers(*_LENGTHS[label], endpoint=True))
        width = int(self.rng.integers(*_WIDTHS[label], endpoint=True))
        sprite, shape = _sprite(label, length, width, self.rng)
        if upright:
            sprite, shape = sprite.swapaxes(0, 1), shape.T
        left, top = x - shape.shape[1] // 2, y - shape.shape[0] // 2
        right, bottom = left + shape.shape[1], top + shape.shape[0]
        if min(left, top) < 0 or right > self.size[0] or bottom > self.size[1]:
            return
        if not self.taken[top:bottom, left:right].any():
            self.taken[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = True
            self.image[top:bottom, left:right][shape] = sprite[shape]
            self.boxes.append((left, top, right, bottom))
            self.labels.append(label)


def _sprite(label: int, length: int, width: int, rng: Generator) -> tuple[Image, Image]:
    """An object lying left to right: its pixels, and the mask of its shape."""
    sprite = np.full((width, length, 3), _PAINTS[label][rng.integers(len(_PAINTS[label]))], np.uint8)
    shape = np.ones((width, length), np.uint8)
    if label == BOAT:
        shape[:] = 0
        bow = length * 2 // 3
        hull = [(0, 0), (bow, 0), (length - 1, width // 2), (bow, width - 1), (0, width - 1)]
        cv2.fillConvexPoly(shape, np.array(hull), (1,))
        sprite[3:-3, length // 5 : length // 2] = (150, 105, 65)
    elif label == BUS:
        sprite[3:-3, 4:-4:5] = (90, 80, 60)
    else:
        sprite[1:-1, [length // 4, length * 2 // 3, length * 2 // 3 + 1]] = (35, 40, 50)
    step = int(rng.choice([-1, 1]))
    return sprite[:, ::step], shape[:, ::step].astype(np.bool_)


def scene(width: int, height: int, rng: Generator) -> Example:
    """Paint one scene with its labels."""
    painter = _Painter(width, height, rng)
    sites = range(max(1, round(width * height / _AREA_PER_SITE)))
    for _ in sites:
        painter.clutter()
    # All ground first, so that none is painted over an object.
    grounds = painter.pond, painter.road, painter.car_park
    spots = [spot for ground in grounds for _ in sites for spot in ground()]
    for spot in spots:
        painter.place(*spot)
    lit = cv2.GaussianBlur(painter.image, (3, 3), 0.6) * rng.uniform(0.8, 1.1)
    image = (lit + rng.normal(0, 4, (height, width, 1))).clip(0, 255).astype(np.uint8)
    xyxy = np.array(painter.boxes, np.float64).reshape(-1, 4)
    return Example(image, xyxy, np.array(painter.labels, np.int64))


class SyntheticReader(Reader):
    """Paints a card's scenes into a scratch folder, from which they are prepared like any other images."""

    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        if card.facts.classes != CLASSES or card.facts.scenes is None:
            raise InputError(f"{card.path}: synthetic scenes have the classes [{', '.join(CLASSES)}]")
        self._scenes = card.facts.scenes
        self.splits = {
            split: [f"{split}-{index:06}" for index in range(counts.images)]
            for split, counts in card.facts.counts.items()
        }

    def image(self, split: Split, name: str) -> Path:
        """There once its labels have been read."""
        return self.source.roots[0] / f"{name}.png"

    def labels(self, split: Split, name: str) -> Labels:
        rng = np.random.default_rng((self._scenes.seed, SPLITS.index(split), int(name.split("-")[1])))
        example = scene(self._scenes.width, self._scenes.height, rng)
        self.image(split, name).write_bytes(encode(example.image, ".png"))
        rows = zip(example.xyxy.tolist(), example.labels.tolist(), strict=True)
        return Labels([SourceObject(name, tuple(box), label) for box, label in rows])
