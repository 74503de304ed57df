"""Reading a user's files and arrays in the way that a model's training images were read."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps

from uavbench.data.images import Decoding, Image, as_image, read_raster
from uavbench.data.names import VIDEO_SUFFIXES, listed
from uavbench.data.raster import Range, summarise
from uavbench.data.windowed import AnyImage, open_image, windowed_if_large
from uavbench.errors import InputError
from uavbench.tools.footage import MediaFile
from uavbench.util.progress import read_ahead

FrameSource = Image | PIL.Image.Image | str | Path


class ImageReader:
    """Uses the bands and the pixel range that the model's weights name."""

    def __init__(self, decoding: Decoding | None) -> None:
        self.decoding = decoding or Decoding()
        self._names_by_remark: dict[str, list[str]] = {}

    def read(self, item: MediaFile) -> Image:
        """A dataset's own images are read as that dataset says."""
        return item.sample.read() if item.sample else self.read_file(item.path)

    def open(self, item: MediaFile) -> AnyImage:
        """As `read`, but a very large TIFF stays on disk."""
        return open_image(item.path, item.sample.decoding) if item.sample else self.open_file(item.path)

    def open_file(self, path: Path) -> AnyImage:
        """As `read_file`, but a very large TIFF stays on disk."""
        large = windowed_if_large(path, self.decoding)
        if not large:
            return self.read_file(path)
        _ = large.overview  # reads all of it, so that damage shows here and costs no other file
        self._remember(path, large.tiff.remarks, large.tiff.kind, large.pixel_range)
        return large

    def read_file(self, path: Path) -> Image:
        """Decode a loose file, and remember what that did to it."""
        raster = read_raster(path, self.decoding.bands)
        kind, ends = raster.values.dtype.name, None
        if raster.is_deep:
            ends = self.decoding.pixel_range or self.decoding.range_for(kind, summarise(raster))
        image = as_image(raster, Decoding(pixel_range=ends), path)
        self._remember(path, raster.remarks, kind, ends)
        return image

    def notes(self) -> list[str]:
        """Say what was stretched or left out of the files read so far."""
        return [
            f"{len(names):,} of the images: {remark} ({listed(sorted(names))})."
            for remark, names in sorted(self._names_by_remark.items())
        ]

    def _remember(self, path: Path, remarks: Sequence[str], kind: str, ends: Range | None) -> None:
        if ends and ends in (self.decoding.pixel_range, self.decoding.usual_ranges.get(kind)):
            how = f"values from {ends[0]:g} to {ends[1]:g} are stretched over 0 to 255, as in training"
            remarks = [*remarks, how]
        elif ends:
            how = "each is stretched over 0 to 255 by its own range, so brightness differs between them"
            remarks = [*remarks, how]
        for remark in remarks:
            self._names_by_remark.setdefault(remark, []).append(path.name)


def read_frame(source: FrameSource, reader: ImageReader) -> AnyImage:
    """Return the frame's pixels. Whatever could be read in two ways is refused, with the remedy."""
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        if path.is_dir():
            raise InputError(f"{path}: is a folder; give a list of its images, or use `uavbench predict`")
        if path.suffix.lower() in VIDEO_SUFFIXES:
            raise InputError(f"{path}: is a video; give its frames one by one, or use `uavbench predict`")
        return reader.open_file(path)
    return _pixels_of(source)


def _pixels_of(source: Image | PIL.Image.Image) -> Image:
    if isinstance(source, PIL.Image.Image):
        if source.mode.startswith(("I", "F")):  # Pillow would clip the values at 255
            raise InputError(
                f"the image has more than 8 bits (mode {source.mode}); give the path of its file"
            )
        source = np.asarray((PIL.ImageOps.exif_transpose(source) or source).convert("RGB"))
    if not isinstance(source, np.ndarray):
        raise InputError(
            f"expected a NumPy array, a PIL image, a path or a list of these, not {type(source).__name__}"
        )
    if fault := _fault_of(source):
        raise InputError(f"the frame has the shape {source.shape} and the type {source.dtype}: {fault}")
    frame = np.require(source, requirements=["C", "W", "E"])  # PyTorch takes no flipped or read-only view
    return frame if frame.shape[2:] == (3,) else cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB)


def read_frames(
    sources: Sequence[FrameSource] | Iterator[FrameSource], reader: ImageReader, ahead: int
) -> Iterator[AnyImage]:
    """Yield each frame's pixels. Files are decoded in threads, so many frames ahead of the caller."""

    def decoded(source: FrameSource) -> AnyImage:
        return source if isinstance(source, np.ndarray) else read_frame(source, reader)

    # What is in memory is copied at once, since a camera's iterator may fill the same array again.
    taken = (one if isinstance(one, str | Path) else _pixels_of(one).copy() for one in sources)
    return read_ahead(decoded, taken, ahead)


def _fault_of(frame: Image) -> str | None:
    if frame.ndim == 4:
        return "it is a batch; give list(batch)"
    if frame.ndim not in (2, 3) or not frame.size:
        return "expected (height, width, 3) for RGB, or (height, width) for grey"
    if frame.ndim == 3 and frame.shape[2] not in (1, 3):
        if frame.shape[0] in (1, 3, 4) and frame.shape[2] > 4:
            return "its channels come first; give frame.transpose(1, 2, 0)"
        return "expected three channels; choose red, green and blue, such as frame[..., :3]"
    if frame.dtype != np.uint8:
        return (
            "its range is not known; give uint8 from 0 to 255, such as (255 * frame).round().astype('uint8') "
            "for values from 0 to 1, or the path of its file"
        )
    return None
