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
from uavbench.data.raster import Window

MIN_SIDE = 2  # in input pixels: a box that is no larger is not learnt
_BEFORE_CENTRE = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])  # for each quadrant: left of it, and above it
# OpenCV converts up to so many pixels at once. It is slower on the rest of a row, and rounds otherwise.
_VECTOR = 64
_QUARTER_TURN = np.array([[0, 1], [-1, 0]])
MIN_VISIBLE, MIN_VISIBLE_IN_CROP = 0.1, 0.3  # of a box's area
_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


@dataclass(frozen=True)
class Example:
    """An image with its boxes and their classes."""

    image: Image
    xyxy: Floats
    labels: NDArray[np.int64]
    painted: Sequence[Window] = ()  # if any are given, the image is plain grey outside them

    def keep(self, mask: NDArray[np.bool_]) -> "Example":
        return replace(self, xyxy=self.xyxy[mask], labels=self.labels[mask])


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


@dataclass(frozen=True)
class Cut:
    """The order for one crop: where it comes from, and where it goes."""

    source: Example
    focus: int | None  # the row of an object that it must show
    window: Window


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
    scale, linear = _random_linear(settings, rng)
    shift = np.array(size) * rng.uniform(0.5 - settings.translate, 0.5 + settings.translate, 2)
    shift -= linear @ np.array(layout.size) / 2

    image = np.full((size.height, size.width, 3), GREY, np.uint8)
    placed, painted = [], []
    for tile, origin in zip(layout.tiles, layout.origins, strict=True):
        near, far = np.maximum(-origin, 0), np.array(layout.size) - origin
        on_canvas = tile.image[near[1] : far[1], near[0] : far[0]]
        painted.append(_draw(on_canvas, linear, linear @ (origin + near) + shift, image))
        placed.append(tile.xyxy + np.concatenate([origin, origin]))

    before = np.concatenate(placed).clip(0, np.tile(layout.size, 2))
    xyxy = _moved(before, linear, shift).clip(0, np.tile(size, 2))
    visible = _is_learnable(xyxy, MIN_VISIBLE * scale**2 * _areas(before))
    labels = np.concatenate([tile.labels for tile in layout.tiles])
    return Example(image, xyxy[visible], labels[visible], painted)


def quadrants(size: Size, rng: Generator) -> list[Window]:
    """Cut an image of `size` into four, around a random point of its middle half."""
    x, y = rng.integers(np.array(size) // 4, 3 * np.array(size) // 4, endpoint=True).tolist()
    return [(0, 0, x, y), (x, 0, size.width, y), (0, y, x, size.height), (x, y, size.width, size.height)]


def crops(cuts: Sequence[Cut], size: Size, settings: Augmentation, rng: Generator) -> Example:
    """Fill each window of an image of `size` with a scaled, turned and sheared part of its source."""
    image = np.full((size.height, size.width, 3), GREY, np.uint8)
    boxes, labels = [], []
    for cut in cuts:
        left, top, right, bottom = cut.window
        extent = np.array([right - left, bottom - top])
        _, linear = _random_linear(settings, rng)
        shift = _crop_shift(cut, linear, extent, rng)
        _draw(cut.source.image, linear, shift, image[top:bottom, left:right])

        whole = _moved(cut.source.xyxy, linear, shift)
        xyxy = whole.clip(0, np.tile(extent, 2))
        visible = _is_learnable(xyxy, MIN_VISIBLE_IN_CROP * _areas(whole))
        boxes.append(xyxy[visible] + np.tile((left, top), 2))
        labels.append(cut.source.labels[visible])
    return Example(image, np.concatenate(boxes), np.concatenate(labels))


def _crop_shift(cut: Cut, linear: Floats, extent: NDArray[np.int64], rng: Generator) -> Floats:
    """Draw a shift that fills the window as far as the source can, and shows the object in focus."""
    height, width = cut.source.image.shape[:2]
    (outline,) = _moved(np.array([[0.0, 0, width, height]]), linear, np.zeros(2))
    filling = np.sort([-outline[:2], extent - outline[2:]], axis=0)
    if cut.focus is None:
        return rng.uniform(*filling)
    (box,) = _moved(cut.source.xyxy[[cut.focus]], linear, np.zeros(2))
    showing = np.sort([-box[:2], extent - box[2:]], axis=0)
    return rng.uniform(*showing.clip(*filling))


def _random_linear(settings: Augmentation, rng: Generator) -> tuple[float, Floats]:
    """Draw a zoom, and the matrix that zooms, turns and shears."""
    scale = rng.uniform(1 - settings.scale, 1 + settings.scale)
    angle = math.radians(rng.uniform(-settings.degrees, settings.degrees))
    shear_x, shear_y = np.tan(np.radians(rng.uniform(-settings.shear, settings.shear, 2)))
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    if settings.turns:
        turn = turn @ np.linalg.matrix_power(_QUARTER_TURN, rng.integers(4))
    return scale, scale * np.array([[1, shear_x], [shear_y, 1]]) @ turn


def _moved(xyxy: Floats, linear: Floats, shift: Floats) -> Floats:
    """The upright boxes around the boxes' mapped corners."""
    corners = xyxy[:, _CORNERS] @ linear.T + shift
    return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


def _is_learnable(xyxy: Floats, least_areas: Floats) -> NDArray[np.bool_]:
    short, long = np.sort(xyxy[:, 2:] - xyxy[:, :2], axis=1).T
    return (least_areas > 0) & (_areas(xyxy) > least_areas) & (short > MIN_SIDE) & (long < 100 * short)


def _draw(source: Image, linear: Floats, shift: Floats, target: Image) -> Window:
    """Paint those pixels of `target` whose centres the mapped `source` covers, and return their window."""
    # In plain floats, since NumPy takes longer over such small arrays than OpenCV over the pixels.
    ((xx, xy), (yx, yy)), (x, y) = linear.tolist(), shift.tolist()
    height, width = source.shape[:2]
    left, right = _covered(x, xx * width, xy * height, target.shape[1])
    top, bottom = _covered(y, yx * width, yy * height, target.shape[0])
    region = target[top:bottom, left:right]
    if region.size:
        # Boxes count from pixel edges and OpenCV from pixel centres. Half a pixel matters to tiny objects.
        matrix = np.array([[xx, xy, x - left + (xx + xy) / 2 - 0.5], [yx, yy, y - top + (yx + yy) / 2 - 0.5]])
        if xy == yx == 0 or xx == yy == 0:
            _warp_upright(source, matrix, region)
        else:
            cv2.warpAffine(source, matrix, region.shape[1::-1], region, borderMode=cv2.BORDER_TRANSPARENT)
    return left, top, right, bottom


def _warp_upright(source: Image, matrix: Floats, target: Image) -> None:
    """Warp through four channels, on which OpenCV is twice as fast. Only the part in use is converted."""
    height, width = target.shape[:2]
    (xx, xy, x), (yx, yy, y) = cv2.invertAffineTransform(matrix).tolist()
    left, right = _covered(x, xx * width, xy * height, source.shape[1])
    top, bottom = _covered(y, yx * width, yy * height, source.shape[0])
    used = np.s_[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2]  # with the neighbours it blends
    padded = np.empty((*source.shape[:2], 4), np.uint8)
    cv2.cvtColor(source[used], cv2.COLOR_RGB2RGBA, padded[used])
    warped = cv2.warpAffine(padded, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB, target)


def _covered(start: float, first_side: float, second_side: float, pixels: int) -> tuple[int, int]:
    """Along one axis, the first and the end of the pixels whose centres a parallelogram spans."""
    low = start + min(first_side, 0) + min(second_side, 0)
    high = start + max(first_side, 0) + max(second_side, 0)
    return min(max(math.ceil(low - 0.5), 0), pixels), min(max(math.ceil(high - 0.5), 0), pixels)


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
    height, width = example.image.shape[:2]
    # A fifth of a mosaic is grey, and a few pixels tell what becomes of all that.
    grey = _recoloured(np.full((1, _VECTOR, 3), GREY, np.uint8), factors)
    image = np.full_like(example.image, grey[0, 0, 0])
    for left, top, right, bottom in example.painted or [(0, 0, width, height)]:
        if left < right and top < bottom:
            region = np.s_[top:bottom, left // _VECTOR * _VECTOR : math.ceil(right / _VECTOR) * _VECTOR]
            _recoloured(example.image[region], factors, image[region])
    return Example(image, example.xyxy, example.labels)


def _recoloured(image: Image, factors: Floats, target: Image | None = None) -> Image:
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    scaled = cv2.transform(hsv, np.diag(factors))  # three times as fast as a lookup table
    if 180 * factors[0] > 255:  # up to there, the conversion takes hue round the circle by itself
        scaled[..., 0] = hsv[..., 0] * factors[0] % 180
    return cv2.cvtColor(scaled, cv2.COLOR_HSV2RGB, target)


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
    return Example(image, example.xyxy, example.labels).keep(covered <= 0.5 * _areas(example.xyxy))


def _areas(xyxy: Floats) -> Floats:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
