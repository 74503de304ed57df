"""All that should be tried on a GPU, in stages of under eight minutes each. No stage needs a network.

Prepare nwpu-vhr10 first, install the `ultralytics` extra, and leave the machine idle.

    python benchmarks/gpu.py [STAGE ...] [--out DIR]
    python benchmarks/gpu.py --device cpu --quick --out DIR      # a rehearsal

Each stage writes DIR/STAGE.json after every command, so a stage that fails or runs out of time keeps what
it has found. The later stages are run all the same.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from measure import UAVBENCH, save

from uavbench.experiment.opening import open_grid
from uavbench.tools.doctor import machine
from uavbench.tools.doctor.anonymous import anonymous

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
STAGE_SECONDS = 465
TRAINING_MINUTES = 6  # `run` then stops by itself, with a checkpoint
KEPT_LINES = 150
PAPERS_MODELS = ("waveuav-yolo", "cgwt-detr")
OFFLINE = {
    "UAVBENCH_OFFLINE": "1",
    "HF_HUB_OFFLINE": "1",
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
}


@dataclass
class Stage:
    """A stage that is under way, with its record."""

    name: str
    device: str
    out: Path
    is_quick: bool
    started: float = field(default_factory=time.monotonic)
    commands: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def has_passed(self) -> bool:
        return all(command["outcome"] == "passed" for command in self.commands.values())

    def uavbench(self, title: str, *arguments: object) -> None:
        """Run a command of uavbench."""
        self.run(title, [*UAVBENCH, *map(str, arguments)])

    def run(self, title: str, command: list[str]) -> None:
        """Run a command in the time that the stage has left, and add it to the record."""
        print(f"{self.name}: {title}", file=sys.stderr, flush=True)
        started = time.monotonic()
        status, printed, log = run_for(self.started + STAGE_SECONDS - started, command)
        outcome = {0: "passed", None: "out of time"}.get(status, f"failed with status {status}")
        entry: dict[str, Any] = {"command": anonymous(" ".join(command)), "outcome": outcome}
        entry["seconds"] = round(time.monotonic() - started, 1)
        try:
            entry["result"] = json.loads(printed, object_hook=without_folders)
        except json.JSONDecodeError:
            entry["printed"] = last_lines(printed)
        if status != 0:
            entry["log"] = last_lines(log)
        print(f"  {outcome}, in {entry['seconds']} s", file=sys.stderr, flush=True)
        self.commands[title] = entry
        about = {"device": self.device, "rehearsal": self.is_quick, "machine": machine.system()}
        save(
            self.out / f"{self.name}.json",
            about | {"versions": machine.libraries(), "commands": self.commands},
        )


def run_for(seconds: float, command: list[str]) -> tuple[int | None, str, str]:
    """Return a command's status, its stdout and its stderr. The status is None if the seconds ran out."""
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as log:
        environment = os.environ | OFFLINE | {"PYTHONUNBUFFERED": "1"}
        process = subprocess.Popen(
            command, stdout=printed, stderr=log, cwd=ROOT, env=environment, start_new_session=True
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with suppress(ProcessLookupError):  # whatever it left running would spoil the next timing
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        printed.seek(0)
        log.seek(0)
        return status, printed.read(), log.read()


def last_lines(text: str) -> list[str]:
    return anonymous(text).splitlines()[-KEPT_LINES:]


def without_folders(fields: dict[str, Any]) -> dict[str, Any]:
    """Records are committed, so they must not say where this machine keeps its files."""
    paths = {key: value for key, value in fields.items() if isinstance(value, str) and value.startswith("/")}
    return fields | {key: anonymous(path) for key, path in paths.items()}


def doctor(stage: Stage) -> None:
    """Whether the device works at all."""
    stage.uavbench("doctor", "doctor", "--device", stage.device, "--json")


def tests(stage: Stage) -> None:
    """The tests that need CUDA. On a CPU they are collected and skipped."""
    # Only their files, since the others import libraries that a machine for benchmarks need not have.
    files = [path for path in sorted(ROOT.glob("tests/test_*.py")) if "mark.cuda" in path.read_text()]
    pytest = [sys.executable, "-m", "pytest", "-m", "cuda", "-v", "--tb=line", "-p", "no:cacheprovider"]
    stage.run("cuda tests", [*pytest, *(str(path.relative_to(ROOT)) for path in files)])


def fps(stage: Stage) -> None:
    """Batch-1 FPS of both papers' models, from a frame to its boxes, eager and under each tuned back end."""
    # The models are untrained, so a low threshold would give NMS far more work than a real model does.
    options = [
        "--device",
        stage.device,
        "--image-size",
        128 if stage.is_quick else 640,
        "--conf",
        0.25,
        "--json",
    ]
    stage.uavbench("eager in fp32", "profile", *PAPERS_MODELS, *options, "--backend", "eager")
    if stage.device == "cuda":
        options += ["--precision", "fp16"]
        # It starts in seconds, so there is a tuned figure even if compiling takes all the time.
        stage.uavbench("cuda-graph in fp16", "profile", *PAPERS_MODELS, *options, "--backend", "cuda-graph")
    for model in PAPERS_MODELS[:1] if stage.is_quick else PAPERS_MODELS:
        stage.uavbench(f"{model} under eager and the tuned back ends", "profile", model, *options)


def training(stage: Stage) -> None:
    """YOLO11n's training speed beside Ultralytics'."""
    options = ["--only", "training", "--results", stage.out / "yolo11"]
    if not stage.is_quick:
        trained_yolo(stage)
        options += ["--models", "yolo11n", "--sizes", "640"]
    beside_ultralytics(stage, "speed", options)


def prediction(stage: Stage) -> None:
    """YOLO11n's prediction speed beside Ultralytics'."""
    weights = None if stage.is_quick else trained_yolo(stage)
    beside_ultralytics(stage, "prediction", ["--weights", weights] if weights else [])


def trained_yolo(stage: Stage) -> Path | None:
    """Train YOLO11n briefly, unless that is done. Returns its weights, or None if training failed."""
    suite, results = HERE / "yolo11.yaml", stage.out / "yolo11"
    options = ["--variant", "yolo11n", "--device", stage.device, "--results", results]
    stage.uavbench("weights to measure with", "run", suite, *options)
    if not stage.has_passed:
        return None
    (run,) = open_grid(suite, results).cells["yolo11n", "nwpu-vhr10"]
    return run.weights_file(run.store.record())


def beside_ultralytics(stage: Stage, script: str, options: list[Any]) -> None:
    options = [*options, "--device", stage.device, "--out", stage.out / f"{script}-{stage.device}.json"]
    if stage.is_quick:
        options.append("--quick")
    stage.run("beside Ultralytics", [sys.executable, str(HERE / f"{script}.py"), *map(str, options)])


def nwpu(stage: Stage) -> None:
    """The suite nwpu-quick. If it does not finish, the same stage goes on from its checkpoints."""
    suite = ["nwpu-quick", "--results", stage.out / "nwpu"]
    options = ["--device", stage.device, "--max-minutes", TRAINING_MINUTES]
    if stage.is_quick:
        suite += ["--set", "epochs=1", "--set", "image_size=64", "--set", "augment.close_mosaic=0"]
        options += ["--variant", "yolov13n"]
    stage.uavbench("train, score and time", "run", *suite, *options)
    stage.uavbench("state of the runs", "status", *suite, "--json")


STAGES = {stage.__name__: stage for stage in (doctor, tests, fps, training, prediction, nwpu)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"default: {', '.join(STAGES)}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, help="the records' folder; default: results/benchmarks/gpu")
    parser.add_argument("--quick", action="store_true", help="a rehearsal, whose figures mean nothing")
    given = parser.parse_args()
    if unknown := [name for name in given.stages if name not in STAGES]:
        parser.error(f"unknown stage {unknown[0]}; choose from {', '.join(STAGES)}")
    if not given.out and (given.quick or given.device == "cpu"):
        parser.error("--quick and --device cpu need --out, so that they replace no record of a GPU")
    out = (given.out or ROOT / "results/benchmarks/gpu").resolve()
    out.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in given.stages or STAGES:
        stage = Stage(name, given.device, out, given.quick)
        STAGES[name](stage)
        if not stage.has_passed:
            failed.append(name)
    if failed:
        sys.exit(f"These stages did not pass: {', '.join(failed)}. Their records in {out} say why.")


if __name__ == "__main__":
    main()
