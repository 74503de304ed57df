"""Table kinds, formats and figures."""

import csv
import html
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import pytest
from conftest import edit, jpeg, rewrite, write
from hypothesis import given
from hypothesis import strategies as st

from uavbench.config.columns import COLUMNS, Column
from uavbench.report.figures.charts import Chart, Matrix
from uavbench.report.figures.drawing import render
from uavbench.report.figures.fonts import legible
from uavbench.report.formats.csv import to_csv
from uavbench.report.formats.html import to_html
from uavbench.report.formats.latex import to_document, to_latex
from uavbench.report.table import Row, Table

TEXT = st.text("ab1 |_*`[]<>&#\\~$=+-@;,\"'%{}^/\n", min_size=1, max_size=12).filter(str.strip)
AWKWARD = ["a|b_c", "50% & up", "<script>x</script>", "=1+1", "[x]", r"\input{y}", "$^~#", "a--b", "*x"]
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and pdftotext")


def tables(text):
    suite = Path("suite.yaml").read_text()
    write("suite.yaml", f"{suite[: suite.index('tables:')]}tables:\n  main: {text}\n")


def typeset(path):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", path.name]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, check=False)
    assert not done.returncode, done.stdout[-2000:]
    return subprocess.check_output(["pdftotext", "-layout", path.with_suffix(".pdf"), "-"], text=True)


def set_ap50(project, narrow, wide):
    def change(content, width, _seed):
        content["scores"]["coco"]["ap50"] = narrow if width == 8 else wide

    rewrite(project, "evaluation-*", change)


def test_the_best_is_bold_whichever_way_is_better_and_a_quoted_figure_never_is(trained, cli):
    quote = "{label: X, source: Y, values: {ap50: 99}}"
    tables(f"{{datasets: [tiny.yaml], columns: [ap50, gflops], reported: [{quote}]}}")
    set_ap50(trained, 0.4, 0.5)
    assert re.findall(r"\*\*(.*?)\*\*", cli("report", "suite.yaml").out) == ["0.00", "50.0"]
    set_ap50(trained, 0.5001, 0.5)
    assert re.findall(r"\*\*(.*?)\*\*", cli("report", "suite.yaml").out) == ["0.00"]


@pytest.mark.parametrize(
    ("file", "data"), [("evaluation-*", str), ("record.json", lambda width: {"train": str(width)})]
)
def test_nothing_is_bold_or_subtracted_across_copies_of_the_data(trained, cli, home, file, data):
    shutil.rmtree(home)
    set_ap50(trained, 0.4, 0.5)
    rewrite(trained, file, lambda content, width, _: content.update(data=data(width)))
    report = cli("report", "suite.yaml")
    assert (report.row("Wide one")[2], "**50.0**" in report.out) == ("50.0", False)
    assert "not comparable" in report.out


@pytest.mark.parametrize(
    ("recipe", "more", "kinds"),
    [
        ("image_size: 128", "", "image_size (128 instead of 96)"),
        ("epochs: 9, clip_norm: 1", "", "epochs (9 instead of 3); clip_norm (1.0 instead of 10.0)"),
        ("optimizer: {kind: adamw, lr: 0.002}", "", "optimizer.lr (0.002 instead of 0.01)"),
        ("warmup_epochs: 1", "", "warm-up (1.0 epochs and at least 100 batches instead of 0 batches)"),
        ("augment: {mosaic: 0}", "", "augment.mosaic (0.0 instead of 1.0)"),
        ("epochs: 3", ", weights: w.safetensors", "initial weights (w.safetensors instead of none)"),
    ],
)
def test_unequal_rows_are_flagged(project, cli, recipe, more, kinds):
    assert "\N{DAGGER}" not in cli("report", "suite.yaml").out
    edit("suite.yaml", "  brief: {", "  brief: &brief {")
    edit("suite.yaml", "variants:", f"  other: {{<<: *brief, {recipe}}}\nvariants:")
    edit("suite.yaml", "16}, recipe: brief", f"16}}, recipe: other{more}")
    shown = cli("report", "suite.yaml").out
    assert "| Wide one\N{DAGGER} " in shown
    assert f"\N{DAGGER} Wide one: differs from narrow in {kinds}." in shown


def test_a_caption_gives_split_protocol_size_epochs_and_hardware(trained, cli):
    rewrite(trained, "record.json", lambda content, *_: content["environment"].update(hardware="Chip"))
    expected = "tiny, test split, coco protocol (cap 500 for each class), in percent. 96 px; 60 epochs; "
    expected += "trained on Chip; timed on "
    assert expected in cli("report", "suite.yaml").out


def test_a_stored_score_becomes_a_column_through_one_row(trained, cli, monkeypatch):
    tables("{datasets: [tiny.yaml], protocol: visdrone, columns: [ap], baseline: narrow}")
    cli("run", "suite.yaml")
    monkeypatch.setitem(COLUMNS, "added", Column("AR100", "scores", ("ar100",), 100))
    edit("suite.yaml", "columns: [ap]", "columns: [added]")
    rewrite(trained, "evaluation-*", lambda own, width, _: own["scores"]["visdrone"].update(ar100=width / 40))
    shown = cli("report", "suite.yaml", "--format", "csv", "--out", "out")
    assert [shown.row(name)[1] for name in ("Model", "Wide one")] == ["AR100", "40.0 (+20.0)"]
    assert "**40.0**" in shown.out
    _, wide = csv.DictReader(Path("out/main.csv").read_text().splitlines())
    assert (wide["added"], wide["added_diff"]) == ("40.0", "20.0")


def test_an_ablation_finds_its_tick_marks(project, cli):
    variants = "{a: {model: yolov13n}, b: {model: yolov13n, args: {whfd: true}}, c: {model: waveuav-yolo-n}}"
    write("suite.yaml", f"variants: {variants}\ntables:")
    tables("{kind: ablation, datasets: [tiny.yaml], columns: [ap]}")
    shown = cli("report", "suite.yaml")
    assert shown.row("Model") == ["Model", "whfd", "amsb", "ffm", "csfm", "AP"]
    assert ["".join(shown.row(name)[1:5]) for name in "abc"] == ["✗✗✗✗", "✓✗✗✗", "✓✓✓✓"]
    tables("{kind: ablation, datasets: [tiny.yaml], columns: [ap], ticks: {My block: [b, c]}}")
    shown = cli("report", "suite.yaml")
    assert [shown.row(name)[1] for name in ("Model", *"abc")] == ["My block", *"✗✓✓"]


def test_a_per_class_table_has_a_gain_row(trained, cli):
    tables("{kind: per-class, datasets: [tiny.yaml]}")
    shown = cli("run", "suite.yaml")
    assert shown.row("Model") == ["Model", "car", "bus", "boat", "AP50"]
    for before, after, gain in zip(
        *(shown.row(n)[1:] for n in ("narrow", "Wide one", "Gain (Wide one)")), strict=True
    ):
        assert float(gain.split()[0]) == pytest.approx(float(after) - float(before), abs=0.11)
    assert re.fullmatch(r"[-+][\d.]+", gain)


def test_a_cross_dataset_table_has_a_row_for_each_model(trained, cli):
    shutil.copy("tiny.yaml", "other.yaml")
    quotes = [
        f"{{label: X, source: Y, dataset: {name}.yaml, values: {{ap: {n}}}}}"
        for n, name in enumerate(["tiny", "other"])
    ]
    tables(f"{{kind: cross-dataset, datasets: [tiny.yaml, other.yaml], reported: [{', '.join(quotes)}]}}")
    set_ap50(trained, 0.4, 0.5)
    shown = cli("report", "suite.yaml")
    assert shown.row("Model")[1:] == ["tiny: AP50", "tiny: AP", "other: AP50", "other: AP"]
    assert shown.row("Wide one")[1::2] == ["50.0", "missing"]
    assert shown.row("*X (quoted, 1)*")[1:] == ["", "*0*", "", "*1*"]


def test_the_settings_table_fills_in_defaults_and_counts_finished_runs(trained, cli):
    tables("{kind: settings, datasets: [tiny.yaml]}")
    shown = cli("report", "suite.yaml", "--seed", 0, "--seed", 1)
    assert [shown.row(name)[1] for name in ("epochs", "optimizer.momentum", "runs finished")] == [
        "60",
        "0.9",
        "2 of 4",
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("kind: settings, columns: [ap]", "no effect in a table of kind 'settings'"),
        ("kind: per-class, columns: [gflops]", "needs one of ap, ap50, ap75"),
        ("kind: per-class, reported: [{label: X, source: Y, values: {ap50.cars: 1}}]", "did you mean 'car'"),
        ("ticks: {Mine: [wid]}", "did you mean 'wide'"),
    ],
)
def test_a_kinds_mistakes_are_named(project, cli, table, message):
    tables(f"{{datasets: [tiny.yaml], {table}}}")
    assert message in cli("report", "suite.yaml", status=2).err


def test_csv_has_a_row_for_each_variant_and_dataset(trained, cli):
    set_ap50(trained, 0.4, 0.51234)
    next(trained.glob("results/runs/*/*/profile-*")).unlink()
    cli("report", "suite.yaml", "--format", "csv", "--out", "out")
    narrow, wide = csv.DictReader(Path("out/main.csv").read_text().splitlines())
    assert list(wide)[:8] == ["variant", "dataset", "args.width", "ap50", "ap", "params_m", "gflops", "fps"]
    assert [wide[key] for key in ("variant", "dataset", "ap50", "ap50_diff")] == [
        "wide",
        "tiny",
        "51.234",
        "11.234",
    ]
    assert (wide["ap50_diff_note"], "ap50_diff_low" in wide) == ("fewer than two seeds", False)
    assert "missing" in (narrow["fps"], wide["fps"])


@given(TEXT)
def test_users_text_stays_text_in_csv_and_html(text):
    table = Table(text, [text], [Row([text])], 1, [text], text, [(text, 1)], [{text: text, "n": -1.5}])
    (header, _), (cell, number) = csv.reader(io.StringIO(to_csv(table)))
    assert header == cell
    assert cell in (text.replace("\n", " "), "'" + text.replace("\n", " "))
    assert (cell.lstrip()[0] in "=+-@", number) == (False, "-1.5")
    page, plain = (
        to_html(t.title, [(t, [(t.title, b"")])])
        for t in (table, Table("a", ["a"], [Row(["a"])], 1, ["a"], "a", [("a", 1)]))
    )
    assert [page.count(char) for char in '<>"'] == [plain.count(char) for char in '<>"']
    assert html.unescape(re.search(r'<td class="text">(.*?)</td>', page, re.DOTALL)[1]) == text


@needs_latex
@pytest.mark.parametrize("copies", [1, 8])  # the longer one breaks across pages
def test_users_text_stays_text_in_latex(tmp_path, copies):
    rows = [Row([text]) for text in [*AWKWARD, "Zoë Ω 车"]] * copies
    table = Table(" ".join(AWKWARD), ["Model"], rows, notes=AWKWARD)
    write(tmp_path / "t.tex", to_document([(to_latex(table, "a b"), {})]))
    lines = [line.strip() for line in typeset(tmp_path / "t.tex").splitlines()]
    assert [lines.count(text) for text in AWKWARD] == [copies] * len(AWKWARD)
    assert (
        " ".join(" ".join(lines).split()).count(table.title) == 2 + copies
    )  # with the caption and the notes
    assert re.search(r"Zoë . \[U\+8F66\]", "".join(lines))


@pytest.mark.figures
def test_figures_are_linked_and_drawn_once(trained, cli):
    edit("suite.yaml", "Wide one", json.dumps("_" + " ".join(AWKWARD)))
    cli(
        "report",
        "suite.yaml",
        "--out",
        "out",
        "--format",
        "markdown",
        "--format",
        "html",
        "--format",
        "latex",
    )
    links = re.findall(r"\]\((figures/\S+?)\)", Path("out/main.md").read_text())
    files = {path: path.stat().st_mtime_ns for path in Path("out/figures").rglob("*.p??")}
    assert {Path("out", link) for link in links} == files.keys()
    kinds = ["confusion", "confusion", "cost", "objects", "pr", "size", "training"]
    for suffix in (".png", ".pdf"):
        assert sorted(path.name.split("-")[0] for path in files if path.suffix == suffix) == kinds
    assert all(cv2.imread(str(path)).std() > 10 for path in files if path.suffix == ".png")
    page = Path("out/report.html").read_text()
    assert (page.count('src="data:image/png'), page.count("src="), "<script" in page) == (7, 7, False)
    if shutil.which("pdflatex"):
        assert "Figure 7" in typeset(Path("out/report.tex"))

    cli("report", "suite.yaml", "--out", "out")
    assert {path: path.stat().st_mtime_ns for path in files} == files


@pytest.mark.figures
def test_a_divergence_shows_in_the_curves(project, cli, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        "uavbench.report.figures.drawing.render", lambda content, _: drawn.append(content) or {}
    )
    edit("net.py", '"box": 2 *', '"box": (2 if self.body[1].num_batches_tracked < 7 else torch.nan) *')
    cli("run", "suite.yaml", status=1)
    (plot,) = drawn
    assert [(list(series.x), series.diverges_at) for series in plot.panels[0].series] == [([1, 2], 3)] * 2


def test_a_class_may_end_like_a_protocol(project, cli):
    splits = "train: train/images, val: val/images, test: test/images"
    write("own/data.yaml", f"{{{splits}, names: [a.b@voc07, bus]}}")
    for number, split in enumerate(["train", "train", "val", "val", "test", "test"]):
        write(f"own/{split}/images/{number}.jpg", jpeg(50 * number))
        write(f"own/{split}/labels/{number}.txt", f"{number % 2} 0.5 0.5 0.4 0.4")
    tables("{kind: per-class, datasets: [own/data.yaml]}")
    shown = cli("run", "suite.yaml")
    assert shown.row("Model") == ["Model", r"a.b\@voc07", "bus", "AP50"]
    scores = json.loads(next(project.glob("results/runs/*/*/evaluation-*.json")).read_text())["scores"]
    assert list(scores) == ["coco"]
    assert re.match(r"\d+\.\d", shown.row("narrow")[1])


@pytest.mark.parametrize(
    ("fonts", "names", "key"),
    [
        ((), ["class 0", "class 1", "Zoë"], "class 0 is 车辆, class 1 is \N{SCRIPT SMALL G}"),
        (("STIXGeneral",), ["class 0", "\N{SCRIPT SMALL G}", "Zoë"], "class 0 is 车辆"),  # matplotlib's own
    ],
)
@pytest.mark.filterwarnings("error:Glyph")
def test_a_name_is_drawn_with_a_font_that_has_it_or_else_as_a_number(monkeypatch, fonts, names, key):
    monkeypatch.setattr("uavbench.report.figures.fonts.FALLBACK_FONTS", fonts)
    classes = ["车辆", "\N{SCRIPT SMALL G}", "Zoë"]
    chart = Chart("c", "Confusions.", Matrix(classes, [[1, 0, 0]] * 3))
    chart = legible(chart, {name: f"class {number}" for number, name in enumerate(classes)})
    assert (chart.content.names, chart.caption) == (names, f"Confusions. Here, {key}.")
    assert render(chart.content, "stamp").keys() == {"png", "pdf"}


@pytest.mark.figures
def test_a_name_without_a_font_is_warned_of(trained, cli, monkeypatch):
    drawn = []
    monkeypatch.setattr("uavbench.report.figures.fonts.FALLBACK_FONTS", ())
    monkeypatch.setattr(
        "uavbench.report.figures.drawing.render", lambda content, _: drawn.append(content) or {}
    )
    edit("suite.yaml", "Wide one", "模型")
    assert "No font was found for 模型" in cli("report", "suite.yaml").err
    assert drawn[0].legend == ["narrow", "variant 2"]
    assert "variant 2 is 模型" in Path("results/tables/suite/main.md").read_text()
