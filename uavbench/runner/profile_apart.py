"""Profile in other processes, so that no model can cost the rest their result. Free of torch."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from uavbench.config.catalog import missing_extra
from uavbench.errors import raise_faults
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.profile_plan import sittings
from uavbench.experiment.snapshot import Snapshot
from uavbench.runner import job
from uavbench.runner.failures import Failure
from uavbench.runner.isolation import outcome_of
from uavbench.store.profile_records import Profiled

Model = TypeVar("Model")
Result = TypeVar("Result")


def profile_suite(
    grid: Grid, device: str, backend: str | None, images: Path | None, *, timed: bool
) -> tuple[list[list[Profiled]], list[tuple[str, Failure]]]:
    """Profile each variant on each dataset: every trained seed, or else one untrained model.

    Returns each run's profiles, and the titles of the runs that failed.
    """
    cells: dict[tuple[str, Path], list[Run]] = {}
    for run in grid.runs():
        if run.variant.model:
            cells.setdefault((run.variant.name, run.card.folder), []).append(run)
    raise_faults(list({missing_extra(runs[0].settings.model) or "" for runs in cells.values()} - {""}))
    snapshot, chosen = Snapshot(grid), list[Run]()
    for runs in cells.values():
        chosen += [run for run in runs if run.has_weights(snapshot.state(run).record)] or runs[:1]
    call = partial(job.time_together, grid, device, backend, images) if timed else partial(job.count, grid)
    found: list[list[Profiled]] = []
    failures: list[tuple[str, Failure]] = []
    for runs in sittings(grid, chosen, list(grid.suite.tables.values())):
        found += hold_sitting(call, runs, run_key, lambda run, why: failures.append((run.title, why))) or []
    return found, failures


def run_key(run: Run) -> str:
    """What the process of a sitting calls the run."""
    return run.store.key


def hold_sitting(
    call: Callable[[list[Model]], Result],
    models: Sequence[Model],
    key_of: Callable[[Model], str],
    on_failure: Callable[[Model, Failure], None],
    check_time: Callable[[], None] = lambda: None,
) -> Result | None:
    """The result of `call(models)` in one process. When a model ends it, the rest start again alone."""
    left = list(models)
    while left:
        outcome, key = outcome_of(partial(call, left), check_time)
        if not isinstance(outcome, Failure):
            return outcome
        if key is None:
            raise outcome.as_error("Profiling")
        on_failure(left.pop([key_of(model) for model in left].index(key)), outcome)
    return None
