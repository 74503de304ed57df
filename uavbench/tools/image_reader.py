"""Reading a user's images in the way that a model's training images were read."""

from pathlib import Path

from uavbench.data.images import Decoding, Image, as_image, read_raster
from uavbench.data.names import listed
from uavbench.data.raster import Raster
from uavbench.data.stretch import suits, summarise
from uavbench.tools.footage import MediaFile


class ImageReader:
    """Uses the bands and the pixel range that the model's weights name."""

    def __init__(self, decoding: Decoding | None) -> None:
        self.decoding = decoding or Decoding()
        self._names_by_remark: dict[str, list[str]] = {}

    def read(self, item: MediaFile) -> Image:
        """A dataset's own images are read as that dataset says."""
        return item.sample.read() if item.sample else self.read_file(item.path)

    def read_file(self, path: Path) -> Image:
        """Decode a loose file, and remember what that did to it."""
        raster = read_raster(path, self.decoding.bands)
        remarks = list(raster.remarks)
        if raster.is_deep:
            remarks.append(self._how_stretched(raster))
        for remark in remarks:
            self._names_by_remark.setdefault(remark, []).append(path.name)
        return as_image(raster, self.decoding, path)

    def notes(self) -> list[str]:
        """Say what was stretched or left out of the files read so far."""
        return [
            f"{len(names):,} of the images: {remark} ({listed(sorted(names))})."
            for remark, names in sorted(self._names_by_remark.items())
        ]

    def _how_stretched(self, raster: Raster) -> str:
        applied, usual = self.decoding.pixel_range, self.decoding.usual_ranges.get(raster.values.dtype.name)
        if not applied and usual and suits(usual, summarise(raster)):
            applied = usual
        if not applied:
            return "each is stretched over 0 to 255 by its own range, so brightness differs between them"
        return f"values from {applied[0]:g} to {applied[1]:g} are stretched over 0 to 255, as in training"
