"""Tables as LaTeX with booktabs, and a document that shows them all."""

import re
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Literal

from uavbench.report.figures.charts import WIDEST_COLUMN, Chart
from uavbench.report.repeats import Repeat
from uavbench.report.table import CLEAR, CROSS, TICK, NumberText, Row, Table
from uavbench.util.progress import printable

PACKAGES = r"\usepackage[T1]{fontenc} \usepackage{amssymb,booktabs,graphicx,longtable}"
COLUMN_CHARACTERS = 60  # a table wider than this spans both columns of a two-column paper
PAGE_CHARACTERS = 140
COMPACT_CHARACTERS = 80  # as COLUMN_CHARACTERS; a compact table of this width shrinks from 8 to 7 points
PAGE_LINES = 55  # a table longer than this breaks across pages

# stacked: a difference has a line of its own. tight: so has each part of a number, and labels are wrapped.
# inline: a number has one line. narrow: the same, but labels are wrapped.
Layout = Literal["stacked", "tight", "inline", "narrow"]
_LABEL_LENGTHS = {"tight": 24, "narrow": 16}
_ON_ONE_LINE = ("inline", "narrow")

_SPECIAL = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # these two would be options of the line break before them
    "*": "{*}",
    TICK: r"$\checkmark$",
    CROSS: r"$\times$",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
    "\N{EN DASH}": "--{}",
    "\N{DAGGER}": r"$^\dagger$",
}
_GREEK = re.compile(
    r"GREEK SMALL LETTER (?!OMICRON)(\w+)|GREEK CAPITAL LETTER (GAMMA|DELTA|THETA|LAMDA|PI|SIGMA|OMEGA)"
)
_PAGE = r"\documentclass{article} \usepackage[a4paper,margin=15mm]{geometry} \usepackage{lmodern}"
# The folder of the file that LaTeX is reading, so that a figure can be included from anywhere.
_OWN_FOLDER = r"\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi "
_NOTES_MACRO = r"\providecommand{\uavbenchnotes}[1]{{\scriptsize\raggedright #1\par}}"
# pdflatex stops at a character that no font has been set up for. Other engines take them all.
_CHARACTER_MACRO = (
    r"\providecommand{\uavbenchchar}[2]{\ifdefined\Umathchar#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else{[U+#2]}\fi\fi}"
)


def escape(text: str) -> str:
    """Return LaTeX that prints the text as it is."""
    escaped = "".join(map(_character, unicodedata.normalize("NFC", printable(text))))
    # Pairs that would become a dash or a quotation mark.
    return re.sub(r"([-,'])(?=\1)(?!-\{\})", r"\1{}", escaped)


def _character(char: str) -> str:
    if char in _SPECIAL or char.isascii():
        return _SPECIAL.get(char, char)
    if greek := _GREEK.fullmatch(unicodedata.name(char, "")):
        name = greek[1].lower() if greek[1] else greek[2].capitalize()
        return f"$\\{name.replace('amda', 'ambda')}$"
    return rf"\protect\uavbenchchar{{{char}}}{{{ord(char):04X}}}"


def to_latex(table: Table, name: str, repeat: Repeat | None = None) -> str:
    """Return the table as a float, or as a longtable if it is longer than a page."""
    title = f"{table.title.rstrip('.')}. {table.caption}".strip()
    if table.title == name:  # it has no title of its own
        title = title[0].upper() + title[1:]
    caption = rf"\caption{{{escape(title)}}}\label{{{_label('tab', name)}}}"
    layout = _layout(table)
    alignment = "".join(_alignment(table, column, layout) for column in range(len(table.headers)))
    headers = [_stacked([escape(line) for line in _wrapped(header)], "b") for header in table.headers]
    for column in range(table.text_columns, len(headers)):
        if alignment[column] != "c":
            headers[column] = rf"\multicolumn{{1}}{{c}}{{{headers[column]}}}"
    head = [r"\toprule", *_groups(table), _line(headers), r"\midrule"]
    body, notes = _body(table, layout), _notes(table, repeat)
    height = sum(_height(row, layout) for row in table.rows)
    # A table that breaks across pages cannot be shrunk to their width.
    if height > PAGE_LINES * (1.4 if layout == "tight" else 1):
        size = "tiny" if layout == "tight" else "scriptsize"
        start = [rf"{{\{size}\setlength{{\tabcolsep}}{{3pt}}\begin{{longtable}}{{{alignment}}}"]
        head = [rf"{caption}\\", *head, r"\endfirsthead", *head, r"\endhead"]
        end = [r"\end{longtable}}", *notes]
    else:
        size, gap, room = ("small", 4, COLUMN_CHARACTERS)
        if table.is_compact:
            size, gap, room = ("footnotesize", 3, COMPACT_CHARACTERS)
        kind = "table*" if _width(table, layout) > room or layout == "tight" else "table"
        start = [
            rf"\begin{{{kind}}}[tp]\centering\{size}\setlength{{\tabcolsep}}{{{gap}pt}}",
            caption,
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
        ]
        end = [r"\end{tabular}}\par\smallskip", *notes, rf"\end{{{kind}}}"]
    lines = [*start, *head, *body, r"\bottomrule", *end]
    return _file([f"% Written by uavbench. Needs {PACKAGES}"], lines)


def to_figure(chart: Chart, path: str) -> str:
    """Return a float for a file beside the figure's PDF. The path is from the report's folder."""
    file = f"{_OWN_FOLDER}{PurePosixPath(path).name}"
    return _file([f"% Written by uavbench. Needs {PACKAGES}"], _figure(chart, path, file, "tp"))


def to_document(sections: Sequence[tuple[str, Mapping[str, Chart]]]) -> str:
    """Return a document of tables in LaTeX, each with its figures by their paths without a suffix."""
    lines = [r"\begin{document}"]
    for table, charts in sections:
        lines.append(table)
        for path, chart in charts.items():
            lines += _figure(chart, path, path, "htbp")
        lines.append(r"\clearpage")
    return _file(["% Written by uavbench.", _PAGE, PACKAGES], [*lines, r"\end{document}"])


def _figure(chart: Chart, path: str, file: str, placement: str) -> list[str]:
    """The picture keeps its size wherever it fits, and so does its text."""
    kind = "figure*" if chart.content.width > WIDEST_COLUMN else "figure"
    width = f"{chart.content.width:g}in"
    size = (
        rf"width={{\ifdim{width}>\linewidth\linewidth\else{width}\fi}},height=0.8\textheight,keepaspectratio"
    )
    return [
        rf"\begin{{{kind}}}[{placement}]\centering",
        rf"\includegraphics[{size}]{{{file}.pdf}}",
        rf"\caption{{{escape(chart.caption)}}}\label{{{_label('fig', path.removeprefix('figures/'))}}}",
        rf"\end{{{kind}}}",
    ]


def _label(kind: str, name: str) -> str:
    return f"{kind}:{re.sub(r'[^A-Za-z0-9_.+-]', '-', name)}"


def _notes(table: Table, repeat: Repeat | None) -> list[str]:
    """Repeated notes give way to a reference, but only in a document that has the earlier table."""
    lines = [escape(note) for note in (repeat.other_notes(table) if repeat else table.notes)]
    if repeat:
        label = _label("tab", repeat.name)
        reference = rf"{escape(repeat.sentence_start)} Table~\ref{{{label}}}."
        lines += [rf"\ifcsname r@{label}\endcsname", reference, r"\else", *map(escape, repeat.notes), r"\fi"]
    return [_NOTES_MACRO, r"\uavbenchnotes{%", *lines, "}"]


def _file(start: list[str], lines: list[str]) -> str:
    if any(r"\uavbenchchar" in line for line in lines):
        start = [*start, _CHARACTER_MACRO]
    return "\n".join([*start, *lines]) + "\n"


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _stacked(lines: Sequence[str], anchor: str, alignment: str = "c", line_break: str = r"\\") -> str:
    inner = line_break.join(lines)
    if len(lines) < 2:
        return inner
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{inner}\end{{tabular}}"


def _wrapped(header: str) -> list[str]:
    return textwrap.wrap(header, 8, break_long_words=False)


def _groups(table: Table) -> list[str]:
    cells, rules, start = [], [], 1
    for name, span in table.groups:
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escape(name)}}}")
        if name:
            rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
        start += span
    return [_line(cells), "".join(rules)] if cells else []


def _layout(table: Table) -> Layout:
    if not table.is_compact:
        return "tight" if _width(table, "stacked") > PAGE_CHARACTERS else "stacked"
    width = _width(table, "inline")
    if width > COMPACT_CHARACTERS >= _width(table, "narrow"):
        return "narrow"
    return "tight" if width > 2 * COMPACT_CHARACTERS else "inline"


def _alignment(table: Table, column: int, layout: Layout) -> str:
    """Numbers that are followed by differences line up only if they start at the left."""
    has_tails = layout in _ON_ONE_LINE and any(cell.detail for cell in _numbers(table, column))
    return "l" if column < table.text_columns or has_tails else "c"


def _numbers(table: Table, column: int) -> list[NumberText]:
    return [cell for row in table.rows if isinstance(cell := row.cells[column], NumberText)]


def _body(table: Table, layout: Layout) -> list[str]:
    lines = []
    columns = range(len(table.headers))
    digits = [max((len(cell.value) for cell in _numbers(table, n)), default=0) for n in columns]
    is_stacked = any(_height(row, layout) > 1 for row in table.rows)
    for index, row in enumerate(table.rows):
        if index and row.starts_block:
            lines.append(r"\midrule")
        elif index and is_stacked:  # so that a cell's lower lines are nearer to their row than to the next
            lines.append(r"\addlinespace[0.6ex]")
        lines.append(_line([_cell(row, column, layout, digits[column]) for column in columns]))
    return lines


def _cell(row: Row, column: int, layout: Layout, digits: int) -> str:
    """`digits` is the length of the column's longest number."""
    cell = row.cells[column]
    if not isinstance(cell, NumberText):
        lines = [escape(line) for line in _lines(cell, layout)]
        if row.quoted:
            lines = [rf"\textit{{{line}}}" for line in lines]
        return _stacked(lines, "t", "c" if column else "l")
    if layout in _ON_ONE_LINE:
        small = _number(f"{cell.spread.replace(' ', '')} {cell.detail}".strip()).replace(" ", r"\,")
        gap = "" if cell.detail == CLEAR else r"\,"
        lines = [_number(cell.value) + (rf"{{\scriptsize{gap}{small}}}" if small else "")]
        if padding := "0" * (digits - len(cell.value)):
            lines[0] = rf"\phantom{{{padding}}}{lines[0]}"
    else:
        first, *others = map(_number, _lines(cell, layout))
        lines = [first, *(rf"\scriptsize {line}" for line in others)]
    if cell.is_best:
        lines[0] = lines[0].replace(cell.value, rf"\textbf{{{cell.value}}}", 1)
    return _stacked(lines, "t", line_break=r"\\[-0.6ex]")


def _number(text: str) -> str:
    """The signs come from the text's font, in which they are narrower than in a formula."""
    return escape(text).replace("-", r"\textminus{}").replace(r"$\pm$", r"\textpm{}")


def _lines(cell: str, layout: Layout) -> list[str]:
    if not isinstance(cell, NumberText):
        if length := _LABEL_LENGTHS.get(layout):
            return textwrap.wrap(cell, length, break_long_words=False, break_on_hyphens=False)
        return [cell]
    if layout in _ON_ONE_LINE:
        return [cell.replace(" ", "")]
    if layout == "tight":
        gaps = r"(?<=[;)]) " if ";" in cell.detail else r"(?<=to) "
        return list(filter(None, [cell.value, cell.spread, *re.split(gaps, cell.detail)]))
    return list(filter(None, [f"{cell.value} {cell.spread}".strip(), cell.detail]))


def _height(row: Row, layout: Layout) -> int:
    return max(len(_lines(cell, layout)) for cell in row.cells)


def _width(table: Table, layout: Layout) -> int:
    """In characters."""
    rows = [[_lines(cell, layout) for cell in row.cells] for row in table.rows]
    columns = zip(map(_wrapped, table.headers), *rows, strict=True)
    return sum(2 + max((len(line) for cell in column for line in cell), default=0) for column in columns)
