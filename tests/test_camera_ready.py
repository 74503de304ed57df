"""Tables and figures that go into a two-column paper as they are."""

import itertools
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import edit, write

from uavbench.errors import InputError
from uavbench.report.cells import MeasuredCell
from uavbench.report.compact import compact
from uavbench.report.figures.charts import Chart, Matrix, Panel, Plot, Series
from uavbench.report.figures.drawing import render
from uavbench.report.formats.latex import PACKAGES, to_figure, to_latex
from uavbench.report.look import Look
from uavbench.report.repeats import find_repeat, without_repeat
from uavbench.report.table import CROSS, TICK, Note, Row, Table

HAS_IEEETRAN = shutil.which("kpsewhich") and not subprocess.call(
    ["kpsewhich", "IEEEtran.cls"], stdout=subprocess.DEVNULL
)
needs_ieeetran = pytest.mark.skipif(
    not (HAS_IEEETRAN and shutil.which("pdftotext")), reason="needs pdflatex, IEEEtran and pdftotext"
)
WORD = re.compile(r'xMin="(.*?)" yMin="(.*?)" xMax="(.*?)" yMax="(.*?)">(.*?)<')
MIDDLE = 306  # of a letter page, in points


def score(mean, difference=None, interval=None):
    cell = MeasuredCell(1, mean, 0.4, difference=difference, difference_interval=interval)
    return cell.text(with_difference=True)


def ablation(*notes):
    """Three switches, two scores and two costs."""
    rows = []
    for number, (p2, attention, loss) in enumerate(
        itertools.product([CROSS, TICK], ["none", "cbam"], ["ciou", "wiou"])
    ):
        change = (number, (number - 2.5, number + 2.5)) if number else ()
        scores = [score(start + number, *change) for start in (61.1, 31.2)]
        rows.append(Row(["YOLOv13n", p2, attention, loss, *scores, "2.46", "6.39", "3"]))
    headers = ["Model", "p2", "attention", "box_loss", "AP50", "AP", "Params (M)", "GFLOPs", "Seeds"]
    return Table("Switches", headers, rows, notes=list(notes), caption="Fields.")


def typeset(folder, *names):
    """Each word of an IEEEtran page with these files, as its left, top, right and bottom and its text."""
    inputs = "".join(rf"\input{{{name}}}" for name in names)
    write(
        folder / "page.tex",
        rf"\documentclass{{IEEEtran}}{PACKAGES}\begin{{document}}{inputs}x\end{{document}}",
    )
    for _ in range(2):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "page"]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        assert not done.returncode, done.stdout[-2000:]
    assert b"Overfull" not in done.stdout
    boxes = subprocess.check_output(["pdftotext", "-bbox", folder / "page.pdf", "-"], text=True)
    return [(*map(float, word[:4]), word[4]) for word in WORD.findall(boxes)]


def box_of(words, text):
    return next(word[:4] for word in words if word[4].startswith(text))


def test_an_equal_cost_shows_no_difference_but_an_equal_score_does():
    def text(difference, **more):
        return MeasuredCell(2, 2.46, None, difference=difference, **more).text(with_difference=True)

    costs = [text(difference, is_cost=True) for difference in (0.0, -0.004, 0.02)]
    assert costs == ["2.46", "2.46", "2.46 (+0.02)"]
    assert text(0.0) == "2.46 (+0.00)"


@pytest.mark.parametrize(
    ("difference", "interval", "shown"),
    [(2, (0.01, 4), "(+2.0*)"), (-2, (-4, -1), "(-2.0*)"), (2, (-0.01, 4), "(+2.0)"), (2, None, "(+2.0)")],
)
def test_only_a_difference_beyond_the_noise_is_marked(difference, interval, shown):
    table = compact(Table("T", ["AP"], [Row([score(30, difference, interval)])]))
    assert table.rows[0].cells == [f"30.0 ± 0.4 {shown}"]


def test_a_compact_table_drops_only_the_columns_that_say_nothing():
    table = ablation("A caveat.", Note("Detail.", brief=""), Note("Long.", brief="Short."))
    shown = compact(table)
    assert shown.headers == table.headers[1:-1]
    assert (shown.caption, shown.notes) == ("YOLOv13n; Fields.", ["A caveat.", "Short."])
    table.rows[1].cells[0], table.rows[1].cells[-1] = "YOLOv13n\N{DAGGER}", "2 of 3"
    assert compact(table).headers == table.headers


def test_a_topic_is_referred_to_only_if_all_its_notes_are_the_same():
    same, scoring = Note("Trained so.", "training"), Note("Scored so.", "scoring")
    first, second = (
        ablation("Bold.", same, scoring),
        ablation("Bold.", same, scoring, Note("Tiles.", "scoring")),
    )
    shown = without_repeat(second, find_repeat(second, {"first": first}))
    assert shown.notes == ["Bold.", "Scored so.", "Tiles.", 'For the notes on training, see "Switches".']


def test_a_report_gives_shared_notes_once_but_each_markdown_file_stands_alone(trained, cli):
    edit(
        "suite.yaml", "tables:", "tables:\n  first: {title: The first, datasets: [tiny.yaml], columns: [ap]}"
    )
    shown = cli("report", "suite.yaml", "--format", "markdown", "--format", "html", "--out", "out").out
    texts = [shown, *(Path("out", name).read_text() for name in ("report.html", "first.md", "main.md"))]
    assert [text.count("with batch size 4") for text in texts] == [1] * 4
    assert 'seeds and training, see "The first"' in shown


def test_a_compact_report_has_its_own_folder_and_keeps_its_caveats(trained, cli):
    cli("report", "suite.yaml", "--compact")
    text = Path("results/tables/suite+compact/main.md").read_text()
    assert "Only one seed" in text
    assert "NMS IoU" not in text
    assert (
        "--figure-width has no"
        in cli("report", "suite.yaml", "--no-figures", "--figure-width", "8cm", status=2).err
    )


def test_a_width_is_a_name_or_a_length():
    widths = [
        Look.of(is_compact=False, figure_width=text).figure_width
        for text in ("column", "8.89cm", "253 pt", None)
    ]
    assert widths == [3.4, 3.5, 3.5, 6.8]
    for text in ("8", "8,4cm", "1cm", "-3in", "9999in"):
        with pytest.raises(InputError, match="--figure-width"):
            Look.of(is_compact=False, figure_width=text)


def test_a_matrix_that_would_be_illegible_in_a_column_spans_both():
    def environment(classes):
        matrix = Matrix(["baseball diamond"] * classes, [], room=3.4)
        return re.search(r"begin\{(.*?)\}", to_figure(Chart("c", "", matrix), "c"))[1]

    assert [environment(11), environment(21)] == ["figure", "figure*"]


def test_long_labels_are_wrapped_only_if_the_table_then_fits_a_column():
    def written(scores):
        rows = [Row([label, *[score(30)] * scores]) for label in ("Base", "YOLOv13n + p2 + cbam + wiou")]
        text = to_latex(compact(Table("T", ["Model", *["AP"] * scores], rows)), "t")
        return "+ p2 + cbam" in text, "table*" in text

    assert [written(scores) for scores in (4, 6, 8)] == [(True, False), (False, False), (True, True)]


@needs_ieeetran
def test_compact_tables_and_a_figure_are_legible_in_one_column(tmp_path):
    first = second = compact(ablation(Note("Trained alike.", "training")))
    write(tmp_path / "paper/first.tex", to_latex(first, "first"))
    write(tmp_path / "paper/second.tex", to_latex(second, "second", find_repeat(second, {"first": first})))
    plot = Plot(["Legend"], [Panel("lines", "Epoch", "Loss", [Series(0, [1, 2], [2, 1])])] * 2, room=3.4)
    write(tmp_path / "paper/figures/a_b.pdf", render(plot, "stamp")["pdf"])
    write(tmp_path / "paper/figures/a_b.tex", to_figure(Chart("a_b", "Curves.", plot), "figures/a_b"))

    words = typeset(tmp_path, "paper/first", "paper/second", "paper/figures/a_b")
    assert box_of(words, "GFLOPs")[2] < MIDDLE
    # A word's box is 0.9 of its size high in Times, and 1.16 in the figures' font.
    for text, height in (("61.1", 0.9), ("Legend", 1.16), ("Epoch", 1.16)):
        _, top, _, bottom = box_of(words, text)
        assert (bottom - top) / height > 6.9
    text = " ".join(word[4] for word in words)
    assert (text.count("Trained alike."), "see Table I." in text) == (1, True)

    (tmp_path / "page.aux").unlink()
    assert "Trained" in [word[4] for word in typeset(tmp_path, "paper/second")]


@needs_ieeetran
def test_a_difference_on_its_own_line_is_nearer_to_its_row_than_to_the_next(tmp_path):
    rows = [Row([name, score(mean, 1, (0.5, 1.5))]) for name, mean in (("a", 31.2), ("b", 42.3))]
    write(tmp_path / "t.tex", to_latex(Table("T", ["Model", "AP"], rows), "t"))
    words = typeset(tmp_path, "t")
    own, difference, following = (box_of(words, text)[3] for text in ("31.2", "to", "42.3"))
    assert 1.5 * (difference - own) < following - difference
