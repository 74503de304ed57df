"""Users' model code: its own imports, and the files that it reads."""

import sys
from pathlib import Path

import pytest
from conftest import edit, write

from uavbench.catalog import resolve_model
from uavbench.models.factory import Factory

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
    weights = cli("status", "suite.yaml", "--json").json[1]["weights"]
    for name, activation in {"a": "ReLU", "b": "Tanh"}.items():
        write(f"{name}/net.py", Path("net.py").read_text())
        edit(f"{name}/net.py", "nn.ReLU()", "getattr(nn, __import__('config').ACTIVATION)()")
        edit(f"{name}/net.py", "width: int = 32", "width: int = 16")
        write(f"{name}/config.py", f"ACTIVATION = '{activation}'")
    options = ["tiny.yaml", "--weights", weights, "--conf", 0.01, "--no-draw", "--out"]
    cli("predict", "a/net.py:build", *options, "both", "--vs", "b/net.py:build", "--vs-weights", weights)
    cli("predict", "b/net.py:build", *options, "alone")
    first, second = (Path("both", name).read_text() for name in ("predictions.json", "predictions-vs.json"))
    assert first != second == Path("alone/predictions.json").read_text()
