"""Counts and latency, of a suite's runs."""

from collections.abc import Sequence
from pathlib import Path

import torch

from uavbench.config.schema import Inference
from uavbench.data.dataset import open_dataset
from uavbench.engine.devices import choose_device, device_name
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.profile_plan import wanted_backends
from uavbench.experiment.stored_weights import has_weights
from uavbench.models.factory import Factory
from uavbench.runner.frames import Frames
from uavbench.runner.loading import final_model, initial_model
from uavbench.runner.machine import describe
from uavbench.runner.sitting import Subject, time_together
from uavbench.store.locks import alone_on
from uavbench.store.profile_records import Profiled
from uavbench.store.records import OWN_CHECKPOINT
from uavbench.util.progress import say


def profile_on_request(
    grid: Grid, device: str, backend: str | None, images: Path | None, timed: bool, runs: Sequence[Run]
) -> list[list[Profiled]]:
    """Profile runs of one dataset for `profile SUITE`, whether or not they have been before."""
    where = choose_device(device)
    if not timed:
        return profile_runs(grid, runs, where, [[] for _ in runs])
    machine = describe(device, grid.suite.evaluation.precision)
    backends = [wanted_backends(grid, run, machine, backend) for run in runs]
    with alone_on(device_name(where)):
        return profile_runs(grid, runs, where, backends, images)


def profile_runs(
    grid: Grid,
    runs: Sequence[Run],
    device: torch.device,
    backends: Sequence[Sequence[str]],
    images: Path | None = None,
) -> list[list[Profiled]]:
    """Count runs of one dataset, time them in one sitting under each one's back ends, and store it all."""
    if device.type == "cuda":
        torch.cuda.set_device(device)  # or the first GPU would get a context too
    subjects = [_run_subject(grid, run, names) for run, names in zip(runs, backends, strict=True)]
    if any(backends):
        inference, frames = _timing_inputs(grid, runs[0], images)
        time_together(subjects, inference, device, frames)
    found = []
    for run, subject in zip(runs, subjects, strict=True):
        records, classes = subject.records(), len(run.card.facts.classes)
        for record in records:
            run.store.save_profile(record)
        found.append(
            [Profiled(run.variant.name, classes, r, run.card.name, run.settings.seed) for r in records]
        )
    return found


def _timing_inputs(grid: Grid, run: Run, images: Path | None) -> tuple[Inference, Frames]:
    evaluation, dataset = grid.suite.evaluation, open_dataset(run.card)
    samples = dataset.samples(evaluation.split) if dataset else []
    most_objects = max((int((~sample.ignored).sum()) for sample in samples), default=0)
    if images:
        frames = Frames.of_folder(images)
    elif samples:
        frames = Frames.of_samples(samples, f"{run.card.title} {evaluation.split} images")
    else:
        frames = Frames.synthetic()
    return evaluation.inference.fitted_to(most_objects), frames


def _run_subject(grid: Grid, run: Run, backends: Sequence[str]) -> Subject:
    say(f"Profiling {run.title}")
    key, record, factory = (
        run.store.key,
        grid.state(run).record,
        Factory(run.settings.model, grid.suite.folder),
    )
    if record and has_weights(run, record):
        return Subject.counted(
            key, factory, lambda: final_model(run, record, factory), record.weights, backends
        )
    digest = None if run.settings.recipe else run.settings.weights or OWN_CHECKPOINT
    return Subject.counted(key, factory, lambda: initial_model(run, factory), digest, backends)
