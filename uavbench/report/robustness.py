"""The table of scores under conditions such as fog, with each one's change from the clean images."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from uavbench.config.columns import Column
from uavbench.config.conditions import CLEAN, KINDS, STRENGTHS, condition_header, strengths_of
from uavbench.metrics.statistics import Observed
from uavbench.report.cells import ONE_SEED, Cell, MeasuredCell, mark_best, text_of
from uavbench.report.comparison import Comparison
from uavbench.report.measurements import Measurements
from uavbench.report.table import CLEAR, Note, Row, Table
from uavbench.report.timings import RowKey

MEAN = "mean"  # over the table's conditions, without the clean images


class Robustness:
    """Lays out a row of scores for each variant, with a row of changes under it."""

    def __init__(self, measured: Measurements) -> None:
        self.measured, self.spec, self.clean = measured, measured.spec, Comparison(measured)
        self.under = {name: measured.under(name) for name in self.spec.single_conditions}
        self.under[CLEAN] = measured
        # The conditions of one strength that each column is the mean of.
        self.parts = {name: strengths_of(name) for name in [CLEAN, *self.spec.conditions]}
        if len(self.parts) > 2:
            # Each column has the same weight, so one of a single strength is listed three times.
            columns = [parts for name, parts in self.parts.items() if name != CLEAN]
            self.parts[MEAN] = [own for parts in columns for own in parts * (len(STRENGTHS) // len(parts))]
        self.shown = list(self.parts)
        self.parts |= {name: [name] for name in self.spec.single_conditions}  # for the CSV file
        self.scores = dict(zip(self.spec.columns, self.spec.measured("scores"), strict=True))
        self.cells: dict[tuple[RowKey, str, str], Cell] = {}  # by row, score and condition
        for dataset, score, name in itertools.product(self.spec.datasets, self.scores, self.parts):
            for key, cell in self._column(measured.keys_on(dataset), self.scores[score], name).items():
                self.cells[key, score, name] = cell

    def table(self, name: str) -> Table:
        """Make the table, with `name` as its title unless it has another."""
        spec, rows = self.spec, list[Row]()
        leading = ["Dataset"] if len(spec.datasets) > 1 else []
        if len(self.scores) > 1:
            leading.append("Score")
        for dataset, score in itertools.product(spec.datasets, self.scores):
            texts = {"Dataset": self.measured.grid.cards[dataset].title, "Score": self.clean.header(score)}
            rows += self._block(dataset, score, [texts[header] for header in leading])
        headers = [own.capitalize() if own in (CLEAN, MEAN) else condition_header(own) for own in self.shown]
        table = self.clean.table(name)
        return replace(
            table,
            headers=[*leading, "Model", *headers, *self.clean.seeds_cell(self.measured.repeats.capitalize())],
            rows=rows,
            text_columns=len(leading) + 1,
            notes=[*self._notes(), *table.notes],
            data=[self._data(key, score) for key in self.measured.runs for score in self.scores],
            filled={
                f"{self.measured.row_name(key)}, {score}, {condition}": isinstance(cell, MeasuredCell)
                for (key, score, condition), cell in self.cells.items()
                if cell is not None
            },
        )

    def _block(self, dataset: str, score: str, lead: list[str]) -> Iterator[Row]:
        last = self.shown[-1]
        for key in self.measured.keys_on(dataset):
            texts, changes = [], []
            for name in self.shown:
                cell = self.cells[key, score, name]
                if isinstance(cell, MeasuredCell) and name != last and not self.spec.intervals:
                    cell = replace(cell, spread=None)  # which would double the table's width
                texts.append(text_of(cell, with_difference=name == last))
                change = self._change(key, score, name)
                changes.append(change.gain() if change else "")
            seeds = self.clean.seeds_cell(self.clean.seed_count(key))
            yield Row([*lead, self.clean.label(key[0]), *texts, *seeds], starts_block=True)
            yield Row([*("" for _ in lead), "Change", *changes, *self.clean.seeds_cell("")])

    def _column(self, keys: list[RowKey], score: Column, name: str) -> dict[RowKey, Cell]:
        measured, cells = self.measured, {key: self._cell(key, score, name) for key in keys}
        shown = {key: cell for key, cell in cells.items() if isinstance(cell, MeasuredCell)}
        mark_best(measured, score, shown)
        for key in shown.keys() & self.clean.sweeps.passed_over():
            shown[key].is_best = False
        for key, cell in shown.items():
            if (baseline := measured.baseline_of(key)) not in shown:
                continue
            cell.remark = measured.why_incomparable(key, baseline)
            if not cell.remark:
                cell.difference = cell.mean - shown[baseline].mean
                self._add_interval(cell, score, (key, name), (baseline, name))
        return cells

    def _cell(self, key: RowKey, score: Column, name: str) -> Cell:
        """A cell has a figure only if all its conditions have one for the same seeds as the clean images."""
        clean, parts = self.measured, [self.under[part] for part in self.parts[name]]
        if not clean.evaluations(key):
            return statistics.mode(state.status for _, state in clean.runs[key])
        for part in parts:
            has_protocol = all(score.protocol in own.scores for own in part.evaluations(key))
            if not has_protocol or part.scored_runs(key) != clean.scored_runs(key):
                return "unscored"
        by_part = [part.values(key, score) for part in parts]
        if not all(by_part) or len(set(map(len, by_part))) > 1:
            return None
        by_seed = np.mean(by_part, axis=0).tolist()
        spread = statistics.stdev(by_seed) if len(by_seed) > 1 else None
        cell = MeasuredCell(score.decimals, statistics.fmean(by_seed), spread)
        if self.spec.intervals:
            cell.interval = clean.interval_of(key, score, self._observed(key, score, name))
        return cell

    def _change(self, key: RowKey, score: str, name: str) -> MeasuredCell | None:
        """Return a cell whose difference is the one from the clean images."""
        own, clean = self.cells[key, score, name], self.cells[key, score, CLEAN]
        if name == CLEAN or not isinstance(own, MeasuredCell) or not isinstance(clean, MeasuredCell):
            return None
        change = MeasuredCell(own.decimals, own.mean, None, difference=own.mean - clean.mean)
        self._add_interval(change, self.scores[score], (key, name), (key, CLEAN))
        return change

    def _add_interval(
        self, cell: MeasuredCell, score: Column, own: tuple[RowKey, str], other: tuple[RowKey, str]
    ) -> None:
        measured = self.measured
        if measured.has_one_seed(own[0]) or measured.has_one_seed(other[0]):
            cell.remark = ONE_SEED
            return
        ours, theirs = (self._observed(key, score, name) for key, name in (own, other))
        cell.difference_interval = measured.interval_of(own[0], score, ours, (other[0], theirs))

    def _observed(self, key: RowKey, score: Column, name: str) -> list[Observed]:
        """Return each seed's mean over the column's conditions, or nothing if some resamples are missing."""
        by_part = [self.under[part].observed(key, score) for part in self.parts[name]]
        return [_mean(parts) for parts in zip(*by_part, strict=True)] if all(by_part) else []

    def _notes(self) -> Iterator[str]:
        subject = (
            "The figures are" if len(self.scores) > 1 else f"{self.clean.header(self.spec.columns[0])} is"
        )
        text = f"{subject} measured on clean images and under simulated conditions."
        if any(name in KINDS for name in self.shown):
            text += " A condition without a number is the mean over its three strengths."
        yield f"{text} Change is the difference from the clean images."
        scored = [key for key in self.measured.runs if self.measured.evaluations(key)]
        scored = [key for key in scored if not self.measured.folds(key)]
        if not all(map(self.measured.has_one_seed, scored)):
            yield Note(
                "A change is followed by its 95% interval, which compares the same runs on the same images.",
                "intervals",
                brief=f"A {CLEAR} marks a difference whose 95% interval excludes 0.",
            )
        if any(map(self.measured.has_one_seed, scored)):
            yield "A change has no interval where a trained row has fewer than two finished seeds."

    def _data(self, key: RowKey, score: str) -> dict[str, object]:
        data: dict[str, object] = {"variant": key[0], "dataset": self.measured.grid.cards[key[1]].name}
        data["score"] = score
        details = self.clean.row_facts(key)
        for name in self.parts:
            cell = self.cells[key, score, name]
            data[name] = cell.mean if isinstance(cell, MeasuredCell) else None
            if isinstance(cell, MeasuredCell):
                details |= cell.csv_fields(name)
            if change := self._change(key, score, name):
                details[f"{name}_change"] = change.difference
                if bounds := change.difference_interval:
                    details[f"{name}_change_low"], details[f"{name}_change_high"] = bounds
        return data | details


def _mean(parts: Sequence[Observed]) -> Observed:
    resampled = np.mean([part.resampled for part in parts], axis=0)
    return Observed(statistics.fmean(part.value for part in parts), resampled)
