"""Counts and latency, of named models or of a suite's runs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import torch

from uavbench.catalog import missing_extra
from uavbench.data.dataset import open_dataset
from uavbench.engine.backends import BackendError
from uavbench.engine.count import count
from uavbench.engine.devices import device_name
from uavbench.engine.latency import measure
from uavbench.errors import raise_faults
from uavbench.grid import Grid, Run
from uavbench.models.factory import Factory
from uavbench.profile_records import Profiled, ProfileRecord, fastest
from uavbench.progress import say
from uavbench.records import OWN_CHECKPOINT
from uavbench.runner.frames import Frames
from uavbench.runner.loading import Loaded, final_model, initial_model
from uavbench.runner.machine import describe
from uavbench.runner.named import Request, open_model
from uavbench.runner.profile_plan import wanted_backends
from uavbench.runner.stored_weights import has_weights
from uavbench.schema import Inference
from uavbench.sharing import alone_on


def profile_models(
    requests: Sequence[Request],
    inference: Inference,
    device: torch.device,
    backend: str,
    frames: Frames | None,
) -> list[Profiled]:
    """Without `frames`, nothing is timed."""
    found = []
    for request in requests:
        say(f"Profiling {request.name}")
        with open_model(request) as named:
            names = named.loaded.contenders(device, inference) if backend == "auto" else [backend]
            records = _profile(named.loaded, named.factory, named.weights, inference, device, names, frames)
            found.append([Profiled(request.name, len(named.classes), record) for record in records])
    return _under_one_backend(found)


def profile_suite(
    grid: Grid, device: torch.device, backend: str | None, frames: Frames | None, *, timed: bool
) -> list[Profiled]:
    """Profile and store each variant on each dataset: every trained seed, or else one untrained model."""
    cells: dict[tuple[str, Path], list[Run]] = {}
    for run in (run for run in grid.runs() if not run.variant.is_predictions):
        cells.setdefault((run.variant.name, run.card.folder), []).append(run)
    raise_faults(list({missing_extra(runs[0].settings.model) or "" for runs in cells.values()} - {""}))
    found, machine = [], describe(str(device), grid.suite.evaluation.precision) if timed else None
    for runs in cells.values():
        for run in [run for run in runs if has_weights(run, grid.state(run).record)] or runs[:1]:
            names = wanted_backends(grid, run, machine, backend) if machine else []
            classes, seed = len(run.card.facts.classes), run.settings.seed
            records = profile_run(grid, run, device, names, frames)
            found.append([Profiled(run.variant.name, classes, one, run.card.name, seed) for one in records])
    return _under_one_backend(found)


def profile_run(
    grid: Grid, run: Run, device: torch.device, names: Sequence[str], frames: Frames | None = None
) -> list[ProfileRecord]:
    """Timed under each of the back ends named."""
    say(f"Profiling {run.title}")
    evaluation, record = grid.suite.evaluation, grid.state(run).record
    if names and not frames:
        dataset = open_dataset(run.card)
        paths = [sample.path for sample in dataset.samples(evaluation.split)] if dataset else []
        description = f"{run.card.title} {evaluation.split} images"
        frames = Frames.of_files(paths, description) if paths else Frames.synthetic()
    with Factory(run.settings.model, grid.suite.folder) as factory:
        if record and has_weights(run, record):
            loaded, digest = final_model(run, record, factory), record.weights
        else:
            loaded = initial_model(run, factory)
            digest = None if run.settings.recipe else run.settings.weights or OWN_CHECKPOINT
        profiles = _profile(loaded, factory, digest, evaluation.inference, device, names, frames)
    for profile in profiles:
        run.store.save_profile(profile)
    return profiles


def _profile(
    loaded: Loaded,
    factory: Factory,
    weights: str | None,
    inference: Inference,
    device: torch.device,
    names: Iterable[str],
    frames: Frames | None,
) -> list[ProfileRecord]:
    counts, timings, refused = count(loaded.model, loaded.image_size), [], {}
    for name in names if frames else ():
        assert frames is not None
        try:
            with alone_on(device_name(device)):
                predictor = loaded.under(name, inference, device, one_at_a_time=True)
                timings.append(measure(predictor, frames.images, frames.description))
        except BackendError as error:
            refused[name] = str(error)
    if not timings:
        raise_faults(list(refused.values()))
    for reason in refused.values():
        say(f"  {reason}", "yellow")
    return [
        ProfileRecord(
            measured=datetime.now(UTC),
            image_size=loaded.image_size,
            weights=weights,
            sources=factory.sources(),
            counts=counts,
            timing=timing,
            refused=refused,
        )
        for timing in [*timings] or (None,)
    ]


def _under_one_backend(found: Sequence[Sequence[Profiled]]) -> list[Profiled]:
    """Of each model's profiles, that under the back end which is fastest for all of them together."""
    speeds: dict[str, dict[int, float]] = {}
    for row, items in enumerate(found):
        for timing in (item.record.timing for item in items if item.record.timing):
            speeds.setdefault(timing.backend, {})[row] = timing.fps
    common = fastest({name: rows for name, rows in speeds.items() if len(rows) == len(found)})
    chosen = []
    for items in found:
        # With none in common, as for a file beside a model that cannot be exported, each has its own table.
        item = next((i for i in items if i.record.timing and i.record.timing.backend == common), items[-1])
        others = [other.record.timing for other in items if other is not item and other.record.timing]
        chosen.append(replace(item, others=tuple(others)))
    return chosen
