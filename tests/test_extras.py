"""The versions of optional libraries, and packages that overwrite each other."""

import importlib.util
import tomllib

import pytest
from conftest import ROOT, edit, outcomes, write

from uavbench.config import extras
from uavbench.models.adapters import ultralytics


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Make these packages seem to be installed, in place of any others of their names."""

    def add(**versions):
        for name, version in versions.items():
            metadata = f"Name: {name}\nVersion: {version}\n"
            write(tmp_path / f"site/{name}-{version}.dist-info/METADATA", metadata)
        monkeypatch.syspath_prepend(tmp_path / "site")

    return add


def test_the_oldest_versions_are_those_that_pip_is_given():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = project["optional-dependencies"]
    for library in extras.LIBRARIES.values():
        required = optional[library.extra] + optional.get(f"{library.extra}-base", [])
        assert f"{library.packages[0]}>={library.oldest}" in required
    assert f"onnxruntime-gpu>={extras.LIBRARIES['onnxruntime'].oldest}" in optional["export-gpu"]
    assert f"{extras.OPENCV_PACKAGES[0]}>={extras.OLDEST_OPENCV}" in project["dependencies"]


@pytest.mark.parametrize("version", ["8.3.200", "8.4.50"])
def test_an_old_ultralytics_is_refused_before_anything_trains(project, cli, install, version):
    install(ultralytics_opencv_headless="8.0.0", ultralytics=version)
    ultralytics._tasks.cache_clear()
    edit("suite.yaml", '"./net.py:build", args: {width: 16}', '"ultralytics:yolo11n"')
    edit("suite.yaml", "args.width, ", "")
    refusal = cli("run", "suite.yaml", "--in-process", status=2).err
    assert f"ultralytics {version} is too old for uavbench" in refusal
    assert "pip install 'ultralytics>=8.4." in refusal  # the user's own package, not our headless one
    assert not outcomes()


def test_an_adapters_loss_is_tried_before_anything_trains(project, cli, monkeypatch):
    monkeypatch.setattr(ultralytics.UltralyticsDetector, "loss", lambda *_: {}["a renamed key"])
    edit("suite.yaml", '"./net.py:build", args: {width: 16}', '"ultralytics:yolo11n"')
    edit("suite.yaml", "args.width, ", "")
    refusal = cli("run", "suite.yaml", "--in-process", status=2).err
    assert "a training step on cpu, with 2 images of 96 px in fp32, failed: KeyError" in refusal
    assert not outcomes()


def test_versions_are_compared_as_numbers(install):
    install(transformers="5.100.0.dev0", onnx="1.9.0")
    assert extras.unusable_library("transformers") is None
    assert "onnx 1.9.0 is too old" in extras.unusable_library("onnx")
    assert extras.unusable_library("yolov13") is None


def test_the_advice_installs_only_what_is_absent(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "onnxscript")
    assert extras.unusable_library("onnxscript").endswith(
        f"pip install 'onnxscript>={extras.LIBRARIES['onnxscript'].oldest}'"
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("opencv-python-headless", "opencv-python"),
        ("ultralytics-opencv-headless", "ultralytics"),
        ("onnxruntime", "onnxruntime-gpu"),
    ],
)
def test_a_package_that_was_overwritten_is_named_with_the_way_back(project, cli, install, ours, theirs):
    install(**{name.replace("-", "_"): "99.0" for name in (ours, theirs)})
    shown = cli("run", "suite.yaml", "--dry-run", "--in-process").err
    assert f"pip uninstall -y {ours} {theirs} && pip install '{theirs}>=" in shown
