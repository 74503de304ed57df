"""One run's work, as its own process does it. Each part returns False if another command has the run."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import filelock
import torch

from uavbench.data.importing.prepare import ensure_prepared
from uavbench.engine.devices import choose_device, device_name
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.plan import work_left
from uavbench.experiment.profile_plan import speed_tables, wanted_backends
from uavbench.experiment.stored_scores import Needs
from uavbench.models.factory import Factory
from uavbench.runner import evaluate, steps
from uavbench.runner.machine import describe
from uavbench.runner.options import Options
from uavbench.runner.profile import profile_runs
from uavbench.scoring.class_names import class_list_beside
from uavbench.store.locks import CPU, alone_on, using
from uavbench.util.files import file_digest
from uavbench.util.progress import say


def train_and_score(grid: Grid, run: Run, device: str, options: Options, position: str = "") -> bool:
    def work(where: torch.device) -> None:
        with using(device_name(where)):
            _train_and_score(grid, run, where, options, position)

    return _holding(run, device, work)


def profile(grid: Grid, run: Run, device: str) -> bool:
    """Count one run, and time it by itself if a table shows its speed."""

    def measure(where: torch.device) -> None:
        if speed_tables(grid, run):
            time_if_due(grid, device, [run])
        elif work_left(grid, run).steps == ["profile"]:
            with using(CPU):
                profile_runs(grid, [run], where, [[]])

    return _holding(run, device, measure)


def time_if_due(grid: Grid, device: str, runs: Sequence[Run]) -> None:
    """Time the runs in one sitting, unless none needs it: another command may just have done so."""
    where, machine = choose_device(device), describe(device, grid.suite.evaluation.precision)
    with alone_on(device_name(where)):
        if any(work_left(grid, run, machine).steps == ["profile"] for run in runs):
            for run in runs:
                with suppress(filelock.Timeout), run.store.lock().acquire(blocking=False):
                    _clear_last_attempt(run)
            profile_runs(grid, runs, where, [wanted_backends(grid, run, machine) for run in runs])


def _clear_last_attempt(run: Run) -> None:
    run.store.tidy()
    run.store.error_log.unlink(missing_ok=True)


def _holding(run: Run, device: str, work: Callable[[torch.device], None]) -> bool:
    where, lock = choose_device(device), run.store.lock()
    if where.type == "cuda":
        torch.cuda.set_device(where)  # or pinned memory would take a context on the first GPU too
    try:
        lock.acquire(timeout=0.5)  # `status` takes it for an instant
    except filelock.Timeout:
        return False
    try:
        _clear_last_attempt(run)
        work(where)
    finally:
        lock.release()
    return True


def _train_and_score(grid: Grid, run: Run, device: torch.device, options: Options, position: str) -> None:
    if not work_left(grid, run).is_pending:
        return
    dataset = ensure_prepared(run.card)
    grid.forget_digests()
    work, settings, needs = work_left(grid, run), grid.suite.evaluation, Needs.of(grid.tables_of(run))
    state = work.state
    say(position + run.title + (f" ({state.status}: {state.reason})" if state.reason else ""), "bold")
    evaluation = run.store.evaluation(state.evaluation.settings) if state.evaluation else None
    if evaluation and "rescore" in work.steps:
        evaluate.rescore(run, evaluation, dataset, needs)
        return
    record, predictor = run.store.record() if state.record else None, None
    if run.variant.is_predictions and run.variant.weights:
        detections = evaluate.given_predictions(run, settings, dataset)
        record = record or steps.new_record(run, dataset, grid.suite.folder, device)
        if names := class_list_beside(run.variant.weights):
            record.sources = {grid.relative(names): file_digest(names)}
        record.state, record.weights = "done", run.settings.weights
        run.store.save_record(record)
    else:
        with Factory(run.settings.model, grid.suite.folder) as factory:
            if not record or record.state != "done":
                record = steps.obtain_weights(run, record, dataset, factory, device, options)
            if record.state != "done":
                return
            detections, predictor = evaluate.predict(
                run, record, settings, dataset, factory, device, options.backend
            )
    evaluate.score_anew(run, record, detections, settings, dataset, needs, device, predictor)
