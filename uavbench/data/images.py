"""Decoding and resizing. In memory an image is always an (H, W, 3) RGB array of uint8."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, ImageOps, JpegImagePlugin, TiffImagePlugin

from uavbench.errors import InputError
from uavbench.files import atomic_write
from uavbench.schema import Resize

Image = NDArray[Any]  # OpenCV's stubs do not carry the element type
Floats = NDArray[np.floating[Any]]

GREY = 114
_JPEG_START = b"\xff\xd8\xff"
_TIFF_STARTS = (b"II*\0", b"MM\0*")


def read_image(path: Path) -> Image:
    """Decode a file, turned as its EXIF tag says. 16-bit and float pixels are stretched over 0 to 255."""
    content = _content(path)
    if content.startswith(_TIFF_STARTS) and (colours := _colours_of_rgba_tiff(content)) is not None:
        return colours
    image = _decode(content, path, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    if image.dtype != np.uint8:
        if not np.isfinite(image).all():
            raise InputError(f"{path}: has NaN or infinite pixels; replace them with a number")
        image = _stretched(image.astype(np.float32))
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB)


def read_grey(path: Path) -> Image:
    """As `read_image`, but (H, W). A JPEG's brightness alone decodes in about half the time."""
    content = _content(path)
    if content.startswith(_JPEG_START):
        return _decode(content, path, cv2.IMREAD_GRAYSCALE)
    return cv2.cvtColor(read_image(path), cv2.COLOR_RGB2GRAY)


def is_plain_jpeg(path: Path) -> bool:
    """Whether every library decodes the file as we do: it is neither turned nor CMYK."""
    try:
        with JpegImagePlugin.JpegImageFile(path) as jpeg:
            return jpeg.mode in ("RGB", "L") and jpeg.getexif().get(ExifTags.Base.Orientation, 1) == 1
    except SyntaxError:  # how Pillow's decoders say "not my format"
        return False


def encode(image: Image, suffix: str) -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def write_image(image: Image, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(encode(image, path.suffix.lower()))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _decode(content: bytes, path: Path, flags: int) -> Image:
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(
            f"{path}: cannot be decoded; it is truncated, is not an image, or has over 4 bands or 2^30 pixels"
        )
    return image


def _colours_of_rgba_tiff(content: bytes) -> Image | None:
    """OpenCV multiplies such a file's colours by its fourth band, which is often near infrared."""
    try:
        with TiffImagePlugin.TiffImageFile(io.BytesIO(content)) as tiff:
            if tiff.mode == "RGBA" and max(tiff.tag_v2[TiffImagePlugin.BITSPERSAMPLE]) == 8:
                return np.array(ImageOps.exif_transpose(tiff).convert("RGB"))
    except (SyntaxError, OSError, ValueError):
        pass  # OpenCV reads it, or reports it
    return None


def _stretched(image: Image) -> Image:
    """Dead pixels and no-data borders lie far from the scene's values, and must not set its range."""
    scene = cv2.medianBlur(image, 3)
    scene = scene[(scene != 0) & (scene != 65535) & (scene > -9999)]
    span = float(np.ptp(scene)) if scene.size else 0
    near = image[(image >= scene.min() - span) & (image <= scene.max() + span)] if span else image
    return cv2.normalize(image.clip(near.min(), near.max()), np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def resize(image: Image, size: int, mode: Resize) -> Image:
    """Scale the long side to `size`, or when stretching both sides."""
    placement = Placement.of(image, size, mode)
    return image if placement.resized == placement.original else cv2.resize(image, placement.resized)


@dataclass(frozen=True)
class Placement:
    """Where an image lies in the network's square input."""

    original: tuple[int, int]  # width, height
    resized: tuple[int, int]
    offset: tuple[int, int]

    @classmethod
    def of(cls, image: Image, size: int, mode: Resize) -> "Placement":
        original = image.shape[1], image.shape[0]
        ratio = size / max(original)
        width, height = (size if mode == "stretch" else max(1, round(side * ratio)) for side in original)
        return cls(original, (width, height), ((size - width) // 2, (size - height) // 2))

    def margins(self, size: int) -> tuple[int, int, int, int]:
        """Top, bottom, left and right."""
        (width, height), (left, top) = self.resized, self.offset
        return top, size - height - top, left, size - width - left

    def to_original(self, xyxy: Floats) -> Floats:
        """Map (N, 4) corners back to the original image, and clip them to it."""
        scale = np.divide(self.original, self.resized)
        return np.clip((xyxy.reshape(-1, 2, 2) - self.offset) * scale, 0, self.original).reshape(-1, 4)


def to_square(image: Image, size: int, mode: Resize = "letterbox") -> tuple[Image, Placement]:
    """Resize, and centre the result on a grey square."""
    resized, placement = resize(image, size, mode), Placement.of(image, size, mode)
    square = cv2.copyMakeBorder(resized, *placement.margins(size), cv2.BORDER_CONSTANT, value=(GREY,) * 3)
    return square, placement
