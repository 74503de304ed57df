import io
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import settings

from uavbench.cli.main import main
from uavbench.data.cards import load_card
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.runner import isolation
from uavbench.store.layout import RunStore
from uavbench.store.records import RunRecord
from uavbench.util.files import file_digest

# Tests reach no host. Those of downloading allow it again, for a server of their own.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "UAVBENCH_OFFLINE": "1"}
os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}

ROOT = Path(__file__).parents[1]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
isolation.PRELOAD.append("hasty")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

TINY_CARD = """\
format: synthetic
classes: [car, bus, boat]
scenes: {width: 96, height: 96}
counts: {train: {images: 12}, val: {images: 4}, test: {images: 4}}
"""

TINY_SUITE = """\
recipes:
  brief: {image_size: 96, epochs: 3, batch_size: 4, effective_batch_size: 4, warmup_epochs: 0,
          optimizer: {kind: adamw, lr: 1e-2}, augment: {close_mosaic: 1}}
variants:
  narrow: {model: "./net.py:build", args: {width: 8}, recipe: brief}
  wide: {label: Wide one, model: "./net.py:build", args: {width: 16}, recipe: brief}
tables:
  main: {datasets: [tiny.yaml], baseline: narrow, columns: [args.width, ap50, ap, params_m, gflops, fps]}
"""

# For net.py: a model that draws from every source of randomness.
NOISY_BODY = (
    "F.dropout(self.body(images), 0.1, self.training) "
    "+ self.training * (__import__('random').random() + __import__('numpy').random.rand()) / 9"
)


# Asked before any GPU is hidden, since CUDA reads CUDA_VISIBLE_DEVICES only once in a process.
HAS_GPU = torch.cuda.is_available()


def hide_gpus(patch):
    """Make `auto` mean the CPU, here and in each new process. Only the CPU repeats a run bit for bit."""
    patch.setenv("CUDA_VISIBLE_DEVICES", "")
    patch.setattr(torch.cuda, "is_available", lambda: False)
    patch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A hook, since an autouse fixture would start after those of a module or the session."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("cuda"):
            hide_gpus(patch)
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not HAS_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def shared():
    """Real data and other programs' outputs, which are kept beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("UAVBENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def _without_figures(request, monkeypatch):
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("uavbench.report.write.charts_of", lambda measured: [])


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def brief_timing(monkeypatch):
    monkeypatch.setattr("uavbench.engine.latency.WARM_UP", (1, 0))
    monkeypatch.setattr("uavbench.engine.latency.MEASURE", (3, 0))


@pytest.fixture
def project(tmp_path, monkeypatch, brief_timing):
    """A user's folder with a suite, a dataset card and a model that trains in a moment."""
    folder = tmp_path / "project"
    fill_project(folder)
    monkeypatch.chdir(folder)
    return folder


def fill_project(folder):
    folder.mkdir()
    shutil.copy(ROOT / "docs/examples/net.py", folder)
    (folder / "tiny.yaml").write_text(TINY_CARD)
    (folder / "suite.yaml").write_text(TINY_SUITE)


@pytest.fixture(scope="session")
def _trained_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        hide_gpus(patch)
        patch.setenv("UAVBENCH_HOME", str(folder / "home"))
        patch.setattr("uavbench.report.write.charts_of", lambda measured: [])
        fill_project(folder / "project")
        patch.chdir(folder / "project")
        edit("suite.yaml", "epochs: 3,", "epochs: 60, validate_every: 20,")
        edit("suite.yaml", "close_mosaic: 1", "mosaic: 0, scale: 0.1")
        edit("tiny.yaml", "images: 12", "images: 24")
        call("run", "suite.yaml")
    return folder


@pytest.fixture
def trained(_trained_once, project, home):
    """As `project`, after a run long enough for the models to find objects."""
    shutil.copytree(_trained_once / "project", project, dirs_exist_ok=True)
    shutil.copytree(_trained_once / "home", home)
    return project


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def row(self, label):
        """The cells of the printed Markdown row that starts with `label`, without bold or daggers."""
        rows = [
            [
                cell.strip().replace("**", "").removesuffix("\N{DAGGER}")
                for cell in line.strip("|").split(" | ")
            ]
            for line in self.out.splitlines()
        ]
        return next(row for row in rows if row[0] == label)


def call(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    assert stopped.value.code == status, err.getvalue()
    return Outcome(status, out.getvalue(), err.getvalue())


@pytest.fixture
def cli():
    return call


def launch(*arguments, **environment):
    """A command in a session of its own, with its stderr to read."""
    command = [sys.executable, "-P", "-m", "hasty", *map(str, arguments)]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | environment, start_new_session=True, **streams)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def outcomes(results="results"):
    """All of each run that must not depend on how it was carried out."""
    found = {}
    for path in Path(results).glob("runs/*/*/record.json"):
        record = RunRecord.read(path)
        history = [epoch.model_dump(exclude={"seconds"}) for epoch in record.history]
        best = RunStore(path.parent.name, path.parent).best_weights(record)
        found[path.parent.name] = (
            record.state,
            history,
            record.best_epoch,
            record.weights,
            file_digest(best),
        )
    return found


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def jpeg(shade, width=100, height=80):
    return cv2.imencode(".jpg", np.full((height, width, 3), shade, np.uint8))[1].tobytes()


def squares(folder, seed=0, counts=(8, 3, 3)):
    """A user's YOLO dataset of red and green squares."""
    random = np.random.default_rng(seed)
    for split, count in zip(("train", "val", "test"), counts, strict=True):
        for number in range(count):
            image, label = np.full((64, 64, 3), random.integers(50, 110), np.uint8), number % 2
            x, y = random.integers(0, 48, 2)
            image[y : y + 16, x : x + 16] = [(0, 0, 255), (0, 255, 0)][label]
            write(f"{folder}/images/{split}/{split}{number}.png", cv2.imencode(".png", image)[1].tobytes())
            write(
                f"{folder}/labels/{split}/{split}{number}.txt",
                f"{label} {(x + 8) / 64} {(y + 8) / 64} .25 .25",
            )
    write(
        f"{folder}/data.yaml", "train: images/train\nval: images/val\ntest: images/test\nnames: [red, green]"
    )


def samples_of(dataset, split="train"):
    return ensure_prepared(load_card(str(dataset))).samples(split)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def rewrite(project, pattern, change):
    """Apply `change(content, width, seed)` to each run's matching file."""
    for path in project.glob(f"results/runs/*/*/{pattern}"):
        settings = json.loads(path.with_name("record.json").read_text())["settings"]
        content = json.loads(path.read_text())
        change(content, settings["model"]["args"]["width"], settings["seed"])
        path.write_text(json.dumps(content))
