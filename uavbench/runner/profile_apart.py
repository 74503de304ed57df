"""Profile in other processes, so that no model can cost the rest their result. Free of torch."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from uavbench.config.catalog import missing_extra
from uavbench.errors import raise_faults
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.profile_plan import sittings
from uavbench.experiment.stored_weights import has_weights
from uavbench.runner.failures import Failure
from uavbench.runner.isolation import Isolated, await_news, elsewhere
from uavbench.store.profile_records import Profiled
from uavbench.util import stopping

HANG_MINUTES = 20  # for loading one model, which may include compiling it, or for one of its turns

Model = TypeVar("Model")


def profile_suite(
    grid: Grid, device: str, backend: str | None, images: Path | None, *, timed: bool
) -> tuple[list[list[Profiled]], list[tuple[str, Failure]]]:
    """Profile each variant on each dataset: every trained seed, or else one untrained model.

    Returns each run's profiles, and the titles of the runs that failed.
    """
    cells: dict[tuple[str, Path], list[Run]] = {}
    for run in (run for run in grid.runs() if not run.variant.is_predictions):
        cells.setdefault((run.variant.name, run.card.folder), []).append(run)
    raise_faults(list({missing_extra(runs[0].settings.model) or "" for runs in cells.values()} - {""}))
    chosen: list[Run] = []
    for runs in cells.values():
        chosen += [run for run in runs if has_weights(run, grid.state(run).record)] or runs[:1]
    call = partial(elsewhere, "runner.profile:profile_on_request", grid, device, backend, images, timed)
    found: list[list[Profiled]] = []
    failures: list[tuple[str, Failure]] = []
    for runs in sittings(grid, chosen, list(grid.suite.tables.values())):
        found += hold_sitting(call, runs, run_key, lambda run, why: failures.append((run.title, why))) or []
    return found, failures


def run_key(run: Run) -> str:
    """What the process of a sitting calls the run."""
    return run.store.key


def hold_sitting(
    call: Callable[[list[Model]], Callable[[], Any]],
    models: Sequence[Model],
    key_of: Callable[[Model], str],
    on_failure: Callable[[Model, Failure], None],
    check_time: Callable[[], None] = lambda: None,
) -> Any:
    """The result of `call(models)()` in one process. When a model ends it, the rest start again alone."""
    left = list(models)
    while left:
        outcome, key = _outcome(call(left), check_time)
        if not isinstance(outcome, Failure):
            return outcome
        if key is None:
            raise outcome.as_error("Profiling")
        on_failure(left.pop([key_of(model) for model in left].index(key)), outcome)
    return None


def _outcome(call: Callable[[], Any], check_time: Callable[[], None]) -> tuple[Any, str | None]:
    """The result or the failure, and the key of the model whose turn it was."""
    process = Isolated(call)
    try:
        while True:
            with stopping.deferred():
                if process.has_ended():
                    return process.outcome, process.subject
            if process.seconds_on_subject() > 60 * HANG_MINUTES:
                return Failure(f"gave no answer for {HANG_MINUTES} minutes while profiled"), process.subject
            check_time()
            await_news([process])
    finally:
        process.kill()
