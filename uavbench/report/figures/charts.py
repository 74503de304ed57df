"""What a figure shows, as plain data. Equal data gives an equal picture, so none is drawn twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

STAMP = "uavbench"  # the key of a PNG file's text that says what it was drawn from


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


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix."""

    names: Sequence[str]
    counts: Sequence[Sequence[int]]  # true by detected


@dataclass(frozen=True)
class Chart:
    """A figure before it is drawn."""

    name: str
    caption: str
    content: Plot | Matrix
    undrawable: Sequence[str] = ()  # the names that it shows by a number, for want of a font
