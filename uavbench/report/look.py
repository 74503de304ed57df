"""How a report looks: the style of its tables, and the width of its figures."""

import re
from dataclasses import dataclass
from typing import Self

from uavbench.errors import InputError
from uavbench.report.figures.charts import COLUMN_WIDTH, PAGE_WIDTH

_NAMED_WIDTHS = {"column": COLUMN_WIDTH, "page": PAGE_WIDTH}
_UNITS_IN_AN_INCH = {"in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}  # TeX's point
_NARROWEST, _WIDEST = 2.5, 20  # inches


@dataclass(frozen=True)
class Look:
    """The choices that change how results are shown, but not what they are."""

    is_compact: bool = False
    figure_width: float = PAGE_WIDTH  # in inches

    @classmethod
    def of(cls, *, is_compact: bool, figure_width: str | None) -> Self:
        """Read the options as users write them. Compact tables go with figures of one column."""
        return cls(is_compact, _inches(figure_width or ("column" if is_compact else "page")))

    @property
    def folder_suffix(self) -> str:
        """Keeps the default folder apart from the one that `run` writes, which a paper may not expect."""
        suffix = "+compact" if self.is_compact else ""
        if self != self.of(is_compact=self.is_compact, figure_width=None):
            suffix += f"+{self.figure_width:g}in"
        return suffix


DEFAULT_LOOK = Look()


def _inches(width: str) -> float:
    if width in _NAMED_WIDTHS:
        return _NAMED_WIDTHS[width]
    length = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(in|cm|mm|pt)", width)
    if not length:
        raise InputError(
            f"--figure-width {width}: expected column, page, or a length such as 8.4cm, 84mm, 3.3in or 240pt"
        )
    inches = round(float(length[1]) / _UNITS_IN_AN_INCH[length[2]], 2)
    if not _NARROWEST <= inches <= _WIDEST:
        raise InputError(f"--figure-width {width}: should be from {_NARROWEST}in to {_WIDEST}in")
    return inches
