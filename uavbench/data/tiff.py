"""TIFF files, GeoTIFF and BigTIFF among them, read as their tags declare."""

import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from uavbench.data.raster import Raster, Window
from uavbench.errors import InputError

MAX_PIXELS = 2**30  # as OpenCV has for other files
MAX_SIDE = 100_000  # so that a row of tiles fits into memory
_ORIENTATION_TAG = 274
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_GDAL_OPTIONS = {
    # A prepared copy holds the TIFF alone, so the files beside it must not change its pixels.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": "NO",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # such as for a tile that is cut short
}


class Tiff:
    """The first page's grey or colour bands, or else the chosen ones, which count from 1."""

    def __init__(self, path: Path, chosen: Sequence[int] | None = None) -> None:
        """Read the tags, and refuse a file whose pixels could not be read."""
        self.path = path
        with opened(path) as tiff:
            self.width: int = tiff.width
            self.height: int = tiff.height
            self.is_tiled: bool = tiff.block_shapes[0][1] < tiff.width
            self._orientation = _orientation(path)
            self._bands = list(chosen or _picture_bands(tiff.colorinterp))
            self._refuse_unreadable(tiff)
            self._is_inverted = "MINISWHITE" in tiff.tags(ns="IMAGE_STRUCTURE")
            self._has_palette = (
                tiff.colorinterp[self._bands[0] - 1] == ColorInterp.palette and not self._is_inverted
            )
            self.kind: str = "uint8" if self._has_palette else tiff.dtypes[0]  # of the values that are read
            self._alpha = _alpha_band(tiff, self._bands)
            self.remarks = tuple(_remarks(tiff, self._bands, are_chosen=bool(chosen)))

    @property
    def is_upright(self) -> bool:
        """Whether no tag turns or flips the image. Only such a file can be read by window."""
        return self._orientation == 1

    def read(self, window: Window | None = None) -> Raster:
        """Read the whole image, turned as its tags say, or else one window of an upright one."""
        if not window and self.width * self.height > MAX_PIXELS:
            raise InputError(f"{self.path}: has over 2^30 pixels, so it cannot be read whole; use slice_size")
        left, top, right, bottom = window or (0, 0, self.width, self.height)
        place = ((top, bottom), (left, right))
        with opened(self.path) as tiff:
            values = np.empty((bottom - top, right - left, len(self._bands)), tiff.dtypes[0])
            tiff.read(self._bands, out=values.transpose(2, 0, 1), window=place)
            bits = int(tiff.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8))
            if self._has_palette:
                colours = tiff.colormap(self._bands[0])
                palette = np.array([colours[index][:3] for index in range(len(colours))], np.uint8)
                values = palette[values[..., 0]]
            elif values.dtype == np.uint8 and bits < 8:
                values = np.linspace(0, 255, 2**bits).round().astype(np.uint8)[values]

            hidden = self._hidden(tiff, place)
            is_ordinary = tiff.colorinterp in (_RGB, (ColorInterp.gray,), (*_RGB, ColorInterp.alpha))
            is_big_with_alpha = tiff.count == 4 and _is_big(self.path)  # libraries blend these differently
            return Raster(
                _upright(values, self._orientation),
                None if hidden is None else _upright(hidden, self._orientation),
                # In 8 bits the value is 0 or 255, which black shadows and white cars have too.
                None if values.dtype == np.uint8 else tiff.nodata,
                self._is_inverted,
                is_ordinary and bits == 8 and hidden is None and not is_big_with_alpha,
                self.remarks,
            )

    def _refuse_unreadable(self, tiff: Any) -> None:
        path, structure = self.path, tiff.tags(ns="IMAGE_STRUCTURE")
        is_converted = "SOURCE_COLOR_SPACE" in structure and "JPEG" not in structure.get("COMPRESSION", "")
        if max(self._bands) > tiff.count:
            raise InputError(f"{path}: has no band {max(self._bands)}; it has {tiff.count}")
        if max(tiff.width, tiff.height) > MAX_SIDE:
            raise InputError(f"{path}: has a side of over {MAX_SIDE:,} pixels; cut it into tiles")
        if "complex" in tiff.dtypes[0]:
            raise InputError(f"{path}: has complex values; save their magnitude")
        if is_converted and not self.is_upright:  # GDAL then flips each strip of rows by itself
            raise InputError(f"{path}: is turned and in {structure['SOURCE_COLOR_SPACE']}; save it as RGB")

    def _hidden(self, tiff: Any, place: object) -> NDArray[np.bool_] | None:
        """Only full transparency counts, since a band of near infrared is often tagged as alpha."""
        if tiff.mask_flag_enums[self._bands[0] - 1] == [MaskFlags.per_dataset]:
            hidden: NDArray[np.bool_] = tiff.read_masks(self._bands[0], window=place) == 0
        elif self._alpha:
            hidden = tiff.read(self._alpha, window=place) == 0
        else:
            return None
        return hidden if hidden.any() else None


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a TIFF with rasterio. Closing it also frees the blocks that GDAL has cached."""
    # Not within `catch_warnings`, which is unsafe in threads.
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    try:
        with rasterio.Env(**_GDAL_OPTIONS), rasterio.open(path.absolute(), driver="GTiff") as tiff:
            yield tiff
    except (RasterioError, struct.error) as error:
        cause = error.__cause__ or error
        raise InputError(f"{path}: cannot be decoded; it is truncated or damaged ({cause})") from error


def _remarks(tiff: Any, bands: Sequence[int], *, are_chosen: bool) -> Iterator[str]:
    if not are_chosen and tiff.count > len(bands) + (ColorInterp.alpha in tiff.colorinterp):
        used = ", ".join(map(str, bands))
        yield f"{tiff.count} bands, of which only {used} are read; a card can choose other bands"
    if tiff.subdatasets:
        yield "several pages, of which only the first is read"


def _picture_bands(meanings: Sequence[ColorInterp]) -> list[int]:
    if all(colour in meanings for colour in _RGB):
        return [meanings.index(colour) + 1 for colour in _RGB]
    # GDAL tags the colours of a 16-bit file as grey and undefined, unless it is told otherwise.
    bands = [band for band, meaning in enumerate(meanings, 1) if meaning != ColorInterp.alpha]
    return bands[:3] if len(bands) >= 3 else bands[:1] or [1]


def _alpha_band(tiff: Any, bands: Sequence[int]) -> int | None:
    """The band that says where the image is transparent. One that is 0 everywhere is only padding."""
    alpha = tiff.colorinterp.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in tiff.colorinterp else None
    if not alpha or alpha in bands:
        return None
    blocks = (tiff.read(alpha, window=window) for _, window in tiff.block_windows(alpha))
    return alpha if any(block.any() for block in blocks) else None


def _is_big(path: Path) -> bool:
    with path.open("rb") as file:
        return b"+" in file.read(4)


def _orientation(path: Path) -> int:
    """The tag's value, from 1 to 8. GDAL neither applies it nor reports it."""
    start, count, entry = ("8xQ", "Q", "H10xH6x") if _is_big(path) else ("4xI", "H", "H6xH2x")
    with path.open("rb") as file:
        order = "<" if file.read(2) == b"II" else ">"

        def take(layout: str) -> tuple[int, ...]:
            return struct.unpack(order + layout, file.read(struct.calcsize(order + layout)))

        file.seek(0)
        file.seek(take(start)[0])
        tags = (take(entry) for _ in range(take(count)[0]))
        return next((value for tag, value in tags if tag == _ORIENTATION_TAG), 1)


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values
