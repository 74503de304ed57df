"""A suite's tables and figures as files, from stored records alone."""

import itertools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL.PngImagePlugin import PngImageFile

from uavbench.errors import InputError
from uavbench.files import atomic_write, file_digest, value_digest, write_text
from uavbench.grid import Grid, Run, RunState
from uavbench.progress import say
from uavbench.report.charts import STAMP, Chart
from uavbench.report.comparison import Comparison
from uavbench.report.datasets import statistics_table
from uavbench.report.figures import charts_of
from uavbench.report.latex import to_document, to_latex
from uavbench.report.markdown import to_markdown
from uavbench.report.measurements import Measurements
from uavbench.report.settings import settings_table
from uavbench.report.spreadsheet import to_csv
from uavbench.report.table import Table
from uavbench.store import tables_folder

_OUR_START = re.compile(
    rb'## |% Written by uavbench|<!doctype html><!-- uavbench|"variant","dataset"|"dataset","split"|\s*$'
)


@dataclass(frozen=True)
class Section:
    name: str
    table: Table
    figures: list[tuple[str, str]]  # captions, and paths from the report's folder without a suffix


def write_report(
    grid: Grid, formats: Sequence[str], out: Path | None = None, *, figures: bool = True
) -> tuple[list[Table], list[Path]]:
    folder = out or tables_folder(grid.results, grid.suite.name)
    states: dict[str, RunState] = {}
    drawn: dict[str, dict[str, bytes]] = {}

    def state_of(run: Run) -> RunState:
        """Read once, so that all tables show one moment of a suite that is still running."""
        if run.store.key not in states:
            states[run.store.key] = grid.state(run)
        return states[run.store.key]

    def texts() -> dict[Path, str]:
        parts = (_files(kind, grid.suite.name, sections, folder) for kind in formats)
        return {folder / name: text for part in parts for name, text in part.items()}

    measured = {name: Measurements(grid, spec, state_of) for name, spec in grid.suite.tables.items()}
    sections = [Section(name, _table(own, name), []) for name, own in measured.items()]
    is_empty = bool(states) and all(s.status == "missing" and not s.profiles for s in states.values())
    if is_empty:
        say(f"{grid.results} holds no record of these runs; check --results, --set and --seed", "yellow")
    for path, text in texts().items():
        _require_replaceable(path, text if out and is_empty else None)
    for section in sections if figures else ():
        charts = charts_of(measured[section.name])
        section.figures.extend(_write_figures(charts, folder, f"figures/{_slug(section.name)}", drawn))
    files = texts()
    for path, text in files.items():
        write_text(path, text)
    return [section.table for section in sections], list(files)


def _require_replaceable(path: Path, only_as: str | None) -> None:
    """`only_as` is the text of a report without results, which must not replace one that has some."""
    if path.exists():
        content = path.read_bytes()
        if not _OUR_START.match(content):
            raise InputError(f"{path}: is not uavbench's, so it is left alone; move it, or use another --out")
        if only_as is not None and content != only_as.encode():
            raise InputError(
                f"{path}: would be replaced by a table without results; delete it if that is meant"
            )


def _table(measured: Measurements, name: str) -> Table:
    if measured.spec.kind == "dataset":
        return statistics_table(measured.grid, name)
    return (
        settings_table(measured, name)
        if measured.spec.kind == "settings"
        else Comparison(measured).table(name)
    )


def _files(kind: str, title: str, sections: list[Section], folder: Path) -> dict[str, str]:
    if kind == "markdown":
        return {f"{own.name}.md": to_markdown(own.table, own.figures) for own in sections}
    if kind == "csv":
        return {f"{own.name}.csv": to_csv(own.table) for own in sections}
    # In one document, a figure that several tables share is shown once.
    seen: dict[tuple[str, str], str] = {}
    firsts = [
        [
            (text, path)
            for text, path in own.figures
            if seen.setdefault((text, _stamp(folder / f"{path}.png") or ""), path) == path
        ]
        for own in sections
    ]
    if kind == "html":
        from uavbench.report.page import to_html

        pictures = [[(text, (folder / f"{path}.png").read_bytes()) for text, path in own] for own in firsts]
        return {
            "report.html": to_html(title, list(zip((own.table for own in sections), pictures, strict=True)))
        }
    files = {f"{own.name}.tex": to_latex(own.table, own.name) for own in sections}
    names = (f"report{'-all' * count}.tex" for count in itertools.count())
    whole = next(name for name in names if name not in map(str.casefold, files))
    return files | {whole: to_document(list(zip(files.values(), firsts, strict=True)))}


def _write_figures(
    charts: Iterable[Chart], folder: Path, own: str, drawn: dict[str, dict[str, bytes]]
) -> list[tuple[str, str]]:
    """Draws those that have changed, and removes earlier ones of ours that the records no longer bear out."""
    figures, look = [], file_digest(Path(__file__).with_name("drawing.py"))
    for chart in charts:
        path, stamp = f"{own}/{_slug(chart.name)}", value_digest([repr(chart.content), look])
        if _stamp(folder / f"{path}.png") != stamp or not (folder / f"{path}.pdf").is_file():
            from uavbench.report.drawing import render  # matplotlib is slow to import

            drawn[stamp] = drawn.get(stamp) or render(chart.content, stamp)
            for suffix, content in drawn[stamp].items():
                with atomic_write(folder / f"{path}.{suffix}") as file:
                    file.write(content)
        figures.append((chart.caption, path))
    for png in set((folder / own).glob("*.png")) - {folder / f"{path}.png" for _, path in figures}:
        if _stamp(png):
            png.with_suffix(".pdf").unlink(missing_ok=True)
            png.unlink(missing_ok=True)
    return figures


def _stamp(png: Path) -> str | None:
    with suppress(OSError, SyntaxError), PngImageFile(png) as image:  # the latter for what is no PNG file
        return image.info.get(STAMP)
    return None


def _slug(name: str) -> str:
    """A file name that suits LaTeX and every file system, and that no other name has."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:80]
    return plain if plain == name else f"{plain}-{value_digest(name)[:6]}"
