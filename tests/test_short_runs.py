"""Every setting that a table prints has applied, however short the run is."""

import json
import shutil

import numpy as np
import pytest
from conftest import edit, launch, samples_of, squares, until, write

from uavbench.config.schema import Recipe
from uavbench.config.suite import load_suite
from uavbench.data.dataset import Sample
from uavbench.data.training_set import TrainingSet, too_small_share
from uavbench.engine.optimise import Schedule


def recipe_of(text, *overrides):
    write(
        "short.yaml",
        f"recipes: {{r: {text}}}\nvariants: {{net: {{model: yolov13n, recipe: r}}}}\n"
        "tables: {main: {datasets: [tiny.yaml]}}",
    )
    return load_suite("short.yaml", overrides=overrides).variants["net"].recipe


@pytest.mark.parametrize(
    ("epochs", "close_mosaic", "warmup_epochs"),
    [(1, 0, 0.2), (10, 2, 2), (49, 9, 3), (50, 10, 3), (300, 10, 3)],
)
def test_defaults_scale_with_a_short_run(project, epochs, close_mosaic, warmup_epochs):
    recipe = recipe_of(f"{{epochs: {epochs}}}")
    assert (recipe.augment.close_mosaic, recipe.warmup_epochs) == (close_mosaic, warmup_epochs)


@pytest.mark.parametrize(("batches_per_epoch", "warmup"), [(3, 10), (40, 100), (500, 1000)])
def test_the_default_warm_up_ends_early_in_the_run(project, batches_per_epoch, warmup):
    assert recipe_of("{epochs: 10}").applied_warmup(batches_per_epoch) == warmup


def test_a_run_with_fewer_batches_than_a_step_waits_for_still_takes_one(project):
    assert Schedule(recipe_of("{epochs: 2, warmup_epochs: 0}"), 1).accumulation(0) == 2


def test_stated_values_stay_unless_a_trial_run_has_no_room_for_them(project):
    text = "{epochs: 20, warmup_epochs: 3, augment: {close_mosaic: 10}}"
    for overrides, expected in [((), (10, 3)), (["epochs=12"], (10, 3)), (["epochs=2"], (0, 0.4))]:
        recipe = recipe_of(text, *overrides)
        assert (recipe.augment.close_mosaic, recipe.warmup_epochs) == expected


def test_mosaic_and_mixup_apply_in_a_run_of_ten_epochs(project):
    images = set()
    for augment in ("{}", "{mosaic: 0}", "{mixup: 1}"):
        recipe = recipe_of(f"{{image_size: 96, epochs: 10, augment: {augment}}}")
        images.add(TrainingSet(samples_of("tiny.yaml"), recipe, 0)[7, 0].image.tobytes())
    assert len(images) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("close_mosaic: 1", "close_mosaic: 3", "close_mosaic is 3 and epochs is 3"),
        ("warmup_epochs: 0", "warmup_epochs: 2000", "warmup_epochs is 2000 and epochs is 3"),
        ("warmup_epochs: 0", "warmup_batches: 9", "warmup_batches is 9 and the run has 9 batches"),
        ("warmup_epochs: 0", "warmup_min_batches: 50", "warmup_min_batches is 50"),
        ("effective_batch_size: 4", "effective_batch_size: 2", "a step takes at least batch_size"),
        ("effective_batch_size: 4", "effective_batch_size: 64", "the whole run has only 9 batches"),
        ("val: {images: 4}, ", "", "has no val split"),
    ],
)
def test_what_cannot_apply_is_refused_by_a_dry_run_too(project, cli, old, new, message):
    edit("tiny.yaml" if "val" in old else "suite.yaml", old, new)
    assert message in cli("run", "suite.yaml", "--dry-run", status=2).err
    assert message in cli("run", "suite.yaml", status=2).err
    assert not list(project.glob("results/runs/*/*/record.json"))


def test_a_dry_run_checks_the_users_data_and_model(project, cli):
    squares("fields")
    edit("suite.yaml", "tiny.yaml", "fields/data.yaml")
    edit("net.py", "nn.Conv2d(width, 4 +", "nn.Conv2d(2 * width, 4 +")
    assert "failed on a trial image" in cli("run", "suite.yaml", "--dry-run", status=2).err
    edit("fields/data.yaml", "train: images/train\n", "")
    assert "has no train split" in cli("run", "suite.yaml", "--dry-run", status=2).err


@pytest.mark.parametrize(("resize", "share"), [("letterbox", 2 / 3), ("stretch", 1 / 3)])
def test_boxes_too_small_to_be_learnt_are_counted(resize, share):
    xyxy = np.array([[0, 0, 200, 200], [0, 0, 16, 16], [0, 0, 100, 24], [0, 0, 1, 1]], float)
    sample = Sample("a", None, 1024, 512, xyxy, np.zeros(4, int), np.array([False, False, False, True]))
    assert too_small_share([sample], Recipe(image_size=64, resize=resize)) == share


def test_the_share_of_boxes_too_small_to_be_learnt_is_said(project, cli):
    squares("fields")
    for number in range(2):
        edit(f"fields/labels/train/train{number}.txt", ".25 .25", ".02 .02")
    edit("suite.yaml", "tiny.yaml", "fields/data.yaml")
    shown = cli("run", "suite.yaml", "--set", "epochs=1")
    assert "25.0% of the training boxes" in shown.err
    assert "too small" in shown.out


def test_a_lost_checkpoint_is_named_before_the_run_starts_again(project, cli, home):
    command = launch("run", "suite.yaml", "--set", "epochs=9999")
    until(
        lambda: any(
            json.loads(path.read_text())["history"] for path in project.glob("results/runs/*/*/record.json")
        )
    )
    command.terminate()
    command.communicate()
    (checkpoint,) = home.glob("weights/*/*/checkpoint.pt")
    shutil.rmtree(home / "weights")
    message = f"there is no checkpoint at {checkpoint}"
    stopped = cli("status", "suite.yaml", "--set", "epochs=9999", "--json").json[0]
    assert (stopped["epoch"], message in stopped["reason"]) == (0, True)
    again = launch("run", "suite.yaml", "--set", "epochs=9999")
    first = next(line for line in again.stderr if "checkpoint" in line or "epoch" in line)
    again.terminate()
    again.communicate()
    assert message in first
