"""The size of a network's input. Users write `640` for a square, or width by height as `640x384`."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import PlainSerializer, PlainValidator

STRIDE, SHORTEST_SIDE, LONGEST_SIDE = 32, 64, 8192
AUTO_SHARE = 0.9  # of the images, that `auto` leaves as large as the default square would


class Size(NamedTuple):
    """A width and a height in pixels."""

    width: int
    height: int

    @classmethod
    def square(cls, side: int) -> Self:
        return cls(side, side)

    @property
    def area(self) -> int:
        return self.width * self.height

    def written(self) -> int | str:
        """The size as users write it and as records hold it. A square is one number."""
        return self.width if self.width == self.height else f"{self.width}x{self.height}"

    def __str__(self) -> str:
        return str(self.written())


DEFAULT_SIZE = Size.square(640)


def suited_size(shapes: Sequence[tuple[int, int]], longest: int = DEFAULT_SIZE.width) -> Size:
    """The smallest part of a square with this side that holds most images of these widths and heights."""
    sides = []
    for axis in (0, 1):
        lengths = sorted(round(longest * shape[axis] / max(shape)) for shape in shapes)
        needed = lengths[math.ceil(AUTO_SHARE * len(lengths)) - 1]
        sides.append(max(SHORTEST_SIDE, STRIDE * math.ceil(needed / STRIDE)))
    return Size(*sides)


def _parsed(given: Any) -> Size:
    if isinstance(given, Size):
        return given
    match = re.fullmatch(
        r"\s*([0-9]{1,9})(?:\.0*)?\s*(?:[xX\N{MULTIPLICATION SIGN}]\s*([0-9]{1,9})\s*)?", str(given)
    )
    if not match:
        raise ValueError("should be one number such as 640, or a width and a height such as 640x384")
    return Size(int(match[1]), int(match[2] or match[1]))


def _usable(given: Any) -> Size:
    size = _parsed(given)
    if any(side % STRIDE or not SHORTEST_SIDE <= side <= LONGEST_SIDE for side in size):
        raise ValueError(
            f"each side should be a multiple of {STRIDE}, from {SHORTEST_SIDE} to {LONGEST_SIDE}"
        )
    return size


def _usable_or_auto(given: Any) -> Size | Literal["auto"]:
    return "auto" if given == "auto" else _usable(given)


def _usable_or_fitted(given: Any) -> Size | Literal["auto", "by-objects"]:
    return "by-objects" if given == "by-objects" else _usable_or_auto(given)


def _written(size: Size | str) -> int | str:
    return size.written() if isinstance(size, Size) else size


# In a stored file any size is taken as it is, since it may come from another program's checkpoint.
StoredSize = Annotated[Size, PlainValidator(_parsed), PlainSerializer(_written)]
InputSize = Annotated[Size, PlainValidator(_usable), PlainSerializer(_written)]
CropSize = Annotated[Size | Literal["auto"], PlainValidator(_usable_or_auto), PlainSerializer(_written)]
TrainingSize = Annotated[
    Size | Literal["auto", "by-objects"], PlainValidator(_usable_or_fitted), PlainSerializer(_written)
]
