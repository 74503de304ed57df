"""The checks that compute. Each is called in a process of its own, so the peak memory is its own too."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
import torch

from uavbench.config.backends import BACKENDS
from uavbench.config.catalog import recipe_defaults, resolve_model
from uavbench.config.schema import Augmentation, Inference, Precision, Recipe
from uavbench.config.sizes import Size
from uavbench.data.dataset import Sample
from uavbench.data.synthetic import CLASSES, scene
from uavbench.detector import Detector
from uavbench.engine import backends
from uavbench.engine.cuda_check import UnusableGpu
from uavbench.engine.devices import description, device_name, processor, use_device
from uavbench.engine.loader import default_workers
from uavbench.engine.predict import Predictor
from uavbench.engine.train import seed_everything
from uavbench.engine.trial import trial_epochs
from uavbench.errors import InputError
from uavbench.models.factory import build_model
from uavbench.runner.frames import Frames
from uavbench.tools.doctor.findings import Check, Figures, Finding
from uavbench.tools.doctor.machine import Offer
from uavbench.util.processes import peak_memory_bytes

# The comparison with the CPU trains on one small batch, again and again.
STEPS, SMALL_SIZE, SMALL_BATCH = 4, 128, 2
MOST_SKIPPED_STEPS = 20  # fp16 skips steps until its gradient scale has come down
CPU_PATIENCE_SECONDS = 10  # a processor that only emulates 16 bits takes that long for one step
UNCHANGED = Augmentation(mosaic=0, scale=0, translate=0, hue=0, saturation=0, brightness=0, flip_horizontal=0)
# On a CPU, other random draws or 16 bits changed the built-in models' losses by up to 2%.
LOSS_TOLERANCE: dict[Precision, float] = {"fp32": 0.05, "bf16": 0.1, "fp16": 0.1}
DISTANCE_FACTOR = 2

GPU_SIZE, GPU_BATCH, GPU_BATCHES = 640, 4, 10
ROOMY_BYTES, ROOMY_BATCH = 22 * 2**30, 16  # with so much free memory, the batch is a real run's
CPU_PREDICTION_SIZE = 320
TIMED_SECONDS = 1.5
SHOWN_CONF = 0.25


class TooSlow(Exception):
    """The processor took too long to finish a check."""


@dataclass(frozen=True)
class Step:
    """One step of the optimiser."""

    loss: float
    distance: float  # of the weights from where they started
    seconds: float


def examine_device(name: str) -> Offer | Finding:
    """Say what the device offers, or why it cannot be used."""
    try:
        device = use_device(name)
    except UnusableGpu as error:
        return Finding(Check("device"), "failed", message=error.cause, remedy=error.remedy)
    facts = {"device": description(device), "processor": processor(), "threads": str(torch.get_num_threads())}
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        facts["gpu memory"] = f"{free / 2**30:.1f} of {total / 2**30:.1f} GiB free"
        facts["kernels for"] = " ".join(torch.cuda.get_arch_list())
        facts["cudnn"] = str(torch.backends.cudnn.version())
    reasons = {backend: backends.named(backend, device).why_unavailable() for backend in BACKENDS}
    return Offer(
        str(device),
        device_name(device),
        facts,
        {backend: reason for backend, reason in reasons.items() if reason},
        {kind: next(iter(backends.candidates(device, kind)), None) for kind in get_args(Precision)},
    )


def torch_build() -> str:
    """Name the build of PyTorch, without starting CUDA."""
    if torch.version.hip:
        return f"{torch.__version__}, for ROCm {torch.version.hip}"
    return f"{torch.__version__}, " + (
        f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    )


def small_steps(name: str, precision: Precision, where: str, folder: Path) -> list[Step]:
    """Train on one small batch, from the same weights every time. Steps that fp16 skips are left out."""
    device, model = use_device(where), _new_model(name)
    recipe = _recipe(name, precision, SMALL_SIZE, SMALL_BATCH).model_copy(update={"augment": UNCHANGED})
    samples = _scenes(SMALL_SIZE, SMALL_BATCH, folder)
    start = before = _weights(model)
    steps: list[Step] = []
    seconds = 0.0
    for epoch in trial_epochs(model, samples, recipe, device, STEPS + MOST_SKIPPED_STEPS):
        now = _weights(model)
        if not torch.equal(now, before):
            steps.append(Step(sum(epoch.losses.values()), float((now - start).norm()), epoch.seconds))
        before, seconds = now, seconds + epoch.seconds
        is_late = device.type == "cpu" and precision != "fp32" and seconds > CPU_PATIENCE_SECONDS
        if is_late and not steps:
            raise TooSlow
        if is_late or len(steps) == STEPS:
            return steps
    raise InputError(f"the weights changed in only {len(steps)} of {STEPS + MOST_SKIPPED_STEPS} steps")


def train(
    name: str, precision: Precision, where: str, folder: Path, reference: list[Step] | None
) -> tuple[Figures, list[Step]] | None:
    """Compare a few steps with the CPU's, if those are given, and measure the speed. None means too slow."""
    try:
        steps = small_steps(name, precision, where, folder)
    except TooSlow:
        return None
    difference = _compare(steps, reference, precision) if reference else None
    device = use_device(where)
    if device.type == "cpu":  # a real batch would take it minutes
        size, batch, speed = SMALL_SIZE, SMALL_BATCH, SMALL_BATCH / min(step.seconds for step in steps)
    else:
        is_roomy = device.type == "cuda" and torch.cuda.mem_get_info(device)[0] >= ROOMY_BYTES
        size, batch = GPU_SIZE, ROOMY_BATCH if is_roomy else GPU_BATCH
        speed = training_speed(name, _recipe(name, precision, size, batch), device, folder)
    return Figures(size, batch, speed, _peak_memory_mib(device), difference), steps


def training_speed(name: str, recipe: Recipe, device: torch.device, folder: Path) -> float:
    """Return the images a second of a short epoch, with the loader and the augmentation of a real run."""
    samples = _scenes(recipe.size.width, recipe.batch_size, folder) * GPU_BATCHES
    epochs = trial_epochs(_new_model(name), samples, recipe, device, 2, default_workers(device))
    next(epochs)  # the workers start, and cuDNN tries its kernels, which takes memory too
    _forget_peak_memory(device)
    return len(samples) / next(epochs).seconds


def predict(name: str, precision: Precision, backend: str, where: str) -> Figures:
    """Start a back end, which checks it against eager, and measure its FPS from a frame to its boxes."""
    device = use_device(where)
    size = CPU_PREDICTION_SIZE if device.type == "cpu" else GPU_SIZE
    settings = Inference(precision=precision, conf=SHOWN_CONF)
    model, frames = _new_model(name), Frames.synthetic().images
    predictor = Predictor(model, Size.square(size), settings, device, backend=backend, one_at_a_time=True)
    predictor(frames[:2])
    _forget_peak_memory(device)
    seconds: list[float] = []
    while sum(seconds) < TIMED_SECONDS:
        for frame in frames:
            started = time.perf_counter()
            predictor([frame])  # it returns boxes on the host, so the device has finished
            seconds.append(time.perf_counter() - started)
    return Figures(size, 1, 1 / statistics.median(seconds), _peak_memory_mib(device))


def _compare(steps: list[Step], reference: list[Step], precision: Precision) -> float:
    """Return the largest difference of the losses. Raise `InputError` if training went another way."""
    differences = []
    for number, (found, expected) in enumerate(zip(steps, reference, strict=False), 1):
        differences.append(abs(found.loss / expected.loss - 1))
        if not differences[-1] <= LOSS_TOLERANCE[precision]:
            raise InputError(
                f"the loss of step {number} is {found.loss:.4g}, but {expected.loss:.4g} on the CPU in fp32"
            )
        # So few steps may change the loss too little to show that the gradients are wrong.
        ratio = found.distance / expected.distance
        if not 1 / DISTANCE_FACTOR <= ratio <= DISTANCE_FACTOR:
            raise InputError(
                f"by step {number} the weights moved {ratio:.2g} times as far as on the CPU in fp32"
            )
    return max(differences)


def _new_model(name: str) -> Detector:
    seed_everything(0)
    return build_model(resolve_model(name, {}), len(CLASSES))


def _recipe(name: str, precision: Precision, size: int, batch: int) -> Recipe:
    trial = {"image_size": size, "batch_size": batch, "precision": precision, "warmup_epochs": 0}
    # A family's own values for these may need a dataset.
    plain_data: dict[str, object] = {"crop_size": None, "balance_classes": 0, "augment": {}}
    return Recipe.model_validate(recipe_defaults(resolve_model(name, {}), None) | trial | plain_data)


def _scenes(size: int, count: int, folder: Path) -> list[Sample]:
    samples = []
    for number in range(count):
        example, path = scene(size, size, np.random.default_rng(number)), folder / f"{size}-{number}.png"
        cv2.imwrite(str(path), example.image)
        ignored = np.zeros(len(example.labels), np.bool_)
        samples.append(Sample(path.stem, path, size, size, example.xyxy, example.labels, ignored))
    return samples


def _weights(model: Detector) -> torch.Tensor:
    return torch.cat([parameter.detach().cpu().flatten() for parameter in model.parameters()])


def _forget_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def _peak_memory_mib(device: torch.device) -> int:
    """On CUDA that of PyTorch's tensors, and elsewhere that of the whole process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) // 2**20
    return peak_memory_bytes() // 2**20
