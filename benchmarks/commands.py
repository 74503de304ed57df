"""Seconds and peak memory of every command on a small and a large input: a part of speed.py."""

import os
import shutil
import statistics
from pathlib import Path
from typing import Any

import cv2
import invented
import numpy as np
import yaml
from measure import UAVBENCH, timed

from uavbench.config.suite import load_suite
from uavbench.data.images import read_image, write_image
from uavbench.experiment.grid import Grid
from uavbench.tools.video import VideoWriter

SEEDS, DATASETS = 5, ["visdrone", "dior", "nwpu-vhr10", "hit-uav"]
BAD_INPUT = 2
QUICK_REPEATS = 5
REFUSED = [
    "run absent.yaml",
    "run smoke --device gpu",
    "run smoke --backend absent",
    "run smoke --set image_size=33",
    "profile absent",
    "profile yolov13n --device gpu",
    "profile yolov13n --weights absent.safetensors",
    "predict absent.onnx absent.jpg",
    "export yolov13n --precision int8",
    "score synthetic absent.json",
]


def cost(*arguments: object, **environment: str) -> dict[str, float]:
    found = timed([*UAVBENCH, *map(str, arguments)], **environment)[0]
    return {"seconds": round(found["seconds"], 1), "peak_mb": found["peak_mb"]}


def of_quick_answers(results: Path) -> dict[str, Any]:
    """What should answer within a second. The smoke suite is finished in `results` first."""
    cost("run", "smoke", "--results", results)
    commands = {
        "run smoke --dry-run": (["run", "smoke", "--dry-run", "--results", results / "none"], 0),
        "run smoke --dry-run, finished": (["run", "smoke", "--dry-run", "--results", results], 0),
        "status smoke": (["status", "smoke", "--results", results], 0),
    }
    commands |= {f"refusal of {line}": (line.split(), BAD_INPUT) for line in REFUSED}
    found = {}
    for name, (arguments, status) in commands.items():
        command = [*UAVBENCH, *map(str, arguments)]
        seconds = [timed(command, status)[0]["seconds"] for _ in range(QUICK_REPEATS)]
        found[name] = {"seconds": round(statistics.median(seconds), 2)}
    return found


def of_records(folder: Path) -> dict[str, Any]:
    """On sweeps of 40 and of 5,000 finished runs, each with 300 epochs of history."""
    found = {}
    for variants in (2, 250):
        suite, results = folder / f"sweep-{variants}.yaml", folder / f"sweep-{variants}"
        rows = {
            f"v{n}": {"model": "yolov13s", "args": {"nwd": True, "nwd_constant": 1 + n}}
            for n in range(variants)
        }
        tables = {"sweep": {"datasets": DATASETS, "baseline": "v0"}}
        suite.write_text(yaml.safe_dump({"seeds": list(range(SEEDS)), "variants": rows, "tables": tables}))
        invented.fill(Grid(load_suite(str(suite)), results))
        commands = {
            "run --dry-run": ["run", "--dry-run"],
            "status": ["status"],
            "report --no-figures": ["report", "--no-figures"],
            "report, drawing its figures": ["report"],
            "report, again": ["report"],
            "report --format html": ["report", "--format", "html"],
        }
        found[f"{variants * SEEDS * len(DATASETS)} runs"] = {
            name: cost(command, suite, "--results", results, *options, UAVBENCH_HOME=str(folder / "empty"))
            for name, (command, *options) in commands.items()
        }
    return found


def of_footage(folder: Path, data: Path, model: list[str], device: str) -> dict[str, Any]:
    """`model` is a trained one, as `predict` names it."""
    images = sorted((data / "images/test").iterdir())
    frames = [cv2.resize(read_image(path), (1920, 1080)) for path in images[:8]]
    for count in (30, 600):
        writer = VideoWriter(folder / f"{count}.mp4", 30)
        for number in range(count):
            writer.write(np.roll(frames[number // 75], 4 * number, axis=1))
        writer.close()
    write_image(np.tile(np.vstack(frames[:4]), (1, 4, 1)), folder / "large.jpg")
    out = ["--device", device, "--out", folder / "out"]
    commands = {
        "predict, 1 image": ["predict", *model, images[0], *out],
        "predict, 650 images": ["predict", *model, data / "images", *out],
        "predict, 130 images with labels": ["predict", *model, "nwpu-vhr10", *out],
        "predict, 30 frames of 1080p": ["predict", *model, folder / "30.mp4", *out],
        "predict, 600 frames of 1080p": ["predict", *model, folder / "600.mp4", *out],
        "predict, 7680 x 4320 in tiles of 640": [
            "predict",
            *model,
            folder / "large.jpg",
            "--slice-size",
            640,
            *out,
        ],
        "explain, 1 image": ["explain", *model, images[0], *out],
        "explain, 20 images": ["explain", *model, *images[:20], *out],
        "export yolov13n": ["export", "yolov13n", "--out", folder / "small.onnx"],
        "export cgwt-detr": ["export", "cgwt-detr", "--out", folder / "large.onnx"],
        "profile yolov13n --counts-only": ["profile", "yolov13n", "--counts-only"],
        "profile yolov13n": ["profile", "yolov13n", "--device", device],
        "profile cgwt-detr --backend eager": [
            "profile",
            "cgwt-detr",
            "--backend",
            "eager",
            "--device",
            device,
        ],
    }
    found = {name: cost(*arguments) for name, arguments in commands.items()}
    shutil.rmtree(folder / "out")
    return found


def of_data(folder: Path, data: Path, model: list[str], device: str) -> dict[str, Any]:
    """Small inputs only: scoring.py and data_scaling.py have the large ones."""
    home = {"UAVBENCH_HOME": os.fspath(folder / "home")}
    own, predictions = data / "data.yaml", folder / "scored/predictions.json"
    cost("predict", *model, "nwpu-vhr10", "--conf", 0.001, "--no-draw", "--out", predictions.parent)
    smoke = ["run", "smoke", "--device", device, "--results", folder / "smoke"]
    found = {
        "--help": cost("--help"),
        "data prepare, 650 images": cost("data", "prepare", own, **home),
        "data check, 650 images": cost("data", "check", own, **home),
        "data show": cost("data", "show", own, "--out", folder / "sheet.jpg", **home),
        "data export, 650 images": cost("data", "export", own, "--out", folder / "coco", **home),
        "score, 130 images": cost("score", "nwpu-vhr10", predictions),
        "compare, 130 images": cost("compare", "nwpu-vhr10", predictions, predictions),
        "run smoke": cost(*smoke, **home),
        "run smoke, again": cost(*smoke, **home),
    }
    # No peaks: a process's starts from its parent's, which is higher here, and leaves out its runs'.
    return {name: {"seconds": own["seconds"]} for name, own in found.items()}
