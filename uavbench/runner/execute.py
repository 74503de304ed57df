"""Work out what a suite still needs, and do it."""

import traceback
from collections.abc import Callable
from functools import partial
from typing import Literal

import filelock
import torch

from uavbench.data.cards import Card
from uavbench.data.dataset import Dataset, not_prepared, open_dataset
from uavbench.data.prepare import ensure_prepared
from uavbench.engine.devices import environment
from uavbench.engine.latency import BACKEND
from uavbench.engine.loader import default_workers
from uavbench.errors import InputError, raise_faults
from uavbench.files import write_text
from uavbench.grid import Grid, Run, RunState
from uavbench.models.factory import Factory
from uavbench.progress import bar, say
from uavbench.records import timing_conditions
from uavbench.runner import steps
from uavbench.runner.profile import profile_run

Step = Literal["train", "score", "profile"]


class Runner:
    def __init__(self, grid: Grid, device: torch.device, workers: int | None = None) -> None:
        self.grid, self.device = grid, device
        self.workers = default_workers(device) if workers is None else workers

    def steps_left(self, run: Run) -> list[Step]:
        state = self.grid.state(run)
        if state.status == "diverged":
            return []  # a finding, which the same settings would only repeat
        if not state.record or state.record.state != "done":
            return ["train", "score", "profile"] if run.settings.recipe else ["score", "profile"]
        left: list[Step] = [] if state.evaluation else ["score"]
        return left if self._is_profiled(run, state) else [*left, "profile"]

    def obstacles(self) -> list[str]:
        """What users must fetch before the work that is left can start."""
        found = []
        for run in self.grid.runs():
            if "score" in self.steps_left(run):
                if not run.card.facts.scenes and not open_dataset(run.card):
                    found.append(not_prepared(run.card))
                if run.variant.weights and not run.variant.weights.is_file():
                    found.append(f"{run.variant.weights}: no such weights file")
        return list(dict.fromkeys(found))

    def run(self) -> list[str]:
        """Do all that is left. Returns a line for each run that failed or diverged."""
        runs = self.grid.runs()
        pending = [run for run in runs if "score" in self.steps_left(run)]
        raise_faults(self.obstacles())
        self._check(pending)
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
                self._guarded(run, partial(profile_run, self.grid, run, self.device), problems)
            elif (state := self.grid.state(run)).status == "diverged":
                problems[run.store.key] = f"{run.title} diverged: {state.reason}"
        return list(problems.values())

    def _is_profiled(self, run: Run, state: RunState) -> bool:
        inference = self.grid.suite.evaluation.inference
        timed = [
            (p.weights, p.timing) for p in state.profiles if p.timing and p.timing.inference == inference
        ]
        here = timing_conditions(BACKEND, inference, environment(self.device))
        if any(weights and timing.conditions() == here for weights, timing in timed):
            return True
        # Records copied without their weights keep the timing that came with them.
        return not steps.has_weights(run, state.record) and (bool(timed) or not run.settings.recipe)

    def _check(self, pending: list[Run]) -> None:
        """Find bad input now, not after the first run's hours."""
        split = self.grid.suite.evaluation.split
        datasets = {run.card.digest: run.card for run in pending}
        prepared = {digest: _prepared(card) for digest, card in datasets.items()}
        tried = set()
        for run in pending:
            record = self.grid.state(run).record
            is_trained = record is not None and record.state == "done"
            if record and is_trained and not steps.has_weights(run, record):
                raise InputError(
                    f"{run.title} has to be scored, but its weights are not at "
                    f"{steps.weights_file(run, record)}. Put them there, or delete {run.store.folder} to do "
                    "the run again"
                )
            needed = steps.TRAINING_SPLITS if run.settings.recipe and not is_trained else ()
            summaries = prepared[run.card.digest].manifest.splits
            for name in (*needed, split):
                if name not in summaries or not summaries[name].boxes:
                    raise InputError(f"{run.card.name} has no {name} split with labelled objects")
            if not is_trained and (run.variant.name, run.card.digest) not in tried:
                tried.add((run.variant.name, run.card.digest))
                self._try_building(run)

    def _try_building(self, run: Run) -> None:
        try:
            with Factory(run.settings.model, self.grid.suite.folder) as factory:
                steps.initial_model(run, factory)
        except InputError as error:
            raise InputError(
                self.grid.suite.file.fault(("variants", run.variant.name), str(error))
            ) from error
        except Exception as error:
            fault = self.grid.suite.file.fault(("variants", run.variant.name), "the model cannot be built")
            last = traceback.extract_tb(error.__traceback__)[-1]
            raise InputError(f"{fault}: {error!r} at {last.filename}:{last.lineno}") from error

    def _train_and_score(self, run: Run, position: str) -> None:
        self.grid.forget_digests()
        if "score" not in self.steps_left(run):
            return
        state = self.grid.state(run)
        say(
            f"{position} {run.title}" + (f" ({state.status}: {state.reason})" if state.reason else ""), "bold"
        )
        dataset, record = ensure_prepared(run.card), state.record
        with Factory(run.settings.model, self.grid.suite.folder) as factory:
            if not record or record.state != "done":
                record = steps.obtain_weights(run, record, dataset, factory, self.device, self.workers)
            if record.state == "done":
                steps.evaluate(run, record, self.grid.suite.evaluation, dataset, factory, self.device)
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


def _prepared(card: Card) -> Dataset:
    with bar(f"Preparing {card.name}") as advance:
        return ensure_prepared(card, advance)
