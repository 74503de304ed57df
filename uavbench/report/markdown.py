"""Tables as GitHub-flavoured Markdown."""

import re

from tabulate import tabulate

from uavbench.progress import printable
from uavbench.report.table import Table

# An underscore inside a word is no emphasis, and a dot only makes a link after "www".
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")
_BLOCK_START = re.compile(r"^(\d*)([-+=.)])")


def escape(text: str) -> str:
    return _MARKUP.sub(lambda match: "\\" + match[0], printable(text).strip())


def to_markdown(table: Table) -> str:
    rows = [
        [f"*{escape(c)}*" if row.quoted and c.strip() else escape(c) for c in row.cells] for row in table.rows
    ]
    alignment = ["left" if n < table.text_columns else "right" for n in range(len(table.headers))]
    grid = tabulate(
        rows, [escape(header) for header in table.headers], "pipe", disable_numparse=True, colalign=alignment
    )
    notes = "\n".join("- " + _BLOCK_START.sub(r"\1\\\2", escape(note)) for note in table.notes)
    return "\n\n".join(part for part in (f"## {escape(table.title)}", grid, notes) if part) + "\n"
