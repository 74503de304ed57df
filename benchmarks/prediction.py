"""Prediction beside Ultralytics: 16:9 JPEG files to boxes, with the same network and weights, in fp32.

Train `ultralytics:yolo11n` and `ultralytics:yolo11s` on nwpu-vhr10 first. Leave the machine idle.
On a CPU, use a torch that still has TorchScript, such as 2.11. Ultralytics' export to OpenVINO needs it.

    python benchmarks/prediction.py --weights BEST.safetensors... [--device cuda] [--out FILE] [--quick]

Each setting has a fresh process, and its start-up is timed apart. The record goes to
results/benchmarks/prediction-DEVICE.json.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import speed_peer
from measure import answer, rate, save, timed

import uavbench
from uavbench.config.catalog import resolve_model
from uavbench.data.cards import load_card
from uavbench.data.importing.prepare import ensure_prepared

FRAME = (1280, 720)
WIDTH, HEIGHT = 640, 384  # the input that Ultralytics chooses by itself for such a frame
THRESHOLDS = {"conf": 0.25, "iou": 0.7}  # its defaults
FRAMES, QUICK_FRAMES = 128, 16  # every batch size below divides them
PASSES = 3  # over the frames; the fastest counts, on both sides
OUR_BACKENDS = {"cpu": "openvino", "cuda": "cuda-graph"}
PEER_SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "cpu": {
        "defaults": {},
        "openvino": {"export": "openvino"},
        "openvino, batch 4": {"export": "openvino", "batch": 4},
        "openvino, every core for PyTorch": {"export": "openvino", "every_core": True},
        "every core": {"every_core": True},
        "every core, batch 4": {"every_core": True, "batch": 4},
        "every core, compiled": {"every_core": True, "compile": True},
    },
    "cuda": {
        "defaults": {},
        "batch 16": {"every_core": True, "batch": 16},
        "batch 16, compiled": {"every_core": True, "batch": 16, "compile": True},
    },
}


def write_frames(folder: Path, count: int) -> None:
    """The largest 16:9 part of each test image, as a camera's JPEG."""
    folder.mkdir()
    for sample in ensure_prepared(load_card("nwpu-vhr10")).samples("test")[:count]:
        image = sample.read()[: sample.width * 9 // 16, : sample.height * 16 // 9, ::-1]
        frame = cv2.resize(image, FRAME, interpolation=cv2.INTER_CUBIC)
        cv2.imwrite(str(folder / f"{sample.path.stem}.jpg"), frame, [cv2.IMWRITE_JPEG_QUALITY, 90])


def untrained(name: str, folder: Path) -> Path:
    """Such weights find nothing, which spares both sides their NMS, and us the box branches as well."""
    from uavbench.engine.weights import TrainedAs, save_weights
    from uavbench.models.factory import build_model

    spec, path = resolve_model(f"ultralytics:{name}", {}), folder / f"{name}.safetensors"
    save_weights(
        build_model(spec, 10), TrainedAs(model=spec, classes=list("0123456789"), image_size=WIDTH), path
    )
    return path


def architecture(weights: Path) -> tuple[str, int]:
    """The name that Ultralytics has for the file's model, and its number of classes."""
    from uavbench.engine.weights import Weights

    header = Weights.read(weights).trained_as
    if not header or header.model.family != "ultralytics":
        sys.exit(f"{weights}: expected the best.safetensors of an ultralytics: model that uavbench trained")
    return str(header.model.args["source"]), len(header.classes)


def measured(predict: Callable[[], list[Any]], passes: int) -> dict[str, Any]:
    """`predict` returns each frame's scores. They show whether both sides have done the same work."""
    scores = predict()  # the warm-up
    return {
        "frames_a_second": max(rate(predict, len(scores)) for _ in range(passes)),
        "detections": sum(map(len, scores)),
        "sum_of_scores": round(float(np.concatenate(scores).sum()), 2),
    }


def ours(weights: str, frames: str, device: str, backend: str, passes: int) -> dict[str, Any]:
    """The Python interface, on a list of paths."""
    paths = sorted(Path(frames).iterdir())
    detector = uavbench.load(weights, image_size=f"{WIDTH}x{HEIGHT}", device=device, backend=backend)
    return measured(lambda: [found.scores for found in detector.predict(paths, **THRESHOLDS)], passes)


def our_command(weights: str, frames: str, device: str, backend: str, passes: int) -> dict[str, Any]:
    """`uavbench predict --no-draw`, with its JSON files. Its start-up is the time for two frames."""
    import uavbench.tools.predict  # noqa: F401 - so that PyTorch's import is in no timing
    from uavbench.cli.main import main

    def seconds(sources: list[Path]) -> float:
        options = {"image-size": f"{WIDTH}x{HEIGHT}", "device": device, "backend": backend, "out": "out"}
        words = [f"--{name}={value}" for name, value in (options | THRESHOLDS).items()]
        started = time.perf_counter()
        try:
            main(["predict", weights, *map(str, sources), "--no-draw", *words])
        except SystemExit as end:
            if end.code:
                raise
        return time.perf_counter() - started

    paths = sorted(Path(frames).iterdir())
    os.environ["UAVBENCH_HOME"] = str(Path("empty-cache").resolve())
    first_start = seconds(paths[:2])
    start, whole = (min(seconds(some) for _ in range(passes)) for some in (paths[:2], paths))
    return {
        "frames_a_second": round((len(paths) - 2) / (whole - start), 3),
        "first_start_s": round(first_start, 1),
        "later_start_s": round(start, 1),
    }


def peer(
    weights: str, name: str, classes: int, frames: str, device: str, options: dict[str, Any], passes: int
) -> dict[str, Any]:
    """Ultralytics on the folder, with our weights in its own checkpoint."""
    ultralytics = speed_peer.ULTRALYTICS = speed_peer.library(Path.cwd())
    from safetensors.torch import load_file

    if options.pop("every_core", False):
        speed_peer.use_every_core()
    detector = ultralytics.YOLO(f"{name}.yaml")
    detector.model = type(detector.model)(f"{name}.yaml", nc=classes, verbose=False)
    tensors = {key.removeprefix("network."): tensor for key, tensor in load_file(weights).items()}
    detector.model.load_state_dict(tensors)
    detector.save("model.pt")
    detector, size = ultralytics.YOLO("model.pt"), (HEIGHT, WIDTH)
    if kind := options.pop("export", None):
        detector = ultralytics.YOLO(detector.export(format=kind, imgsz=size, **options), task="detect")

    def predict() -> list[Any]:
        found = detector.predict(frames, imgsz=size, device=device, stream=True, **THRESHOLDS, **options)
        return [result.boxes.data.cpu().numpy()[:, 4] for result in found]

    return measured(predict, passes)


def in_a_fresh_process(job: Callable[..., Any], **arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        out, given = Path(folder, "answer.json"), json.dumps(arguments, default=str)
        timed(
            [
                "env",
                "-C",
                folder,
                sys.executable,
                str(Path(__file__).resolve()),
                job.__name__,
                given,
                str(out),
            ]
        )
        print(job.__name__, given, out.read_text(), file=sys.stderr)
        return json.loads(out.read_text())


def compare(weights: Path, frames: Path, device: str, *, quick: bool) -> dict[str, Any]:
    name, classes = architecture(weights)
    shared = {"weights": weights, "frames": frames, "device": device, "passes": 1 if quick else PASSES}
    settings, backend = PEER_SETTINGS[device], OUR_BACKENDS[device]
    peers = {
        title: in_a_fresh_process(peer, name=name, classes=classes, options=settings[title], **shared)
        for title in (list(settings)[:2] if quick else settings)
    }
    found = {backend: in_a_fresh_process(ours, backend=backend, **shared)}
    if not quick:
        found["eager"] = in_a_fresh_process(ours, backend="eager", **shared)
        found[f"{backend}, the command"] = in_a_fresh_process(our_command, backend=backend, **shared)
    fastest = max(peers, key=lambda title: peers[title]["frames_a_second"])
    ratios = {
        kind: round(found[backend]["frames_a_second"] / peers[title]["frames_a_second"], 2)
        for kind, title in {"defaults": "defaults", "fastest": fastest}.items()
    }
    return {"model": name, "ours": found, "peer": peers, "peer_fastest": fastest, "ratio": ratios}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", nargs="+", type=Path, help="default: an untrained yolo11n and yolo11s")
    parser.add_argument("--device", choices=PEER_SETTINGS, default="cpu")
    parser.add_argument("--out", type=Path, metavar="FILE")
    parser.add_argument("--quick", action="store_true", help="a rehearsal, with few frames and settings")
    given = parser.parse_args()
    if given.quick and not given.out:
        parser.error("--quick needs --out, so that it cannot replace the real record")
    out = given.out or Path(__file__).parents[1] / f"results/benchmarks/prediction-{given.device}.json"
    installed = packages_distributions()
    libraries = [
        name for module in ("torch", "ultralytics", "openvino", "cv2") for name in installed.get(module, [])
    ]
    record: dict[str, Any] = {
        "device": given.device,
        "versions": {name: version(name) for name in libraries},
        "frames": QUICK_FRAMES if given.quick else FRAMES,
        "frame_size": "{}x{}".format(*FRAME),
        "input_size": f"{WIDTH}x{HEIGHT}",
        "trained": bool(given.weights),
        **THRESHOLDS,
        "models": [],
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder, names = Path(temporary), ["yolo11n"] if given.quick else ["yolo11n", "yolo11s"]
        write_frames(folder / "frames", record["frames"])
        for weights in given.weights or [untrained(name, folder) for name in names]:
            record["models"].append(
                compare(weights.resolve(), folder / "frames", given.device, quick=given.quick)
            )
            save(out, record)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (ours, our_command, peer)}
    if sys.argv[1:] and sys.argv[1] in jobs:
        answer(jobs)
    else:
        main()
