"""An image's values at their full depth, and how 16-bit and float values become 0 to 255."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator

_STRIP_PIXELS = 2**20
_EVEN_POINTS = 64
_LARGEST = 1e30  # so that no sum overflows in float32
_REACH = 20  # interquartile ranges from the middle half of the values, within which all are told apart
_FEWEST_LEVELS = 8  # that an image must keep under a range which it shares
_BORDER_BELOW, _SATURATED = -9999, 65535

Window = tuple[int, int, int, int]  # left, top, right and bottom, in pixels


def strip_height(width: int) -> int:
    """How many rows of an image are worked on at once."""
    return max(1, _STRIP_PIXELS // width)


@dataclass(frozen=True)
class Raster:
    """An image's values, with what its file says about reading them."""

    values: NDArray[Any]  # (H, W, 1) for grey, or (H, W, 3) for RGB
    hidden: NDArray[np.bool_] | None = None  # (H, W): where a mask or transparency says that there is no data
    no_data: float | None = None  # the value that says the same
    is_inverted: bool = False  # the lowest value is white
    is_plain: bool = True  # every library decodes it to these values
    remarks: tuple[str, ...] = ()  # what of the file is left out

    @property
    def is_deep(self) -> bool:
        """Whether it has to be stretched to fit 8 bits."""
        return bool(self.values.dtype != np.uint8)

    def strips(self) -> Iterator[tuple[slice, NDArray[np.bool_]]]:
        """Some rows at a time, so that no large scene is copied whole, and which of their values are data."""
        height, width, _ = self.values.shape
        step = strip_height(width)
        for top in range(0, height, step):
            rows = slice(top, top + step)
            is_data = np.isfinite(self.values[rows])
            if self.no_data is not None:
                is_data &= self.values[rows] != self.no_data
            if self.hidden is not None:
                is_data[self.hidden[rows]] = False
            yield rows, is_data


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("should be [low, high], with low below high")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rising)]  # the values that become 0 and 255
# (2, N): values at even steps through an image's sorted values, and others from its two ends.
Summary = NDArray[np.float32]


def summarise(raster: Raster) -> Summary:
    """Enough of an image's values to choose a range from. The highest and the lowest are among them."""
    found = np.empty((2, 0), np.float32)
    for rows, is_data in raster.strips():
        values = raster.values[rows]
        # Borders are often filled with 0 or -9999, though the file does not declare it.
        values = values[is_data & (values != 0) & (values > _BORDER_BELOW)]
        values.sort(kind="stable" if values.itemsize == 2 else None)  # a radix sort, for 16-bit integers
        if values.size:
            even = values[np.linspace(0, len(values) - 1, _EVEN_POINTS).astype(int)].astype(float)
            near = _near(values, even)
            tail = np.geomspace(1, len(near), _EVEN_POINTS // 2 - 1).astype(int)
            ends = np.r_[values[0], near[tail - 1], near[-tail], values[-1]]
            found = np.hstack([found, np.stack([even, ends]).clip(max=_LARGEST).astype(np.float32)])
    return found


def range_of(summaries: Sequence[Summary]) -> Range | None:
    """From the lowest value to the highest, unless some lie so far off that the rest would lose its contrast.

    Those, as of a fire or a dead pixel, become white or black, and the rest keeps well away from that end.
    """
    pooled = np.hstack(summaries)
    values = pooled.ravel()
    if not values.size:
        return None
    near = _near(values, pooled[0])
    low, high = float(near.min()), float(near.max())
    if low == high:
        return low - (abs(low) or 1), high
    room = (high - low) / 3
    return low - room if values.min() < low else low, high + room if values.max() > high else high


def suits(shared: Range, summary: Summary) -> bool:
    """Whether an image's ground lies within a range, and keeps some contrast there."""
    own = range_of([summary])
    if not own:
        return True
    even = summary[0]
    darkest, brightest = np.quantile(_near(even, even), [0.1, 0.9])
    levels = 255 * (own[1] - own[0]) / (shared[1] - shared[0])
    return bool(shared[0] <= darkest and brightest <= shared[1] and levels >= _FEWEST_LEVELS)


def _near(values: NDArray[Any], even: NDArray[Any]) -> NDArray[Any]:
    ground = even[even != _SATURATED]
    first, third = np.quantile(ground, [0.25, 0.75]) if ground.size else (0, 0)
    if first == third:
        return values
    reach = _REACH * (third - first)
    if first - reach <= values.min() and values.max() <= third + reach:  # as usual, and quick to see
        return values
    return values[(values >= first - reach) & (values <= third + reach)]


def stretch(raster: Raster, ends: Range) -> NDArray[Any]:
    """The raster's values as uint8. Where there is no data, it is black."""
    low, high = ends

    def levels_of(values: NDArray[Any]) -> NDArray[Any]:
        levels = (values.astype(float).clip(low, high) - low) * (255 / (high - low))
        return (255 - levels if raster.is_inverted else levels).round()

    # Looking up 16-bit values is several times as fast as computing each.
    table = levels_of(np.arange(2**16)).astype(np.uint8) if raster.values.dtype == np.uint16 else None
    image = np.empty(raster.values.shape, np.uint8)
    for rows, is_data in raster.strips():
        values = raster.values[rows]
        image[rows] = np.where(is_data, levels_of(values) if table is None else table.take(values), 0)
    return image
