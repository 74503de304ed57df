"""Charts as PNG and PDF. Line, marker and hatch tell series apart, so colour is never needed."""

import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from uavbench.report.figures.charts import MAX_NAME_LENGTH, STAMP, WIDEST_COLUMN, Matrix, Panel, Plot, Series
from uavbench.report.figures.fonts import font_families
from uavbench.util.progress import printable

# The palette of Okabe and Ito, which readers with any colour vision can tell apart.
_COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
_DASHES = ((), (5, 2), (1, 1.2), (6, 1.5, 1, 1.5), (2.5, 1.2), (9, 2), (4, 1, 1, 1, 1, 1), (1, 3))
_MARKERS = "os^DvP<p>h*d"
_FILLS = (("#0072b2", ""), ("#e69f00", "////"), ("#ffffff", "...."))
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "text.parse_math": False,  # users' dollar signs are text
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e2e2e2",
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "legend.handlelength": 3.5,
}
_NARROW_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "lines.markersize": 4.5,
    "legend.fontsize": 7,
    "legend.handlelength": 3,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 1.2,
}
_PANEL_WIDTH = 1.5  # inches, at least


def render(content: Plot | Matrix, stamp: str) -> dict[str, bytes]:
    """Draw a chart, and return the contents of its files by their suffixes."""
    style: Any = _STYLE | {"font.family": font_families()}
    if content.room <= WIDEST_COLUMN:
        style |= _NARROW_STYLE
    with matplotlib.style.context(style, after_reset=True):
        figure = _matrix(content) if isinstance(content, Matrix) else _plot(content)
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=200, metadata={STAMP: stamp})
        figure.set_layout_engine("none")  # it is laid out now, which takes half of the time
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}


def _short(text: str, length: int = 48) -> str:
    text = printable(text)
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}\N{HORIZONTAL ELLIPSIS}{text[-length // 2 + 1 :]}"


def _plot(plot: Plot) -> Figure:
    count, kind = len(plot.panels), plot.panels[0].kind
    is_narrow = plot.width <= WIDEST_COLUMN
    # The names beside bars take as much room as the bars do.
    columns = max(1, min(count, 4, int(plot.width / (2 * _PANEL_WIDTH if kind == "bars" else _PANEL_WIDTH))))
    rows = math.ceil(count / columns)
    line_length = int(plot.width * (16.5 if is_narrow else 13))  # in the legend's characters
    labels = [_short(label, min(48, line_length - 8)) for label in plot.legend]
    legend_columns = max(1, min(len(labels), line_length // (max(map(len, labels)) + 10)))
    if kind == "bars":
        bars = len(plot.panels[0].categories)
        height = max(1.5, 0.5 + 0.14 * bars) if is_narrow else max(2.4, 0.6 + 0.24 * bars)
    elif count > 2:
        height = 1.4 if is_narrow else 1.7
    else:
        height = 1.8 if is_narrow else 2.8
    legend_height = (0.135 if is_narrow else 0.2) * math.ceil(len(labels) / legend_columns)
    figure = Figure((plot.width, rows * height + legend_height + 0.2), layout="constrained")
    for index, panel in enumerate(plot.panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        if kind == "bars":
            _bars(axes, panel)
        else:
            _curves(axes, panel, len(labels))
        axes.set_title(_short(panel.title, 22))
        if count < 3 or index + columns >= count:
            axes.set_xlabel(panel.x_label)
        if count < 3 or not index % columns:
            axes.set_ylabel(panel.y_label)
    handles: list[Artist] = [
        Patch(**_fill(style)) if kind == "bars" else Line2D([], [], **_line(style, kind))
        for style in range(len(labels))
    ]
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns)
    return figure


def _line(style: int, kind: str) -> dict[str, Any]:
    colour = _COLOURS[style % len(_COLOURS)]
    return {
        "color": colour,
        "linestyle": (0, _DASHES[style % len(_DASHES)]) if kind == "lines" else "none",
        "linewidth": 1.2,
        "marker": _MARKERS[style % len(_MARKERS)],
        "markersize": matplotlib.rcParams["lines.markersize"] * (2 / 3 if kind == "lines" else 1),
        "markerfacecolor": colour if style < len(_MARKERS) else "none",
    }


def _fill(style: int) -> dict[str, Any]:
    colour, hatch = _FILLS[style]
    return {"facecolor": colour, "hatch": hatch, "edgecolor": "black", "linewidth": 0.5}


def _curves(axes: Axes, panel: Panel, styles: int) -> None:
    for series in panel.series:
        look = _line(series.style, panel.kind)
        if panel.kind == "lines":
            step = max(1, len(series.x) // 6)  # few markers, and each series' in other places
            axes.plot(series.x, series.y, markevery=(step * series.style // styles, step), **look)
            _mark_divergence(axes, series, look["color"])
        else:
            gap = min(0.12, 0.7 / styles) if panel.kind == "steps" else 0
            aside = (series.style - (styles - 1) / 2) * gap
            spread = series.spread if any(series.spread or ()) else None
            axes.errorbar(np.add(series.x, aside), series.y, spread, capsize=2, elinewidth=0.8, **look)
    xs, ys = ([value for series in panel.series for value in getattr(series, name)] for name in "xy")
    if panel.limits:
        axes.set(xlim=panel.limits, ylim=panel.limits)
    elif panel.kind == "lines":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        if "loss" in panel.y_label and _is_wide(ys):
            axes.set_yscale("log")
            _plain_numbers(axes.yaxis)
    elif panel.kind == "steps":
        axes.set_xticks(range(len(panel.categories)), panel.categories)
        axes.tick_params(axis="x", length=0)
        for place in range(1, len(panel.categories)):
            axes.axvline(place - 0.5, color="#999999", linewidth=0.6)
        axes.set(xlim=(-0.5, len(panel.categories) - 0.5), ylim=(0, max(1, 1.05 * axes.get_ylim()[1])))
    else:
        if _is_wide(xs):
            axes.set_xscale("log")
            _plain_numbers(axes.xaxis)
        else:
            axes.locator_params(axis="x", nbins=5)
        axes.margins(0.15)
    if "%" in panel.y_label:
        axes.set_ylim(max(0, axes.get_ylim()[0]), min(101, axes.get_ylim()[1]))
    axes.grid(axis="y" if panel.kind == "steps" else "both")


def _is_wide(values: Sequence[float]) -> bool:
    return bool(values) and 0 < 20 * min(values) < max(values)


def _plain_numbers(axis: Any) -> None:
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def _mark_divergence(axes: Axes, series: Series, colour: str) -> None:
    if series.diverges_at is not None:
        axes.axvline(series.diverges_at, color=colour, linewidth=0.7, linestyle=":")
        on_top = axes.get_xaxis_transform()
        axes.plot([series.diverges_at], [1], "X", color=colour, markersize=9, transform=on_top, clip_on=False)


def _bars(axes: Axes, panel: Panel) -> None:
    start = np.zeros(len(panel.categories))
    for series in panel.series:
        bars = axes.barh(series.x, series.y, left=start, **_fill(series.style))
        start = start + series.y
    axes.bar_label(bars, [f"{total:,.0f}" for total in start], padding=2, fontsize=7.5)
    axes.set_yticks(range(len(start)), [_short(name, MAX_NAME_LENGTH) for name in panel.categories])
    axes.set(xlim=(0, 1.25 * max(1, start.max())), ylim=(len(start) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))


def _matrix(matrix: Matrix) -> Figure:
    counts, names = np.array(matrix.counts), [_short(name, MAX_NAME_LENGTH) for name in matrix.names]
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)
    is_ample = matrix.ample_width <= matrix.room
    figure = Figure((matrix.width, matrix.width - (0.7 if is_ample else 0.25)), layout="compressed")
    axes = figure.add_subplot()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    if is_ample:
        figure.colorbar(image, shrink=0.8, label="Percent of the row")
    for row, column in np.argwhere(counts):
        share = shares[row, column]
        text, colour = f"{share:.0f}" if share >= 1 else "<1", "white" if share > 55 else "black"
        size = 7.5 if is_ample else 6.5
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=size, in_layout=False)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Detected as" if is_ample else "Detected as (% of the row)", ylabel="True class")
    if not is_ample:
        axes.tick_params(labelsize=7)
    axes.spines[:].set_visible(True)
    return figure
