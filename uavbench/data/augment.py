"""Augmentations of one labelled image. All randomness comes from the generator passed in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from uavbench.data.images import GREY, Floats, Image, to_square
from uavbench.schema import Augmentation


@dataclass(frozen=True)
class Example:
    image: Image
    xyxy: Floats
    labels: NDArray[np.int64]

    def keep(self, mask: NDArray[np.bool_]) -> "Example":
        return Example(self.image, self.xyxy[mask], self.labels[mask])


def centred(example: Example, size: int) -> Example:
    """Pad an image whose long side is `size` to a square."""
    image, placement = to_square(example.image, size)
    return Example(image, example.xyxy + np.tile(placement.offset, 2), example.labels)


def mask(image: Image, regions: Floats, objects: Floats) -> Image:
    """Paint regions grey, but not the objects that reach into them."""
    painted = image.copy()
    for x1, y1, x2, y2 in regions.round().astype(int):
        painted[y1:y2, x1:x2] = GREY
    for x1, y1, x2, y2 in np.column_stack([np.floor(objects[:, :2]), np.ceil(objects[:, 2:])]).astype(int):
        painted[y1:y2, x1:x2] = image[y1:y2, x1:x2]
    return painted


def mosaic(tiles: Sequence[Example], size: int, rng: Generator) -> Example:
    """Four images around a random point of a canvas twice `size`, clipped by its edges."""
    side = 2 * size
    canvas = np.full((side, side, 3), GREY, np.uint8)
    centre_x, centre_y = rng.integers(size // 2, 3 * size // 2, size=2, endpoint=True)
    boxes = []
    for quadrant, tile in enumerate(tiles):
        height, width = tile.image.shape[:2]
        left = centre_x if quadrant % 2 else centre_x - width
        top = centre_y if quadrant // 2 else centre_y - height
        x0, y0, x1, y1 = np.clip([left, top, left + width, top + height], 0, side)
        canvas[y0:y1, x0:x1] = tile.image[y0 - top : y1 - top, x0 - left : x1 - left]
        boxes.append(tile.xyxy + np.tile((left, top), 2))
    xyxy = np.concatenate(boxes).clip(0, side)
    return Example(canvas, xyxy, np.concatenate([tile.labels for tile in tiles])).keep(_areas(xyxy) > 0)


def affine(example: Example, size: int, settings: Augmentation, rng: Generator) -> Example:
    """Scale, turn, shear and shift onto a `size` square, dropping boxes of which too little is left."""
    scale = rng.uniform(1 - settings.scale, 1 + settings.scale)
    angle = math.radians(rng.uniform(-settings.degrees, settings.degrees))
    shear_x, shear_y = np.tan(np.radians(rng.uniform(-settings.shear, settings.shear, 2)))
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    linear = scale * np.array([[1, shear_x], [shear_y, 1]]) @ turn
    centre = np.array(example.image.shape[1::-1]) / 2
    shift = size * rng.uniform(0.5 - settings.translate, 0.5 + settings.translate, 2) - linear @ centre

    # Boxes count from pixel edges and OpenCV from pixel centres. Half a pixel matters to tiny objects.
    matrix = np.column_stack([linear, shift + linear @ (0.5, 0.5) - 0.5])
    image = cv2.warpAffine(example.image, matrix, (size, size), borderValue=(GREY,) * 3)

    corners = example.xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ linear.T + shift
    xyxy = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1).clip(0, size)
    short, long = np.sort(xyxy[:, 2:] - xyxy[:, :2], axis=1).T
    visible = (short > 2) & (long < 100 * short) & (_areas(xyxy) > 0.1 * scale**2 * _areas(example.xyxy))
    return Example(image, xyxy, example.labels).keep(visible)


def mixup(first: Example, second: Example, rng: Generator) -> Example:
    share = rng.beta(32, 32)
    return Example(
        cv2.addWeighted(first.image, share, second.image, 1 - share, 0),
        np.concatenate([first.xyxy, second.xyxy]),
        np.concatenate([first.labels, second.labels]),
    )


def jitter_colour(example: Example, settings: Augmentation, rng: Generator) -> Example:
    """Multiply hue, saturation and value, each by its own random factor."""
    gains = np.array([settings.hue, settings.saturation, settings.brightness])
    if not gains.any():
        return example
    table = np.arange(256)[:, None] * (1 + gains * rng.uniform(-1, 1, 3))
    table[:, 0] %= 180
    lookup = table.clip(0, 255).astype(np.uint8).reshape(256, 1, 3)
    hsv = cv2.LUT(cv2.cvtColor(example.image, cv2.COLOR_RGB2HSV), lookup)
    return replace(example, image=cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))


def flip(example: Example, *, horizontal: bool) -> Example:
    axis = 0 if horizontal else 1
    xyxy = example.xyxy.copy()
    xyxy[:, [axis, axis + 2]] = example.image.shape[1 - axis] - example.xyxy[:, [axis + 2, axis]]
    return Example(cv2.flip(example.image, int(horizontal)), xyxy, example.labels)


def erase(example: Example, rng: Generator) -> Example:
    """Fill a rectangle of 2% to 33% of the image with noise, and drop boxes that it mostly covers."""
    size = np.array(example.image.shape[1::-1])
    area = rng.uniform(0.02, 0.33) * size.prod()
    aspect = math.exp(rng.uniform(math.log(0.3), math.log(3.3)))
    extent = np.minimum(np.sqrt([area * aspect, area / aspect]).round().astype(int), size)
    near = rng.integers(0, size - extent, endpoint=True)
    far = near + extent
    image = example.image.copy()
    image[near[1] : far[1], near[0] : far[0]] = rng.integers(0, 256, (extent[1], extent[0], 3), np.uint8)
    covered = _areas(example.xyxy.clip(np.tile(near, 2), np.tile(far, 2)))
    return replace(example, image=image).keep(covered <= 0.5 * _areas(example.xyxy))


def _areas(xyxy: Floats) -> Floats:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
