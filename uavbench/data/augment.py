"""Augmentations of one labelled image. All randomness comes from the generator passed in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from uavbench.config.schema import Augmentation
from uavbench.config.sizes import Size
from uavbench.data.images import GREY, Floats, Image

MIN_SIDE = 2  # in input pixels: a box that is no larger is not learnt
_BEFORE_CENTRE = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])  # for each quadrant: left of it, and above it
_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


@dataclass(frozen=True)
class Example:
    """An image with its boxes and their classes."""

    image: Image
    xyxy: Floats
    labels: NDArray[np.int64]

    def keep(self, mask: NDArray[np.bool_]) -> "Example":
        return Example(self.image, self.xyxy[mask], self.labels[mask])


def mask(image: Image, regions: Floats, objects: Floats) -> Image:
    """Paint regions grey, but not the objects that reach into them."""
    painted = image.copy()
    for x1, y1, x2, y2 in regions.round().astype(int):
        painted[y1:y2, x1:x2] = GREY
    for x1, y1, x2, y2 in np.column_stack([np.floor(objects[:, :2]), np.ceil(objects[:, 2:])]).astype(int):
        painted[y1:y2, x1:x2] = image[y1:y2, x1:x2]
    return painted


@dataclass(frozen=True)
class Layout:
    """Images on a canvas that is never painted: `affine` draws each straight onto its output."""

    size: Size
    tiles: Sequence[Example]
    origins: NDArray[np.int64]  # (N, 2): where each image's top left corner lies


def centred(example: Example, size: Size) -> Layout:
    """An image that fits into `size`, in the middle of a canvas of that size."""
    return Layout(size, [example], np.subtract(size, [example.image.shape[1::-1]]) // 2)


def mosaic(tiles: Sequence[Example], size: Size, rng: Generator) -> Layout:
    """Four images around a random point of a canvas twice `size`, clipped by its edges."""
    centre = rng.integers(np.array(size) // 2, 3 * np.array(size) // 2, endpoint=True)
    sizes = np.array([tile.image.shape[1::-1] for tile in tiles])
    return Layout(Size(2 * size.width, 2 * size.height), tiles, centre - sizes * _BEFORE_CENTRE)


def affine(layout: Layout, size: Size, settings: Augmentation, rng: Generator) -> Example:
    """Scale, turn, shear and shift onto an image of `size`, dropping boxes of which too little is left."""
    scale = rng.uniform(1 - settings.scale, 1 + settings.scale)
    angle = math.radians(rng.uniform(-settings.degrees, settings.degrees))
    shear_x, shear_y = np.tan(np.radians(rng.uniform(-settings.shear, settings.shear, 2)))
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    linear = scale * np.array([[1, shear_x], [shear_y, 1]]) @ turn
    shift = np.array(size) * rng.uniform(0.5 - settings.translate, 0.5 + settings.translate, 2)
    shift -= linear @ np.array(layout.size) / 2

    image = np.full((size.height, size.width, 3), GREY, np.uint8)
    placed = []
    for tile, origin in zip(layout.tiles, layout.origins, strict=True):
        near, far = np.maximum(-origin, 0), np.array(layout.size) - origin
        _draw(tile.image[near[1] : far[1], near[0] : far[0]], linear, linear @ (origin + near) + shift, image)
        placed.append(tile.xyxy + np.concatenate([origin, origin]))

    before = np.concatenate(placed).clip(0, np.tile(layout.size, 2))
    corners = before[:, _CORNERS] @ linear.T + shift
    xyxy = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1).clip(0, np.tile(size, 2))
    short, long = np.sort(xyxy[:, 2:] - xyxy[:, :2], axis=1).T
    areas = _areas(before)
    is_mostly_lost = _areas(xyxy) <= 0.1 * scale**2 * areas
    visible = (areas > 0) & (short > MIN_SIDE) & (long < 100 * short) & ~is_mostly_lost
    return Example(image, xyxy, np.concatenate([tile.labels for tile in layout.tiles])).keep(visible)


def _draw(source: Image, linear: Floats, shift: Floats, target: Image) -> None:
    """Paint those pixels of `target` whose centres the mapped `source` covers."""
    height, width = source.shape[:2]
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]]) @ linear.T + shift
    near, far = np.ceil([corners.min(axis=0) - 0.5, corners.max(axis=0) - 0.5]).clip(0, target.shape[1::-1])
    region = target[int(near[1]) : int(far[1]), int(near[0]) : int(far[0])]
    if region.size:
        # Boxes count from pixel edges and OpenCV from pixel centres. Half a pixel matters to tiny objects.
        matrix = np.column_stack([linear, shift - near + linear.sum(axis=1) / 2 - 0.5])
        is_upright = not (linear[0, 1] or linear[1, 0])
        border = cv2.BORDER_REPLICATE if is_upright else cv2.BORDER_TRANSPARENT
        cv2.warpAffine(source, matrix, region.shape[1::-1], region, borderMode=border)


def mixup(first: Example, second: Example, rng: Generator) -> Example:
    """Blend two images about equally, and keep the boxes of both."""
    share = rng.beta(32, 32)
    image = cv2.addWeighted(first.image, share, second.image, 1 - share, 0)
    return Example(image, np.vstack([first.xyxy, second.xyxy]), np.append(first.labels, second.labels))


def jitter_colour(example: Example, settings: Augmentation, rng: Generator) -> Example:
    """Multiply hue, saturation and value, each by its own random factor."""
    gains = np.array([settings.hue, settings.saturation, settings.brightness])
    if not gains.any():
        return example
    factors = 1 + gains * rng.uniform(-1, 1, 3)
    hsv = cv2.cvtColor(example.image, cv2.COLOR_RGB2HSV)
    scaled = cv2.transform(hsv, np.diag(factors))  # three times as fast as a lookup table
    if 180 * factors[0] > 255:  # up to there, the conversion takes hue round the circle by itself
        scaled[..., 0] = hsv[..., 0] * factors[0] % 180
    return replace(example, image=cv2.cvtColor(scaled, cv2.COLOR_HSV2RGB, hsv))


def flip(example: Example, *, horizontal: bool) -> Example:
    """Mirror an image and its boxes."""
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
