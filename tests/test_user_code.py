"""Users' model code: its own imports, and the files that it reads."""

import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from conftest import edit, write
from safetensors.torch import load_file, save_file

from uavbench.config.catalog import resolve_model
from uavbench.models.factory import Factory
from uavbench.models.user_imports import is_in_a_library
from uavbench.util.files import file_digest

TELLING = """
from uavbench.detector import Detector

class Net(Detector):
    def forward(self, images):
        {statement}
        return config.NAME

    def loss(self, images, targets):
        return dict()

def build(*, num_classes):
    return Net()
"""


@pytest.mark.parametrize(
    ("statement", "helper"),
    [("import config", "config.py"), ("from parts import config", "parts/config.py")],
)
def test_models_with_helpers_of_equal_names_take_turns(project, statement, helper):
    path_before, models = list(sys.path), {}
    for name in "ab":
        write(f"{name}/net.py", TELLING.format(statement=statement))
        write(f"{name}/{helper}", f"NAME = ['{name}']")
        with Factory(resolve_model(f"{name}/net.py:build", {})) as factory:
            models[name] = factory, factory.build(3)
    for turn in range(3):
        for name, (factory, model) in models.items():
            with factory, factory:
                assert model(None) == [name, *range(turn)]  # the same module, not a new import
                model(None).append(turn)
    assert models["b"][0].sources().keys() == {f"b/{helper}", "b/net.py"}
    assert (sys.path, {"config", "parts"} & sys.modules.keys()) == (path_before, set())


def test_the_second_model_of_predict_has_its_own_helper(trained, cli):
    weights = "plain.safetensors"
    save_file(load_file(cli("status", "suite.yaml", "--json").json[1]["weights"]), weights)
    for name, activation in {"a": "ReLU", "b": "Tanh"}.items():
        write(f"{name}/net.py", Path("net.py").read_text())
        edit(f"{name}/net.py", "nn.ReLU()", "getattr(nn, __import__('config').ACTIVATION)()")
        edit(f"{name}/net.py", "width: int = 32", "width: int = 16")
        write(f"{name}/config.py", f"ACTIVATION = '{activation}'")
    options = ["tiny.yaml", "--weights", weights, "--image-size", 96, "--conf", 0.01, "--no-draw", "--out"]
    cli("predict", "a/net.py:build", *options, "both", "--vs", "b/net.py:build", "--vs-weights", weights)
    cli("predict", "b/net.py:build", *options, "alone")
    first, second = (Path("both", name).read_text() for name in ("predictions.json", "predictions-vs.json"))
    assert first != second == Path("alone/predictions.json").read_text()


READING = """
import json, os, pathlib, cv2, numpy, safetensors, safetensors.torch, torch
HERE = pathlib.Path(__file__).parent

def build(*, num_classes, **args):
    {statement}
    import net
    return net.build(num_classes=num_classes)
"""


def reading_model(statement, folder="."):
    write(f"{folder}/net.py", Path("net.py").read_text())
    write(f"{folder}/m.py", READING.format(statement=statement))
    return f"{folder}/m.py:build"


def side_files(model, args=None):
    with Factory(resolve_model(model, args or {})) as factory:
        factory.build(3)
        Path("suite.yaml").read_text()  # as the harness does
    return {name: digest for name, digest in factory.sources().items() if not name.endswith(".py")}


def test_editing_a_file_that_the_model_reads_makes_its_run_stale(project, cli):
    write("cfg.json", '{"width": 8}')
    model = reading_model("json.loads((HERE / 'cfg.json').read_text()); open('log.txt', 'a').write('built')")
    write(
        "s.yaml",
        f"recipes: {{r: {{epochs: 1, image_size: 64}}}}\nvariants: {{m: {{model: '{model}', recipe: r}}}}\n"
        "tables: {t: {datasets: [tiny.yaml], columns: [ap]}}",
    )
    cli("run", "s.yaml")
    write("log.txt", "emptied")
    assert cli("status", "s.yaml", "--json").json[0]["state"] == "done"
    write("cfg.json", '{"width": 128}')
    shown = cli("status", "s.yaml", "--json").json[0]
    assert (shown["state"], shown["reason"]) == ("stale", "cfg.json has changed")


@pytest.mark.parametrize("folder", [".", "../elsewhere"])
@pytest.mark.parametrize(
    ("name", "statement"),
    [
        ("a.bin", "numpy.fromfile(HERE / 'a.bin')"),
        ("a.pt", "torch.load(HERE / 'a.pt', mmap=True)"),
        ("a.png", "cv2.imread(str(HERE / 'a.png'))"),
        ("a.safetensors", "safetensors.torch.load_file(HERE / 'a.safetensors')"),
        ("a.safetensors", "safetensors.safe_open(HERE / 'a.safetensors', framework='pt')"),
    ],
)
def test_files_that_native_code_reads_are_watched(project, folder, name, statement):
    model = reading_model(statement, folder)
    np.zeros(3).tofile(f"{folder}/a.bin")
    torch.save(torch.zeros(3), f"{folder}/a.pt")
    cv2.imwrite(f"{folder}/a.png", np.zeros((3, 3), np.uint8))
    save_file({"a": torch.zeros(3)}, f"{folder}/a.safetensors")
    assert side_files(model) == {str(Path(folder, name)): file_digest(Path(folder, name))}


def test_a_file_far_away_is_watched_if_an_argument_names_it(project, tmp_path):
    write(tmp_path / "far/anchors.txt", "1 2")
    model = reading_model("numpy.loadtxt(args['anchors'])")
    assert list(side_files(model, {"anchors": str(tmp_path / "far/anchors.txt")})) == ["../far/anchors.txt"]


@pytest.mark.parametrize(
    "statement",
    [
        "pathlib.Path('count').write_text(pathlib.Path('count').read_text() + '1')",
        "torch.save(torch.rand(3), 'count'); torch.load('count')",
        "open('count').read(); open('new', 'w').close(); os.replace('new', 'count')",
        "(HERE / 'store/settings').read_text()",
        "(HERE / '.cache/settings').read_text()",
        "(HERE / 'env/settings').read_text()",
    ],
)
def test_outputs_caches_and_environments_are_not_watched(project, monkeypatch, statement):
    monkeypatch.setenv("UAVBENCH_HOME", str(project / "store"))
    monkeypatch.setattr("sys.prefix", str(project / "env"))
    for name in ("count", "store/settings", ".cache/settings", "env/settings"):
        write(name, "1")
    assert side_files(reading_model(statement)) == {}


def test_a_file_is_hashed_once_and_forgotten_if_the_model_writes_it_later(project, monkeypatch):
    write("state", "1")
    model = reading_model("open('state', 'w' if num_classes == 4 else 'r').close()")
    with Factory(resolve_model(model, {})) as factory:
        factory.build(3)
        recorded = factory.sources()
        monkeypatch.delattr("uavbench.models.factory.content_digest")
        factory.build(3)
        assert factory.sources() == recorded
        factory.build(4)
        assert recorded.keys() - factory.sources(recorded).keys() == {"state"}


def test_packages_that_a_pth_file_adds_are_no_code_of_the_users(tmp_path):
    assert is_in_a_library(tmp_path / "other-venv/lib/python3.11/site-packages/torch/nn.py")
    assert not is_in_a_library(tmp_path / "project/net.py")
