"""The fonts of the figures, and what a figure shows in place of a name that they cannot draw."""

import functools
from collections.abc import Mapping
from dataclasses import replace

from uavbench.report.figures.charts import Chart, Matrix, Plot
from uavbench.util.progress import printable

FALLBACK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Arial Unicode MS",
)


def font_families() -> tuple[str, ...]:
    """Return the installed fonts that figures use. A character comes from the first that has it."""
    from matplotlib.font_manager import fontManager  # slow to import

    installed = set(fontManager.get_font_names())
    return "DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed)


def legible(chart: Chart, stand_ins: Mapping[str, str]) -> Chart:
    """Return the chart with a stand-in for each name that no font can draw. Its caption gives the key."""
    used: dict[str, str] = {}

    def shown(name: str) -> str:
        if name.isascii() or name not in stand_ins or _can_draw(name, font_families()):
            return name
        return used.setdefault(name, stand_ins[name])

    content: Matrix | Plot
    if isinstance(chart.content, Matrix):
        content = replace(chart.content, names=[*map(shown, chart.content.names)])
    else:
        panels = [
            replace(panel, title=shown(panel.title), categories=[*map(shown, panel.categories)])
            for panel in chart.content.panels
        ]
        content = Plot([*map(shown, chart.content.legend)], panels)
    if not used:
        return chart
    key = ", ".join(f"{stand_in} is {name}" for name, stand_in in used.items())
    return Chart(chart.name, f"{chart.caption} Here, {key}.", content, list(used))


@functools.cache
def _can_draw(text: str, families: tuple[str, ...]) -> bool:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    fonts = [get_font(findfont(FontProperties(family=[name]))) for name in families]
    return all(any(font.get_char_index(ord(char)) for font in fonts) for char in printable(text))
