"""A table as text, ready for any format. Every string is plain text, never markup."""

from dataclasses import dataclass, field

UNDEFINED = "\N{EN DASH}"


@dataclass(frozen=True)
class Row:
    cells: list[str]
    quoted: bool = False  # from a publication, not measured


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[Row]
    text_columns: int = 1  # the leading columns, aligned left
    notes: list[str] = field(default_factory=list)
