"""Detections on a georeferenced image as GeoJSON features, in longitude and latitude as RFC 7946 asks."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.transform
import rasterio.warp
from rasterio._err import CPLE_BaseError  # what GDAL and PROJ raise has no public name
from rasterio.crs import CRS
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError

from uavbench.data.images import is_plain_jpeg, is_tiff
from uavbench.data.tiff import Tiff
from uavbench.metrics.detections import Array, Detections
from uavbench.util.files import read_small_file

DECIMALS = 8  # of a degree, which is about a millimetre
_NOT_ON_EARTH = "its coordinates cannot be converted to longitude and latitude"
# Named, since GDAL would otherwise also open formats that refer to other files and hosts.
_DRIVERS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".jp2": "JP2OpenJPEG"}


class NoPlace(Exception):
    """An image has map coordinates, but they do not tell where on the Earth it lies. The text says why."""


@dataclass(frozen=True)
class Georeference:
    """Where an image's pixels lie on the map."""

    transform: Any  # an affine transform, or ground control points
    crs: Any

    def features(
        self, image_id: int | str, found: Detections, classes: Sequence[str], class_ids: Sequence[int]
    ) -> list[dict[str, object]]:
        """Give each box as the polygon of its four corners."""
        features: list[dict[str, object]] = []
        columns = self._outlines(found), found.labels.tolist(), found.scores.tolist()
        for geometry, label, score in zip(*columns, strict=True):
            properties = {"image_id": image_id, "class": classes[label], "category_id": class_ids[label]}
            properties["score"] = round(score, 6)
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
        return features

    def _outlines(self, found: Detections) -> list[dict[str, Any]]:
        if not len(found):
            return []
        x, y, width, height = found.xywh.astype(float).T
        columns = np.column_stack([x, x, x + width, x + width]).ravel()
        rows = np.column_stack([y, y + height, y + height, y]).ravel()
        on_map = rasterio.transform.xy(self.transform, rows, columns, offset="ul")
        try:
            degrees = np.column_stack(rasterio.warp.transform(self.crs, "EPSG:4326", *on_map))
        except CPLE_BaseError as error:
            raise NoPlace(_NOT_ON_EARTH) from error
        if not np.isfinite(degrees).all() or np.abs(degrees[:, 1]).max() > 90:
            raise NoPlace(_NOT_ON_EARTH)
        return [_geometry(corners) for corners in degrees.reshape(-1, 4, 2)]


def georeference_of(path: Path) -> Georeference | None:
    """Read an image's place from its tags or the files beside it. Return None if it has none."""
    driver = "GTiff" if is_tiff(path) else _DRIVERS.get(path.suffix.lower())
    if not driver:
        return None
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    try:
        # GDAL then asks for each file beside the image by name, and does not list a large folder.
        with (
            rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"),
            rasterio.open(path.absolute(), driver=driver) as image,
        ):
            points, points_crs = image.gcps
            transform, crs, has_camera_model = image.transform, image.crs, bool(image.rpcs)
        if not crs and path.with_suffix(".prj").is_file():
            crs = CRS.from_wkt(read_small_file(path.with_suffix(".prj")).decode("utf-8-sig", "replace"))
    except (RasterioError, CRSError) as error:
        raise NoPlace("its map coordinates cannot be read") from error
    if transform.is_identity and points:
        transform, crs = points, points_crs
    elif transform.is_identity and has_camera_model:
        raise NoPlace("it has only a camera model (RPC), and must be orthorectified first")
    elif transform.is_identity:
        return None
    if not crs or not (crs.is_geographic or crs.is_projected):
        raise NoPlace("it does not name the coordinate system of its map coordinates")
    if (driver == "GTiff" and not Tiff(path).is_upright) or (driver == "JPEG" and not is_plain_jpeg(path)):
        raise NoPlace("a tag turns it, so its map coordinates may mean either orientation")
    return Georeference(transform, crs)


def _geometry(corners: Array) -> dict[str, Any]:
    """RFC 7946 asks for counterclockwise rings, which are cut where they cross the 180th meridian."""
    relative = (corners - corners[0] + 180) % 360 - 180
    x, y = relative.T
    is_clockwise = x @ np.roll(y, -1) < np.roll(x, -1) @ y
    corners = corners[0] + (relative[::-1] if is_clockwise else relative)
    corners[:, 0] -= 360 * ((corners[:, 0].min() + 180) // 360)  # some maps count from 0 to 360
    if corners[:, 0].max() <= 180:
        return {"type": "Polygon", "coordinates": [_ring(corners)]}
    before, beyond = _part(corners, is_beyond=False), _part(corners, is_beyond=True) - (360, 0)
    return {"type": "MultiPolygon", "coordinates": [[_ring(before)], [_ring(beyond)]]}


def _part(corners: Array, *, is_beyond: bool) -> Array:
    """The corners of a polygon's part on one side of the 180th meridian."""
    points = []
    for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        if (start[0] > 180) == is_beyond:
            points.append(start)
        if (start[0] > 180) != (end[0] > 180):
            points.append(start + (end - start) * (180 - start[0]) / (end[0] - start[0]))
    return np.array(points)


def _ring(corners: Array) -> list[list[float]]:
    return np.vstack([corners, corners[0]]).round(DECIMALS).tolist()
