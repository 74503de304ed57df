"""What Python callers give as a frame, brought to an RGB array of uint8."""

from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps

from uavbench.data.images import Image
from uavbench.errors import InputError
from uavbench.tools.image_reader import ImageReader
from uavbench.tools.video import VIDEO_SUFFIXES

FrameSource = Image | PIL.Image.Image | str | Path


def read_frame(source: FrameSource, reader: ImageReader) -> Image:
    """Return the frame's pixels. Whatever could be read in two ways is refused, with the remedy."""
    if isinstance(source, str | Path):
        return _of_file(Path(source).expanduser(), reader)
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


def _of_file(path: Path, reader: ImageReader) -> Image:
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give a list of its images, or use `uavbench predict`")
    if path.suffix.lower() in VIDEO_SUFFIXES:
        raise InputError(f"{path}: is a video; give its frames one by one, or use `uavbench predict`")
    return reader.read_file(path)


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
