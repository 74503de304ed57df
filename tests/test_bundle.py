"""A bundle, and a results folder, give their tables on a machine that has none of the user's files."""

import shutil
import zipfile
from pathlib import Path

import pytest
import yaml
from conftest import edit, rewrite, squares, write

from uavbench.config.suite import load_suite
from uavbench.data.cards import load_card
from uavbench.experiment.grid import Grid
from uavbench.tools.bundle import _SuiteDumper, _without_paths
from uavbench.util.yamlfile import YamlFile, typed

FORMATS = ["--format", "markdown", "--format", "latex", "--format", "csv"]


def members(path):
    with zipfile.ZipFile(path) as zipped:
        return {name: zipped.read(name) for name in zipped.namelist()}


def texts(folder):
    return {path.name: path.read_text() for path in Path(folder).glob("[!.]*.*")}


def test_a_bundle_rebuilds_its_tables_in_an_empty_home_and_holds_nothing_private(
    project, cli, tmp_path, monkeypatch
):
    private = tmp_path / "alice"
    squares(private / "fields")
    shutil.move("net.py", private)
    write(
        "suite.yaml",
        f"""# alice's own remark
seeds: [0, 1]
recipes: {{r: {{image_size: 64, epochs: 9, batch_size: 8, effective_batch_size: 8}}}}
variants: {{net: {{model: "{private}/net.py:build", recipe: r, matrix: {{args.width: [4, 8]}}}}}}
tables:
  main: {{kind: ablation, datasets: [{private}/fields/data.yaml], columns: [ap50, params_m]}}
  counts: {{kind: dataset, datasets: [{private}/fields/data.yaml]}}
  settings: {{kind: settings, datasets: [{private}/fields/data.yaml]}}
""",
    )
    cli("run", "suite.yaml", "--set", "epochs=1", "--in-process")
    cli("report", "suite.yaml", "--set", "epochs=1", *FORMATS, "--out", "own")
    cli("bundle", "suite.yaml", "--set", "epochs=1", "--out", tmp_path / "paper.zip")
    own = texts("own")
    assert "fields, test split" in own["main.md"]
    assert " to +" in own["main.md"]  # an interval, which needs the resamples

    content = members(tmp_path / "paper.zip")
    assert {Path(name).suffix for name in content} == {".json", ".npz", ".yaml", ".md", ".tex", ".csv"}
    assert all("/resamples-" in name for name in content if name.endswith(".npz"))
    for secret in (b"alice", tmp_path.name.encode(), b"train0"):
        assert [name for name in content if secret in content[name]] == []

    shutil.rmtree(private)
    shutil.rmtree(project)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UAVBENCH_HOME", str(tmp_path / "empty"))
    cli("report", "paper.zip", *FORMATS, "--out", "rebuilt")
    assert texts("rebuilt") == own
    shutil.unpack_archive("paper.zip", "unpacked")
    cli("report", "unpacked", "--table", "main")
    assert Path("results/tables/suite+epochs=1/main.md").read_text() == own["main.md"]
    assert texts("unpacked/tables") == own
    assert not Path("empty").exists()


def test_a_report_needs_no_dataset_file_but_a_run_does(trained, cli, home):
    before = cli("report", "suite.yaml").out
    Path("tiny.yaml").unlink()
    shutil.rmtree(home)
    assert cli("report", "suite.yaml").out == before
    assert "no such dataset file" in cli("run", "suite.yaml", status=2).err
    edit("suite.yaml", "tiny.yaml", "tyni.yaml")
    assert "no such dataset file" in cli("report", "suite.yaml", status=2).err


def test_a_stale_run_is_not_passed_off_as_current(trained, cli):
    def edited(content, width, _seed):
        if width == 16:
            content["sources"]["net.py"] = "another digest"

    rewrite(trained, "record.json", edited)
    assert "has no result for wide on tiny" in cli("bundle", "suite.yaml", "--out", "b.zip").err
    shown = cli("report", "b.zip", "--out", "out")
    assert shown.row("Wide one")[2] == "missing"
    assert float(shown.row("narrow")[2]) > 0


def test_mistakes_with_a_bundle_are_named(trained, cli):
    def message(*arguments):
        return " ".join(cli(*arguments, status=2).err.split())

    assert "should end with .zip" in message("bundle", "suite.yaml", "--out", "folder")
    assert "holds no result" in message("bundle", "suite.yaml", "--out", "b.zip", "--seed", 7)
    cli("bundle", "suite.yaml", "--out", "b.zip")
    first = Path("b.zip").read_bytes()
    assert "exists already" in message("bundle", "suite.yaml", "--out", "b.zip")
    assert "--seed has no effect" in message("report", "b.zip", "--seed", 1)
    assert "did you mean 'main'" in message("report", "b.zip", "--table", "mian")
    write("cut.zip", first[:-100])
    assert "not a whole zip" in message("report", "cut.zip")
    shutil.make_archive("other", "zip", "results")
    assert "has no bundle.json" in message("report", "other.zip")


@pytest.mark.parametrize(
    ("written", "start", "end"),
    [
        ("/home/alice/best.pt", "./elsewhere-", "/best.pt"),
        ("~/alice/data.yaml", "./elsewhere-", "/data.yaml"),
        ("../../alice/net.py:build", "./elsewhere-", "/net.py:build"),
        ("ultralytics:/home/alice/best.pt", "ultralytics:./elsewhere-", "/best.pt"),
        (r"C:\Users\alice\best.pt", "./elsewhere-", "/best.pt"),
    ],
)
def test_a_path_keeps_only_its_last_name(written, start, end):
    shown = _without_paths(written)
    assert (shown[: len(start)], shown[len(start) + 4 :]) == (start, end)


def test_a_suites_values_are_read_as_before(tmp_path):
    write(
        tmp_path / "a.yaml",
        'a: &a {lr: 1e-4, text: "1e-4", off: off, quoted: "no", version: 1.10, none: null, word: "null"}\n'
        "b: {<<: *a, label: '/w 模型: x', model: 'transformers:org/name', url: 'https://example.org/a'}\n",
    )
    content = YamlFile(tmp_path / "a.yaml").content
    write(tmp_path / "b.yaml", yaml.dump(_without_paths(content, ["label"]), Dumper=_SuiteDumper))
    again = YamlFile(tmp_path / "b.yaml").content
    assert (again, typed(again)) == (content, typed(content))


@pytest.mark.parametrize(
    ("path", "more", "title"),
    [
        ("sets/fields/data.yaml", "", "fields"),
        ("fields/night.yaml", "", "night"),
        ("fields/labels/train.yaml", "", "fields"),
        ("data.yaml", "", "data"),
        ("fields/data.yaml", "title: Wheat fields", "Wheat fields"),
    ],
)
def test_a_caption_names_a_dataset_without_its_path(tmp_path, path, more, title):
    write(tmp_path / path, f"names: [a]\n{more}")
    assert load_card(path, tmp_path).title == title


def test_two_datasets_never_share_a_title(project):
    for folder in ("north", "south"):
        write(f"{folder}/night.yaml", "names: [a]")
    edit("suite.yaml", "tiny.yaml", "north/night.yaml, south/night.yaml")
    cards = Grid(load_suite("suite.yaml"), Path("results")).cards.values()
    assert [card.title for card in cards] == ["north-night", "south-night"]
