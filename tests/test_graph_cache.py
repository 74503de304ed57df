"""The graphs that are kept on disk."""

import os
from pathlib import Path

import pytest
import torch
from conftest import edit

from uavbench.config.catalog import resolve_model
from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.engine import runtimes
from uavbench.engine.backends import graph_cache
from uavbench.engine.backends.base import Flat
from uavbench.engine.backends.fingerprint import fingerprint
from uavbench.engine.devices import CPU
from uavbench.engine.predict import Predictor, deployed, example_batch
from uavbench.models.factory import build_model

SIZE = Size.square(64)


def built(seed=0):
    torch.manual_seed(seed)
    return build_model(resolve_model("net.py:build", {"width": 4}), 3)


def digest(model, size=SIZE):
    return fingerprint(Flat(deployed(model)), example_batch(size, CPU))


def files(home):
    return sorted((home / "libraries/graphs").iterdir())


def test_a_graph_is_exported_once_for_both_runtimes_and_again_if_damaged_or_outdated(
    project, home, monkeypatch
):
    graphs, to_onnx = [], runtimes.to_onnx

    def counting(*given):
        graphs.append(graphs[0] if graphs else to_onnx(*given))  # only the first takes the time
        return graphs[-1]

    def exports_after_starting(backend):
        Predictor(built(), SIZE, Inference(), CPU, backend=backend)
        return len(graphs)

    monkeypatch.setattr(runtimes, "to_onnx", counting)
    assert [exports_after_starting(name) for name in ("onnxruntime", "onnxruntime", "openvino")] == [1, 1, 1]
    (path,) = files(home)
    path.write_bytes(path.read_bytes()[:-1])
    assert [exports_after_starting("onnxruntime") for _ in range(2)] == [2, 2]
    monkeypatch.setattr("uavbench.engine.backends.onnx.version", lambda name: "99")
    assert exports_after_starting("onnxruntime") == 3


def test_all_that_decides_a_graph_changes_its_key(project, monkeypatch):
    edit("net.py", "- 4\n", "- float(__import__('os').environ.get('PRIOR', 4)) + getattr(self, 'extra', 0)\n")
    assert digest(built()) == digest(built())
    found = [digest(built()), digest(built(seed=1)), digest(built(), Size(96, 64))]
    changed = built()
    changed.body[1].running_var[0] += 1e-6
    found.append(digest(changed))
    for value in (0.1, 0.2):  # a tensor that is neither a parameter nor a buffer
        changed.extra = torch.tensor([value])
        found.append(digest(changed))
    monkeypatch.setenv("PRIOR", "3")  # a setting that is in no file
    found.append(digest(built()))
    edit("net.py", "self.body(images)", "self.body(1 - images if torch.compiler.is_exporting() else images)")
    found.append(digest(built()))
    assert len(set(found)) == len(found)


@pytest.mark.parametrize("damage", [b"", b"x" * 100, "flipped", "another's"])
def test_a_damaged_file_is_a_miss(home, damage):
    graph_cache.keep("a", b"first graph")
    graph_cache.keep("b", b"second graph")
    first, second = files(home)
    content = {"flipped": first.read_bytes()[:-1] + b"H", "another's": second.read_bytes()}.get(
        damage, damage
    )
    first.write_bytes(content)
    assert (graph_cache.fetch("a"), graph_cache.fetch("b")) == (None, b"second graph")


def test_the_graphs_used_longest_ago_make_room(home, monkeypatch):
    monkeypatch.setattr(graph_cache, "MAX_BYTES", 3 * 132)
    for key in "abc":
        graph_cache.keep(key, bytes(100))
    for age, path in enumerate(files(home)):
        os.utime(path, (age, age))
    abandoned, being_written = (files(home)[0].with_name(name) for name in (".old.tmp", ".new.tmp"))
    abandoned.touch()
    being_written.touch()
    os.utime(abandoned, (0, 0))
    graph_cache.fetch("a")
    graph_cache.keep("d", bytes(100))
    graph_cache.keep("too-large", bytes(400))
    assert [path.name for path in files(home)] == [".new.tmp", "a.graph", "c.graph", "d.graph"]


def test_a_cache_that_cannot_be_written_is_no_error(home):
    Path(home).write_text("a file in the folder's place")
    graph_cache.keep("a", b"graph")
    assert graph_cache.fetch("a") is None
