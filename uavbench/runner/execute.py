"""Work out what a suite still needs, and do it."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal

import filelock
import torch

from uavbench.data.prepare import can_prepare, current_dataset, ensure_prepared
from uavbench.engine.devices import environment
from uavbench.errors import InputError
from uavbench.files import write_text
from uavbench.grid import Grid, Run, RunState
from uavbench.models.factory import Factory
from uavbench.progress import say
from uavbench.runner import evaluate, preflight, steps
from uavbench.runner.loading import has_weights
from uavbench.runner.options import Options
from uavbench.runner.profile import profile_run, wanted_backends
from uavbench.scoring.runs import Needs
from uavbench.store import dataset_counts_path

Step = Literal["train", "score", "rescore", "profile"]  # to rescore is to use the saved predictions


class Runner:
    def __init__(self, grid: Grid, device: torch.device, options: Options) -> None:
        self.grid, self.device, self.options = grid, device, options

    def steps_left(self, run: Run) -> list[Step]:
        state = self.grid.state(run)
        if state.status == "diverged":
            return []  # a finding, which the same settings would only repeat
        is_done = state.record is not None and state.record.state == "done"
        left: list[Step] = ["train"] if run.settings.recipe and not is_done else []
        if not state.evaluation:
            left.append("score")
        elif self._needs(run).unmet(state.evaluation, run.store):
            left.append(
                "rescore" if run.store.predictions_path(state.evaluation.settings).is_file() else "score"
            )
        if not run.variant.is_predictions and not (is_done and self._is_profiled(run, state)):
            left.append("profile")
        return left

    def pending(self) -> list[Run]:
        """The runs that have to be trained or scored."""
        return [run for run in self.grid.runs() if self._is_pending(run)]

    def predicting(self) -> list[Run]:
        """Those of them that have no saved predictions to score."""
        return [run for run in self.grid.runs() if "score" in self.steps_left(run)]

    def run(self) -> list[str]:
        """Do all that is left. Returns a line for each run that failed or diverged."""
        self._prepare_users_data()
        self._restore_earlier_attempts()
        runs, pending = self.grid.runs(), self.pending()
        preflight.check(self.grid, pending, self.predicting())
        self._store_dataset_counts()
        say(f"{len(runs) - len(pending)} of {len(runs)} runs are done already")

        problems: dict[str, str] = {}
        # Runs that another command holds are put off, and then waited for.
        queue = [(number, run, False) for number, run in enumerate(pending, 1)]
        for number, run, wait in queue:
            try:
                with run.store.lock().acquire(blocking=wait):
                    self._guarded(
                        run, partial(self._train_and_score, run, f"[{number}/{len(pending)}]"), problems
                    )
            except filelock.Timeout:
                say(f"{run.title} is in use by another command; coming back to it")
                queue.append((number, run, True))
        # Last, so that none of our training shares the device with the stopwatch.
        for run in runs:
            if self.steps_left(run) == ["profile"]:
                self._guarded(
                    run,
                    partial(
                        profile_run, self.grid, run, self.device, wanted_backends(self.grid, run, self.device)
                    ),
                    problems,
                )
            elif (state := self.grid.state(run)).status == "diverged":
                problems[run.store.key] = f"{run.title} diverged: {state.reason}"
        return list(problems.values())

    def _is_pending(self, run: Run) -> bool:
        return not {"score", "rescore"}.isdisjoint(self.steps_left(run))

    def _needs(self, run: Run) -> Needs:
        return Needs.of(self.grid.tables_of(run))

    def _prepare_users_data(self) -> None:
        """First, since what is stale depends on it."""
        for card in preflight.unprepared(self.grid, []):
            if can_prepare(card):
                ensure_prepared(card)
        self.grid.forget_digests()

    def _restore_earlier_attempts(self) -> None:
        for run in self.grid.runs():
            if earlier := self.grid.valid_again(run):
                with suppress(filelock.Timeout), run.store.lock().acquire(blocking=False):
                    run.store.restore(earlier)
                    say(f"{run.title}: the attempt {earlier.attempt} matches again, and is restored")

    def _store_dataset_counts(self) -> None:
        """So that `report` can draw a table of statistics on a machine without the data."""
        tables = [table for table in self.grid.suite.tables.values() if table.kind == "dataset"]
        for card in (self.grid.cards[name] for table in tables for name in table.datasets):
            if dataset := current_dataset(card):
                counts = dataset.manifest.model_copy(update={"origin": None})  # no machine's own paths
                counts.write(dataset_counts_path(self.grid.results, card.name, card.digest))

    def _is_profiled(self, run: Run, state: RunState) -> bool:
        inference = self.grid.suite.evaluation.inference
        timed = [
            (p.weights, p.timing) for p in state.profiles if p.timing and p.timing.inference == inference
        ]
        here = environment(self.device).machine()
        tried = {
            n
            for p in state.profiles
            if p.weights
            and p.timing
            and p.timing.inference == inference
            and p.timing.environment.machine() == here
            for n in (p.timing.backend, *p.refused)
        }
        if tried >= set(wanted_backends(self.grid, run, self.device)):
            return True
        # Records copied without their weights keep the timing that came with them.
        return not has_weights(run, state.record) and (bool(timed) or not run.settings.recipe)

    def _train_and_score(self, run: Run, position: str) -> None:
        self.grid.forget_digests()
        if not self._is_pending(run):
            return
        dataset = ensure_prepared(run.card)
        self.grid.forget_digests()
        state, settings = self.grid.state(run), self.grid.suite.evaluation
        say(
            f"{position} {run.title}" + (f" ({state.status}: {state.reason})" if state.reason else ""), "bold"
        )
        record, detections, predictor = state.record, None, None
        if state.evaluation and "rescore" in self.steps_left(run):
            evaluate.rescore(run, state.evaluation, dataset, self._needs(run))
        elif run.variant.is_predictions:
            detections = evaluate.given_predictions(run, settings, dataset)
            record = record or steps.new_record(run, dataset, self.grid.suite.folder, self.device)
            record.state, record.weights = "done", run.settings.weights
            run.store.save_record(record)
        else:
            with Factory(run.settings.model, self.grid.suite.folder) as factory:
                if not record or record.state != "done":
                    record = steps.obtain_weights(run, record, dataset, factory, self.device, self.options)
                if record.state == "done":
                    detections, predictor = evaluate.predict(
                        run, record, settings, dataset, factory, self.device, self.options.backend
                    )
        if record and detections is not None:
            evaluate.score_anew(
                run, record, detections, settings, dataset, self._needs(run), self.device, predictor
            )
        self.grid.forget_digests()

    def _guarded(self, run: Run, step: Callable[[], object], problems: dict[str, str]) -> None:
        """A crash in one run is recorded, and the suite goes on."""
        try:
            step()
            run.store.error_log.unlink(missing_ok=True)
        except InputError:
            raise
        except Exception as error:
            write_text(run.store.error_log, traceback.format_exc())
            message = f"{type(error).__name__}: {error}".splitlines()[0]
            if (record := run.store.record()) and record.state == "training":
                record.state, record.message = "failed", message
                run.store.save_record(record)
            problems[run.store.key] = f"{run.title} failed: {message} (see {run.store.error_log})"
            say(f"  failed: {message}", "red")
