"""A whole report as one HTML page that loads nothing and runs nothing."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from uavbench.report.table import Table


def to_html(title: str, sections: Sequence[tuple[Table, Sequence[tuple[str, bytes]]]]) -> str:
    """Return the page. Each table comes with its figures, as captions and PNG files."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template("page.html").render(title=title, sections=sections)
