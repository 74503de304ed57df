"""A suite's tables and figures as files, from stored records alone."""

import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock
from PIL.PngImagePlugin import PngImageFile

from uavbench.experiment.grid import Grid
from uavbench.experiment.snapshot import Snapshot
from uavbench.report.compact import compact
from uavbench.report.comparison import Comparison
from uavbench.report.datasets import statistics_table
from uavbench.report.figures.build import charts_of
from uavbench.report.figures.charts import STAMP, Chart
from uavbench.report.folder import Filled, ReportFile, ReportFolder
from uavbench.report.formats.csv import to_csv
from uavbench.report.formats.latex import to_document, to_figure, to_latex
from uavbench.report.formats.markdown import figure_links, to_markdown
from uavbench.report.look import DEFAULT_LOOK, Look
from uavbench.report.measurements import Measurements
from uavbench.report.repeats import Repeat, find_repeat, without_repeat
from uavbench.report.robustness import Robustness
from uavbench.report.settings import settings_table
from uavbench.report.table import Table
from uavbench.store.layout import tables_folder
from uavbench.util.files import file_digest, value_digest
from uavbench.util.progress import say

_FORMATS = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".html": "html"}


@dataclass(frozen=True)
class Section:
    """A table with its figures."""

    name: str
    table: Table
    charts: dict[str, Chart]  # by their paths from the report's folder, without a suffix
    sources: Filled  # the runs or datasets that the charts are drawn from
    repeat: Repeat | None

    @property
    def table_in_sequence(self) -> Table:
        """The table as it is shown after those of the earlier sections."""
        return without_repeat(self.table, self.repeat)


def write_report(
    grid: Grid,
    formats: Sequence[str],
    out: Path | None = None,
    *,
    figures: bool = True,
    look: Look = DEFAULT_LOOK,
) -> tuple[list[Table], list[Path]]:
    """Write the tables and figures, and return the tables and the paths of their files."""
    sections = _sections(grid, look, figures=figures)
    path = out or tables_folder(grid.results, grid.suite.name + look.folder_suffix)
    # Commands that share a suite's runs end at the same time.
    with nullcontext() if out else FileLock(path.parent / ".lock"):
        folder = ReportFolder(path)
        if figures and not out:  # a format that was written here earlier must not go on showing old results
            earlier = {Path(name).suffix for name in folder.written if folder.is_unedited(name)}
            formats = [*formats, *(kind for suffix, kind in _FORMATS.items() if suffix in earlier)]
        pictures, texts = _pictures(sections, folder), {}
        for kind in dict.fromkeys(formats):
            texts.update(_texts(kind, grid.suite.name, sections, pictures))
        folder.update(pictures | texts, _old_figures(sections, folder) if figures else {}, may_move=not out)
    paths = [path / name for name in texts if not name.startswith("figures/")]
    return [section.table_in_sequence for section in sections], paths


def _sections(grid: Grid, look: Look, *, figures: bool) -> list[Section]:
    # One snapshot, so that all tables show one moment of a suite that is still running.
    snapshot = Snapshot(grid)
    sections: list[Section] = []
    for name, spec in grid.suite.tables.items():
        measured = Measurements(snapshot, spec)
        table = build_table(measured, name)
        if look.is_compact:
            table = compact(table)
        charts = {}
        for chart in charts_of(measured) if figures else ():
            content = replace(chart.content, room=look.figure_width)
            charts[f"{_figure_folder(name)}/{_slug(chart.name)}"] = replace(chart, content=content)
        repeat = find_repeat(table, {earlier.name: earlier.table for earlier in sections})
        sections.append(Section(name, table, charts, measured.scored_rows() or table.filled, repeat))
    states = [snapshot.state(run) for run in grid.runs()]
    if states and all(state.status == "missing" and not state.profiles for state in states):
        say(f"{grid.results} holds no record of these runs; check --results, --set and --seed", "yellow")
    names = (name for section in sections for chart in section.charts.values() for name in chart.undrawable)
    if undrawable := ", ".join(dict.fromkeys(names)):
        say(
            f"No font was found for {undrawable}, so the figures show a number in its place. "
            "For Chinese, Japanese or Korean, install Noto Sans CJK and delete matplotlib's cache folder",
            "yellow",
        )
    return sections


def build_table(measured: Measurements, name: str) -> Table:
    """Make the table that the suite asks for under this name."""
    if measured.spec.kind == "settings":
        return settings_table(measured, name)
    if measured.spec.kind == "dataset":
        return statistics_table(measured.grid, name)
    if measured.spec.conditions:
        return Robustness(measured).table(name)
    return Comparison(measured).table(name)


def _texts(
    kind: str, title: str, sections: list[Section], pictures: dict[str, ReportFile]
) -> dict[str, ReportFile]:
    """Make the files of one format: one for each table, one for the whole report, or both."""
    files: dict[str, ReportFile] = {}
    for section in sections:
        table, name = section.table, section.name
        if kind == "markdown":
            links = "".join(figure_links(chart.caption, path) for path, chart in section.charts.items())
            files[f"{name}.md"] = ReportFile((to_markdown(table) + links).encode(), table.filled)
        elif kind == "csv":
            files[f"{name}.csv"] = ReportFile(to_csv(table).encode(), table.filled)
        elif kind == "latex":
            files[f"{name}.tex"] = ReportFile(to_latex(table, name, section.repeat).encode(), table.filled)
    filled = {f"{own.name}: {place}": has for own in sections for place, has in own.table.filled.items()}
    if kind == "html":
        from uavbench.report.formats.html import to_html  # jinja2 is slow to import

        shown = [
            [(chart.caption, pictures[f"{path}.png"].content) for path, chart in charts.items()]
            for charts in _once(sections)
        ]
        page = to_html(title, list(zip((own.table_in_sequence for own in sections), shown, strict=True)))
        files["report.html"] = ReportFile(page.encode(), filled)
    elif kind == "latex":
        tables, name = [file.content.decode() for file in files.values()], "report"
        while f"{name}.tex" in map(str.casefold, files):
            name += "-all"
        document = to_document(list(zip(tables, _once(sections), strict=True)))
        files[f"{name}.tex"] = ReportFile(document.encode(), filled)
        for section in sections:
            for path, chart in section.charts.items():
                files[f"{path}.tex"] = ReportFile(to_figure(chart, path).encode(), section.sources)
    return files


def _once(sections: list[Section]) -> Iterator[dict[str, Chart]]:
    """Yield each section's charts by their paths, without those of an earlier section."""
    seen: set[str] = set()
    for section in sections:
        yield {path: chart for path, chart in section.charts.items() if repr(chart) not in seen}
        seen.update(map(repr, section.charts.values()))


def _pictures(sections: list[Section], folder: ReportFolder) -> dict[str, ReportFile]:
    """Make the figures' files. Only those are drawn that the folder does not hold already."""
    code = file_digest(Path(__file__).parent / "figures" / "drawing.py")
    drawn: dict[str, dict[str, bytes]] = {}
    files = {}
    for section in sections:
        for path, chart in section.charts.items():
            stamp = value_digest([repr(chart.content), code])
            kept = {suffix: folder.path / f"{path}.{suffix}" for suffix in ("pdf", "png")}
            is_ours = all(folder.is_unedited(f"{path}.{suffix}") for suffix in kept)
            if is_ours and _stamp(kept["png"]) == stamp:
                contents = {suffix: file.read_bytes() for suffix, file in kept.items()}
            else:
                from uavbench.report.figures.drawing import render  # matplotlib is slow to import

                contents = drawn[stamp] = drawn.get(stamp) or render(chart.content, stamp)
            for suffix, content in contents.items():
                files[f"{path}.{suffix}"] = ReportFile(content, section.sources)
    return files


def _old_figures(sections: list[Section], folder: ReportFolder) -> dict[str, Filled]:
    """Find the figures that we once drew for these tables and draw no longer, with their tables' sources."""
    found = {}
    for section in sections:
        for file in sorted((folder.path / _figure_folder(section.name)).glob("*.*")):
            if file.suffix not in (".pdf", ".png", ".tex"):
                continue
            path = f"{_figure_folder(section.name)}/{file.stem}"
            is_ours = path + file.suffix in folder.written or _stamp(file.with_suffix(".png"))
            if is_ours and path not in section.charts:
                found[path + file.suffix] = section.sources
    return found


def _stamp(png: Path) -> str | None:
    with suppress(OSError, SyntaxError), PngImageFile(png) as image:  # it may be missing, or no PNG file
        return image.info.get(STAMP)
    return None


def _figure_folder(table: str) -> str:
    return f"figures/{_slug(table)}"


def _slug(name: str) -> str:
    """A file name that suits LaTeX and every file system, and that no other name has."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:80]
    return plain if plain == name else f"{plain}-{value_digest(name)[:6]}"
