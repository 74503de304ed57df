"""A suite's tables and figures as files, from stored records alone."""

import io
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock
from PIL.PngImagePlugin import PngImageFile

from uavbench.experiment.grid import Grid
from uavbench.experiment.snapshot import Snapshot
from uavbench.report.charts import STAMP, Chart
from uavbench.report.comparison import Comparison
from uavbench.report.datasets import statistics_table
from uavbench.report.figures import charts_of
from uavbench.report.folder import Filled, ReportFile, ReportFolder
from uavbench.report.formats.csv import to_csv
from uavbench.report.formats.latex import to_document, to_latex
from uavbench.report.formats.markdown import to_markdown
from uavbench.report.measurements import Measurements
from uavbench.report.settings import settings_table
from uavbench.report.table import Table
from uavbench.store.layout import tables_folder
from uavbench.util.files import file_digest, value_digest
from uavbench.util.progress import say

_FORMATS = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".html": "html"}


@dataclass(frozen=True)
class Section:
    name: str
    table: Table
    charts: dict[str, Chart]  # by their paths from the report's folder, without a suffix
    sources: Filled  # the runs or datasets that the charts are drawn from

    @property
    def figures(self) -> list[tuple[str, str]]:
        """Captions and paths."""
        return [(chart.caption, path) for path, chart in self.charts.items()]


def write_report(
    grid: Grid, formats: Sequence[str], out: Path | None = None, *, figures: bool = True
) -> tuple[list[Table], list[Path]]:
    """Write the tables and figures, and return the tables and the paths of their files."""
    sections = _sections(grid, figures=figures)
    if out:
        folder = ReportFolder(out)
        files, texts = _contents(grid, sections, formats, folder)
        folder.update_or_refuse(files, _old_figures(sections, folder) if figures else {})
    else:
        path = tables_folder(grid.results, grid.suite.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / ".lock"):  # commands that share a suite's runs end at the same time
            folder = ReportFolder(path)
            if figures:  # a format that was written here earlier must not go on showing old results
                earlier = {Path(name).suffix for name in folder.written if folder.own_content(name)}
                formats = [*formats, *(kind for suffix, kind in _FORMATS.items() if suffix in earlier)]
            files, texts = _contents(grid, sections, formats, folder)
            folder.update_keeping_earlier(files, _old_figures(sections, folder) if figures else {})
    return [section.table for section in sections], [folder.path / name for name in texts]


def _sections(grid: Grid, *, figures: bool) -> list[Section]:
    # One snapshot, so that all tables show one moment of a suite that is still running.
    snapshot = Snapshot(grid)
    sections = []
    for name, spec in grid.suite.tables.items():
        measured = Measurements(snapshot, spec)
        table = build_table(measured, name)
        charts = charts_of(measured) if figures else ()
        paths = {f"{_figure_folder(name)}/{_slug(chart.name)}": chart for chart in charts}
        sections.append(Section(name, table, paths, measured.scored_rows() or table.filled))
    states = [snapshot.state(run) for run in grid.runs()]
    if states and all(state.status == "missing" and not state.profiles for state in states):
        say(f"{grid.results} holds no record of these runs; check --results, --set and --seed", "yellow")
    undrawable = {
        name: None for own in sections for chart in own.charts.values() for name in chart.undrawable
    }
    if undrawable:
        say(
            f"No font was found for {', '.join(undrawable)}, so the figures show a number in its place. "
            "For Chinese, Japanese or Korean, install Noto Sans CJK and delete matplotlib's cache folder",
            "yellow",
        )
    return sections


def build_table(measured: Measurements, name: str) -> Table:
    """Make the table that the suite asks for under this name."""
    if measured.spec.kind == "settings":
        return settings_table(measured, name)
    if measured.spec.kind != "dataset":
        return Comparison(measured).table(name)
    table = statistics_table(measured.grid, name)
    counted = {row["dataset"] for row in table.data}
    datasets = (measured.grid.cards[dataset].name for dataset in measured.spec.datasets)
    return replace(table, filled={dataset: dataset in counted for dataset in datasets})


def _contents(
    grid: Grid, sections: list[Section], formats: Sequence[str], folder: ReportFolder
) -> tuple[dict[str, ReportFile], list[str]]:
    """Every file of the report by its name, and the names of those that are not figures."""
    pictures = _pictures(sections, folder)
    texts: dict[str, ReportFile] = {}
    for kind in dict.fromkeys(formats):
        texts |= _texts(kind, grid.suite.name, sections, pictures)
    return pictures | texts, list(texts)


def _texts(
    kind: str, title: str, sections: list[Section], pictures: dict[str, ReportFile]
) -> dict[str, ReportFile]:
    def file(text: str, section: Section) -> ReportFile:
        return ReportFile(text.encode(), section.table.filled)

    if kind == "markdown":
        return {f"{own.name}.md": file(to_markdown(own.table, own.figures), own) for own in sections}
    if kind == "csv":
        return {f"{own.name}.csv": file(to_csv(own.table), own) for own in sections}
    # In one document, a figure that several tables share is shown once.
    seen: dict[str, str] = {}
    firsts = [
        [
            (chart.caption, path)
            for path, chart in own.charts.items()
            if seen.setdefault(repr(chart), path) == path
        ]
        for own in sections
    ]
    filled = {f"{own.name}: {place}": has for own in sections for place, has in own.table.filled.items()}
    if kind == "html":
        from uavbench.report.formats.html import to_html

        shown = [[(text, pictures[f"{path}.png"].content) for text, path in own] for own in firsts]
        page = to_html(title, list(zip((own.table for own in sections), shown, strict=True)))
        return {"report.html": ReportFile(page.encode(), filled)}
    tables = [to_latex(own.table, own.name) for own in sections]
    files = {f"{own.name}.tex": file(text, own) for own, text in zip(sections, tables, strict=True)}
    names = (f"report{'-all' * count}.tex" for count in itertools.count())
    whole = next(name for name in names if name not in map(str.casefold, files))
    return files | {whole: ReportFile(to_document(list(zip(tables, firsts, strict=True))).encode(), filled)}


def _pictures(sections: list[Section], folder: ReportFolder) -> dict[str, ReportFile]:
    """The figures' files. Only those are drawn that the folder does not hold already."""
    look = file_digest(Path(__file__).with_name("drawing.py"))
    drawn: dict[str, dict[str, bytes]] = {}
    files = {}
    for section in sections:
        for path, chart in section.charts.items():
            stamp = value_digest([repr(chart.content), look])
            kept = {suffix: folder.own_content(f"{path}.{suffix}") for suffix in ("pdf", "png")}
            if all(kept.values()) and _stamp(kept["png"]) == stamp:
                contents = kept
            else:
                from uavbench.report.drawing import render  # matplotlib is slow to import

                contents = drawn[stamp] = drawn.get(stamp) or render(chart.content, stamp)
            for suffix, content in contents.items():
                files[f"{path}.{suffix}"] = ReportFile(content, section.sources)
    return files


def _old_figures(sections: list[Section], folder: ReportFolder) -> dict[str, Filled]:
    """The figures that we once drew for these tables and draw no longer, each with its table's sources."""
    found = {}
    for section in sections:
        for file in sorted((folder.path / _figure_folder(section.name)).glob("*.p[dn][fg]")):
            path, png = f"{_figure_folder(section.name)}/{file.stem}", file.with_suffix(".png")
            name = path + file.suffix
            if path not in section.charts and (
                name in folder.written or (png.is_file() and _stamp(png.read_bytes()))
            ):
                found[name] = section.sources
    return found


def _stamp(png: bytes) -> str | None:
    with suppress(OSError, SyntaxError), PngImageFile(io.BytesIO(png)) as image:  # it may be no PNG file
        return image.info.get(STAMP)
    return None


def _figure_folder(table: str) -> str:
    return f"figures/{_slug(table)}"


def _slug(name: str) -> str:
    """A file name that suits LaTeX and every file system, and that no other name has."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:80]
    return plain if plain == name else f"{plain}-{value_digest(name)[:6]}"
