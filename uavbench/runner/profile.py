"""Counts and latency, of a suite's runs."""

from collections.abc import Sequence
from pathlib import Path

import torch

from uavbench.data.dataset import open_dataset
from uavbench.experiment.grid import Run
from uavbench.experiment.profile_plan import timed_rows
from uavbench.experiment.snapshot import Snapshot
from uavbench.models.factory import Factory
from uavbench.runner.frames import Frames
from uavbench.runner.loading import final_model, initial_model
from uavbench.runner.sitting import Subject, time_together
from uavbench.store.profile_records import Profiled
from uavbench.store.records import OWN_CHECKPOINT
from uavbench.util.progress import say


def profile_runs(
    snapshot: Snapshot,
    runs: Sequence[Run],
    device: torch.device,
    backends: Sequence[Sequence[str]],
    images: Path | None = None,
) -> list[list[Profiled]]:
    """Count runs of one dataset, time them in one sitting under each one's back ends, and store it all."""
    rows = [
        (row, _run_subject(snapshot, row, names))
        for run, names in zip(runs, backends, strict=True)
        for row in (timed_rows(snapshot.grid, run) if names else []) or [run]
    ]
    if any(backends):
        most_objects, frames = _timing_inputs(runs[0], images)
        for run, subject in rows:
            subject.inference = run.evaluation.inference.fitted_to(most_objects)
        time_together([subject for _, subject in rows], runs[0].evaluation.inference, device, frames)
    found = []
    for run, subject in rows:
        records, classes = subject.records(), len(run.card.facts.classes)
        for record in records:
            run.store.save_profile(record)
        found.append(
            [Profiled(run.variant.name, classes, r, run.card.name, run.settings.seed) for r in records]
        )
    return found


def _timing_inputs(run: Run, images: Path | None) -> tuple[int, Frames]:
    """Return the number of objects in the most crowded image, and the frames to time."""
    evaluation, dataset = run.evaluation, open_dataset(run.card)
    # A run that is scored only on other datasets needs no such split of its own.
    samples = (
        dataset.samples(evaluation.split) if dataset and evaluation.split in dataset.manifest.splits else []
    )
    most_objects = max((int((~sample.ignored).sum()) for sample in samples), default=0)
    if images:
        frames = Frames.of_folder(images)
    elif samples:
        frames = Frames.of_samples(samples, f"{run.card.title} {evaluation.split} images")
    else:
        frames = Frames.synthetic()
    return most_objects, frames


def _run_subject(snapshot: Snapshot, run: Run, backends: Sequence[str]) -> Subject:
    say(f"Profiling {run.title}")
    key, record = run.store.key, snapshot.state(run).record
    factory = Factory(run.settings.model, snapshot.grid.suite.folder)
    if record and run.has_weights(record):
        return Subject.counted(
            key, factory, lambda: final_model(run, record, factory), record.weights, backends
        )
    digest = None if run.settings.recipe else run.settings.weights or OWN_CHECKPOINT
    return Subject.counted(key, factory, lambda: initial_model(run, factory), digest, backends)
