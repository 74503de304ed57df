import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import edit

from uavbench.data.cards import load_card
from uavbench.data.dataset import open_dataset
from uavbench.engine.weights import Weights


def records(project):
    """By the model's width."""
    found = [json.loads(path.read_text()) for path in project.glob("results/runs/*/*/record.json")]
    return {record["settings"]["model"]["args"]["width"]: record for record in found}


def stored_files(project):
    return {path: path.read_bytes() for path in project.glob("results/**/*") if path.is_file()}


def change_a_label(split):
    dataset = open_dataset(load_card("tiny.yaml"))
    path = dataset.folder / dataset.manifest.label_files[split]
    labels = json.loads(path.read_text())
    labels["images"][0]["xyxy"][0][0] += 1
    path.write_text(json.dumps(labels))


def test_a_suite_runs_once(project, cli, home):
    assert cli("run", "suite.yaml", "--dry-run").row("wide")[-2:] == ["missing", "train, score, profile"]
    assert not (project / "results").exists()
    assert not (home / "weights").exists()

    first = cli("run", "suite.yaml")
    assert first.out.strip() == (project / "results/tables/suite/main.md").read_text().strip()
    assert "missing" not in first.out
    record = records(project)[16]
    assert (record["format"], record["state"], len(record["history"])) == (3, "done", 3)
    assert record["best_epoch"] == max(record["history"], key=lambda e: (e["val_ap"], e["epoch"]))["epoch"]
    assert str(project.parent) not in json.dumps(record)
    assert [path.name for path in home.glob("weights/*/*/*")] == ["best.safetensors"] * 2
    with np.load(next(project.glob("results/runs/*/*/predictions-*.npz"))) as predictions:
        assert predictions["xywh"].shape == (len(predictions["scores"]), 4)

    before = stored_files(project)
    again = cli("run", "suite.yaml")
    assert (again.out, stored_files(project)) == (first.out, before)
    assert cli("run", "suite.yaml", "--dry-run").row("wide")[-2:] == ["done", "nothing"]


def test_records_stand_without_data_weights_or_torch(project, cli, home):
    table = cli("run", "suite.yaml").out
    shutil.rmtree(home)
    script = "import sys; sys.modules['torch'] = None; from uavbench.cli.main import main; main()"
    for arguments in (["--help"], ["data", "prepare", "tiny.yaml"], ["report", "suite.yaml"]):
        done = subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
        )
    assert done.stdout == table
    assert cli("run", "suite.yaml").out == table
    refused = cli("run", "suite.yaml", "--set", "evaluation.split=val", status=2)
    assert "its weights are not at" in refused.err
    assert cli("report", "suite.yaml").out == table


def test_a_short_run_fills_no_full_length_cell_or_table(project, cli):
    cli("run", "suite.yaml", "--set", "epochs=1")
    assert [path.parent.name for path in project.glob("results/tables/*/main.md")] == ["suite+epochs=1"]
    assert cli("report", "suite.yaml").row("Wide one")[2:] == ["missing"] * 5
    assert "missing" not in cli("report", "suite.yaml", "--set", "epochs=1").out


def test_other_evaluation_settings_or_test_labels_score_again_but_train_nothing(project, cli):
    cli("run", "suite.yaml")
    before = records(project)
    assert "val split" in cli("run", "suite.yaml", "--set", "evaluation.split=val").out
    change_a_label("test")
    assert cli("report", "suite.yaml").row("narrow")[2] == "stale"
    assert "stale" not in cli("run", "suite.yaml").out
    assert records(project) == before


@pytest.mark.parametrize("changed", ["label", "net.py", "helper.py"])
def test_a_change_makes_runs_stale_and_the_old_records_are_kept(project, cli, changed):
    (project / "helper.py").write_text("STRIDE = 8\n")
    edit("net.py", "STRIDE = 8", "from helper import STRIDE")
    cli("run", "suite.yaml")
    before = records(project)
    if changed == "label":
        change_a_label("train")
    else:
        edit(
            changed,
            "STRIDE\n" if changed == "net.py" else "8\n",
            "STRIDE # \n" if changed == "net.py" else "+8\n",
        )
    stale = cli("report", "suite.yaml")
    assert stale.row("narrow")[2] == stale.row("Wide one")[2] == "stale"
    assert f"{'split of tiny' if changed == 'label' else changed} has changed" in stale.out
    assert "stale" not in cli("run", "suite.yaml").out
    assert records(project)[8]["attempt"] != before[8]["attempt"]
    assert len(list(project.glob("results/runs/*/*/superseded/*/record.json"))) == 2


def test_a_changed_image_is_not_trained_on(project, cli):
    cli("data", "prepare", "tiny.yaml")
    first, second, *_ = open_dataset(load_card("tiny.yaml")).samples("train")
    shutil.copy(first.path, second.path)
    assert "missing or changed; run `uavbench data prepare " in cli("run", "suite.yaml", status=2).err
    cli("data", "prepare", "tiny.yaml")
    cli("run", "suite.yaml")


def test_a_crash_is_recorded_the_rest_goes_on_and_it_is_tried_again(project, cli):
    crash = "assert self.head.in_channels != 8 or __import__('os').path.exists('mended'), 'no luck'\n        "
    edit("net.py", "boxes, logits = self(images)", crash + "boxes, logits = self(images)")
    failed = cli("run", "suite.yaml", status=1)
    assert "narrow on tiny, seed 0 failed: AssertionError: no luck" in failed.err
    assert (failed.row("narrow")[2], records(project)[16]["state"]) == ("failed", "done")
    assert "no luck" in next(project.glob("results/runs/*/*/error.log")).read_text()
    (project / "mended").touch()
    assert "failed" not in cli("run", "suite.yaml").out
    assert not list(project.glob("results/runs/*/*/error.log"))


def test_divergence_is_a_finding_and_is_not_trained_again(project, cli, home):
    edit("net.py", '"box": 2 *', '"box": (2 if self.body[1].num_batches_tracked < 5 else torch.nan) *')
    assert cli("run", "suite.yaml", status=1).row("narrow")[2] == "diverged"
    before = records(project)
    assert (before[8]["message"], len(before[8]["history"])) == ("the box loss became nan in epoch 2", 1)
    assert before[8]["weights"]
    (last,) = home.glob(f"weights/*/{before[8]['attempt']}/last.safetensors")
    assert Weights.read(last).tensors  # which refuses NaN
    cli("run", "suite.yaml", status=1)
    assert records(project) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("args: {width: 16}", "args: {widht: 16}", "unexpected keyword argument 'widht'"),
        ("args: {width: 16}", "args: {width: -1}", "the model cannot be built"),
        ('"./net.py:build", args: {width: 16}', '"transformers:dfine-s"', "fewer than its 300 queries"),
        ('one, model: "./net.py:build', 'one, model: "./net.py:make', "has no function 'make'"),
        ('one, model: "./net.py', 'one, model: "./absent.py', "absent.py: no such file"),
        ("args: {width: 16}", "args: {width: 16}, weights: absent.safetensors", "no such weights file"),
        ("args: {width: 16}", "args: {width: 16}, weights: tiny.yaml", "not a whole safetensors file"),
        ("[tiny.yaml]", "[tiny.yaml, hit-uav]", "uavbench data prepare hit-uav --from"),
    ],
)
def test_a_later_runs_bad_input_stops_the_suite_before_the_first_trains(project, cli, old, new, message):
    edit("suite.yaml", old, new)
    edit("suite.yaml", "args.width, ", "")
    assert message in cli("run", "suite.yaml", status=2).err
    assert not records(project)


def test_a_mistake_in_a_network_is_named_by_its_layer_and_line(project, cli):
    edit("net.py", "nn.Conv2d(width, 4 +", "nn.Conv2d(2 * width, 4 +")
    assert re.search(r"96 px: in head: RuntimeError: .*net\.py:\d+\)", cli("run", "suite.yaml", status=2).err)


def test_a_run_that_is_too_short_to_learn_says_so(project, cli):
    edit("suite.yaml", "lr: 1e-2", "lr: 1e-6")
    assert "Almost nothing was detected" in cli("run", "suite.yaml").out


@pytest.mark.parametrize(("content", "message"), [("{", "damaged"), ('{"format": 99}', "written by a newer")])
def test_an_unreadable_record_is_named(project, cli, content, message):
    cli("run", "suite.yaml", "--set", "epochs=1")
    path = next(project.glob("results/runs/*/*/record.json"))
    path.write_text(content)
    assert (
        f"{path.relative_to(project)}: {message}"
        in cli("report", "suite.yaml", "--set", "epochs=1", status=2).err
    )


def test_own_weights_score_as_they_did_and_can_be_fine_tuned(project, cli, home):
    cli("run", "suite.yaml", "--set", "epochs=8")
    (trained,) = (
        path
        for path in home.glob("weights/*/*/best.safetensors")
        if records(project)[16]["attempt"] in str(path)
    )
    shutil.copy(trained, "mine.safetensors")
    variant = 'model: "net.py:build", args: {width: 16}, weights: mine.safetensors'
    (project / "again.yaml").write_text(
        f"recipes: {{r: {{image_size: 96, epochs: 1}}}}\n"
        f"variants: {{kept: {{{variant}}}, tuned: {{{variant}, recipe: r}}}}\n"
        "tables: {main: {datasets: [tiny.yaml], columns: [ap50, ap]}}\n"
    )
    again = cli("run", "again.yaml")
    original = cli("report", "suite.yaml", "--set", "epochs=8").row("Wide one")
    assert again.row("kept")[1:] == [cell.split()[0] for cell in original[2:4]]
    assert float(again.row("kept")[1]) > 0
    assert "tuned: trained from mine.safetensors" in again.out
    assert "kept: not trained here; weights from mine.safetensors, at 96 px" in again.out
    (project / "mine.safetensors").unlink()
    assert cli("report", "again.yaml").out == again.out


def test_undoing_an_edit_brings_the_finished_runs_back(project, cli):
    table = cli("run", "suite.yaml").out
    edit("net.py", '"box": 2 *', '"box": 3 *')
    assert cli("run", "suite.yaml").out != table
    edit("net.py", '"box": 3 *', '"box": 2 *')
    again = cli("run", "suite.yaml")
    assert again.out == table
    assert "epoch" not in again.err


def test_a_relinked_or_missing_source_is_stale(project, cli):
    (project / "net.py").rename("first.py")
    (project / "net.py").symlink_to("first.py")
    cli("run", "suite.yaml", "--set", "epochs=1")
    (project / "second.py").write_text((project / "first.py").read_text() + "# another")
    (project / "net.py").unlink()
    assert "net.py is no longer there" in cli("report", "suite.yaml", "--set", "epochs=1").out
    (project / "net.py").symlink_to("second.py")
    assert "net.py has changed" in cli("report", "suite.yaml", "--set", "epochs=1").out


def test_nan_output_is_a_failure_and_not_a_score_of_0(project, cli):
    edit("net.py", "[..., 4:] - 4", "[..., 4:] - (4 if images.dtype == torch.float32 else torch.nan)")
    shown = cli("run", "suite.yaml", "--set", "epochs=1", "--set", "evaluation.precision=bf16", status=1)
    assert shown.row("narrow")[2] == "failed"
    assert "output is NaN in bf16" in shown.out
