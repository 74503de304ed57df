"""The stored figures behind one table, gathered over seeds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from uavbench.config.columns import Column, measured_column
from uavbench.config.schema import RUNTIMES
from uavbench.config.tables import TableSpec
from uavbench.experiment.grid import Run
from uavbench.experiment.snapshot import RunState, Snapshot
from uavbench.experiment.stored_scores import stored_resamples
from uavbench.metrics.detections import Array
from uavbench.metrics.statistics import Interval, Observed, interval
from uavbench.report.timings import Key as Key
from uavbench.report.timings import Timings
from uavbench.store.profile_records import ProfileRecord
from uavbench.store.records import EvaluationRecord, RunFacts


@dataclass(frozen=True)
class Figure:
    mean: float
    spread: float | None  # the sample standard deviation, from two seeds on


class Measurements:
    def __init__(self, snapshot: Snapshot, spec: TableSpec) -> None:
        grid = snapshot.grid
        self.grid, self.spec = grid, spec
        self.runs: dict[Key, list[tuple[Run, RunState]]] = {
            (variant, dataset): [(run, snapshot.state(run)) for run in grid.cells[variant, dataset]]
            for dataset in spec.datasets
            for variant in spec.variants
        }
        self._resamples: dict[str, dict[str, Array]] = {}
        profiles = {key: self.profiles(key) for key in self.runs}
        self.timings = Timings(profiles, grid.suite.evaluation.inference)
        values = pd.DataFrame(self._values(), columns=["variant", "dataset", "column", "value"]).dropna()
        summary = (
            values.astype({"value": float})
            .groupby(["variant", "dataset", "column"])["value"]
            .agg(["mean", "std"])
        )
        self._figures = {
            key: Figure(mean, None if pd.isna(std) else std) for key, mean, std in summary.itertuples()
        }

    def column(self, name: str) -> Column | None:
        return measured_column(name, self.spec.protocol)

    def protocols(self) -> list[str]:
        return list(dict.fromkeys(column.protocol for column in self.spec.measured("scores")))

    def evaluations(self, key: Key) -> list[EvaluationRecord]:
        return [state.evaluation for state in self.states(key) if state.evaluation]

    def records(self, key: Key) -> list[RunFacts]:
        """The records of the row's runs that have a score."""
        return [state.record for state in self.states(key) if state.record and state.evaluation]

    def keys_of(self, variant: str) -> list[Key]:
        return [(variant, dataset) for dataset in self.spec.datasets]

    def row_name(self, key: Key) -> str:
        return f"{key[0]} on {self.grid.cards[key[1]].name}"

    def scored_rows(self) -> dict[str, bool]:
        """Whether each row has a score, by the row's name."""
        return {self.row_name(key): bool(self.evaluations(key)) for key in self.runs}

    def baseline_of(self, key: Key) -> Key | None:
        """The row that is subtracted from this one, if there is any."""
        baseline = self.spec.baseline
        return (baseline, key[1]) if baseline and baseline != key[0] else None

    def has_one_seed(self, key: Key) -> bool:
        """Whether the row is trained here, but not often enough to show what a seed changes."""
        return bool(self.grid.suite.variants[key[0]].recipe) and len(self.evaluations(key)) < 2

    def lacks(self, key: Key, column: Column) -> bool:
        """Whether a finished run has yet to be scored under the column's protocol."""
        return any(column.protocol not in evaluation.scores for evaluation in self.evaluations(key))

    def applies(self, key: Key, column: Column) -> bool:
        """Whether the row can ever have a count or a timing in this column."""
        variant = self.grid.suite.variants[key[0]]
        if not variant.model or column.source == "counts":
            return variant.model is not None
        if not variant.is_exported:
            return not column.exported_as
        precisions = {evaluation.exported_as for evaluation in self.evaluations(key)}
        return column.backend in ("auto", *RUNTIMES) and precisions <= {column.exported_as}

    def interval(self, key: Key, column: Column, baseline: Key | None = None) -> Interval | None:
        """Of the figure, or of its difference from the baseline's."""
        own, other = self._observed(key, column), self._observed(baseline, column) if baseline else []
        if not own or (baseline and not other) or len(self.scored_data(key)) > 1:
            return None
        return interval(own, self.evaluations(key)[0].groups or 0, other)

    def _observed(self, key: Key, column: Column) -> list[Observed]:
        """Empty unless every seed has the figure's resamples."""
        found = []
        for run, state in self.runs[key]:
            if state.evaluation:
                if run.store.key not in self._resamples:
                    self._resamples[run.store.key] = stored_resamples(state.evaluation, run.store)
                value = column.read(state.evaluation.scores.get(column.protocol))
                if value is None or column.key not in self._resamples[run.store.key]:
                    return []
                found.append(Observed(value / column.factor, self._resamples[run.store.key][column.key]))
        return found

    def figure(self, key: Key, column: str) -> Figure | None:
        return self._figures.get((*key, column))

    def states(self, key: Key) -> list[RunState]:
        return [state for _, state in self.runs[key]]

    def profiles(self, key: Key) -> list[ProfileRecord]:
        return [profile for state in self.states(key) for profile in state.profiles]

    def scored_data(self, key: Key) -> set[str]:
        return {evaluation.data for evaluation in self.evaluations(key)}

    def why_incomparable(self, keys: Sequence[Key]) -> str | None:
        """Why the rows' scores must not be ranked or subtracted, or None if they may be."""
        if not self.share_data(keys):
            return "different copies of the data"
        if self.of_older_revision(keys):
            return "different revisions of the trainer or scorer"
        return None

    def share_data(self, keys: Sequence[Key]) -> bool:
        """Whether the rows were all trained on one copy of the data, and scored on one."""
        trained = {str(record.data) for key in keys for record in self.records(key) if record.data}
        return len(trained) <= 1 and len({data for key in keys for data in self.scored_data(key)}) <= 1

    def of_older_revision(self, keys: Sequence[Key]) -> list[Key]:
        """The rows with a run whose trainer or scorer is older than the newest among these rows."""
        trainers = [(key, record.trainer_revision) for key in keys for record in self.records(key)]
        scorers = [(key, evaluation.scorer) for key in keys for evaluation in self.evaluations(key)]
        older = set()
        for revisions in ([(key, number) for key, number in trainers if number], scorers):
            newest = max((number for _, number in revisions), default=0)
            older |= {key for key, number in revisions if number < newest}
        return [key for key in keys if key in older]

    def _values(self) -> list[tuple[str, str, str, float | None]]:
        values = []
        for key in self.runs:
            for name in self.spec.columns:
                if column := self.column(name):
                    values += [(*key, name, column.read(part)) for part in self._parts(key, column)]
        return values

    def _parts(self, key: Key, column: Column) -> list[Any]:
        if column.source == "scores":
            return [found.scores.get(column.protocol) for found in self.evaluations(key)]
        if column.source == "counts":
            return [profile.counts for profile in self.profiles(key)[:1]]
        return [profile.timing for profile in self.timings.of(column).get(key, [])]

    def commonest_status(self, key: Key) -> str:
        return Counter(state.status for state in self.states(key)).most_common(1)[0][0]
