"""Tables as GitHub-flavoured Markdown."""

import functools
import re
from urllib.parse import quote

from tabulate import tabulate

from uavbench.report.table import NumberText, Row, Table
from uavbench.util.progress import printable

# An underscore inside a word is no emphasis, and a dot only makes a link after "www".
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|(?!\d\d:)\w+:)|(?<=www)\.")
_BLOCK_START = re.compile(r"^(\d*)([-+=.)])")


def _escape(text: str) -> str:
    return _MARKUP.sub(lambda match: "\\" + match[0], printable(text).strip())


@functools.lru_cache(maxsize=32)  # a report writes each table and then prints it
def to_markdown(table: Table) -> str:
    """Return the table with its title, caption and notes."""
    rows = [[_cell(cell, row) for cell in row.cells] for row in table.rows]
    alignment = ["left" if n < table.text_columns else "right" for n in range(len(table.headers))]
    grid = tabulate(
        rows, list(map(_escape, table.flat_headers)), "pipe", disable_numparse=True, colalign=alignment
    )
    notes = "\n".join(f"- {_paragraph(note)}" for note in table.notes)
    parts = [f"## {_escape(table.title)}", _paragraph(table.caption), grid, notes]
    return "\n\n".join(filter(None, parts)) + "\n"


def figure_links(caption: str, path: str) -> str:
    """Return the paragraphs that show a figure under a table. The path has no suffix."""
    return f"\n![{_escape(caption)}]({quote(path)}.png)\n\n{_paragraph(caption)} ([PDF]({quote(path)}.pdf))\n"


def _paragraph(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\\2", _escape(text))


def _cell(cell: str, row: Row) -> str:
    if isinstance(cell, NumberText) and cell.is_best:
        return f"**{cell.value}**{cell.removeprefix(cell.value)}"
    return f"*{_escape(cell)}*" if row.quoted and cell.strip() else _escape(cell)
