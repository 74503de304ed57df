"""The decisions that the GPU's back ends make, with stand-ins for CUDA and its libraries."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from conftest import edit
from test_agreement import CUDA, Fixed
from test_backends import FRAMES

from uavbench.config.backends import BACKENDS, BackendRow
from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.engine import backends
from uavbench.engine.backends import pytorch
from uavbench.engine.backends.agreement import BackendError
from uavbench.engine.backends.base import Backend, Flat
from uavbench.engine.devices import CPU
from uavbench.engine.exported import Exported
from uavbench.engine.runtimes import library
from uavbench.runner.loading import LoadedModel
from uavbench.store.profile_records import ProfileRecord

IMAGE = torch.zeros(1, 3, 64, 64)
GPU_PROVIDERS = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]


@pytest.fixture
def providers(monkeypatch):
    """The list of providers that the installed ONNX Runtime claims to have."""
    names = ["CPUExecutionProvider"]
    monkeypatch.setattr(library("onnxruntime"), "get_available_providers", lambda: names)
    return names


def test_an_exported_file_runs_on_the_cpu_if_onnxruntime_cannot_use_the_gpu(project, cli, providers):
    cli("export", "net.py:build", "--image-size", 64, "--out", "m.onnx")
    loaded = LoadedModel(Exported(Path("m.onnx")), Size.square(64), "letterbox")
    assert loaded.contenders(CUDA, Inference()) == ["openvino", "onnxruntime"]
    for backend in ("auto", "onnxruntime"):
        predictor = loaded.predictor(Inference(), CUDA, backend)
        assert predictor.device == CPU
        assert len(predictor(FRAMES)[0][2]) > 0
    providers[:] = GPU_PROVIDERS
    assert (backends.device_for_files(CUDA), loaded.contenders(CUDA, Inference())) == (CUDA, ["onnxruntime"])


class Hungry(Backend):
    error = None

    def build(self, flat, example):
        if Hungry.error:
            raise Hungry.error
        return flat


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB"),
        MemoryError(),
        RuntimeError("Non-zero status code\nFailed to allocate memory for requested buffer of size 9"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate(handle)"),
    ],
    ids=["torch", "python", "onnxruntime", "cublas"],
)
def test_a_lack_of_memory_is_named_as_such(monkeypatch, error):
    monkeypatch.setattr(Hungry, "error", error)
    with pytest.raises(BackendError, match=r"the hungry back end ran out of memory$"):
        Hungry("hungry", CPU, "fp32").prepare(Flat(Fixed()), IMAGE)


def test_a_back_end_that_ran_out_of_memory_is_tried_again(trained, cli, monkeypatch):
    monkeypatch.setitem(BACKENDS, "hungry", BackendRow("test_gpu_backends:Hungry"))
    edit("suite.yaml", "gflops, fps", "fps, fps@hungry")
    run = ("run", "suite.yaml", "--device", "cpu", "--in-process")
    monkeypatch.setattr(Hungry, "error", torch.OutOfMemoryError("CUDA out of memory"))
    assert cli(*run).row("narrow")[-1] == "missing"
    monkeypatch.setattr(Hungry, "error", None)
    assert float(cli(*run).row("narrow")[-1]) > 0

    path = next(trained.glob("results/runs/*/*/profile-*"))  # as an earlier release wrote it
    refused = {"compile": "the compile back end cannot run this model: CUDA out of memory.", "openvino": "no"}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"refused": refused}))
    assert ProfileRecord.read(path).refused == {"openvino": "no"}


@pytest.mark.parametrize("waits", [False, True])
def test_compile_does_without_a_cuda_graph_for_a_model_that_waits_for_the_gpu(monkeypatch, waits):
    modes, recorded = ["default"], []

    class Deformable(Fixed):
        def forward(self, images):
            if waits and modes[-1] == "error":
                raise RuntimeError("called a synchronizing CUDA operation")
            return super().forward(images)

    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: modes[-1])
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)
    monkeypatch.setattr(torch, "compile", lambda network, **_: network)
    monkeypatch.setattr(pytorch, "_Recording", lambda network, _: recorded.append(network) or network)
    boxes, _ = backends.named("compile", CUDA).prepare(Flat(Deformable()), IMAGE).run(IMAGE)
    assert (boxes.shape, len(recorded), modes[-1]) == ((1, 300, 4), 0 if waits else 1, "default")
    if waits:
        with pytest.raises(BackendError, match="waits for the GPU"):
            backends.named("cuda-graph", CUDA).prepare(Flat(Deformable()), IMAGE)


def test_tensorrt_must_be_named_and_says_what_it_lacks(providers):
    assert backends.named("tensorrt", CPU).why_unavailable() == "it needs a CUDA device"
    assert "has no TensorrtExecutionProvider" in backends.named("tensorrt", CUDA).why_unavailable()
    providers[:] = GPU_PROVIDERS
    assert "tensorrt" in backends.available(CUDA, "fp16")
    assert "tensorrt" not in backends.available(CUDA, "bf16")
    assert "tensorrt" not in backends.candidates(CUDA, "fp16") + backends.runtimes_for(CUDA)


def test_tensorrt_keeps_its_engine_and_builds_another_if_that_does_not_load(monkeypatch):
    built, installed = [], ["10.1"]

    def session(graph, _, providers, enable_fallback):
        (first, options), (second, on_device) = providers
        assert [first, second] == GPU_PROVIDERS[:2]
        assert options["device_id"] == on_device["device_id"] == 1
        engine = Path(options["trt_engine_cache_path"], "graph.engine")
        if not engine.exists():
            engine.write_text(installed[0])
            built.append(options["trt_fp16_enable"])
        if engine.read_text() != installed[0]:
            raise RuntimeError("could not deserialize engine from cache")
        binding = SimpleNamespace(bind_input=lambda *_: None, get_outputs=list)
        return SimpleNamespace(
            get_providers=lambda: GPU_PROVIDERS if installed[0] else GPU_PROVIDERS[1:],
            io_binding=lambda: binding,
            get_outputs=list,
            run_with_iobinding=lambda _: None,
        )

    def builds_after_loading(precision):
        backends.named("tensorrt", torch.device("cuda", 1), precision).load(b"graph", IMAGE)
        return built

    monkeypatch.setattr(library("onnxruntime"), "InferenceSession", session)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a GPU")
    monkeypatch.setattr("uavbench.engine.backends.onnx.synchronize", lambda _: None)
    assert [len(builds_after_loading(precision)) for precision in ("fp16", "fp16", "fp32")] == [1, 1, 2]
    installed[0] = "10.2"
    assert builds_after_loading("fp16") == builds_after_loading("fp16") == [True, False, True]
    installed[0] = ""  # without TensorRT's libraries, ONNX Runtime goes on with CUDA alone
    with pytest.raises(RuntimeError, match="could not start its TensorrtExecutionProvider"):
        builds_after_loading("fp16")
