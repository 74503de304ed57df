"""Trained runs that are scored in other ways: with other settings, under conditions, on another dataset."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import TINY_CARD, call, edit, outcomes, write

import uavbench
from uavbench.config.conditions import CONDITIONS_REVISION, KINDS, strengths_of
from uavbench.data.cards import load_card
from uavbench.data.conditions import degraded
from uavbench.data.synthetic import scene
from uavbench.errors import InputError
from uavbench.experiment.opening import open_grid
from uavbench.experiment.transfer import Transfer
from uavbench.metrics.detections import Detections
from uavbench.runner.evaluate import relabelled

IMAGE = scene(320, 300, np.random.default_rng(0)).image
TABLES = """\
  tiled: {from: wide, evaluation: {slice_size: 64}}
tables:
  main: {variants: [narrow, wide], datasets: [tiny.yaml], columns: [ap50]}
  tiles: {variants: [wide, tiled], datasets: [tiny.yaml], baseline: wide, columns: [ap50, fps]}
  robust: {variants: [wide], datasets: [tiny.yaml], conditions: [clean, low-light, jpeg-1]}
  moved: {variants: [wide], trained_on: tiny.yaml, datasets: [tiny.yaml, other.yaml],
          class_map: {car: auto}, columns: [ap50, ap50.car, ap50.auto, ap50.Bus, ap50.ship]}
"""


def with_tables(tables):
    text = Path("suite.yaml").read_text()
    write("suite.yaml", text[: text.index("tables:")] + tables)
    write("other.yaml", TINY_CARD.replace("[car, bus, boat]", "[auto, Bus, ship]"))


def error(image):
    return np.abs(image - IMAGE.astype(float)).mean()


@pytest.mark.parametrize("kind", KINDS)
def test_a_condition_repeats_and_grows_with_its_strength(kind):
    images = [degraded(IMAGE, name, "a") for name in strengths_of(kind)]
    assert {(image.shape, image.dtype) for image in images} == {(IMAGE.shape, IMAGE.dtype)}
    assert 0 < error(images[0]) < error(images[1]) < error(images[2])
    assert np.array_equal(images[1], degraded(IMAGE, f"{kind}-2", "a"))
    assert np.array_equal(images[1], degraded(IMAGE, f"{kind}-2", "b")) == (kind == "jpeg")
    grey = degraded(IMAGE[..., :1].repeat(3, axis=2), f"{kind}-3", "a")
    assert (grey == grey[..., :1]).all()


def test_the_conditions_have_the_strengths_that_the_manual_gives():
    flat = np.full((200, 400, 3), (128, 100, 60), np.uint8)
    assert degraded(flat, "noise-2", "a")[..., 0].std() == pytest.approx(16, rel=0.02)
    assert degraded(flat, "low-light-1", "a")[..., 0].mean() == pytest.approx(128 / 4 ** (1 / 2.2), abs=0.5)
    assert degraded(flat, "fog-2", "a")[..., 2].mean() == pytest.approx((60 + 230) / 2, abs=8)
    assert np.abs(degraded(flat, "jpeg-1", "a") - flat.astype(int)).max() < 8  # the channels keep their order
    dot = np.zeros((200, 400, 3), np.uint8)
    dot[100, 200] = 255
    blurred = degraded(dot, "motion-blur-3", "a")[..., 0]
    places = np.argwhere(blurred)
    assert np.average(places, axis=0, weights=blurred[blurred > 0]) == pytest.approx([100, 200], abs=0.01)
    assert np.hypot(*np.ptp(places, axis=0)) == pytest.approx(8, abs=3)


def test_other_pixels_need_another_revision():
    ramp = (np.arange(300 * 200 * 3) % 251).astype(np.uint8).reshape(300, 200, 3)
    changes = [np.abs(degraded(ramp, f"{kind}-2", "a") - ramp.astype(float)).mean() for kind in KINDS]
    by_revision = {1: [53.594, 59.924, 89.758, 12.350, 13.917]}
    assert changes == pytest.approx(by_revision[CONDITIONS_REVISION], abs=0.01)


def test_classes_that_are_joined_give_one_box_for_an_object(project):
    write("other.yaml", TINY_CARD.replace("[car, bus, boat]", "[ship, Car, tank]"))
    transfer = Transfer.between(load_card("tiny.yaml"), load_card("other.yaml"), {"bus": "car"})
    assert (transfer.classes, transfer.unscored) == ({"car": "Car", "bus": "Car"}, ["ship", "tank"])
    xywh = np.array([[0, 0, 9, 9], [0, 0, 9, 10], [0, 0, 9, 9], [50, 0, 9, 9], [0, 0, 9, 9]], float)
    scores = np.array([0.5, 0.9, 0.8, 0.3, 0.2], np.float32)
    found = Detections(np.array([0, 0, 0, 0, 1]), xywh, np.array([0, 1, 2, 0, 0]), scores)
    kept = relabelled(found, ["car", "bus", "boat"], transfer, 0.6)
    assert (kept.scores.tolist(), kept.labels.tolist()) == (scores[[1, 3, 4]].tolist(), [1, 1, 1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("from: wide", "from: wid", "suite.yaml:7: variants.tiled.from: unknown variant 'wid'"),
        ("from: wide", "form: wide", "did you mean 'from'"),
        ("from: wide", "from: tiled", "should name a variant with a model"),
        ("from: wide", "from: wide, recipe: brief", "recipe has no effect beside from"),
        (", evaluation: {slice_size: 64}", "", "from needs an evaluation"),
        ("slice_size: 64", "conf: 0.001", "variants.tiled.evaluation: has no effect"),
        ("slice_size: 64", "split: val", "a table has one split"),
        ("slice_size: 64", "slice: 64", "variants.tiled.evaluation.slice: unknown key"),
        ("jpeg-1", "jpeg-4", "tables.robust.conditions.2: unknown condition 'jpeg-4'"),
        ("clean, low-light, jpeg-1", "clean", "has no effect with only the clean images"),
        ("conditions:", "columns: [fps], conditions:", "'fps' is not a score"),
        ("conditions:", "kind: per-class, conditions:", "has no effect beside conditions"),
        ("trained_on: tiny.yaml,", "", "class_map: has no effect without trained_on"),
        ("trained_on: tiny.yaml", "trained_on: gone.yaml", "tables.moved.trained_on: "),
        ("{car: auto}", "{cars: auto}", "class_map.cars: unknown class of tiny 'cars'"),
        ("{car: auto}", "{car: autos}", "unknown class to score as 'autos'; did you mean 'auto'"),
        ("{car: auto}", "{bus: null}", "other has none of the classes of tiny"),
        ('model: "./net.py:build", args: {width: 16}, recipe: brief', "predictions: a.json", "has none"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named(project, old, new, message):
    with_tables(TABLES)
    edit("suite.yaml", old, new)
    with pytest.raises(InputError) as raised:
        open_grid("suite.yaml", "results")
    assert message in str(raised.value)


def test_from_follows_every_row_of_a_matrix(project):
    with_tables("  tiled: {from: narrow, evaluation: {iou: 0.5}}\ntables:\n  main: {datasets: [tiny.yaml]}\n")
    edit("suite.yaml", "args: {width: 8}", "matrix: {args.width: [8, 12]}")
    grid = open_grid("suite.yaml", "results")
    assert len(grid.runs()) == 3
    ways = [(own.run.variant.name, own.run.evaluation.iou) for own in grid.scorings_of(grid.runs()[1])]
    assert ways == [("narrow+width=12", 0.6), ("tiled+width=12", 0.5)]


def test_runs_are_scored_in_other_ways_without_training(trained, cli):
    before = outcomes()
    with_tables(TABLES.replace("other.yaml", "other/data.yaml"))
    cli("data", "export", "tiny.yaml", "--format", "yolo", "--out", "other")
    write("other/data.yaml", "val: images/val\ntest: images/test\nnames: [auto, Bus, ship]")
    assert [run["state"] for run in cli("status", "suite.yaml", "--json").json] == ["done", "unscored"]
    done = cli("run", "suite.yaml")
    assert outcomes() == before
    assert (
        "These classes of other are not scored, since the models have none that stands for them: ship"
        in done.err
    )
    assert "0 of 2 runs have work left" in cli("run", "suite.yaml", "--dry-run").out

    tiles = uavbench.table("suite.yaml", "tiles")
    assert tiles["ap50"][0] == uavbench.table("suite.yaml", "main")["ap50"][1] != tiles["ap50"][1]
    (run,) = open_grid("suite.yaml", "results").cells["tiled", "tiny.yaml"]
    timings = {own.timing.inference.slice_size: own.timing for own in run.store.profiles()}
    assert tiles["fps"].tolist() == [timings[None].fps, timings[64].fps]
    assert timings[None].sitting == timings[64].sitting
    assert "tiled: the weights of Wide one, run with slice_size 64." in tiles.attrs["notes"]

    (robust,) = uavbench.table("suite.yaml", "robust").to_dict("records")
    strengths = [robust[name] for name in strengths_of("low-light")]
    assert robust["clean"] == tiles["ap50"][0] > strengths[2]
    assert robust["low-light"] == pytest.approx(np.mean(strengths))
    assert robust["mean"] == pytest.approx(np.mean([robust["low-light"], robust["jpeg-1"]]))
    assert robust["low-light_change"] == pytest.approx(robust["low-light"] - robust["clean"])
    assert done.row("Change")[2] == f"{robust['low-light_change']:+.1f}"

    # The other dataset has the same scenes, so a class that is only renamed scores the same.
    own, other = uavbench.table("suite.yaml", "moved").to_dict("records")
    assert own["ap50.car"] == other["ap50.auto"] > 0
    assert other["ap50"] == pytest.approx((other["ap50.auto"] + other["ap50.Bus"]) / 2)
    assert np.isnan(other["ap50.ship"])
    assert (
        "Classes that count as another: car as auto, bus as Bus. Detections that are left out: boat"
        in done.out
    )

    cli("bundle", "suite.yaml", "--out", "all.zip")
    assert cli("report", "all.zip", "--out", "rebuilt").row("Change") == done.row("Change")
    check_intervals_over_seeds()


def check_intervals_over_seeds():
    """A second seed that scores 0.2 more in every way widens no interval of a difference between the ways."""
    edit("suite.yaml", "recipes:", "seeds: [0, 1]\nrecipes:")
    first, second = open_grid("suite.yaml", "results").cells["wide", "tiny.yaml"]

    def intervals(shift):
        shutil.copytree(first.store.folder, second.store.folder, dirs_exist_ok=True)
        edit(second.store.folder / "record.json", '"seed": 0', '"seed": 1')
        for path in second.store.folder.glob("evaluation-*"):
            content = json.loads(path.read_text())
            content["scores"]["coco"]["ap50"] += shift
            path.write_text(json.dumps(content))
        for path in second.store.folder.glob("resamples-*"):
            stored = dict(np.load(path))
            np.savez(path, keys=stored["keys"], values=stored["values"] + shift)
        call("report", "suite.yaml", "--format", "csv", "--out", f"out{shift}")
        (robust,) = csv.DictReader(Path(f"out{shift}/robust.csv").read_text().splitlines())
        _, tiled = csv.DictReader(Path(f"out{shift}/tiles.csv").read_text().splitlines())
        assert (
            float(robust["mean_change_low"])
            < float(robust["mean_change"])
            < float(robust["mean_change_high"])
        )
        return [float(robust["mean_change_low"]), float(tiled["ap50_diff_high"])]

    assert intervals(0.2) == pytest.approx(intervals(0), abs=1e-3)
