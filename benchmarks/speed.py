"""Training and augmentation beside Ultralytics, latency, INT8, and the time of every command.

Prepare nwpu-vhr10 first. Train with `uavbench run nwpu-quick --results DIR` and with
`uavbench run benchmarks/yolo11.yaml --results DIR`. Leave the machine idle.

    python benchmarks/speed.py --results DIR [--device cuda] [--only PART ...]

Each measurement has a fresh process. The record goes to results/benchmarks/speed-DEVICE.json.
"""

import argparse
import itertools
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import commands
import numpy as np
import yaml
from measure import UAVBENCH, save, timed

from uavbench.experiment.opening import open_grid

HERE = Path(__file__).parent
YOLOS = ("yolo11n", "yolo11s")
BATCH = 15  # NWPU's 390 training images make whole batches, so nothing is compiled twice
PEER_MODES = ("defaults", "tuned", "tuned and compiled")


@dataclass(frozen=True)
class Setting:
    folder: Path
    device: str
    trained: list[str]
    results: Path
    models: list[str]
    sizes: list[int]
    peer_modes: list[str]
    is_quick: bool

    @property
    def data(self) -> Path:
        """A copy in YOLO's layout, since Ultralytics writes into what it reads."""
        if not (self.folder / "nwpu").exists():
            uavbench("data", "export", "nwpu-vhr10", "--format", "yolo", "--out", self.folder / "nwpu")
        return self.folder / "nwpu"

    def subset(self, train: int, val: int) -> Path:
        folder = self.folder / f"nwpu-{train}-{val}"
        for split, count in {"train": train, "val": val}.items():
            images = sorted((self.data / "images" / split).iterdir())
            for index in np.linspace(0, len(images) - 1, count).astype(int):
                for kind, suffix in {"images": images[index].suffix, "labels": ".txt"}.items():
                    name = Path(kind, split, images[index].stem + suffix)
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(self.data / name, folder / name)
        names = yaml.safe_load((self.data / "data.yaml").read_text())["names"]
        card = {"path": str(folder), "train": "images/train", "val": "images/val", "names": names}
        (folder / "data.yaml").write_text(yaml.safe_dump(card))
        return folder / "data.yaml"

    def weights(self, model: str) -> Path | None:
        """The weights that yolo11.yaml gave the model. Without them, both sides start at random."""
        (run,) = open_grid(HERE / "yolo11.yaml", self.results).cells[model, "nwpu-vhr10"]
        record = run.store.record()
        return run.weights_file(record) if record and run.has_weights(record) else None

    def probe(self, side: str, job: str, **arguments: Any) -> Any:
        """One function of speed_ours.py or speed_peer.py."""
        answer = self.folder / "answer.json"
        given = json.dumps(arguments | {"device": self.device}, default=str)
        timed([sys.executable, str(HERE / f"speed_{side}.py"), job, given, str(answer)])
        print(side, job, given, answer.read_text(), file=sys.stderr)
        return json.loads(answer.read_text())


def uavbench(*arguments: object) -> bytes:
    return timed([*UAVBENCH, *map(str, arguments)])[1]


def with_ratios(ours: float, peers: dict[str, float]) -> dict[str, Any]:
    ratios = {name: round(ours / value, 2) for name, value in peers.items()}
    return {"ours": ours, "peer": peers, "ratio": ratios}


def augmentation(setting: Setting) -> dict[str, Any]:
    """Samples a second on one core."""
    data = setting.subset(BATCH if setting.is_quick else 390, 8)
    ours, peer = (setting.probe(side, "augmentation", data=data) for side in ("ours", "peer"))
    return with_ratios(ours, {"cached": peer})


def training(setting: Setting) -> dict[str, Any]:
    """Images a second over one whole epoch, with its validation and its checkpoint."""
    images = 2 * BATCH if setting.is_quick else 390
    batches, found = images // BATCH, {}
    # A GPU's epoch is so short that the first validation's set-up would be much of it.
    untimed = 2 if setting.device == "cpu" else batches + 2
    for model, size in itertools.product(setting.models, setting.sizes):
        weights = setting.weights(model)
        shared = {"model": model, "weights": weights, "data": setting.subset(images, images // 3)}
        shared |= {"size": size, "batch": BATCH, "first": untimed, "last": untimed + batches}
        seconds = {
            mode: setting.probe("peer", "training", mode=mode, **shared) for mode in setting.peer_modes
        }
        ours = setting.probe("ours", "training", compiled=False, **shared)
        case = {"images": images, "batch": BATCH, "trained_weights": weights is not None}
        case |= with_ratios(round(images / ours, 3), {k: round(images / s, 3) for k, s in seconds.items()})
        if setting.device != "cpu" or "tuned and compiled" in setting.peer_modes:
            compiled = setting.probe("ours", "training", compiled=True, **shared)
            case["ours_compiled"] = round(images / compiled, 3)
        found[f"{model} at {size}"] = case
    return found


def training_step(setting: Setting) -> dict[str, Any]:
    """The share of a step's time on the CPU that each kind of operation takes."""
    return {
        f"{model} at {size}": setting.probe("ours", "training_step", model=model, size=size, batch=BATCH)
        for model, size in itertools.product(setting.models, setting.sizes)
    }


def latency(setting: Setting) -> dict[str, Any]:
    """Batch-1 milliseconds at 640 px under each back end, and on a CPU where the time goes."""
    models = ["waveuav-yolo", "cgwt-detr", "rtdetr-r50"]
    found = {
        name: setting.probe("ours", "latency", model=name, folder=setting.data / "images/test")
        for name in models
    }
    return found | {"matrix_product_gflops": setting.probe("ours", "peak")}


def int8(setting: Setting) -> dict[str, Any]:
    """Test scores and batch-1 latency of trained weights, and of the files exported from them."""
    found = {}
    for name in setting.trained:
        files = {precision: setting.folder / f"{precision}.onnx" for precision in ("fp32", "fp16", "int8")}
        for precision, file in files.items():
            options = ["--precision", precision]
            if precision == "int8":
                options += ["--calibration", "nwpu-vhr10"]
            uavbench("export", name, "--results", setting.results, "--out", file, *options)
        found[name] = {
            form: setting.probe("ours", "scored", model=model, results=setting.results)
            for form, model in {"eager": name, **files}.items()
        }
    return found


def slicing(setting: Setting) -> dict[str, Any]:
    """Test scores and batch-1 latency of trained weights, on whole images and in tiles."""
    shared = {"model": setting.trained[-1], "results": setting.results}
    sizes = {"whole": None, "640": 640, "480": 480, "320": 320}
    return {name: setting.probe("ours", "scored", slice_size=size, **shared) for name, size in sizes.items()}


def records(setting: Setting) -> dict[str, Any]:
    return commands.of_records(setting.folder)


def quick_answers(setting: Setting) -> dict[str, Any]:
    return commands.of_quick_answers(setting.results)


def other_commands(setting: Setting) -> dict[str, Any]:
    model = [setting.trained[-1], "--results", str(setting.results)]
    given = setting.folder, setting.data, model, setting.device
    return commands.of_footage(*given) | commands.of_data(*given)


PARTS = {
    part.__name__: part
    for part in (
        augmentation,
        training,
        training_step,
        latency,
        int8,
        slicing,
        records,
        quick_answers,
        other_commands,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the other parts are kept")
    parser.add_argument("--trained", nargs="+", default=["nwpu-quick:yolov13n", "nwpu-quick:waveuav-yolo-n"])
    parser.add_argument("--results", type=Path, default=Path("results"), help="that holds the trained runs")
    parser.add_argument("--models", nargs="+", choices=YOLOS, default=YOLOS, help="to train")
    parser.add_argument("--sizes", nargs="+", type=int, default=[320, 640], help="to train at")
    parser.add_argument("--peer-modes", nargs="+", choices=PEER_MODES, default=PEER_MODES)
    parser.add_argument("--quick", action="store_true", help="a rehearsal, whose figures mean nothing")
    parser.add_argument("--out", type=Path, help="the record's file")
    given = parser.parse_args()
    if given.quick:
        if not given.out:
            parser.error("--quick needs --out, so that it replaces no real record")
        given.models, given.sizes, given.peer_modes = YOLOS[:1], [64], ["tuned"]
    out = given.out or HERE.parent / "results/benchmarks" / f"speed-{given.device}.json"
    stored = json.loads(out.read_text()) if out.exists() else {}
    parts = {name: part for name, part in stored.items() if name in PARTS}
    packages = packages_distributions()  # ultralytics, onnxruntime and cv2 each come under several names
    modules = ("uavbench", "torch", "ultralytics", "openvino", "onnxruntime", "cv2")
    libraries = [name for module in modules for name in packages.get(module, [])]
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(
            Path(folder),
            given.device,
            given.trained,
            given.results.resolve(),
            given.models,
            given.sizes,
            given.peer_modes,
            given.quick,
        )
        about = {"device": setting.probe("ours", "hardware"), "versions": {n: version(n) for n in libraries}}
        for name in given.only:
            parts[name] = parts.get(name, {}) | PARTS[name](setting)
            save(out, about | parts)


if __name__ == "__main__":
    main()
