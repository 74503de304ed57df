"""Sliced inference: a large frame as overlapping tiles, beside the whole of it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from uavbench.config.schema import Inference
from uavbench.data.images import Image
from uavbench.data.raster import Window
from uavbench.data.tiles import tile_windows
from uavbench.data.windowed import AnyImage, WindowedImage, overview_of
from uavbench.metrics.detections import Array
from uavbench.util.decoding import suppress

EDGE_SHARE = 0.01  # of a tile's side: a box that comes this near a cut is taken to be cut

ImageBoxes = tuple[Array, Array, Array]  # corners, labels and scores


def windows(width: int, height: int, settings: Inference) -> list[Window]:
    """Return the whole frame, which shows the objects too large for a tile, and then its tiles."""
    whole, side = (0, 0, width, height), settings.slice_size
    if not side or max(width, height) <= side:
        return [whole]
    return [whole, *tile_windows(width, height, side, settings.slice_overlap)]


def views(image: AnyImage, seen: Sequence[Window]) -> Iterator[Image]:
    """Yield the pixels of a frame's windows. For a frame that is read by window, the first is an overview."""
    if isinstance(image, WindowedImage):
        yield image.overview
        yield from image.tiles(seen[1:])
    else:
        yield from (image[top:bottom, left:right] for left, top, right, bottom in seen)


def whole_view_scale(image: AnyImage) -> Array:
    """The factors that bring the corners of a box from the first view's pixels to the frame's."""
    return np.tile(np.divide(image.shape[1::-1], overview_of(image).shape[1::-1]), 2).astype(np.float32)


def gathered(by_tile: Iterable[ImageBoxes]) -> list[ImageBoxes]:
    """List the tiles' boxes, which wait in one buffer meanwhile.

    Thousands of small arrays would lie between the tiles' large ones, and keep a gigabyte from being reused.
    """
    buffer, counts = bytearray(), []
    for boxes in by_tile:
        buffer += np.column_stack(boxes).astype(np.float32).tobytes()
        counts.append(len(boxes[0]))
    parts = np.split(np.frombuffer(buffer, np.float32).reshape(-1, 6), np.cumsum(counts, dtype=int))[:-1]
    return [(rows[:, :4], rows[:, 4].astype(np.int64), rows[:, 5]) for rows in parts]


def frame_cap(view_count: int, settings: Inference) -> int:
    """The most detections in a frame. Unless the user has set it, each view has its own share."""
    return settings.max_det * view_count if settings.max_det_grows else settings.max_det


def merge(seen: Sequence[Window], found: Sequence[ImageBoxes], settings: Inference) -> ImageBoxes:
    """One frame's detections from those of its views, each in its view's own pixels."""
    if len(seen) == 1:
        return found[0]
    parts = []
    for window, (xyxy, labels, scores) in zip(seen, found, strict=True):
        corners = np.array(window, np.float32)
        xyxy = xyxy + np.tile(corners[:2], 2)
        # Part of an object would overlap its whole too little for NMS to remove. Another view has it whole.
        is_near = np.abs(xyxy - corners) < EDGE_SHARE * (settings.slice_size or 0)
        is_whole = ~(is_near & (corners != seen[0])).any(axis=1)
        parts.append((xyxy[is_whole], labels[is_whole], scores[is_whole]))
    xyxy, labels, scores = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    tensors = map(torch.from_numpy, (xyxy, labels, scores))
    kept = suppress(*tensors, iou=settings.iou, max_det=frame_cap(len(seen), settings)).numpy()
    return xyxy[kept], labels[kept], scores[kept]
