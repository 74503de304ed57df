"""A report never costs the user an edit, a file or a result."""

import io
import shutil
from pathlib import Path

import pytest
from conftest import edit, write
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from uavbench.report.figures.charts import STAMP
from uavbench.report.folder import INDEX

pytestmark = pytest.mark.figures

ALL_FORMATS = ["--format", "markdown", "--format", "latex", "--format", "csv", "--format", "html"]
TEXTS = ["main.md", "main.tex", "report.tex", "main.csv", "report.html"]
FIGURES = ["figures/main/pr-tiny.png", "figures/main/pr-tiny.pdf"]
DEFAULT = Path("results/tables/suite")


@pytest.fixture(autouse=True)
def _quick_figures(monkeypatch):
    def render(_content, stamp):
        png, text = io.BytesIO(), PngInfo()
        text.add_text(STAMP, stamp)
        Image.new("L", (1, 1)).save(png, "png", pnginfo=text)
        return {"png": png.getvalue(), "pdf": stamp.encode()}

    monkeypatch.setattr("uavbench.report.figures.drawing.render", render)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def to_paper(cli, status=0):
    return cli("report", "suite.yaml", *ALL_FORMATS, "--out", "paper", status=status)


def test_a_users_files_are_kept_even_if_they_start_like_ours(project, cli):
    write("paper/main.md", "## Ablation study\n\nMy own writing.\n")
    write("paper/main.csv", '"variant","dataset","mine"\n')
    before = contents("paper")
    assert to_paper(cli, 2).err.count("is not uavbench's") == 2
    assert contents("paper") == before


def test_an_edit_to_any_file_is_kept(trained, cli):
    to_paper(cli)
    for name in TEXTS + FIGURES:
        write(f"paper/{name}", Path("paper", name).read_bytes() + b"mine")
    before = contents("paper")
    message = to_paper(cli, 2).err
    assert [name for name in TEXTS + FIGURES if f"{name}: was edited" not in message] == []
    assert contents("paper") == before


def test_a_report_is_rebuilt_byte_for_byte_and_updated_after_a_checkout(trained, cli):
    to_paper(cli)
    first = contents("paper")
    shutil.rmtree("paper")
    to_paper(cli)
    assert contents("paper") == first
    for name in [*TEXTS, INDEX]:
        write(f"paper/{name}", first[name].replace(b"\n", b"\r\n"))
    edit("suite.yaml", "Wide one", "Renamed")
    to_paper(cli)
    assert all(b"Renamed" in Path("paper", name).read_bytes() for name in TEXTS)


@pytest.mark.parametrize("loss", ["stale", "one row", "other names"])
def test_a_result_in_out_is_not_replaced_by_none(trained, cli, loss):
    to_paper(cli)
    before = contents("paper")
    if loss == "stale":
        edit("net.py", '"box": 2 *', '"box": 3 *')
    elif loss == "one row":
        shutil.rmtree(next(trained.glob("results/runs/*/*")))
    else:
        shutil.rmtree("results/runs")
        edit("suite.yaml", "narrow", "slim")
        edit("suite.yaml", "wide:", "broad:")
    message = to_paper(cli, 2).err
    assert [name for name in TEXTS + FIGURES if f"{name}: shows a result" not in message] == []
    assert contents("paper") == before


def test_a_row_that_leaves_the_suite_takes_only_its_unedited_figures_along(trained, cli):
    to_paper(cli)
    write("paper/figures/main/confusion-tiny-wide.pdf", "retouched")
    write("paper/figures/main/mine.png", "mine")
    before = contents("paper")
    edit("suite.yaml", "  wide:", "  # wide:")
    to_paper(cli)
    assert before.keys() - contents("paper").keys() == {
        f"figures/main/confusion-tiny-wide.{suffix}" for suffix in ("png", "tex")
    }


def test_the_default_folder_is_current_in_every_format_and_keeps_what_it_replaces(trained, cli):
    cli("report", "suite.yaml", *ALL_FORMATS)
    before = contents(DEFAULT)
    del before[INDEX]
    edit("net.py", '"box": 2 *', '"box": 3 *')
    assert "earlier" in cli("report", "suite.yaml").err
    assert all(b"stale" in (DEFAULT / name).read_bytes() for name in TEXTS)
    assert contents(DEFAULT / "figures") == {}
    assert contents(DEFAULT / "earlier/report") == before


def test_a_run_ends_well_over_edited_tables_and_keeps_each_edit(trained, cli):
    for text in ("first", "second"):
        write(DEFAULT / "main.md", text)
        assert cli("run", "suite.yaml").out[:200] == (DEFAULT / "main.md").read_text()[:200]
    cli("report", "suite.yaml")
    assert contents(DEFAULT / "earlier") == {"report/main.md": b"first", "report-2/main.md": b"second"}


@pytest.mark.parametrize("index", [None, "<<<<<<< a conflict"])
def test_a_report_without_digests_is_kept_and_needs_no_hand_work(trained, cli, index):
    cli("report", "suite.yaml")
    before = contents(DEFAULT)
    (DEFAULT / INDEX).unlink()
    if index:
        write(DEFAULT / INDEX, index)
    edit("suite.yaml", "  wide:", "  # wide:")
    cli("report", "suite.yaml")
    assert "Wide one" not in (DEFAULT / "main.md").read_text()
    assert not list(DEFAULT.glob("figures/main/*wide*"))
    kept = contents(DEFAULT) | contents(DEFAULT / "earlier/report")
    assert [name for name in before if kept[name] != before[name]] == [INDEX]
