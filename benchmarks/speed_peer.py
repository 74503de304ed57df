"""Ultralytics' side of speed.py. It runs as its users run it, but offline."""

import importlib
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measure import answer, rate

SIZE = 640


def refuse_the_network(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        raise PermissionError("benchmarks run offline")


def library(folder: Path) -> Any:
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    os.environ |= {
        "OPENVINO_TELEMETRY_OPTOUT": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "YOLO_CONFIG_DIR": str(folder),
    }
    sys.addaudithook(refuse_the_network)
    ultralytics = importlib.import_module("ultralytics")
    # It would download a font for its plots.
    font = Path(importlib.import_module("matplotlib").get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copy(font, ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf")
    return ultralytics


def network(name: str) -> Any:
    return (ULTRALYTICS.RTDETR if name.startswith("rtdetr") else ULTRALYTICS.YOLO)(f"{name}.yaml")


def use_every_core() -> None:
    """By default it leaves one free."""
    ULTRALYTICS.utils.torch_utils.NUM_THREADS = os.cpu_count()
    importlib.import_module("torch").set_num_threads(os.cpu_count())


def augmentation(data: str, device: str) -> float:
    settings = importlib.import_module("ultralytics.cfg").get_cfg(overrides={"imgsz": SIZE, "cache": "ram"})
    card = importlib.import_module("ultralytics.data.utils").check_det_dataset(data)
    examples = importlib.import_module("ultralytics.data").build_yolo_dataset(
        settings, card["train"], 16, card
    )
    count = len(examples)
    return max(rate(lambda: all(examples[i] for i in range(count)), count) for _ in range(3))


def training(model: str, data: str, batch: int, mode: str, device: str) -> float:
    """Seconds from the end of the first epoch to the end of the second."""
    options: dict[str, Any] = {}
    if mode != "defaults":
        use_every_core()
        options = {"cache": "ram", "plots": False, "deterministic": False, "compile": "compiled" in mode}
    ends: list[float] = []

    class Measured(Exception):
        pass

    def note(_trainer: Any) -> None:
        ends.append(time.perf_counter())
        if len(ends) == 2:
            raise Measured

    detector = network(model)
    detector.add_callback("on_fit_epoch_end", note)
    try:
        shared = {"imgsz": SIZE, "batch": batch, "epochs": 3, "close_mosaic": 0, "amp": False}
        detector.train(data=data, device=device, project=str(Path.cwd()), **shared, **options)
    except Measured:
        return ends[1] - ends[0]
    raise AssertionError("training ended early")


def prediction(model: str, folder: str, device: str) -> dict[str, float]:
    """By default it pads a frame only to the next stride, which on these images is fewer pixels than ours."""
    paths = sorted(Path(folder).iterdir())

    def timed(detector: Any, **options: Any) -> float:
        for path in paths[:4]:
            detector.predict(path, imgsz=SIZE, device=device, **options)
        found = detector.predict(folder, imgsz=SIZE, device=device, stream=True, **options)
        return rate(lambda: [result.boxes.data.cpu() for result in found], len(paths))

    detector = network(model)
    detector.model = type(detector.model)(f"{model}.yaml", nc=10, verbose=False)
    detector.save(f"{model}.pt")
    load = type(detector)
    rates = {"defaults": timed(load(f"{model}.pt")), "square input": timed(load(f"{model}.pt"), rect=False)}
    use_every_core()
    if device == "cuda":
        return rates | {"batch 16, compiled": timed(load(f"{model}.pt"), batch=16, compile=True)}
    rates["every core"] = timed(load(f"{model}.pt"))
    exported = load(f"{model}.pt").export(format="openvino", imgsz=SIZE)
    return rates | {"openvino": timed(load(exported))}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.chdir(temporary)
        ULTRALYTICS = library(Path(temporary))
        answer(globals())
