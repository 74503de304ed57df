"""Reading a TIFF a window at a time, so that a whole satellite scene is never in memory."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from uavbench.data.images import Decoding, Image, as_image, is_tiff, read_image
from uavbench.data.raster import Range, Summary, Window, strip_height, summarise

if TYPE_CHECKING:
    from uavbench.data.tiff import Tiff

MOST_PIXELS_READ_WHOLE = 2**26  # 8,192 by 8,192
OVERVIEW_SIDE = 4096
_STRIPS_AT_ONCE = 16


class WindowedImage:
    """A TIFF on disk. Each window has the pixels that `read_image` gives at that place."""

    def __init__(self, tiff: "Tiff", decoding: Decoding) -> None:
        self.tiff, self.decoding = tiff, decoding
        self.shape = (tiff.height, tiff.width, 3)

    @functools.cached_property
    def summary(self) -> Summary:
        """Enough of all its values to choose a range from."""
        return np.hstack([summarise(self.tiff.read(window)) for window in self.row_windows()])

    @functools.cached_property
    def pixel_range(self) -> Range | None:
        """The values that become 0 and 255 in every window, or None for an 8-bit image."""
        if self.tiff.kind == "uint8":
            return None
        return self.decoding.pixel_range or self.decoding.range_for(self.tiff.kind, self.summary)

    @functools.cached_property
    def overview(self) -> Image:
        """The whole image, shrunk until its longer side is at most `OVERVIEW_SIDE`."""
        factor = math.ceil(max(self.shape) / OVERVIEW_SIDE)
        width, parts = math.ceil(self.tiff.width / factor), []
        for window in self.row_windows(factor):
            height = math.ceil((window[3] - window[1]) / factor)
            parts.append(cv2.resize(self.read(window), (width, height), interpolation=cv2.INTER_AREA))
        return np.vstack(parts)

    def read(self, window: Window) -> Image:
        return as_image(self.tiff.read(window), Decoding(pixel_range=self.pixel_range), self.tiff.path)

    def tiles(self, windows: Iterable[Window]) -> Iterator[Image]:
        """Yield the windows. A row of them is read at once, since many files hold only whole rows."""
        for (top, bottom), row in itertools.groupby(windows, lambda window: window[1::2]):
            pixels = self.read((0, top, self.tiff.width, bottom))
            yield from (pixels[:, left:right].copy() for left, _, right, _ in row)

    def row_windows(self, multiple: int = 1) -> list[Window]:
        """Cut the image into windows of whole rows. The number of rows is a multiple of `multiple`."""
        height, width, _ = self.shape
        # Whole strips, so that the windows' summaries add up to that of the whole image.
        step = strip_height(width) * multiple * math.ceil(_STRIPS_AT_ONCE / multiple)
        return [(0, top, width, min(top + step, height)) for top in range(0, height, step)]


AnyImage = Image | WindowedImage


def windowed(path: Path, decoding: Decoding | None) -> WindowedImage | None:
    """Open a file to read it by window, or return None if it can only be decoded whole."""
    if not is_tiff(path):
        return None
    from uavbench.data.tiff import Tiff  # rasterio is slow to import

    decoding = decoding or Decoding()
    tiff = Tiff(path, decoding.bands)
    return WindowedImage(tiff, decoding) if tiff.is_upright else None


def windowed_if_large(path: Path, decoding: Decoding | None) -> WindowedImage | None:
    """As `windowed`, but return None for an image that is small enough to be read whole."""
    image = windowed(path, decoding)
    return image if image and image.tiff.width * image.tiff.height > MOST_PIXELS_READ_WHOLE else None


def open_image(path: Path, decoding: Decoding | None) -> AnyImage:
    """Decode a file, unless it is a TIFF so large that it should be read by window."""
    return windowed_if_large(path, decoding) or read_image(path, decoding)


def overview_of(image: AnyImage) -> Image:
    """Return the whole image as pixels, shrunk if it is read by window."""
    return image.overview if isinstance(image, WindowedImage) else image
