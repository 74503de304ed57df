"""Ultralytics' side of speed.py. It runs as its users run it, but offline."""

import importlib
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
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


def network(name: str, weights: str | None) -> Any:
    """Its model, with the tensors of a file that uavbench's adapter wrote."""
    detector = ULTRALYTICS.YOLO(f"{name}.yaml")
    if not weights:
        return detector
    detector.model = type(detector.model)(f"{name}.yaml", nc=10, verbose=False)
    tensors = importlib.import_module("safetensors.torch").load_file(weights)
    detector.model.load_state_dict({key.removeprefix("network."): value for key, value in tensors.items()})
    detector.save(f"{name}.pt")
    return ULTRALYTICS.YOLO(f"{name}.pt")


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


def training(
    model: str,
    weights: str | None,
    data: str,
    size: int,
    batch: int,
    first: int,
    last: int,
    mode: str,
    device: str,
) -> float:
    """Seconds from the end of the batch `first` to the end of the batch `last`. Both sides use fp32."""
    options: dict[str, Any] = {}
    if mode != "defaults":
        use_every_core()
        options = {"cache": "ram", "plots": False, "deterministic": False, "compile": "compiled" in mode}
    ends: list[float] = []

    class Measured(Exception):
        pass

    def note(trainer: Any) -> None:
        if len(ends) + 1 in (first, last):
            trainer.loss.item()  # waits for a GPU
        ends.append(time.perf_counter())
        if len(ends) == last:
            raise Measured

    detector = network(model, weights)
    detector.add_callback("on_train_batch_end", note)
    with suppress(Measured):
        shared = {"imgsz": size, "batch": batch, "epochs": 3, "close_mosaic": 0, "amp": False}
        detector.train(data=data, device=device, project=str(Path.cwd()), **shared, **options)
    return ends[last - 1] - ends[first - 1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.chdir(temporary)
        ULTRALYTICS = library(Path(temporary))
        answer(globals())
