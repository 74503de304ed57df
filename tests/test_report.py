import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, edit, rewrite
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image
from rich.console import Console

from uavbench.report.formats.markdown import to_markdown
from uavbench.report.formats.terminal import show
from uavbench.report.table import Row, Table


def test_means_spreads_differences_and_seed_counts(project, cli):
    edit("suite.yaml", "recipes:", "seeds: [0, 1, 2]\nrecipes:")
    edit("suite.yaml", "ap50, ap,", "ap50, ap_large,")
    cli("run", "suite.yaml", "--seed", 0, "--seed", 1)
    rewrite(
        project,
        "evaluation-*",
        lambda c, width, seed: c["scores"]["coco"].update(ap50=width / 40 + seed / 10),
    )
    report = cli("report", "suite.yaml")
    assert report.row("narrow")[1:4] == ["8", "25.0 ± 7.1", "\N{EN DASH}"]
    assert report.row("Wide one")[2].startswith("45.0 ± 7.1 (+20.0; ")
    assert report.row("Wide one")[-1] == "2 of 3"


def test_a_quoted_figure_has_its_own_row_and_fills_no_cell(project, cli):
    quotes = (
        "[{variant: wide, source: 'A paper, Table 5', values: {ap50: 29.60}}, "
        "{label: X, source: B, values: {ap: 1}}]"
    )
    edit("suite.yaml", "baseline: narrow", f"reported: {quotes}")
    report = cli("report", "suite.yaml", "--out", "paper")
    assert report.row("Wide one")[2] == "missing"
    assert report.row("*Wide one (quoted, 1)*")[1:3] == ["*16*", "*29.60*"]
    assert report.row("*X (quoted, 2)*")[3] == "*1*"
    assert "Quoted, 1: A paper, Table 5. Not measured here." in (project / "paper/main.md").read_text()


def test_one_column_never_mixes_hardware(project, cli):
    cli("run", "suite.yaml")
    rewrite(
        project, "profile-*", lambda c, width, _: c["timing"]["environment"].update(hardware=f"Chip {width}")
    )
    report = cli("report", "suite.yaml")
    assert [report.row("narrow")[-1] == "missing", report.row("Wide one")[-1] == "missing"] == [True, False]
    assert "Chip 16" in report.out


def test_no_difference_is_drawn_across_copies_of_the_data(project, cli, home):
    cli("run", "suite.yaml")
    shutil.rmtree(home)
    rewrite(
        project,
        "evaluation-*",
        lambda c, width, _: c.update(data=str(width), partial_data="test has 1 of 9 images"),
    )
    report = cli("report", "suite.yaml")
    assert "(" not in report.row("Wide one")[2]
    assert "not comparable" in report.out
    assert "Made from a partial or altered copy of tiny: test has 1 of 9 images" in report.out


def test_unequal_recipes_are_spelled_out(project, cli):
    edit("suite.yaml", "  brief: {", "  brief: &brief {")
    edit("suite.yaml", "variants:", "  other: {<<: *brief, epochs: 9, clip_norm: 1}\nvariants:")
    edit("suite.yaml", "16}, recipe: brief", "16}, recipe: other")
    assert re.search(
        r"(?s)clip_norm \(1.0 instead of 10.0.*Wide one: trained .* for 9 epochs",
        cli("report", "suite.yaml").out,
    )


@given(st.text("ab1 |_*`[]()<>&#!\\~$=+-.:/%\n", min_size=1, max_size=12).filter(str.strip))
def test_users_text_stays_text_in_markdown(text):
    table = Table(text, [text], [Row([text]), Row([text], quoted=True)], notes=[text])
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(to_markdown(table))
    parts = [child for token in tokens if token.type == "inline" for child in token.children if child.content]
    assert [(part.type, part.content) for part in parts] == [("text", text.replace("\n", " ").strip())] * 5


def test_users_text_stays_text_on_a_terminal():
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=80)
    show(Table("T", ["[/x]"], [Row(["[red]a :smile: \x1b[2J"])]), console)
    assert "[red]a :smile:  [2J" in console.file.getvalue()


def test_tables_print_whatever_the_locale(project):
    edit("suite.yaml", "Wide one", "Zo\N{LATIN SMALL LETTER E WITH DIAERESIS}")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "uavbench", "report", "suite.yaml"]
    printed = subprocess.run(command, env=ascii_only, capture_output=True, check=True).stdout
    assert "Zo\N{LATIN SMALL LETTER E WITH DIAERESIS}" in printed.decode()


@pytest.mark.parametrize(
    "suite", [path.name for path in (ROOT / "results/tables").glob("*/") if "smoke" not in path.name]
)
def test_committed_reports_are_rebuilt_from_the_committed_records_without_torch(tmp_path, suite):
    def content(folder):
        """Of a figure, the digest of what it shows: its pixels depend on matplotlib's version."""
        read = {".md": Path.read_bytes, ".png": lambda path: Image.open(path).info["uavbench"]}
        return {
            path.relative_to(folder): read.get(path.suffix, Path.exists)(path) for path in folder.rglob("*.*")
        }

    script = "import sys; sys.modules['torch'] = None; from uavbench.cli.main import main; main()"
    arguments = ["report", suite, "--results", ROOT / "results", "--out", tmp_path / "out"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True)
    assert content(tmp_path / "out") == content(ROOT / "results/tables" / suite)
