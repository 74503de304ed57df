"""Tables as LaTeX with booktabs, and a document that shows them all."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from uavbench.report.table import CROSS, TICK, NumberText, Row, Table
from uavbench.util.progress import printable

PACKAGES = r"\usepackage[T1]{fontenc} \usepackage{amssymb,booktabs,graphicx,longtable}"
COLUMN_CHARACTERS = 60  # a table wider than this spans both columns of a two-column paper
PAGE_CHARACTERS = 140
PAGE_LINES = 55  # a table longer than this breaks across pages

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
_FIGURE_SIZE = r"width=\linewidth,height=0.4\textheight,keepaspectratio"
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


def to_latex(table: Table, name: str) -> str:
    """Return the table as a float, or as a longtable if it is longer than a page."""
    label = re.sub(r"[^A-Za-z0-9_.+-]", "-", name)
    title = f"{table.title.rstrip('.')}. {table.caption}".strip()
    caption = rf"\caption{{{escape(title)}}}\label{{tab:{label}}}"
    alignment = "l" * table.text_columns + "c" * (len(table.headers) - table.text_columns)
    headers = [_stacked([escape(line) for line in _wrapped(header)], "b") for header in table.headers]
    head = [r"\toprule", *_groups(table), _line(headers), r"\midrule"]
    is_tight = _width(table) > PAGE_CHARACTERS
    body = [line for n, row in enumerate(table.rows) for line in _row(row, is_first=not n, is_tight=is_tight)]
    notes = [_NOTES_MACRO, r"\uavbenchnotes{%", *map(escape, table.notes), "}"]
    height = sum(max(len(_lines(cell, is_tight=is_tight)) for cell in row.cells) for row in table.rows)
    # A table that breaks across pages cannot be shrunk to their width.
    if height > PAGE_LINES * (1.4 if is_tight else 1):
        size = "tiny" if is_tight else "scriptsize"
        start = [rf"{{\{size}\setlength{{\tabcolsep}}{{3pt}}\begin{{longtable}}{{{alignment}}}"]
        head = [rf"{caption}\\", *head, r"\endfirsthead", *head, r"\endhead"]
        end = [r"\end{longtable}}", *notes]
    else:
        kind = "table*" if _width(table) > COLUMN_CHARACTERS else "table"
        start = [
            rf"\begin{{{kind}}}[tp]\centering\small\setlength{{\tabcolsep}}{{4pt}}",
            caption,
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
        ]
        end = [r"\end{tabular}}\par\smallskip", *notes, rf"\end{{{kind}}}"]
    lines = [*start, *head, *body, r"\bottomrule", *end]
    return _file([f"% Written by uavbench. Needs {PACKAGES}"], lines)


def to_document(sections: Sequence[tuple[str, Sequence[tuple[str, str]]]]) -> str:
    """Return a document of tables in LaTeX, each with its figures as captions and paths without a suffix."""
    lines = [r"\begin{document}"]
    for table, figures in sections:
        lines.append(table)
        for caption, path in figures:
            picture = rf"\includegraphics[{_FIGURE_SIZE}]{{{path}.pdf}}\caption{{{escape(caption)}}}"
            lines.append(rf"\begin{{figure}}[htbp]\centering{picture}\end{{figure}}")
        lines.append(r"\clearpage")
    return _file(["% Written by uavbench.", _PAGE, PACKAGES], [*lines, r"\end{document}"])


def _file(start: list[str], lines: list[str]) -> str:
    if any(r"\uavbenchchar" in line for line in lines):
        start = [*start, _CHARACTER_MACRO]
    return "\n".join([*start, *lines]) + "\n"


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _stacked(lines: Sequence[str], anchor: str, alignment: str = "c") -> str:
    inner = r"\\".join(lines)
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


def _row(row: Row, *, is_first: bool, is_tight: bool) -> list[str]:
    cells = []
    for index, cell in enumerate(row.cells):
        lines = _lines(cell, is_tight=is_tight)
        if isinstance(cell, NumberText):
            lines = [escape(line).replace("-", "$-$") for line in lines]
            lines[1:] = [rf"\scriptsize {line}" for line in lines[1:]]
            if cell.is_best:
                lines[0] = lines[0].replace(cell.value, rf"\textbf{{{cell.value}}}", 1)
        else:
            lines = [rf"\textit{{{escape(line)}}}" if row.quoted else escape(line) for line in lines]
        cells.append(_stacked(lines, "t", "c" if index else "l"))
    if row.starts_block and not is_first:
        return [r"\midrule", _line(cells)]
    return [_line(cells)]


def _lines(cell: str, *, is_tight: bool) -> list[str]:
    """In a tight table, each part of a cell has its own line."""
    if not isinstance(cell, NumberText):
        return textwrap.wrap(cell, 24, break_long_words=False, break_on_hyphens=False) if is_tight else [cell]
    if is_tight:
        gaps = r"(?<=[;)]) " if ";" in cell.detail else r"(?<=to) "
        return list(filter(None, [cell.value, cell.spread, *re.split(gaps, cell.detail)]))
    return list(filter(None, [f"{cell.value} {cell.spread}".strip(), cell.detail]))


def _width(table: Table) -> int:
    """In characters, before it is made tight."""
    rows = [[_lines(cell, is_tight=False) for cell in row.cells] for row in table.rows]
    columns = zip(map(_wrapped, table.headers), *rows, strict=True)
    return sum(2 + max((len(line) for cell in column for line in cell), default=0) for column in columns)
