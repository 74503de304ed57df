"""An image's values as its file holds them, before they are brought to 8-bit RGB."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_STRIP_PIXELS = 2**20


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
        step = max(1, _STRIP_PIXELS // width)
        for top in range(0, height, step):
            rows = slice(top, top + step)
            is_data = np.isfinite(self.values[rows])
            if self.no_data is not None:
                is_data &= self.values[rows] != self.no_data
            if self.hidden is not None:
                is_data[self.hidden[rows]] = False
            yield rows, is_data
