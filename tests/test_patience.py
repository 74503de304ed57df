"""Early stopping, and TensorBoard's files."""

from types import SimpleNamespace

import pytest
from conftest import write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import uavbench
from uavbench.config.schema import Recipe
from uavbench.config.short_runs import unusable_settings
from uavbench.config.suite import load_suite
from uavbench.runner.tensorboard_files import epoch_writer
from uavbench.runner.training import Training
from uavbench.store.records import Epoch
from uavbench.util.stopping import Stopped

SUITE = """\
recipes:
  r: {image_size: 96, epochs: 20, batch_size: 12, validate_every: 2, patience: 3}
variants:
  net: {model: "./net.py:build", args: {width: 8}, recipe: r}
tables:
  main: {datasets: [tiny.yaml], columns: [ap50]}
"""


def curve(folder, tag):
    return {event.step: event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)}


def test_a_run_stops_at_the_first_validation_past_its_patience_even_across_a_stop(project, cli, monkeypatch):
    val_ap, stops = {2: 0.1, 4: 0.3, 6: 0.2, 8: 0.25}, [8]

    def validate(training, _average):
        epoch = len(training.trainer.history) + 1
        if epoch in stops:
            stops.clear()
            raise Stopped
        return SimpleNamespace(ap=val_ap[epoch], ap50=0.5)

    monkeypatch.setattr(Training, "_validate", validate)
    write("suite.yaml", SUITE)
    with pytest.raises(Stopped):
        uavbench.run("suite.yaml", in_process=True)
    done = cli("run", "suite.yaml", "--in-process", "--tensorboard", "curves")
    assert "resuming after epoch 4" in done.err
    assert "net: the run stopped early, after 8 epochs." in done.out
    (run,) = cli("status", "suite.yaml", "--json").json
    found = [run[key] for key in ("state", "reason", "epoch", "best_epoch", "seconds_left")]
    assert found == ["done", "stopped early", 8, 4, 0]
    assert uavbench.table("suite.yaml")["stopped_early"].tolist() == [1]

    (folder,) = (project / "curves").iterdir()
    assert curve(folder, "val/AP") == pytest.approx({epoch: 100 * ap for epoch, ap in val_ap.items()})
    losses = uavbench.history("suite.yaml")["loss"].tolist()
    assert list(curve(folder, "loss/total").values()) == pytest.approx(losses)


def test_epochs_that_a_stop_has_lost_leave_the_curve(tmp_path):
    epochs = [Epoch(epoch=number, losses={"box": number}, lr=0.1, seconds=1) for number in (1, 2, 3)]
    with epoch_writer(tmp_path, []) as add:
        for epoch in epochs:
            add(epoch)
        assert curve(tmp_path, "loss/box") == {1: 1, 2: 2, 3: 3}  # while the run is under way
    with epoch_writer(tmp_path, epochs[:1]):
        pass
    assert curve(tmp_path, "loss/box") == {1: 1}


@pytest.mark.parametrize(("epochs", "is_refused"), [(6, True), (7, False)])
def test_a_patience_that_can_never_end_a_run_is_refused(epochs, is_refused):
    recipe = Recipe(epochs=epochs, validate_every=2, patience=3, augment={"close_mosaic": 0})
    assert (
        any("could never stop early" in text for text in unusable_settings(recipe, {"patience"}, 99))
        == is_refused
    )


def test_a_trial_run_need_not_drop_its_patience(project):
    write("suite.yaml", SUITE)
    variant = load_suite("suite.yaml", overrides=["epochs=2"]).variants["net"]
    assert not list(unusable_settings(variant.recipe, variant.stated, 99))


def test_tensorboard_needs_a_folder(project, cli):
    assert (
        "--tensorboard net.py: not a folder"
        in cli("run", "suite.yaml", "--tensorboard", "net.py", status=2).err
    )
