"""What a table claims, what it withholds, and what its notes say."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import edit, rewrite, write

from uavbench.config.schema import Recipe
from uavbench.config.suite import load_suite
from uavbench.experiment.grid import Grid
from uavbench.experiment.snapshot import Snapshot
from uavbench.report.applied import recipe_settings
from uavbench.report.measurements import Measurements
from uavbench.report.timings import Timings
from uavbench.store.records import RunRecord

DAGGER, DASH = "\N{DAGGER}", "\N{EN DASH}"
WITH_INTERVAL = r"[\d.]+( ± [\d.]+)? \([-+][\d.]+; \S+ to \S+\)"
EVALUATION = "evaluation-*.json"


def change(project, pattern, *, width=None, seed=None, **fields):
    """Set fields in the files of every run, or of those with a width or a seed."""

    def update(content, own_width, own_seed):
        if width in (None, own_width) and seed in (None, own_seed):
            content.update(fields)

    rewrite(project, pattern, update)


def settings_table(cli, *arguments):
    edit("suite.yaml", "tables:\n", "tables:\n  settings: {kind: settings, datasets: [tiny.yaml]}\n")
    return cli("report", "suite.yaml", "--table", "settings", *arguments)


@pytest.fixture
def ranked(trained):
    rewrite(trained, EVALUATION, lambda content, width, _: content["scores"]["coco"].update(ap50=width / 40))
    return trained


def test_one_seed_gives_a_difference_without_an_interval(ranked, cli):
    shown = cli("report", "suite.yaml")
    assert shown.row("Wide one")[2] == "40.0 (+20.0)"
    assert "no interval where a trained row has fewer than two finished seeds" in shown.out
    assert "resamples" not in shown.out
    edit("suite.yaml", "baseline: narrow", "baseline: narrow, intervals: true")
    shown = cli("report", "suite.yaml")
    assert re.fullmatch(r"40.0 \(\S+ to \S+\) \(\+20.0\)", shown.row("Wide one")[2])
    assert "covers the choice of images, but not other seeds" in shown.out


def test_an_interval_needs_two_seeds_of_one_revision_on_both_sides(project, cli):
    edit("suite.yaml", "recipes:", "seeds: [0, 1]\nrecipes:")
    assert re.fullmatch(WITH_INTERVAL, cli("run", "suite.yaml").row("Wide one")[2])
    cli("report", "suite.yaml", "--format", "csv")
    _, wide = csv.DictReader(Path("results/tables/suite/main.csv").read_text().splitlines())
    assert float(wide["ap50_diff_low"]) <= float(wide["ap50_diff"]) <= float(wide["ap50_diff_high"])

    change(project, "record.json", seed=1, trainer=99)  # both cells mix the same two revisions
    assert re.fullmatch(r"[\d.]+ ± [\d.]+", cli("report", "suite.yaml").row("Wide one")[2])
    change(project, "record.json", trainer=99)
    change(project, "record.json", width=8, seed=1, state="diverged")
    shown = cli("report", "suite.yaml")
    assert re.fullmatch(r"[\d.]+ ± [\d.]+ \([-+][\d.]+\)", shown.row("Wide one")[2])
    assert "without those that did not finish" in shown.out


def test_rows_that_are_not_trained_here_keep_their_interval_and_have_no_trainer(trained, cli):
    variants = ""
    for path in trained.glob("results/runs/*/*/record.json"):
        width = RunRecord.read(path).settings.model.args["width"]
        write(f"{width}.npz", next(path.parent.glob("predictions-*")).read_bytes())
        variants += f"  p{width}: {{predictions: {width}.npz}}\n"
    edit("suite.yaml", "tables:", f"{variants}tables:")
    edit("suite.yaml", "baseline: narrow", "baseline: p8")
    change(trained, "record.json", trainer=1)
    shown = cli("run", "suite.yaml")
    assert re.fullmatch(WITH_INTERVAL, shown.row("p16")[2])
    assert shown.row("narrow")[2].endswith(" (+0.0)")
    assert "not trained here, intervals cover the choice of images" in shown.out


@pytest.mark.parametrize(("file", "field"), [("record.json", "trainer"), (EVALUATION, "scorer")])
def test_nothing_is_bold_or_subtracted_across_revisions(ranked, cli, file, field):
    change(ranked, file, **{field: 1})
    shown = cli("report", "suite.yaml").out
    assert ("**40.0** (+20.0)" in shown, "--redo-old" in shown) == (True, False)
    change(ranked, file, width=16, **{field: 2})
    shown = cli("report", "suite.yaml")
    assert (shown.row("narrow")[2], shown.row("Wide one")[2]) == ("20.0", "40.0")
    assert "**40.0**" not in shown.out
    assert re.search("narrow: some or all runs are from an older .*uavbench run SUITE --redo-old", shown.out)


@pytest.mark.parametrize(
    ("distinct", "cell"), [(True, "**16.0** (+8.0)"), (False, " 16.0 (no clear difference)")]
)
def test_a_speed_is_bold_and_subtracted_only_beyond_the_noise(trained, cli, monkeypatch, distinct, cell):
    monkeypatch.setattr(Timings, "are_distinct", lambda *_: distinct)
    rewrite(trained, "profile-*", lambda content, width, _: content["timing"].update(fps=width))
    assert cell in cli("report", "suite.yaml").out


def test_a_table_says_when_it_is_scored_on_val(project, cli):
    note = "val split, on which the best epoch was chosen"
    assert note not in cli("report", "suite.yaml").out
    assert note in cli("report", "suite.yaml", "--set", "evaluation.split=val").out


@pytest.mark.parametrize("file", ["record.json", EVALUATION])
def test_other_hardware_and_versions_get_the_dagger(trained, cli, file):
    def move(content, width, _seed):
        content["environment"]["hardware"] = f"Chip {width}"
        content["environment"]["versions"].update(torch=f"2.{width}", uavbench=str(width))

    assert DAGGER not in cli("report", "suite.yaml").out
    rewrite(trained, file, move)
    shown = cli("report", "suite.yaml").out
    assert f"| Wide one{DAGGER} " in shown
    (note,) = (line for line in shown.splitlines() if line.startswith(f"- {DAGGER}"))
    assert re.search(
        r"in hardware .*Chip 16.* instead of .*Chip 8.*; torch .*2\.16.* instead of .*2\.8", note
    )
    assert "uavbench" not in note


def test_settings_without_effect_get_no_dagger(project, cli):
    edit("suite.yaml", "  brief: {", "  brief: &brief {final_lr_fraction: 1, ")
    edit("suite.yaml", "variants:", "  other: {<<: *brief, schedule: cosine}\nvariants:")
    edit("suite.yaml", "16}, recipe: brief", "16}, recipe: other")
    assert DAGGER not in cli("report", "suite.yaml").out


def test_a_recipe_is_that_of_the_runs_and_mosaic_that_never_applied_is_zero(project):
    grid = Grid(load_suite("suite.yaml"), Path("results"))
    measured = Measurements(Snapshot(grid), grid.suite.tables["main"])
    key = ("narrow", "tiny.yaml")
    assert recipe_settings(measured, [key])["augment.mosaic"] == 1
    ((run, state),) = measured.runs[key]
    old = run.settings.model_copy(update={"recipe": Recipe(epochs=10, augment={"mixup": 0.5})})
    measured.runs[key] = [(replace(run, settings=old), state)]
    shown = recipe_settings(measured, [key])
    assert [shown[f"augment.{name}"] for name in ("mosaic", "mixup", "close_mosaic")] == [0, 0, None]


def test_the_warm_up_and_the_caps_are_those_that_applied(trained, cli):
    change(trained, "record.json", warmup_batches=7)
    change(trained, EVALUATION, max_det=1800)
    rewrite(trained, EVALUATION, lambda content, *_: content["scores"]["coco"].update(cap=1700))
    shown = cli("report", "suite.yaml").out
    assert "(cap 1700 for each class)" in shown
    assert "1800 detections an image" in shown
    shown = settings_table(cli)
    names = ("warmup_batches", "warmup_epochs", "evaluation.max_det")
    assert [shown.row(name)[1] for name in names] == ["7", DASH, "1800"]
    rewrite(trained, EVALUATION, lambda content, *_: content["scores"]["coco"].pop("cap"))
    assert "(cap 500 for each class)" in cli("report", "suite.yaml").out


def test_the_nms_iou_is_given_only_where_it_applies(project, cli):
    tables = "tables:\n  main: {datasets: [tiny.yaml]}\n"
    write("suite.yaml", f"variants: {{a: {{model: yolov13n}}}}\n{tables}")
    assert "NMS IoU 0.6, " in cli("report", "suite.yaml").out
    edit("suite.yaml", "yolov13n", "rtdetr-r18")
    assert "NMS IoU" not in cli("report", "suite.yaml").out
    edit("suite.yaml", "variants:", "evaluation: {max_det_grows: true}\nvariants:")
    sliced = cli("report", "suite.yaml", "--set", "evaluation.slice_size=64")
    assert "NMS IoU 0.6, at most 300 detections a tile" in sliced.out
    assert settings_table(cli).row("evaluation.iou")[1] == DASH


def test_the_notes_say_what_limits_a_score(trained, cli):
    def cap(content, *_):
        content["scores"]["coco"].update(cap=500, recall_ceiling=500 / 900)
        content["scores"]["voc07"] = content["scores"]["coco"]

    assert not re.search("cannot pass|too small|random weights|assumed", cli("report", "suite.yaml").out)
    rewrite(trained, EVALUATION, cap)
    change(trained, EVALUATION, width=8, recall_ceiling=0.99999, ceiling_cause="300 queries")
    change(trained, "record.json", too_small_share=0.29)
    change(trained, "record.json", width=16, initial_share=0.9, random_modules=["neck", "head"])
    change(trained, "record.json", width=8, class_order_assumed=True)
    shown = cli("report", "suite.yaml").out
    for note in (
        "Measured rows: with the coco protocol's cap of 500, recall cannot pass 55.5%.",
        "narrow: with 300 queries, recall cannot pass 99.9%.",
        "Measured rows: 29.0% of the training boxes are too small to be learnt at 96 px.",
        "Wide one: the initial weights filled 90.0% of the parameters; "
        "neck, head started from random weights.",
        "narrow: the weights do not name their classes, so the dataset's class order was assumed.",
    ):
        assert shown.count(f"- {note}\n") == 1
    assert "voc07" not in shown
