"""A table as text, ready for any format. Every string is plain text, never markup."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

UNDEFINED = "\N{EN DASH}"
TICK, CROSS, UNEQUAL = "\N{CHECK MARK}", "\N{BALLOT X}", "\N{DAGGER}"
CLEAR = "*"  # after a difference that is larger than the noise


class NumberText(str):
    """The text of a measured cell. Formats with more than plain text set its parts apart."""

    value: str
    spread: str
    detail: str  # the intervals and the difference, in their brackets
    brief: str  # what the compact style shows in place of the detail
    is_best: bool

    def __new__(
        cls, value: str, spread: str = "", detail: str = "", *, brief: str = "", is_best: bool = False
    ) -> Self:
        cell = super().__new__(cls, " ".join(filter(None, (value, spread, detail))))
        cell.value, cell.spread, cell.detail, cell.is_best = value, spread, detail, is_best
        cell.brief = brief
        return cell


class Note(str):
    """A note or a caption that may be shortened. A plain string is always shown in full."""

    topic: str  # such as "training"; a later table with the same notes on it only refers to them
    brief: str  # what the compact style shows; if this is empty, the note is left out there

    def __new__(cls, text: str, topic: str = "", *, brief: str | None = None) -> Self:
        note = super().__new__(cls, text)
        note.topic, note.brief = topic, str(text) if brief is None else brief
        return note


@dataclass(frozen=True)
class Row:
    """One line of a table."""

    cells: list[str]
    quoted: bool = False  # from a publication, not measured
    starts_block: bool = False


@dataclass(frozen=True, eq=False)
class Table:
    """A table with its caption and its notes."""

    title: str
    headers: list[str]
    rows: list[Row]
    text_columns: int = 1  # the leading columns, aligned left
    notes: list[str] = field(default_factory=list)
    caption: str = ""
    groups: list[tuple[str, int]] = field(default_factory=list)  # headers above so many columns each
    data: Sequence[Mapping[str, object]] = ()  # the measured rows unrounded, for a spreadsheet
    filled: Mapping[str, bool] = field(default_factory=dict)  # whether each place for a result has one
    is_compact: bool = False

    @property
    def flat_headers(self) -> list[str]:
        """Return the headers for formats that have only one row of them."""
        above = [f"{name}: " if name else "" for name, span in self.groups for _ in range(span)]
        return [group + name for group, name in itertools.zip_longest(above, self.headers, fillvalue="")]
