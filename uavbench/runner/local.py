"""Carry out what a suite still needs on this machine, each run in a process of its own."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from uavbench.data.importing.prepare import can_prepare, ensure_prepared
from uavbench.errors import InputError, raise_faults
from uavbench.experiment.dataset_counts import store_counts
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.plan import Work, obstacles, restore_superseded, unprepared, work_left
from uavbench.experiment.profile_plan import sittings, speed_tables
from uavbench.experiment.snapshot import Snapshot
from uavbench.experiment.stored_cards import store_cards
from uavbench.runner import job
from uavbench.runner.failures import Failure
from uavbench.runner.isolation import Isolated, await_news, in_new_interpreter, outcome_of
from uavbench.runner.known_machine import KnownMachine
from uavbench.runner.options import Options
from uavbench.runner.profile_apart import hold_sitting, run_key
from uavbench.util import stopping
from uavbench.util.progress import say

GRACE_SECONDS = 60  # for a run to finish its batch and write a checkpoint

Result = TypeVar("Result")


class OutOfTime(Exception):
    """`--max-minutes` have passed."""


@dataclass
class SuiteOutcome:
    """How a command went."""

    problems: dict[str, str] = field(default_factory=dict)  # by key: runs that failed or diverged
    has_bad_input: bool = False
    left: list[str] = field(default_factory=list)  # why the command has to be given again

    @property
    def is_done(self) -> bool:
        """Whether every run has finished."""
        return not self.problems and not self.left


class Runner:
    """Does the work that a grid has left, and keeps a summary of how that went."""

    times_here = True  # so the plan depends on what the device offers

    def __init__(self, grid: Grid, devices: Sequence[str], options: Options, minutes: float | None) -> None:
        self.grid, self.devices, self.options = grid, devices, replace(options, at_once=len(devices))
        self.deadline = time.monotonic() + 60 * (math.inf if minutes is None else minutes)
        self._describe_device = partial(job.describe, devices[0], grid.suite.evaluation.precision)
        self.summary, self.backend_to_check = SuiteOutcome(), options.backend

    def run(self) -> SuiteOutcome:
        """Check, train, score and profile. Raises `Stopped` after a signal."""
        try:
            self.carry_out(self.prepare())
            self.conclude()
        except OutOfTime:
            self.summary.left.append("Stopped by --max-minutes. Give the same command again to go on.")
        return self.summary

    def prepare(self) -> list[Work]:
        """Fetch and check all that the runs need. Returns those that have work left."""
        grid = self.grid
        for card in filter(can_prepare, unprepared(grid, [])):  # what is stale depends on the user's data
            ensure_prepared(card)
        restore_superseded(grid)
        snapshot = Snapshot(grid)
        works = [work_left(snapshot, run) for run in grid.runs()]
        pending = [work for work in works if work.is_pending]
        raise_faults(obstacles(grid, pending))
        self.check(pending, downloads=True)
        for card in grid.data_cards():
            store_counts(card, grid.results)
        store_cards(grid)
        say(f"{len(works) - len(pending)} of {len(works)} runs are done already")
        return [work for work in works if work.steps]

    def survey(self) -> list[Work]:
        """Say what work each run has left, and do none of it."""
        snapshot = Snapshot(self.grid)
        works = [work_left(snapshot, run) for run in self.grid.runs()]
        if not self.times_here or not any(map(self._may_be_timed_again, works)):
            return works
        known = self._known_machine()
        if not (machine := known.recall()):
            with in_new_interpreter(self._describe_device) as answer:
                known.remember(machine := answer.result())
        return [work_left(snapshot, work.run, machine) for work in works]

    def check(self, pending: list[Work], *, downloads: bool) -> None:
        """Raise `InputError` for what would make the pending runs fail."""
        if pending:
            self._ask(
                partial(
                    job.check, self.grid, self.devices, self.backend_to_check, pending, downloads=downloads
                )
            )

    def carry_out(self, works: list[Work]) -> None:
        """Train and score the runs, and then profile them."""
        grid, pending = self.grid, [work.run for work in works if work.is_pending]
        numbers = {run.store.key: f"[{number}/{len(pending)}] " for number, run in enumerate(pending, 1)}

        def training(run: Run, device: str) -> Callable[[], bool]:
            return partial(
                job.train_and_score, grid.only([run]), run, device, self.options, numbers[run.store.key]
            )

        self._spread(pending, training, self.devices)
        self.profile(self.devices[0])

    def profile(self, device: str) -> None:
        """Count and time, last and on one device: no training competes, and a column has one hardware."""
        grid, machine, snapshot = self.grid, self._ask(self._describe_device), Snapshot(self.grid)
        if not self.options.in_process:  # where the caller may have changed torch's settings
            self._known_machine().remember(machine)
        works = [
            work_left(snapshot, run, machine)
            for run in grid.runs()
            if run.store.key not in self.summary.problems
        ]
        due = {work.run.store.key for work in works if work.steps == ["profile"]}
        self._spread(
            [work.run for work in works if work.run.store.key in due and not speed_tables(grid, work.run)],
            lambda run, device: partial(job.profile, grid.only([run]), run, device),
            [device],
        )
        finished = [work.run for work in works if not work.is_pending and speed_tables(grid, work.run)]
        tables = [table for table in grid.suite.tables.values() if table.measured("timing")]
        call = partial(job.time_if_due, grid, device)
        for rows in sittings(grid, finished, tables):
            # One row that is due brings the others with it, since figures of two sittings do not compare.
            if any(run.store.key in due for run in rows):
                runs = [r for r in rows if r.store.key in due or r.has_weights(snapshot.state(r).record)]
                try:
                    if self.options.in_process:
                        call(runs)
                    else:
                        hold_sitting(call, runs, run_key, self.note, self.check_time)
                except OutOfTime:
                    self.summary.left.append(f"{len(runs)} runs are timed together, which needs more time.")
                    raise

    def conclude(self) -> None:
        """Put into the summary each run that did not end as done."""
        snapshot = Snapshot(self.grid)
        for run in self.grid.runs():
            state = snapshot.overall_state(run)
            if state.status in ("diverged", "failed"):
                self.summary.problems.setdefault(run.store.key, f"{run.title} {state.status}: {state.reason}")
            elif state.status != "done" and run.store.key not in self.summary.problems:
                why = f" ({state.reason})" if state.reason else ""
                self.summary.left.append(f"{run.title} is {state.status}{why}. Give the same command again.")

    def check_time(self) -> None:
        """Raise `OutOfTime` once `--max-minutes` have passed."""
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def note(self, run: Run, failure: Failure) -> None:
        """Record that a run has failed."""
        if failure.kind == "disk full":  # every other run would meet the same
            raise InputError(f"{failure.message}. Make room and give the same command again; nothing is lost")
        if failure.kind != "stopped":
            self.summary.problems[run.store.key] = failure.record(run)
            self.summary.has_bad_input |= failure.kind == "bad input"
            say(f"{run.title} failed: {failure.message}", "red")

    def _may_be_timed_again(self, work: Work) -> bool:
        """Whether the device decides if the run has work left: it has a timing, and weights for another."""
        run, record = work.run, work.state.record
        if not record or not run.variant.model or "profile" in work.steps:
            return False
        return bool(speed_tables(self.grid, run)) and run.weights_file(record).is_file()

    def _known_machine(self) -> KnownMachine:
        return KnownMachine(self.devices[0], self.grid.suite.evaluation.precision)

    def _ask(self, call: Callable[[], Result]) -> Result:
        """The result of a call that the whole suite depends on."""
        outcome = call() if self.options.in_process else outcome_of(call, self.check_time)[0]
        if isinstance(outcome, Failure):
            raise outcome.as_error("The check before the runs")
        return outcome

    def _do_here(
        self, runs: Sequence[Run], call: Callable[[Run, str], Callable[[], bool]], device: str
    ) -> None:
        """An exception goes straight to the caller, for its debugger."""
        for run in runs:
            self.check_time()
            if not call(run, device)():
                say(f"{run.title} is in use by another command", "yellow")

    def _spread(
        self, runs: Sequence[Run], call: Callable[[Run, str], Callable[[], bool]], devices: Sequence[str]
    ) -> None:
        """Each device takes the next run that no other command holds."""
        if self.options.in_process:
            self._do_here(runs, call, devices[0])
            return
        queue, put_off = deque(runs), set[str]()
        busy: dict[int, tuple[Run, Isolated[bool]]] = {}
        try:
            while queue or busy:
                self.check_time()
                for slot, device in enumerate(devices):
                    if slot not in busy and (run := _next_free(queue, put_off)):
                        prefix = f"{device} | " if len(devices) > 1 else ""
                        with stopping.deferred():
                            busy[slot] = run, Isolated(call(run, device), prefix)
                await_news(process for _, process in busy.values())
                for slot, (run, process) in list(busy.items()):
                    with stopping.deferred():
                        if process.has_ended():
                            del busy[slot]
                            if process.outcome is False:
                                queue.append(run)
                            elif isinstance(process.outcome, Failure) and not stopping.received:
                                self.note(run, process.outcome)
        finally:
            _stop([process for _, process in busy.values()])


def _next_free(queue: deque[Run], put_off: set[str]) -> Run | None:
    for run in queue:
        if not run.store.is_in_use():
            queue.remove(run)
            return run
        if run.store.key not in put_off:
            put_off.add(run.store.key)
            say(f"{run.title} is in use by another command; coming back to it")
    return None


def _stop(processes: list[Isolated[bool]]) -> None:
    """Another signal ends the wait."""
    if not processes:
        return
    deadline, signals = time.monotonic() + GRACE_SECONDS, len(stopping.received)
    with stopping.deferred():
        say("Stopping after this batch, with a checkpoint. Another Ctrl-C stops at once.", "yellow")
        for process in processes:
            process.ask_to_stop()
        while processes and time.monotonic() < deadline and len(stopping.received) == signals:
            await_news(processes)
            processes = [process for process in processes if not process.has_ended()]
        for process in processes:
            process.kill()
