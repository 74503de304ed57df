"""Counts and latency, of named models or of a suite's runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch

from uavbench.catalog import checkpoint_of, missing_extra
from uavbench.data.dataset import open_dataset
from uavbench.data.images import Image, read_image
from uavbench.data.names import IMAGE_SUFFIXES
from uavbench.data.sources import entries
from uavbench.data.synthetic import scene
from uavbench.engine.count import count
from uavbench.engine.latency import MEASURE, measure
from uavbench.engine.weights import Weights
from uavbench.errors import InputError, raise_faults
from uavbench.files import file_digest
from uavbench.grid import Grid, Run
from uavbench.models.factory import Factory
from uavbench.progress import say
from uavbench.records import OWN_CHECKPOINT, Profiled, ProfileRecord
from uavbench.runner.steps import Loaded, as_trained, final_model, has_weights, initial_model
from uavbench.schema import Inference, ModelSpec

DEFAULT_CLASSES = 10
SYNTHETIC_FRAME = (1280, 720)


@dataclass(frozen=True)
class Frames:
    images: list[Image]
    description: str

    @classmethod
    def synthetic(cls) -> "Frames":
        images = [scene(*SYNTHETIC_FRAME, np.random.default_rng(seed)).image for seed in range(4)]
        return cls(images, "synthetic {} x {} frames".format(*SYNTHETIC_FRAME))

    @classmethod
    def of_folder(cls, folder: Path) -> "Frames":
        if not folder.is_dir():
            raise InputError(f"--images {folder}: no such folder")
        paths = [Path(entry) for entry in entries(folder) if Path(entry).suffix.lower() in IMAGE_SUFFIXES]
        if not paths:
            raise InputError(f"--images {folder}: holds no {', '.join(sorted(IMAGE_SUFFIXES))} files")
        return cls.of_files(paths, f"images from {folder.resolve().name}")

    @classmethod
    def of_files(cls, paths: Sequence[Path], description: str) -> "Frames":
        """Spread evenly, since datasets are often ordered by scene or class."""
        picks = np.linspace(0, len(paths) - 1, min(len(paths), MEASURE[0])).round().astype(int)
        return cls([read_image(paths[index]) for index in picks], description)


def profile_model(
    name: str,
    spec: ModelSpec,
    *,
    classes: int | None,
    image_size: int | None,
    weights_path: Path | None,
    inference: Inference,
    device: torch.device,
    frames: Frames | None,
) -> Profiled:
    """Without `frames`, nothing is timed."""
    say(f"Profiling {name}")
    weights = Weights.read(weights_path) if weights_path else None
    trained_as = weights.trained_as if weights else None
    if not classes and (trained_as or not checkpoint_of(spec)):
        classes = len(trained_as.classes) if trained_as else DEFAULT_CLASSES
    with Factory(spec) as factory:
        torch.manual_seed(0)
        model = factory.build(classes)
        if weights:
            weights.load_exactly(model, spec)
        digest = file_digest(weights.path) if weights else None
        if model.checkpoint and classes in (None, len(model.checkpoint.classes)):
            classes, digest = len(model.checkpoint.classes), digest or OWN_CHECKPOINT
        assert classes is not None
        loaded = as_trained(model, weights, image_size)
        return Profiled(name, classes, _profile(loaded, factory, digest, inference, device, frames))


def profile_suite(grid: Grid, device: torch.device, frames: Frames | None, *, timed: bool) -> list[Profiled]:
    """Profile and store each variant on each dataset: every trained seed, or else one untrained model."""
    cells: dict[tuple[str, Path], list[Run]] = {}
    for run in (run for run in grid.runs() if not run.variant.is_predictions):
        cells.setdefault((run.variant.name, run.card.folder), []).append(run)
    raise_faults(list({missing_extra(runs[0].settings.model) or "" for runs in cells.values()} - {""}))
    found = []
    for runs in cells.values():
        for run in [run for run in runs if has_weights(run, grid.state(run).record)] or runs[:1]:
            profile = profile_run(grid, run, device, frames, timed=timed)
            found.append(
                Profiled(
                    run.variant.name, len(run.card.facts.classes), profile, run.card.name, run.settings.seed
                )
            )
    return found


def profile_run(
    grid: Grid, run: Run, device: torch.device, frames: Frames | None = None, *, timed: bool = True
) -> ProfileRecord:
    say(f"Profiling {run.title}")
    evaluation, record = grid.suite.evaluation, grid.state(run).record
    if timed and not frames:
        dataset = open_dataset(run.card)
        paths = [sample.path for sample in dataset.samples(evaluation.split)] if dataset else []
        frames = (
            Frames.of_files(paths, f"{run.card.name} {evaluation.split} images")
            if paths
            else Frames.synthetic()
        )
    with Factory(run.settings.model, grid.suite.folder) as factory:
        if record and has_weights(run, record):
            loaded, digest = final_model(run, record, factory), record.weights
        else:
            loaded = initial_model(run, factory)
            digest = None if run.settings.recipe else run.settings.weights or OWN_CHECKPOINT
        profile = _profile(loaded, factory, digest, evaluation.inference, device, frames)
    run.store.save_profile(profile)
    return profile


def _profile(
    loaded: Loaded,
    factory: Factory,
    weights: str | None,
    inference: Inference,
    device: torch.device,
    frames: Frames | None,
) -> ProfileRecord:
    counts, timing = count(loaded.model, loaded.image_size), None
    if frames:
        timing = measure(loaded.predictor(inference, device), frames.images, frames.description)
    return ProfileRecord(
        measured=datetime.now(UTC),
        image_size=loaded.image_size,
        weights=weights,
        sources=factory.sources(),
        counts=counts,
        timing=timing,
    )
