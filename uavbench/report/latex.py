"""Tables as LaTeX with booktabs, and a document that shows them all."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from uavbench.progress import printable
from uavbench.report.table import CROSS, TICK, Number, Row, Table

PACKAGES = r"\usepackage[T1]{fontenc} \usepackage{amssymb,booktabs,graphicx,longtable}"
COLUMN_CHARACTERS = 60  # a table wider than this spans both columns of a two-column paper
PAGE_LINES = 50  # a table longer than this breaks across pages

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
# pdflatex stops at a character that no font has been set up for. Other engines take them all.
_CHARACTER_MACRO = (
    r"\providecommand{\uavbenchchar}[2]{\ifdefined\Umathchar#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else{[U+#2]}\fi\fi}"
)


def escape(text: str) -> str:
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
    label = re.sub(r"[^A-Za-z0-9.+-]", "-", name)
    caption = rf"\caption{{{escape(_caption(table))}}}\label{{tab:{label}}}"
    alignment = "l" * table.text_columns + "c" * (len(table.headers) - table.text_columns)
    head = [r"\toprule", *_groups(table), _line([_header(header) for header in table.headers]), r"\midrule"]
    body = [line for index, row in enumerate(table.rows) for line in _row(row, is_first=not index)]
    notes = [r"{\footnotesize\raggedright", *(rf"{escape(note)}\par" for note in table.notes), "}"]
    if (
        sum(1 + any(isinstance(c, Number) and bool(c.detail) for c in row.cells) for row in table.rows)
        > PAGE_LINES
    ):
        lines = [
            rf"{{\scriptsize\setlength{{\tabcolsep}}{{3pt}}\begin{{longtable}}{{{alignment}}}",
            rf"{caption}\\",
        ]
        lines += [
            *head,
            r"\endfirsthead",
            *head,
            r"\endhead",
            *body,
            r"\bottomrule",
            r"\end{longtable}}",
            *notes,
        ]
    else:
        kind = "table*" if _width(table) > COLUMN_CHARACTERS else "table"
        lines = [
            rf"\begin{{{kind}}}[tp]\centering\small\setlength{{\tabcolsep}}{{4pt}}",
            caption,
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *head,
            *body,
            r"\bottomrule",
            r"\end{tabular}}\par\smallskip",
            *notes,
            rf"\end{{{kind}}}",
        ]
    return _file([f"% Written by uavbench. Needs {PACKAGES}"], lines)


def to_document(sections: Sequence[tuple[str, Sequence[tuple[str, str]]]]) -> str:
    """Each section is a table's text, and its figures as captions and paths without a suffix."""
    lines = [r"\begin{document}"]
    for table, figures in sections:
        lines.append(table)
        for caption, path in figures:
            picture = (
                rf"\includegraphics[width=\linewidth,height=0.4\textheight,keepaspectratio]{{{path}.pdf}}"
            )
            lines.append(
                rf"\begin{{figure}}[htbp]\centering{picture}\caption{{{escape(caption)}}}\end{{figure}}"
            )
        lines.append(r"\clearpage")
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[a4paper,margin=15mm]{geometry}",
        r"\usepackage{lmodern}",
    ]
    return _file([*preamble, PACKAGES], [*lines, r"\end{document}"])


def _file(start: list[str], lines: list[str]) -> str:
    macro = [_CHARACTER_MACRO] * any(r"\uavbenchchar" in line for line in lines)
    return "\n".join([*start, *macro, *lines]) + "\n"


def _caption(table: Table) -> str:
    return f"{table.title.rstrip('.')}. {table.caption}".strip()


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _stacked(lines: Sequence[str], anchor: str) -> str:
    inner = r"\\".join(lines)
    return inner if len(lines) < 2 else rf"\begin{{tabular}}[{anchor}]{{@{{}}c@{{}}}}{inner}\end{{tabular}}"


def _wrapped(header: str) -> list[str]:
    return textwrap.wrap(header, 11, break_long_words=False)


def _header(header: str) -> str:
    return _stacked([escape(line) for line in _wrapped(header)], "b")


def _groups(table: Table) -> list[str]:
    cells, rules, start = [], [], 1
    for name, span in table.groups:
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escape(name)}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + span - 1}}}"] * bool(name)
        start += span
    return [_line(cells), "".join(rules)] if cells else []


def _row(row: Row, *, is_first: bool) -> list[str]:
    cells = [rf"\textit{{{escape(cell)}}}" if row.quoted and cell else _cell(cell) for cell in row.cells]
    return [*[r"\midrule"] * (row.starts_block and not is_first), _line(cells)]


def _cell(cell: str) -> str:
    if not isinstance(cell, Number):
        return escape(cell)
    value, spread, detail = (
        escape(part).replace("-", "$-$") for part in (cell.value, cell.spread, cell.detail)
    )
    main = " ".join(filter(None, [rf"\textbf{{{value}}}" if cell.is_best else value, spread]))
    return _stacked([main, *[rf"\scriptsize {detail}"] * bool(detail)], "t")


def _width(table: Table) -> int:
    def length(cell: str) -> int:
        return max(len(cell) - len(cell.detail), len(cell.detail)) if isinstance(cell, Number) else len(cell)

    columns = zip(table.headers, *(row.cells for row in table.rows), strict=True)
    return sum(2 + max(map(length, [*_wrapped(header), *cells, ""])) for header, *cells in columns)
