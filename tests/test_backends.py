import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import edit
from test_streaming import predictor, skips_boxes
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from uavbench.config.backends import BACKENDS, BackendRow
from uavbench.config.catalog import resolve_model
from uavbench.config.columns import measured_column
from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.contract import _disturb
from uavbench.data.images import to_input_size
from uavbench.data.synthetic import scene
from uavbench.engine import backends
from uavbench.engine.backends.agreement import BackendError
from uavbench.engine.backends.base import Backend, Flat, to_input_size_on_device
from uavbench.engine.devices import CPU, to_input
from uavbench.engine.predict import Predictor, deployed
from uavbench.models.factory import build_model

SMALL_CGWT = ("rtdetr-r18", {"wtf": True, "cgd": True, "width": 64, "queries": 30, "decoder_layers": 2})
FAMILIES = [("waveuav-yolo-n", {}), SMALL_CGWT]
OWN_DECODING = """    def decode(self, raw, *, conf, iou, max_det):
        from uavbench.models.boxes import multi_label_nms
        pairs = zip(*self.candidates(raw))
        return [multi_label_nms(xyxy + 1, s, conf=conf, iou=iou, max_det=max_det) for xyxy, s in pairs]

    def candidates"""
FRAMES = [scene(150, 100, np.random.default_rng(seed)).image for seed in range(3)]


def settled(name, args):
    """With weights and statistics off their starting values, where a wrong fold would not show."""
    torch.manual_seed(0)
    model = build_model(resolve_model(name, args), 3)
    _disturb(model.train(), torch.rand(2, 3, 96, 96))
    return model.eval()


def assert_same_detections(model, backend, device=CPU, precision="fp32", pixels=0.05, share=0.002):
    """Each of eager's ten best detections must be among the back end's, which are not thinned by NMS."""
    settings = Inference(conf=0, iou=1, max_det=40, precision=precision)
    eager, tuned = (
        Predictor(model, Size.square(96), settings, device, backend=name)(FRAMES)
        for name in ("eager", backend)
    )
    for (xyxy, labels, scores), (other_xyxy, other_labels, other_scores) in zip(eager, tuned, strict=True):
        misses = 0
        for box, label, score in zip(xyxy[:10], labels, scores, strict=False):
            is_like = (other_labels == label) & np.isclose(other_scores, score, rtol=share, atol=0)
            misses += not (np.abs(other_xyxy[is_like] - box).max(axis=1) < pixels).any()
        # In fewer bits, a DETR may choose another query at the cut.
        assert misses <= (2 if model.selection != "nms" and device.type == "cuda" else 0)
        assert len(scores) == len(other_scores) >= 10


@pytest.mark.parametrize(("name", "args"), FAMILIES, ids=str)
def test_networks_neither_read_from_the_device_nor_copy_to_it(name, args):
    """Either would break a CUDA graph. Reading raises on the meta device, which holds no values."""

    class HostTensors(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert all(a.is_meta or not a.ndim for a in args if isinstance(a, torch.Tensor)), func
            return func(*args, **kwargs or {})

    flat = Flat(deployed(settled(name, args))).to("meta")
    with HostTensors():
        boxes, scores = flat(torch.empty(1, 3, 96, 96, device="meta"))
    assert (boxes.shape[2], scores.shape[2]) == (4, 3)


@pytest.mark.parametrize("mode", ["letterbox", "stretch"])
def test_resizing_on_a_device_is_within_a_grey_level(mode):
    square, placement = to_input_size(FRAMES[0], Size.square(64), mode)
    batch, same = to_input_size_on_device(FRAMES[0], Size.square(64), mode, CPU, torch.float32)
    assert same == placement
    assert (batch - to_input(torch.from_numpy(square[None]), CPU)).abs().max() < 1.01 / 255


@pytest.mark.parametrize(
    ("name", "args", "backend"), [(*FAMILIES[0], "openvino"), (*SMALL_CGWT, "onnxruntime")]
)
def test_runtimes_find_what_eager_finds(name, args, backend):
    assert_same_detections(settled(name, args), backend)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov13n", "ultralytics:yolo11n"])
def test_real_heads_skip_their_weak_boxes(name):
    assert skips_boxes(predictor(settled(name, {})))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "args"), FAMILIES, ids=str)
def test_compile_finds_what_eager_finds(name, args):
    assert_same_detections(settled(name, args), "compile")


@pytest.mark.slow
def test_compiled_training_follows_eager_training(project, cli):
    tables = [cli("run", "suite.yaml", "--results", *more) for more in (["eager"], ["compiled", "--compile"])]
    eager, compiled = (
        [float(line.split()[3]) for line in t.err.splitlines() if " box " in line] for t in tables
    )
    assert len(eager) == 6
    assert compiled == pytest.approx(eager, rel=0.02)


@pytest.mark.cuda
@pytest.mark.parametrize(("name", "args"), FAMILIES, ids=str)
@pytest.mark.parametrize("backend", ["cuda-graph", "compile", "onnxruntime", "tensorrt"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_gpu_back_ends_find_what_eager_finds(name, args, backend, precision):
    device = torch.device("cuda", 0)
    if reason := backends.named(backend, device, precision).why_unavailable():
        pytest.skip(reason)
    assert_same_detections(settled(name, args), backend, device, precision, pixels=2, share=0.05)


def test_a_models_own_decoding_is_kept(project, cli):
    edit("net.py", "    def candidates", OWN_DECODING)
    assert_same_detections(settled("net.py:build", {}), "openvino")
    assert "a decode() of its own" in cli("export", "net.py:build", status=2).err


def test_a_back_end_that_disagrees_is_refused_and_auto_does_without_it(project, cli):
    edit("net.py", "self.body(images)", "(self.body(images) + torch.compiler.is_exporting())")
    with pytest.raises(BackendError, match="does not give the expected output"):
        Predictor(settled("net.py:build", {}), Size.square(96), Inference(), CPU, backend="onnxruntime")
    (found,) = cli("profile", "net.py:build", "--image-size", 64, "--json").json
    assert (found["backend"], list(found["fps_by_backend"])) == ("eager", ["eager"])


def test_auto_is_the_default_and_takes_the_fastest(project, cli):
    (found,) = cli("profile", "net.py:build", "--image-size", 64, "--device", "cpu", "--json").json
    assert found["fps_by_backend"].keys() == {"eager", "onnxruntime", "openvino"}
    assert found["fps_by_backend"][found["backend"]] == found["fps"] == max(found["fps_by_backend"].values())


class Traced(Backend):
    def build(self, flat, example):
        return make_fx(flat)(example)


def test_a_back_end_is_one_class_and_one_row(project, cli, monkeypatch):
    for name in ("openvino", "onnxruntime"):  # only to save the time that they take to start
        monkeypatch.setitem(BACKENDS, name, BackendRow(BACKENDS[name].implementation))
    monkeypatch.setitem(BACKENDS, "traced", BackendRow("test_backends:Traced", auto_on="cpu"))
    assert_same_detections(settled("net.py:build", {}), "traced")
    (found,) = cli("profile", "net.py:build", "--image-size", 64, "--device", "cpu", "--json").json
    assert found["fps_by_backend"].keys() == {"eager", "traced"}
    assert measured_column("fps@traced").backend == "traced"


def test_an_unavailable_back_end_says_why(project, cli):
    arguments = ("profile", "net.py:build", "--device", "cpu", "--backend")
    assert "needs a CUDA device" in cli(*arguments, "cuda-graph", status=2).err
    assert "export one with" in cli(*arguments, "onnxruntime", "--precision", "bf16", status=2).err


def test_tables_show_eager_and_tuned_speed_and_scores_do_not_depend_on_the_back_end(trained, cli):
    edit("suite.yaml", "gflops, fps", "fps, fps@openvino")
    assert cli("run", "suite.yaml", "--dry-run", "--device", "cpu").row("wide")[-1] == "profile"
    eager = cli("run", "suite.yaml", "--device", "cpu")
    assert eager.row("Model")[-2:] == ["FPS", "FPS (openvino)"]
    assert "missing" not in eager.out
    for path in trained.glob("results/runs/*/*/evaluation-*"):
        path.unlink()
    tuned = cli("run", "suite.yaml", "--backend", "onnxruntime", "--device", "cpu")
    assert tuned.row("narrow") == eager.row("narrow")
    assert '"backend": "onnxruntime"' in next(trained.glob("results/runs/*/*/evaluation-*")).read_text()


def test_telemetry_is_off_before_a_runtime_is_imported():
    script = """
import importlib, os
from uavbench.engine import runtimes
switches = "OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY"
importlib.import_module = lambda _: print(*map(os.environ.get, switches))
runtimes.library("openvino")
"""
    bare = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    assert subprocess.check_output([sys.executable, "-c", script], env=bare).split() == [b"1", b"1"]
