"""A table as text, ready for any format. Every string is plain text, never markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

UNDEFINED = "\N{EN DASH}"
TICK, CROSS, UNEQUAL = "\N{CHECK MARK}", "\N{BALLOT X}", "\N{DAGGER}"


class Number(str):
    """A measured cell. Formats with more than plain text set its parts apart."""

    value: str
    spread: str
    detail: str  # the intervals and the difference, in their brackets
    is_best: bool

    def __new__(cls, value: str, spread: str = "", detail: str = "", *, is_best: bool = False) -> "Number":
        cell = super().__new__(cls, " ".join(filter(None, (value, spread, detail))))
        cell.value, cell.spread, cell.detail, cell.is_best = value, spread, detail, is_best
        return cell


@dataclass(frozen=True)
class Row:
    cells: list[str]
    quoted: bool = False  # from a publication, not measured
    starts_block: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[Row]
    text_columns: int = 1  # the leading columns, aligned left
    notes: list[str] = field(default_factory=list)
    caption: str = ""
    groups: list[tuple[str, int]] = field(default_factory=list)  # headers above so many columns each
    data: Sequence[Mapping[str, object]] = ()  # the measured rows unrounded, for a spreadsheet
    filled: Mapping[str, bool] = field(default_factory=dict)  # whether each place for a result has one

    @property
    def flat_headers(self) -> list[str]:
        """For formats with one row of headers."""
        above = [name for name, span in self.groups for _ in range(span)] or [""] * len(self.headers)
        return [
            f"{group}: {name}" if group else name for group, name in zip(above, self.headers, strict=True)
        ]
