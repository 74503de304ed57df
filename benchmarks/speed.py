"""Training, prediction and INT8 beside Ultralytics, and the time of every command, in one run.

Prepare nwpu-vhr10 first, and train with `uavbench run nwpu-quick --results DIR`. Leave the machine idle.

    python benchmarks/speed.py --results DIR [--device cuda] [--only PART ...]

Each measurement has a fresh process. The record goes to results/benchmarks/speed-DEVICE.json.
"""

import argparse
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import commands
import numpy as np
import yaml
from measure import UAVBENCH, save, timed

HERE = Path(__file__).parent
PEERS = {"yolo11s": "ultralytics:yolo11s", "rtdetr-resnet50": "rtdetr-r50"}  # and our name for each
BATCH = {"yolo11s": 16, "rtdetr-resnet50": 2}  # the papers'
CPU_EPOCH = {"yolo11s": 32, "rtdetr-resnet50": 8}  # images; a GPU trains on all
PREDICTED = {"cpu": 40, "cuda": 130}


@dataclass(frozen=True)
class Setting:
    folder: Path
    device: str
    trained: list[str]
    results: Path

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
    ours, peer = (
        setting.probe(side, "augmentation", data=setting.subset(390, 8)) for side in ("ours", "peer")
    )
    return with_ratios(ours, {"cached": peer})


def training(setting: Setting) -> dict[str, Any]:
    """Images a second over the second epoch, with its validation and checkpoint."""
    found = {}
    for name, model in PEERS.items():
        images = CPU_EPOCH[name] if setting.device == "cpu" else 390
        shared = {"data": setting.subset(images, images // 4), "batch": BATCH[name]}
        seconds = {
            mode: setting.probe("peer", "training", model=name, mode=mode, **shared)
            for mode in ("defaults", "tuned", "tuned and compiled")
        }
        modes = [False, True] if setting.device != "cpu" or name == "yolo11s" else [False]
        ours = [
            round(images / setting.probe("ours", "training", model=model, compiled=compiled, **shared), 3)
            for compiled in modes
        ]
        rates = with_ratios(ours[0], {mode: round(images / value, 3) for mode, value in seconds.items()})
        found[name] = {"images": images, "batch": BATCH[name], **rates, "ours_compiled": (*ours, None)[1]}
    return found


def prediction(setting: Setting) -> dict[str, Any]:
    """Images a second, from JPEG files to boxes on the host, once warm."""
    folder = setting.subset(8, PREDICTED[setting.device]).parent / "images/val"
    found = {}
    for name, model in PEERS.items():
        ours = setting.probe("ours", "prediction", model=model, folder=folder)
        peers = setting.probe("peer", "prediction", model=name, folder=folder)
        found[name] = with_ratios(ours["tuned"], peers) | {
            "ours_eager": ours["eager"],
            "set_up_s": ours["set_up"],
        }
    return found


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


def other_commands(setting: Setting) -> dict[str, Any]:
    model = [setting.trained[-1], "--results", str(setting.results)]
    given = setting.folder, setting.data, model, setting.device
    return commands.of_footage(*given) | commands.of_data(*given)


PARTS = {
    part.__name__: part
    for part in (augmentation, training, prediction, latency, int8, slicing, records, other_commands)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the other parts are kept")
    parser.add_argument("--trained", nargs="+", default=["nwpu-quick:yolov13n", "nwpu-quick:waveuav-yolo-n"])
    parser.add_argument("--results", type=Path, default=Path("results"), help="that holds the trained runs")
    given = parser.parse_args()
    out = HERE.parent / "results/benchmarks" / f"speed-{given.device}.json"
    stored = json.loads(out.read_text()) if out.exists() else {}
    parts = {name: part for name, part in stored.items() if name in PARTS}
    libraries = ("torch", "ultralytics-opencv-headless", "openvino", "onnxruntime", "opencv-python-headless")
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(Path(folder), given.device, given.trained, given.results.resolve())
        about = {"device": setting.probe("ours", "hardware"), "versions": {n: version(n) for n in libraries}}
        for name in given.only:
            parts[name] = PARTS[name](setting)
            save(out, about | parts)


if __name__ == "__main__":
    main()
