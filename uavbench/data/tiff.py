"""TIFF files, GeoTIFF and BigTIFF among them, read as their tags declare."""

import struct
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from uavbench.data.raster import Raster
from uavbench.errors import InputError

MAX_PIXELS = 2**30  # as OpenCV has for other files
_ORIENTATION_TAG = 274
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_GDAL_OPTIONS = {
    # A prepared copy holds the TIFF alone, so the files beside it must not change its pixels.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": "NO",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # such as for a tile that is cut short
}


def read_tiff(path: Path, bands: Sequence[int] | None) -> Raster:
    """The first page's grey or colour bands, or else the given ones, which count from 1."""
    # Not within `catch_warnings`, which is unsafe in threads.
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    try:
        with rasterio.Env(**_GDAL_OPTIONS), rasterio.open(path.absolute(), driver="GTiff") as tiff:
            return _read(tiff, path, bands)
    except (RasterioError, struct.error) as error:
        cause = error.__cause__ or error
        raise InputError(f"{path}: cannot be decoded; it is truncated or damaged ({cause})") from error


def _read(tiff: Any, path: Path, chosen: Sequence[int] | None) -> Raster:
    structure, orientation = tiff.tags(ns="IMAGE_STRUCTURE"), _orientation(path)
    bands = list(chosen or _picture_bands(tiff.colorinterp))
    is_converted = "SOURCE_COLOR_SPACE" in structure and "JPEG" not in structure.get("COMPRESSION", "")
    if max(bands) > tiff.count:
        raise InputError(f"{path}: has no band {max(bands)}; it has {tiff.count}")
    if tiff.width * tiff.height > MAX_PIXELS:
        raise InputError(f"{path}: has over 2^30 pixels; cut it into tiles")
    if "complex" in tiff.dtypes[0]:
        raise InputError(f"{path}: has complex values; save their magnitude")
    if is_converted and orientation != 1:  # GDAL then flips each strip of rows by itself
        raise InputError(f"{path}: is turned and in {structure['SOURCE_COLOR_SPACE']}; save it as RGB")

    values = np.empty((tiff.height, tiff.width, len(bands)), tiff.dtypes[0])
    tiff.read(bands, out=values.transpose(2, 0, 1))
    bits = int(tiff.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8))
    is_inverted = "MINISWHITE" in structure
    if tiff.colorinterp[bands[0] - 1] == ColorInterp.palette and not is_inverted:
        colours = tiff.colormap(bands[0])
        values = np.array([colours[index][:3] for index in range(len(colours))], np.uint8)[values[..., 0]]
    elif values.dtype == np.uint8 and bits < 8:
        values = np.linspace(0, 255, 2**bits).round().astype(np.uint8)[values]

    hidden, remarks = _hidden(tiff, bands), []
    if not chosen and tiff.count > len(bands) + (ColorInterp.alpha in tiff.colorinterp):
        used = ", ".join(map(str, bands))
        remarks.append(f"{tiff.count} bands, of which only {used} are read; a card can choose other bands")
    if tiff.subdatasets:
        remarks.append("several pages, of which only the first is read")
    is_ordinary = tiff.colorinterp in (_RGB, (ColorInterp.gray,), (*_RGB, ColorInterp.alpha))
    is_big_with_alpha = tiff.count == 4 and _is_big(path)  # libraries differ in how they blend these
    return Raster(
        _upright(values, orientation),
        None if hidden is None else _upright(hidden, orientation),
        # In 8 bits the value is 0 or 255, which black shadows and white cars have too.
        None if values.dtype == np.uint8 else tiff.nodata,
        is_inverted,
        is_ordinary and bits == 8 and hidden is None and not is_big_with_alpha,
        tuple(remarks),
    )


def _picture_bands(meanings: Sequence[ColorInterp]) -> list[int]:
    if all(colour in meanings for colour in _RGB):
        return [meanings.index(colour) + 1 for colour in _RGB]
    # GDAL tags the colours of a 16-bit file as grey and undefined, unless it is told otherwise.
    bands = [band for band, meaning in enumerate(meanings, 1) if meaning != ColorInterp.alpha]
    return bands[:3] if len(bands) >= 3 else bands[:1] or [1]


def _hidden(tiff: Any, bands: Sequence[int]) -> NDArray[np.bool_] | None:
    """Only full transparency counts, since a band of near infrared is often tagged as alpha."""
    alpha = tiff.colorinterp.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in tiff.colorinterp else None
    if tiff.mask_flag_enums[bands[0] - 1] == [MaskFlags.per_dataset]:
        hidden: NDArray[np.bool_] = tiff.read_masks(bands[0]) == 0
    elif alpha and alpha not in bands:
        hidden = tiff.read(alpha) == 0
        if hidden.all():
            return None  # the band is only padding
    else:
        return None
    return hidden if hidden.any() else None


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
