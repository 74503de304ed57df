"""Decoding and resizing. In memory an image is always an (H, W, 3) RGB array of uint8."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, JpegImagePlugin

from uavbench.config.schema import Resize, Settings
from uavbench.config.sizes import Size
from uavbench.data.raster import Range, Raster, Summary, range_of, stretch, suits, summarise
from uavbench.errors import InputError
from uavbench.util.files import atomic_write

Image = NDArray[Any]  # OpenCV's stubs do not carry the element type
Floats = NDArray[np.floating[Any]]

GREY = 114
_JPEG_START = b"\xff\xd8\xff"
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Decoding(Settings):
    """How a dataset's files become 8-bit RGB. It is stored with their labels, so their digest covers it."""

    bands: list[int] | None = None  # one for grey or three for RGB, counted from 1
    pixel_range: Range | None = None  # for every 16-bit or float image
    usual_ranges: dict[str, Range] = {}  # or else, by the type of its values, for each image that it suits

    def range_for(self, kind: str, summary: Summary) -> Range:
        """Choose the usual range for this type of values if it suits an image, or else the image's own."""
        usual = self.usual_ranges.get(kind)
        if usual and suits(usual, summary):
            return usual
        return range_of([summary]) or (0, 1)


def read_image(path: Path, decoding: Decoding | None = None) -> Image:
    """Decode a file, turned as its tags say. Without `decoding`, 16 bits are stretched by their own range."""
    decoding = decoding or Decoding()
    return as_image(read_raster(path, decoding.bands), decoding, path)


def as_image(raster: Raster, decoding: Decoding, path: Path) -> Image:
    """Bring the values of the file at `path` to 8-bit RGB. The raster's own may be overwritten."""
    with _memory_for(path):
        image = raster.values
        if raster.is_deep:
            ends = decoding.pixel_range or decoding.range_for(image.dtype.name, summarise(raster))
            image = stretch(raster, ends)
        elif raster.is_inverted:
            image = 255 - image
        if raster.hidden is not None:
            image[raster.hidden] = 0
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.shape[2] == 1 else np.ascontiguousarray(image)


def read_raster(path: Path, bands: Sequence[int] | None = None) -> Raster:
    """A file's grey or colour values, or those of the given bands, at their full depth."""
    with _memory_for(path):
        if is_tiff(path):
            from uavbench.data.tiff import Tiff  # rasterio is slow to import

            return Tiff(path, bands).read()
        image = _decode(path, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
        values = image[..., None] if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image)
        if bands and max(bands) > values.shape[2]:
            raise InputError(f"{path}: has no band {max(bands)}; it has {values.shape[2]}")
        return Raster(values[..., [band - 1 for band in bands]] if bands else values)


def read_grey(path: Path) -> Image:
    """As `read_image`, but (H, W). A JPEG's brightness alone decodes in about half the time."""
    with _memory_for(path):
        if _content(path, 3) == _JPEG_START:
            return _decode(path, cv2.IMREAD_GRAYSCALE)
        return cv2.cvtColor(read_image(path), cv2.COLOR_RGB2GRAY)


def is_tiff(path: Path) -> bool:
    """Whether the file is a TIFF by its content, whatever its name."""
    return _content(path, 4) in _TIFF_STARTS


def is_plain_jpeg(path: Path) -> bool:
    """Whether every library decodes the file as we do: it is neither turned nor CMYK."""
    try:
        with JpegImagePlugin.JpegImageFile(path) as jpeg:
            return jpeg.mode in ("RGB", "L") and jpeg.getexif().get(ExifTags.Base.Orientation, 1) == 1
    except SyntaxError:  # how Pillow's decoders say "not my format"
        return False


def encode(image: Image, suffix: str) -> bytes:
    """Encode an image in the format that a file suffix names."""
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def write_image(image: Image, path: Path) -> None:
    """Save an image in the format that the path's suffix names."""
    with atomic_write(path) as file:
        file.write(encode(image, path.suffix.lower()))


def _content(path: Path, length: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(length)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _decode(path: Path, flags: int) -> Image:
    try:
        image = cv2.imdecode(np.frombuffer(_content(path), np.uint8), flags)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise
        image = None
    if image is None:
        raise InputError(
            f"{path}: cannot be decoded; it is truncated, is not an image, or has over 2^30 pixels"
        )
    return image


@contextmanager
def _memory_for(path: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, cv2.error) as error:
        if isinstance(error, cv2.error) and error.code != cv2.Error.StsNoMem:
            raise
        raise InputError(f"{path}: is too large for this machine's memory; cut it into tiles") from error


def resized_shape(width: int, height: int, size: Size, mode: Resize) -> Size:
    """The width and height that `resize` gives an image."""
    if mode == "stretch":
        return size
    ratio = min(size.width / width, size.height / height)
    return Size(max(1, round(width * ratio)), max(1, round(height * ratio)))


def resize(image: Image, size: Size, mode: Resize) -> Image:
    """Scale the image so that it just fits into `size` or, when stretching, fills it."""
    placement = Placement.of(image, size, mode)
    return image if placement.resized == placement.original else cv2.resize(image, placement.resized)


@dataclass(frozen=True)
class Placement:
    """Where an image lies in the network's input."""

    original: tuple[int, int]  # width, height
    resized: tuple[int, int]
    offset: tuple[int, int]

    @classmethod
    def of(cls, image: Image, size: Size, mode: Resize) -> "Placement":
        original = image.shape[1], image.shape[0]
        width, height = resized_shape(*original, size, mode)
        return cls(original, (width, height), ((size.width - width) // 2, (size.height - height) // 2))

    def margins(self, size: Size) -> tuple[int, int, int, int]:
        """Top, bottom, left and right."""
        (width, height), (left, top) = self.resized, self.offset
        return top, size.height - height - top, left, size.width - width - left

    def to_original(self, xyxy: Floats) -> Floats:
        """Map (N, 4) corners back to the original image, and clip them to it."""
        scale = np.divide(self.original, self.resized)
        return np.clip((xyxy.reshape(-1, 2, 2) - self.offset) * scale, 0, self.original).reshape(-1, 4)


def to_input_size(image: Image, size: Size, mode: Resize = "letterbox") -> tuple[Image, Placement]:
    """Resize, and centre the result on a grey background of exactly that size."""
    resized, placement = resize(image, size, mode), Placement.of(image, size, mode)
    padded = cv2.copyMakeBorder(resized, *placement.margins(size), cv2.BORDER_CONSTANT, value=(GREY,) * 3)
    return padded, placement
