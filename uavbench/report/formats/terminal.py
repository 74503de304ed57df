"""Tables on stdout: drawn on a terminal, and as Markdown into a pipe or a file."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from uavbench.report.formats.markdown import to_markdown
from uavbench.report.table import NumberText, Table
from uavbench.util.progress import printable

MAX_DRAWN_ROWS = 500  # drawing takes a second for so many


def show(table: Table, console: Console | None = None) -> None:
    """Print the table."""
    console = console or Console()
    if not console.is_terminal or len(table.rows) > MAX_DRAWN_ROWS:
        print(to_markdown(table), file=console.file)
        return
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(table.flat_headers):
        is_text = index < table.text_columns
        # Folding keeps every digit on a narrow terminal, where an ellipsis would hide some.
        drawn.add_column(_text(header), justify="left" if is_text else "right", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_text, row.cells), style="italic dim" if row.quoted else None)
    console.print(_text(table.title), style="bold")
    if table.caption:
        console.print(_text(table.caption))
    console.print(drawn)
    for note in table.notes:
        console.print(_text(note), style="dim")
    console.print()


def _text(text: str) -> Text:
    if not isinstance(text, NumberText):
        return Text(printable(text))
    detail = text.detail.replace("; ", ";\n")
    value = Text(text.value, style="bold" if text.is_best else "")
    return Text.assemble(value, text.spread.replace(" ", ""), (f"\n{detail}" if detail else "", "dim"))
