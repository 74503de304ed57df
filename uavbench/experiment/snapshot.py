"""What is stored for each run, and whether it still holds. This needs no torch and no weights."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from uavbench.config.catalog import adapter_args, revision_marks
from uavbench.config.schema import Split
from uavbench.config.tables import TableSpec
from uavbench.data.cards import Card
from uavbench.data.importing.prepare import current_dataset
from uavbench.experiment.grid import Grid, Run
from uavbench.scoring.class_names import class_list_beside
from uavbench.store.profile_records import ProfileRecord
from uavbench.store.records import (
    OWN_CHECKPOINT,
    SCORER_REVISION,
    TRAINER_REVISION,
    EvaluationRecord,
    RunFacts,
    RunRecord,
    RunSummary,
)
from uavbench.util.files import content_digest

Status = Literal["missing", "unfinished", "unscored", "done", "stale", "diverged", "failed"]


@dataclass(frozen=True)
class RunState:
    """Where a run stands. It holds only what is still valid: stale parts are left out."""

    status: Status
    reason: str | None
    record: RunSummary | None
    evaluation: EvaluationRecord | None
    profiles: list[ProfileRecord]


class Snapshot:
    """The state of a grid's runs at one moment. To see later changes, take a new snapshot."""

    def __init__(self, grid: Grid, runs: Sequence[Run] | None = None) -> None:
        """Check the data of those `runs` that have started. A user's new or edited data is prepared for that.

        Without `runs`, all of the grid's runs are checked.
        """
        self.grid = grid
        self._states: dict[object, RunState] = {}
        self._rows_with_weights: dict[tuple[str, ...], list[Run]] = {}
        self._file_digest = functools.cache(content_digest)
        runs = grid.runs() if runs is None else runs
        runs = [run for run in runs if run.store.folder.is_dir()]
        started = {run.card.identity: run.card for run in runs}
        if runs:
            tables = [table for table in grid.suite.tables.values() if table.trained_on]
            others = (grid.cards[name] for table in tables for name in table.datasets)
            started |= {card.identity: card for card in others}
        self._data_digests = {
            identity: {split: dataset.digest(split) for split in dataset.manifest.splits}
            for identity, card in started.items()
            if (dataset := current_dataset(card))
        }

    def state(self, run: Run) -> RunState:
        """Say where the run stands. Its files are read once, so the answer does not change."""
        key = run.scoring_key
        if key not in self._states:
            self._states[key] = self._read_state(run)
        return self._states[key]

    def overall_state(self, run: Run) -> RunState:
        """Say where the run stands. It is done only when it is scored in every way that a table shows."""
        states = [self.state(scoring.run) for scoring in self.grid.scorings_of(run)]
        return next((state for state in states if state.status != "done"), states[0])

    def rows_with_weights(self, table: TableSpec, card: Card) -> list[Run]:
        """List a table's runs on one dataset that have a weights file here. Each of them may ask for it."""
        if (place := (card.name, *table.variants)) not in self._rows_with_weights:
            runs = [run for run in self.grid.runs_of(table) if run.card.name == card.name]
            self._rows_with_weights[place] = [
                run for run in runs if (own := self.state(run).record) and run.weights_file(own).is_file()
            ]
        return self._rows_with_weights[place]

    def valid_record(self, run: Run) -> RunSummary | None:
        """The run's record, unless it is missing or stale."""
        record = run.store.summary()
        return record if record and not self._why_stale(run, record) else None

    def valid_again(self, run: Run) -> RunRecord | None:
        """A superseded attempt that can stand in for a stale one, as after undoing an edit."""
        if self.valid_record(run):
            return None
        valid = [record for record in run.store.superseded() if not self._why_stale(run, record)]
        return max(valid, key=lambda record: record.state == "done", default=None)

    def _read_state(self, run: Run) -> RunState:
        record = run.store.summary()
        stale = self._why_stale(run, record) if record else None
        record = None if stale else record
        finished = record.weights if record and record.state == "done" else None
        trained = {finished} if run.settings.recipe else {finished, run.settings.weights or OWN_CHECKPOINT}
        profiles = [
            profile
            for profile in run.store.profiles()
            if profile.weights in {None, *trained}
            and (not record or profile.image_size == record.image_size)
            and not self._changed_source(run, profile.sources)
        ]
        if record is None and not stale and (crash := _last_crash(run)):
            return RunState("failed", crash, None, None, profiles)
        if record is None:
            return RunState("stale" if stale else "missing", stale, None, None, profiles)
        if record.state != "done":
            status: Status = "unfinished" if record.state == "training" else record.state
            return RunState(status, record.message, record, None, profiles)

        evaluation = self._evaluation(run)
        if not evaluation or evaluation.weights != record.weights:
            crash = _last_crash(run)
            return RunState("failed" if crash else "unscored", crash, record, None, profiles)
        if stale := self._changed_data(run.scored_card, {evaluation.settings.split: evaluation.data}):
            return RunState("stale", stale, record, None, profiles)
        return RunState("done", None, record, evaluation, profiles)

    def _evaluation(self, run: Run) -> EvaluationRecord | None:
        settings = run.evaluation
        found = run.store.evaluation(settings)
        if not found and settings.max_det_grows:
            # The scorer's first revision had a fixed max_det by default.
            fixed = run.store.evaluation(settings.model_copy(update={"max_det_grows": False}))
            found = fixed if fixed and fixed.scorer == 1 else None
        if found and self.grid.redo_old and found.scorer < SCORER_REVISION:
            return None
        return found

    def _why_stale(self, run: Run, record: RunFacts) -> str | None:
        if record.settings != run.settings:
            return "a default setting has changed since it ran"
        if self.grid.redo_old and (record.trainer_revision or TRAINER_REVISION) < TRAINER_REVISION:
            return f"it is from revision {record.trainer_revision} of the trainer"
        path = run.variant.predictions
        if path and (names := class_list_beside(path)) and self.grid.relative(names) not in record.sources:
            return f"{names.name} now names the classes of its predictions"
        return self._changed_source(run, record.sources) or self._changed_data(run.card, record.data)

    def _changed_source(self, run: Run, sources: dict[str, str]) -> str | None:
        if not sources:
            return None
        marks = revision_marks()
        current = {
            name: marks.get(name) or self._file_digest(self.grid.suite.folder / name) for name in sources
        }
        is_absent = run.variant.predictions is not None and not run.variant.predictions.exists()
        if is_absent or (adapter_args(run.settings.model) and not any(current.values())):
            return None  # as with data, a checkpoint need not be on the machine that draws the tables
        for name, digest in current.items():
            if digest != sources[name]:
                return f"{name} has changed" if digest else f"{name} is no longer there"
        return None

    def _changed_data(self, card: Card, digests: dict[Split, str]) -> str | None:
        # Where the data is not on this machine, nothing speaks against the record.
        current = self._data_digests.get(card.identity, digests)
        for split, digest in digests.items():
            if current.get(split) != digest:
                return f"the {split} split of {card.name} has changed"
        return None


def _last_crash(run: Run) -> str | None:
    log = run.store.error_log
    lines = log.read_bytes().decode(errors="replace").splitlines() if log.is_file() else []
    return lines[-1] if lines else None
