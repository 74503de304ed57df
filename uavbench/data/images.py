"""Decoding and resizing. In memory an image is always an (H, W, 3) RGB array of uint8."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from uavbench.errors import InputError
from uavbench.schema import Resize

Image = NDArray[Any]  # OpenCV's stubs do not carry the element type
Floats = NDArray[np.floating[Any]]

GREY = 114
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"})


def read_image(path: Path) -> Image:
    """Decode a file, turned as its EXIF tag says. 16-bit and float pixels are stretched over 0 to 255."""
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{path}: cannot be decoded; the file is truncated or is not an image")
    if image.dtype != np.uint8:
        if not np.isfinite(image).all():
            raise InputError(f"{path}: has NaN or infinite pixels; replace them with a number")
        image = cv2.normalize(image, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB)


def resize(image: Image, size: int, mode: Resize) -> Image:
    """Scale the long side to `size`, or when stretching both sides."""
    if mode == "stretch":
        return cv2.resize(image, (size, size))
    height, width = image.shape[:2]
    ratio = size / max(height, width)
    if ratio == 1:
        return image
    return cv2.resize(image, (max(1, round(width * ratio)), max(1, round(height * ratio))))


@dataclass(frozen=True)
class Placement:
    """Where an image lies in the network's square input."""

    original: tuple[int, int]  # width, height
    resized: tuple[int, int]
    offset: tuple[int, int]

    def to_original(self, xyxy: Floats) -> Floats:
        """Map (N, 4) corners back to the original image, and clip them to it."""
        scale = np.divide(self.original, self.resized)
        return np.clip((xyxy.reshape(-1, 2, 2) - self.offset) * scale, 0, self.original).reshape(-1, 4)


def to_square(image: Image, size: int, mode: Resize = "letterbox") -> tuple[Image, Placement]:
    """Resize, and centre the result on a grey square."""
    resized = resize(image, size, mode)
    height, width = resized.shape[:2]
    left, top = (size - width) // 2, (size - height) // 2
    square = cv2.copyMakeBorder(
        resized, top, size - height - top, left, size - width - left, cv2.BORDER_CONSTANT, value=(GREY,) * 3
    )
    return square, Placement((image.shape[1], image.shape[0]), (width, height), (left, top))
