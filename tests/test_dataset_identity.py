"""A result is shown only for the data that it was made from, wherever that data lies."""

import shutil
from pathlib import Path

import pytest
from conftest import call, edit, fill_project, squares

SUITE = """\
recipes: {r: {image_size: 64, epochs: 1, batch_size: 4}}
variants: {net: {model: "./net.py:build", args: {width: 8}, recipe: r}}
tables: {main: {datasets: [north/fields/data.yaml], columns: [ap50]}}
"""


@pytest.fixture(scope="module")
def _run_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity") / "project"
    fill_project(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UAVBENCH_HOME", str(folder.with_name("home")))
        patch.setattr("uavbench.report.write.charts_of", lambda measured: [])
        patch.chdir(folder)
        squares("north/fields")
        squares("south/fields", seed=1)
        Path("suite.yaml").write_text(SUITE)
        call("run", "suite.yaml")
    return folder


@pytest.fixture(autouse=True)
def moved(_run_once, project, home):
    """The finished run at another path, with its weights but with no prepared copy of the data."""
    shutil.copytree(_run_once, project, dirs_exist_ok=True)
    shutil.copytree(_run_once.with_name("home") / "weights", home / "weights")


def states(cli):
    return [run["state"] for run in cli("status", "suite.yaml", "--json").json]


def test_a_moved_project_keeps_its_runs(cli):
    assert states(cli) == ["done"]


def test_another_dataset_of_the_same_name_gets_no_result(cli):
    edit("suite.yaml", "north", "south")
    assert cli("report", "suite.yaml").row("net")[1] == "stale"
    assert states(cli) == ["stale"]
    assert "no finished, current run" in cli("export", "suite.yaml:net", status=2).err


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_changed_labels_are_seen_without_a_prepared_copy(cli, split):
    edit(f"north/fields/labels/{split}/{split}0.txt", ".25 .25", ".25 .2")
    assert states(cli) == ["stale"]


def test_a_record_is_trusted_where_the_images_are_absent(cli):
    shutil.rmtree("north/fields/images")
    shutil.rmtree("north/fields/labels")
    assert states(cli) == ["done"]


def test_a_renamed_folder_keeps_its_runs_but_a_changed_one_does_not(cli):
    Path("north/fields").rename("north/meadows")
    edit("suite.yaml", "north/fields", "north/meadows")
    assert "1 of 1 runs are done already" in cli("run", "suite.yaml").err
    edit("north/meadows/labels/train/train0.txt", ".25 .25", ".25 .2")
    assert states(cli) == ["missing"]


def test_two_datasets_of_one_name_have_their_own_rows(cli):
    edit("suite.yaml", "data.yaml]", "data.yaml, south/fields/data.yaml]")
    runs = cli("status", "suite.yaml", "--json").json
    assert [(run["dataset"], run["state"]) for run in runs] == [
        ("north-fields-data", "done"),
        ("south-fields-data", "missing"),
    ]


def test_a_datasets_name_does_not_depend_on_the_tables_that_are_asked_for(cli):
    edit("suite.yaml", "tables: {", "tables: {south: {datasets: [south/fields/data.yaml]}, ")
    whole = cli("status", "suite.yaml", "--json").json
    parts = [cli("status", "suite.yaml", "--table", name, "--json").json[0] for name in ("south", "main")]
    assert parts == whole
    assert [run["state"] for run in whole] == ["missing", "done"]


def test_a_class_list_that_appears_beside_predictions_or_goes_makes_them_stale(cli):
    cli("predict", "suite.yaml:net", "north/fields/data.yaml", "--no-draw", "--out", "seen")
    Path("seen/images.json").rename("images.json")
    Path("suite.yaml").write_text(
        "variants: {net: {predictions: seen/predictions.json}}\n" + SUITE.splitlines()[2]
    )
    for source, target in [("images.json", "seen/images.json"), ("seen/images.json", "images.json")]:
        cli("run", "suite.yaml")
        assert states(cli) == ["done"]
        Path(source).rename(target)
        assert states(cli) == ["stale"]
