"""What a figure shows, as plain data. Equal data gives an equal picture, so none is drawn twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

STAMP = "uavbench"  # the key of a PNG file's text that says what it was drawn from
PAGE_WIDTH = 6.8  # inches: a page's text
COLUMN_WIDTH = 3.4  # a column of IEEE has 3.5, and one of CVPR 3.3
WIDEST_COLUMN = 4.0  # a figure that is wider spans both columns of a paper
MAX_NAME_LENGTH = 24  # of a class on an axis


@dataclass(frozen=True)
class Series:
    """One line, set of points or set of bars."""

    style: int  # its place in the legend
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float] | None = None
    diverges_at: float | None = None


@dataclass(frozen=True)
class Panel:
    """One pair of axes."""

    kind: Literal["lines", "points", "steps", "bars"]  # steps and bars are over named categories
    x_label: str
    y_label: str
    series: Sequence[Series]
    title: str = ""
    categories: Sequence[str] = ()
    limits: tuple[float, float] | None = None  # of both axes


@dataclass(frozen=True)
class Plot:
    """Panels with a common legend."""

    legend: Sequence[str]
    panels: Sequence[Panel]
    room: float = PAGE_WIDTH  # in inches, as are all widths

    @property
    def width(self) -> float:
        """A plot fills its room."""
        return self.room


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix."""

    names: Sequence[str]
    counts: Sequence[Sequence[int]]  # true by detected
    room: float = PAGE_WIDTH

    @property
    def name_length(self) -> int:
        """The characters of the longest name, as it is shown."""
        return min(MAX_NAME_LENGTH, max(map(len, self.names)))

    @property
    def ample_width(self) -> float:
        """The width with large cells and a colour bar."""
        return 2 + max(2.0, 0.28 * len(self.names)) + 0.04 * self.name_length

    @property
    def width(self) -> float:
        """A matrix takes more than its room if its numbers could not be read otherwise."""
        least = 0.4 + 0.17 * len(self.names) + 0.058 * self.name_length
        return round(min(self.ample_width, max(least, self.room)), 2)


@dataclass(frozen=True)
class Chart:
    """A figure before it is drawn."""

    name: str
    caption: str
    content: Plot | Matrix
    undrawable: Sequence[str] = ()  # the names that it shows by a number, for want of a font
