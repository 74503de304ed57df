"""uavbench's side of speed.py."""

import os
import re
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
import torch
import yaml
from measure import answer, rate

from uavbench.cli.main import main
from uavbench.config.catalog import resolve_model
from uavbench.config.schema import Inference, Recipe
from uavbench.config.sizes import DEFAULT_SIZE
from uavbench.data.cards import load_card
from uavbench.data.images import to_input_size
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.data.training_set import TrainingSet
from uavbench.detector import Target
from uavbench.engine.backends import openvino
from uavbench.engine.convolutions import fast_convolutions
from uavbench.engine.count import count
from uavbench.engine.devices import CPU, choose_device, environment, place, synchronize, to_input
from uavbench.engine.export import export
from uavbench.engine.exported import Exported, ExportHeader
from uavbench.engine.latency import Entrant, summarise, time_in_rounds
from uavbench.engine.optimise import Optimisation
from uavbench.engine.predict import Predictor
from uavbench.metrics.scores import headline_scores
from uavbench.models.factory import build_model
from uavbench.runner.frames import Frames
from uavbench.runner.loading import LoadedModel
from uavbench.scoring.truth import truth_of
from uavbench.tools.model_request import ModelRequest
from uavbench.tools.named import open_model
from uavbench.util.processes import reuse_freed_memory

SIZE = DEFAULT_SIZE
OPERATIONS = {
    "convolutions and matrix products": "conv|mm_?$|Unfolded|Winograd",
    "batch norms": "batch_norm",
    "activations": "silu",
    "copies": "copy_|cat$|fill_",
}


def hardware(device: str) -> str:
    return environment(choose_device(device)).hardware


def augmentation(data: str, device: str) -> float:
    cv2.setNumThreads(0)
    examples = TrainingSet(ensure_prepared(load_card(data)).samples("train"), Recipe(), seed=0)
    count = len(examples)
    return max(rate(lambda e=epoch: all(examples[e, i] for i in range(count)), count) for epoch in range(3))


def training(
    model: str,
    weights: str | None,
    data: str,
    size: int,
    batch: int,
    first: int,
    last: int,
    compiled: bool,
    device: str,
) -> float:
    """Seconds from the end of the batch `first` to the end of the batch `last`, inside `uavbench run`."""
    recipe = {"image_size": size, "epochs": 3, "batch_size": batch, "optimizer": {"kind": "adamw"}}
    suite = {
        "evaluation": {"split": "val"},
        "recipes": {"r": recipe | {"augment": {"close_mosaic": 0}}},
        "variants": {"v": {"model": f"ultralytics:{model}", "weights": weights, "recipe": "r"}},
        "tables": {"t": {"datasets": [data], "columns": ["ap"]}},
    }
    ends: list[float] = []
    add = Optimisation.add

    class Measured(BaseException):
        pass

    def add_and_note(optimisation: Optimisation, loss: torch.Tensor) -> None:
        add(optimisation, loss)
        if optimisation.batches in (first, last):
            synchronize(loss.device)
            ends.append(time.perf_counter())
        if len(ends) == 2:
            raise Measured

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Optimisation, "add", add_and_note):
        os.environ["UAVBENCH_HOME"] = folder
        Path(folder, "s.yaml").write_text(yaml.safe_dump(suite))
        options = ["--results", f"{folder}/results", "--device", device, "--in-process"]
        if compiled:
            options.append("--compile")
        with suppress(Measured):
            main(["run", f"{folder}/s.yaml", *options])
    return ends[1] - ends[0]


def training_step(model: str, size: int, batch: int, device: str) -> dict[str, float]:
    network = place(build_model(resolve_model(f"ultralytics:{model}", {}), 10), CPU).train()
    images = to_input(torch.randint(256, (batch, size, size, 3), dtype=torch.uint8), CPU)
    corners = torch.rand(16, 2) * size * 0.9
    targets = [Target(torch.cat([corners, corners + size / 16], 1), torch.randint(10, (16,)))] * batch
    for _ in range(3):
        with torch.profiler.profile() as profile:
            with fast_convolutions(CPU):
                loss = sum(network.loss(images, targets).values())
            loss.backward()
    spent: Counter[str] = Counter()
    for event in profile.key_averages():
        kind = next((kind for kind, pattern in OPERATIONS.items() if re.search(pattern, event.key)), "other")
        spent[kind] += event.self_cpu_time_total / 1e6
    shares = {kind: round(seconds / spent.total(), 3) for kind, seconds in spent.most_common()}
    return shares | {"seconds": round(spent.total(), 2)}


def settled(name: str, frames: Frames) -> LoadedModel:
    """Untrained, but with the batch statistics of real images, so that values have a usual range."""
    torch.manual_seed(0)
    model = build_model(resolve_model(name, {}), 10).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    squares = np.stack([to_input_size(image, SIZE)[0] for image in frames.images[::8]])
    with torch.no_grad():
        model(to_input(torch.from_numpy(squares), CPU))
    return LoadedModel(model.eval(), SIZE, "letterbox")


def median_latency(predictor: Predictor, frames: Frames) -> float:
    (rounds,) = time_in_rounds([Entrant(predictor)], frames.images)
    return round(summarise(predictor, rounds, frames.description).latency_ms.median, 2)


def milliseconds(
    loaded: LoadedModel, backend: str, device: str, frames: Frames, precision: str = "fp32"
) -> float:
    predictor = loaded.under(
        backend, Inference(precision=precision), choose_device(device), one_at_a_time=True
    )
    return median_latency(predictor, frames)


def latency(model: str, folder: str, device: str) -> dict[str, Any]:
    frames = Frames.of_folder(Path(folder))
    loaded = settled(model, frames)
    counts = count(loaded.model, SIZE)
    found: dict[str, Any] = {"gflops": round(counts.gflops, 2)}
    if device == "cuda":
        return found | {
            f"{backend} {precision}": milliseconds(loaded, backend, device, frames, precision)
            for precision in ("fp32", "fp16")
            for backend in ("eager", "cuda-graph", "compile")
        }
    for backend in ("eager", "openvino", "onnxruntime", "compile"):
        found[backend] = milliseconds(loaded, backend, device, frames)
    for precision in ("fp32", "int8"):
        header = ExportHeader(
            model=resolve_model(model, {}),
            classes=[""] * 10,
            image_size=SIZE,
            precision=precision,
            selection=loaded.model.selection,
            max_detections=None,
            counts=counts,
            trained=False,
        )
        with tempfile.TemporaryDirectory() as temporary:
            export(loaded.model, header, Path(temporary, "m.onnx"), frames.images[::4])
            exported = Exported(Path(temporary, "m.onnx"))
        found[f"openvino {precision} by operator"] = by_operator(exported)
    return found | {
        "openvino int8": milliseconds(LoadedModel(exported, SIZE, "letterbox"), "openvino", device, frames)
    }


def by_operator(model: Exported) -> dict[str, float]:
    core = openvino.core()
    options = {"PERF_COUNT": True, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(model.graph), "CPU", options).create_infer_request()
    for _ in range(8):
        request.infer(np.random.default_rng(0).random((1, 3, SIZE.height, SIZE.width), np.float32))
    spent: Counter[str] = Counter()
    for layer in request.profiling_info:
        spent[layer.node_type] += 1000 * layer.real_time.total_seconds()
    return {name: round(value, 1) for name, value in spent.most_common() if value >= 1}


def peak(device: str) -> float:
    """GFLOP/s of a large matrix product, run as the 1x1 convolution that it equals."""
    where = choose_device(device)
    x, weight = (
        torch.rand(shape, device=where).contiguous(memory_format=torch.channels_last)
        for shape in ((8, 512, 80, 80), (512, 512, 1, 1))
    )
    flops = 2 * x.numel() * 512
    return max(rate(lambda: torch.conv2d(x, weight)[0, 0, 0, 0].item(), flops / 1e9) for _ in range(10))


def scored(model: str, results: str, device: str, slice_size: int | None = None) -> dict[str, Any]:
    dataset = ensure_prepared(load_card("nwpu-vhr10"))
    samples = dataset.samples("test")
    with open_model(ModelRequest(model, Path(results))) as named:
        settings, where = Inference(slice_size=slice_size), choose_device(device)
        predictor = named.loaded.predictor(settings, where, passes=len(samples))
        timed = named.loaded.under(predictor.backend, settings, where, one_at_a_time=True)
        scores = headline_scores(predictor.detect(samples), truth_of(samples, dataset.manifest.classes))
        return {
            "backend": predictor.backend,
            "ap": round(100 * scores.ap, 2),
            "ap50": round(100 * scores.ap50, 2),
            "ms": median_latency(timed, Frames.of_samples(samples, "test")),
            "mb": round(Path(model).stat().st_size / 1e6, 1) if named.loaded.is_exported else None,
        }


if __name__ == "__main__":
    reuse_freed_memory()
    answer(globals())
