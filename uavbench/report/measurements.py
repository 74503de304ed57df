"""The stored results behind one table, gathered over seeds."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from uavbench.config.backends import AUTO
from uavbench.config.columns import Column, measured_column
from uavbench.config.schema import RUNTIMES
from uavbench.config.tables import TableSpec
from uavbench.config.variants import Variant
from uavbench.experiment.grid import Run
from uavbench.experiment.snapshot import RunState, Snapshot
from uavbench.experiment.stored_scores import stored_resamples
from uavbench.metrics.detections import Array
from uavbench.metrics.statistics import Observed, interval
from uavbench.report.timings import RowKey, Timings
from uavbench.store.profile_records import ProfileRecord
from uavbench.store.records import EvaluationRecord, RunSummary


class Measurements:
    """The records of a table's rows. A row is a variant on a dataset, and has a run for each seed."""

    def __init__(self, snapshot: Snapshot, spec: TableSpec, condition: str | None = None) -> None:
        self._snapshot = snapshot
        self.grid, self.suite, self.spec = snapshot.grid, snapshot.grid.suite, spec
        self.runs: dict[RowKey, list[tuple[Run, RunState]]] = {
            key: [(run, snapshot.state(run)) for run in self.grid.row(spec, *key, condition)]
            for dataset in spec.datasets
            for key in self.keys_on(dataset)
        }
        profiles = {key: self.profiles(key) for key in self.runs}
        self.timings = Timings(profiles, {key: self.variant(key).evaluation.inference for key in self.runs})
        self._resamples = functools.cache(self._read_resamples)

    def under(self, condition: str) -> "Measurements":
        """Return the records of the same rows under a condition such as `fog-2`."""
        return Measurements(self._snapshot, self.spec, condition)

    def keys_of(self, variant: str) -> list[RowKey]:
        """Return the rows of one variant."""
        return [(variant, dataset) for dataset in self.spec.datasets]

    def keys_on(self, dataset: str) -> list[RowKey]:
        """Return the rows on one dataset."""
        return [(variant, dataset) for variant in self.spec.variants]

    def variant(self, key: RowKey) -> Variant:
        """Return the row's variant."""
        return self.suite.variants[key[0]]

    def column(self, name: str) -> Column | None:
        """Return the measured column of this name, or None if the column shows a setting."""
        return measured_column(name, self.spec.protocol)

    def protocols(self) -> list[str]:
        """Return the protocols of the table's scores."""
        return list(dict.fromkeys(column.protocol for column in self.spec.measured("scores")))

    def runs_of(self, *keys: RowKey) -> list[tuple[Run, RunState]]:
        """Return the rows' runs with their states."""
        return [pair for key in keys for pair in self.runs[key]]

    def evaluations(self, *keys: RowKey) -> list[EvaluationRecord]:
        """Return the evaluations of the rows' runs."""
        return [state.evaluation for _, state in self.runs_of(*keys) if state.evaluation]

    def scored_runs(self, key: RowKey) -> list[str]:
        """Return the keys of the row's runs that have a score."""
        return [run.store.key for run, state in self.runs[key] if state.evaluation]

    def records(self, *keys: RowKey) -> list[RunSummary]:
        """Return the records of the rows' runs that have a score."""
        return [state.record for _, state in self.runs_of(*keys) if state.record and state.evaluation]

    def profiles(self, key: RowKey) -> list[ProfileRecord]:
        """Return the profiles of the row's runs."""
        return [profile for _, state in self.runs[key] for profile in state.profiles]

    def values(self, key: RowKey, column: Column) -> list[float]:
        """Return the row's value for each seed that has one. A count is the same for all, and comes once."""
        parts: Sequence[object]
        if column.source == "scores":
            parts = [evaluation.scores.get(column.protocol) for evaluation in self.evaluations(key)]
        elif column.source == "validation":
            parts = [record.best for record in self.records(key)]
        elif column.source == "counts":
            parts = [profile.counts for profile in self.profiles(key)[:1]]
        else:
            parts = self.timings.of_row(column, key)
        return [value for value in map(column.read, parts) if value is not None]

    def row_name(self, key: RowKey) -> str:
        """Return the name by which a report's index knows the row."""
        return f"{key[0]} on {self.grid.cards[key[1]].name}"

    def scored_rows(self) -> dict[str, bool]:
        """Say whether each row has a score, by the row's name."""
        return {self.row_name(key): bool(self.evaluations(key)) for key in self.runs}

    def baseline_of(self, key: RowKey) -> RowKey | None:
        """Return the row that is subtracted from this one, if there is any."""
        baseline = self.spec.baseline
        return (baseline, key[1]) if baseline and baseline != key[0] else None

    def folds(self, key: RowKey) -> int:
        """Return how many folds the row pools, which is 0 for an ordinary dataset."""
        return len(self.grid.cards[self.spec.trained_on or key[1]].folds)

    @property
    def repeats(self) -> str:
        """The word for what a row's mean is taken over."""
        return "runs" if any(map(self.folds, self.runs)) else "seeds"

    def has_one_seed(self, key: RowKey) -> bool:
        """Say whether the row is trained here, but not often enough to show what a seed changes."""
        return bool(self.variant(key).recipe) and len(self.evaluations(key)) < 2

    def applies(self, key: RowKey, column: Column) -> bool:
        """Say whether the row can ever have a figure in this column, which is not one of scores."""
        variant = self.variant(key)
        if column.source == "validation":
            return variant.recipe is not None
        if not variant.model or column.source == "counts":
            return variant.model is not None
        if not variant.is_exported:
            return not column.exported_as
        precisions = {evaluation.exported_as for evaluation in self.evaluations(key)}
        return column.backend in (AUTO, *RUNTIMES) and precisions <= {column.exported_as}

    def interval(
        self, key: RowKey, column: Column, baseline: RowKey | None = None
    ) -> tuple[float, float] | None:
        """Return the interval of a score, or of its difference from the baseline's, in the column's units."""
        other = (baseline, self.observed(baseline, column)) if baseline else None
        return self.interval_of(key, column, self.observed(key, column), other)

    def interval_of(
        self,
        key: RowKey,
        column: Column,
        own: list[Observed],
        baseline: tuple[RowKey, list[Observed]] | None = None,
    ) -> tuple[float, float] | None:
        """As `interval`, for figures of these rows that the caller has worked out."""
        if self.folds(key):  # they share training images, so their scores are not independent
            return None
        other, evaluations = baseline[1] if baseline else [], self.evaluations(key)
        if not own or (baseline and not other) or len({evaluation.data for evaluation in evaluations}) > 1:
            return None
        if baseline and self.scored_runs(key) == self.scored_runs(baseline[0]):
            # The same weights are on both sides, so what a seed adds to both cancels.
            pairs = zip(own, other, strict=True)
            own = [Observed(a.value - b.value, a.resampled - b.resampled) for a, b in pairs]
            other = [Observed(0, np.zeros_like(own[0].resampled))]
        found = interval(own, evaluations[0].groups or 0, other)
        return (column.factor * found.low, column.factor * found.high) if found else None

    def observed(self, key: RowKey, column: Column) -> list[Observed]:
        """Return each seed's score with its resamples, or nothing unless every seed has both."""
        values, resamples = self.values(key, column), self._resamples(key)
        if len(values) < len(resamples) or not all(column.key in own for own in resamples):
            return []
        pairs = zip(values, resamples, strict=True)
        return [Observed(value / column.factor, own[column.key]) for value, own in pairs]

    def _read_resamples(self, key: RowKey) -> list[dict[str, Array]]:
        runs = self.runs[key]
        return [stored_resamples(state.evaluation, run.store) for run, state in runs if state.evaluation]

    def why_incomparable(self, *keys: RowKey) -> str | None:
        """Say why the rows' scores must not be ranked or subtracted, or return None if they may be."""
        if not self.share_data(*keys):
            return "different copies of the data"
        finished = [{run.card.name for run, state in self.runs[key] if state.evaluation} for key in keys]
        if any(map(self.folds, keys)) and any(own != finished[0] for own in finished):
            return "different folds"
        if self.of_older_revision(*keys):
            return "different revisions of the trainer or scorer"
        return None

    def share_data(self, *keys: RowKey) -> bool:
        """Say whether the rows were trained on one copy of the data or of each fold, and scored on one."""
        trained: defaultdict[str, set[str]] = defaultdict(set)
        scored: defaultdict[str, set[str]] = defaultdict(set)
        for run, state in self.runs_of(*keys):
            if state.record and state.evaluation:
                scored[run.scored_card.name].add(state.evaluation.data)
                if state.record.data:
                    trained[run.card.name].add(str(state.record.data))
        return all(len(copies) == 1 for copies in (*trained.values(), *scored.values()))

    def of_older_revision(self, *keys: RowKey) -> list[RowKey]:
        """Return the rows with a run whose trainer or scorer is older than the newest among these rows."""
        trainer = max((record.trainer_revision or 0 for record in self.records(*keys)), default=0)
        scorer = max((evaluation.scorer for evaluation in self.evaluations(*keys)), default=0)
        return [
            key
            for key in keys
            if any((record.trainer_revision or trainer) < trainer for record in self.records(key))
            or any(evaluation.scorer < scorer for evaluation in self.evaluations(key))
        ]
