"""What a suite still needs. Free of torch, which only the processes that do the work import."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import filelock

from uavbench.config.catalog import missing_extra
from uavbench.data.cards import Card
from uavbench.data.dataset import not_prepared, open_dataset
from uavbench.data.importing.prepare import can_prepare
from uavbench.experiment.grid import Grid, Run, Scoring
from uavbench.experiment.profile_plan import Machine, is_profiled
from uavbench.experiment.snapshot import RunState, Snapshot
from uavbench.experiment.stored_scores import WantedScores, has_predictions
from uavbench.scoring.prediction_files import write_submission
from uavbench.util.progress import say

Step = Literal["train", "score", "rescore", "profile"]  # to rescore is to use the saved predictions


@dataclass(frozen=True)
class Work:
    """A run, its state, and the steps that it has left."""

    run: Run
    state: RunState
    steps: list[Step]
    unscored: list[Run]  # the ways of scoring it for which the model has to run

    @property
    def is_pending(self) -> bool:
        """Whether it has to be trained or scored."""
        return bool({"score", "rescore"} & set(self.steps))


def work_left(snapshot: Snapshot, run: Run, machine: Machine | None = None) -> Work:
    """Say what the run still needs. Without a machine, a timing from any will do."""
    state = snapshot.overall_state(run)
    if state.status == "diverged":
        return Work(run, state, [], [])  # a finding, which the same settings would only repeat
    is_done = state.record is not None and state.record.state == "done"
    steps: list[Step] = ["train"] if run.settings.recipe and not is_done else []
    left = [(own.run, scoring_step(snapshot, own)) for own in snapshot.grid.scorings_of(run)]
    steps += dict.fromkeys(step for _, step in left if step)
    if run.variant.model and not (is_done and is_profiled(snapshot, run, machine)):
        steps.append("profile")
    return Work(run, state, steps, [own for own, step in left if step == "score"])


def scoring_step(snapshot: Snapshot, scoring: Scoring) -> Step | None:
    """Say what one way of scoring a run still needs."""
    store, evaluation = scoring.run.store, snapshot.state(scoring.run).evaluation
    if not evaluation:
        return "score"
    if not WantedScores.of(scoring.tables).unmet(evaluation, store):
        return None
    return "rescore" if has_predictions(evaluation, store) else "score"


def restore_superseded(grid: Grid) -> None:
    """Bring back the superseded attempts that match again, as after undoing an edit."""
    runs = [run for run in grid.runs() if run.store.superseded()]
    snapshot = Snapshot(grid, runs)
    for run in runs:
        with suppress(filelock.Timeout), run.store.lock().acquire(blocking=False):
            if earlier := snapshot.valid_again(run):
                run.store.restore(earlier)
                say(f"{run.title}: the attempt {earlier.attempt} matches again, and is restored")


def unprepared(grid: Grid, pending: Iterable[Work]) -> list[Card]:
    """The datasets that are needed and have no prepared copy."""
    # Only its data can tell whether a finished run belongs to a user's card or to one that reads the same.
    runs = [own.run for work in pending for own in grid.scorings_of(work.run)]
    needed = {card.identity for run in runs for card in (run.card, run.scored_card)}
    cards = [card for card in grid.data_cards() if card.identity in needed or card.is_users_data]
    return [card for card in cards if not open_dataset(card)]


def obstacles(grid: Grid, pending: list[Work]) -> list[str]:
    """What users must fetch or install before these runs can start. Only some need their models."""
    found = [not_prepared(card) for card in unprepared(grid, pending) if not can_prepare(card)]
    for model in (work.run.variant.model for work in pending if "score" in work.steps):
        if model and (message := missing_extra(model)):
            found.append(message)
    return list(dict.fromkeys(found))


def write_submissions(grid: Grid, out: Path) -> None:
    """Write each scored run's detections as a folder that VisDrone's toolkit reads."""
    snapshot = Snapshot(grid)
    for run in (own.run for trained in grid.runs() for own in grid.scorings_of(trained)):
        evaluation = snapshot.state(run).evaluation
        if evaluation and not run.condition and has_predictions(evaluation, run.store):
            folder = out / run.file_name
            write_submission(run.store.predictions_path(evaluation.settings), folder)
            say(f"Wrote {folder}")
