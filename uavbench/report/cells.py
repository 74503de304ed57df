"""What a table's cells hold: as text for a reader, and as numbers for a spreadsheet."""

import statistics
from dataclasses import dataclass

from uavbench.config.catalog import all_args
from uavbench.config.columns import Column
from uavbench.report.applied import recipe_settings
from uavbench.report.measurements import Measurements
from uavbench.report.table import CLEAR, CROSS, TICK, UNDEFINED, NumberText
from uavbench.report.timings import RowKey

NOT_DISTINCT, ONE_SEED = "no clear difference", "fewer than two seeds"


@dataclass
class MeasuredCell:
    """A row's result in one column, in the column's units."""

    decimals: int
    mean: float
    spread: float | None  # the sample standard deviation, from two seeds on
    interval: tuple[float, float] | None = None
    difference: float | None = None  # from the baseline
    difference_interval: tuple[float, float] | None = None
    remark: str | None = None  # why the difference or its interval is withheld
    is_best: bool = False
    is_cost: bool = False  # a count or a speed, and not a score

    def text(self, *, with_difference: bool) -> NumberText:
        """Return the mean and the spread, with the interval and the difference in brackets."""
        spread = "" if self.spread is None else f"\N{PLUS-MINUS SIGN} {self.spread:.{self.decimals}f}"
        interval = _bounds(self.interval, "")
        difference, bounds = self._difference_texts() if with_difference else ("", "")
        if self.is_cost and self.difference is not None and float(difference or 0) == 0:
            difference = ""  # an equal cost needs no remark
        detail = _in_brackets(interval, "; ".join(filter(None, [difference, bounds])))
        brief = _in_brackets(interval, difference + self._mark() if difference and not self.is_cost else "")
        return NumberText(f"{self.mean:.{self.decimals}f}", spread, detail, brief=brief, is_best=self.is_best)

    def gain(self) -> str:
        """Return the difference as a cell of its own."""
        value, bounds = self._difference_texts()
        if self.difference is None:
            return value or UNDEFINED
        return NumberText(value, detail=_in_brackets(bounds), brief=self._mark())

    def csv_fields(self, column: str) -> dict[str, float | str]:
        """Return the fields that a CSV file has for this cell besides the mean."""
        found = {"std": self.spread, "diff": self.difference, "diff_note": self.remark}
        if self.interval:
            found["low"], found["high"] = self.interval
        if self.difference_interval:
            found["diff_low"], found["diff_high"] = self.difference_interval
        return {f"{column}_{suffix}": value for suffix, value in found.items() if value is not None}

    def _mark(self) -> str:
        low, high = self.difference_interval or (0, 0)
        return CLEAR if low > 0 or high < 0 else ""

    def _difference_texts(self) -> tuple[str, str]:
        if self.difference is None:
            return NOT_DISTINCT if self.remark == NOT_DISTINCT else "", ""
        return f"{self.difference:+z.{self.decimals}f}", _bounds(self.difference_interval, "+z")


Cell = MeasuredCell | str | bool | int | float | None  # a result, the reason why there is none, or a setting


def text_of(cell: Cell, *, with_difference: bool = True) -> str:
    """Return the cell as a reader sees it."""
    if isinstance(cell, MeasuredCell):
        return cell.text(with_difference=with_difference)
    if isinstance(cell, bool):
        return TICK if cell else CROSS
    return UNDEFINED if cell is None else str(cell)


def column_cells(measured: Measurements, keys: list[RowKey], name: str) -> dict[RowKey, Cell]:
    """Return a column's cells for the rows of one dataset."""
    if not (column := measured.column(name)):
        return _settings(measured, keys, name)
    cells = {key: _result(measured, key, column) for key in keys}
    shown = {key: cell for key, cell in cells.items() if isinstance(cell, MeasuredCell)}
    mark_best(measured, column, shown)
    for key in shown:
        if (baseline := measured.baseline_of(key)) in shown:
            _subtract(measured, column, shown, key, baseline)
    return cells


def _result(measured: Measurements, key: RowKey, column: Column) -> Cell:
    is_score, evaluations = column.source == "scores", measured.evaluations(key)
    if is_score and any(column.protocol not in evaluation.scores for evaluation in evaluations):
        return "unscored"
    if values := measured.values(key, column):
        spread = statistics.stdev(values) if len(values) > 1 else None
        interval = measured.interval(key, column) if is_score and measured.spec.intervals else None
        return MeasuredCell(column.decimals, statistics.fmean(values), spread, interval, is_cost=not is_score)
    status = statistics.mode(state.status for _, state in measured.runs[key])
    if is_score:
        return None if evaluations else status
    if not measured.applies(key, column):
        return None
    return "stale" if status == "stale" else "missing"


def mark_best(measured: Measurements, column: Column, cells: dict[RowKey, MeasuredCell]) -> None:
    """Mark the best of a column's cells, if they can be ranked."""
    printed = {key: round(cell.mean, column.decimals) for key, cell in cells.items()}
    if len(set(printed.values())) < 2 or (column.source == "scores" and measured.why_incomparable(*cells)):
        return
    best = min(printed.values()) if column.is_cost else max(printed.values())
    for key, cell in cells.items():
        leads = (measured.timings.are_distinct(column, key, other) for other in cells if other != key)
        cell.is_best = printed[key] == best and (column.source != "timing" or all(leads))


def _subtract(
    measured: Measurements, column: Column, cells: dict[RowKey, MeasuredCell], key: RowKey, baseline: RowKey
) -> None:
    """Give the row's cell its difference from the baseline, or the reason why that is withheld."""
    cell = cells[key]
    if column.source == "scores" and (reason := measured.why_incomparable(key, baseline)):
        cell.remark = reason
    elif column.source == "timing" and not measured.timings.are_distinct(column, key, baseline):
        cell.remark = NOT_DISTINCT
    else:
        cell.difference = cell.mean - cells[baseline].mean
        if column.source == "scores" and (measured.has_one_seed(key) or measured.has_one_seed(baseline)):
            cell.remark = ONE_SEED
        elif column.source == "scores":
            cell.difference_interval = measured.interval(key, column, baseline)


def _settings(measured: Measurements, keys: list[RowKey], column: str) -> dict[RowKey, Cell]:
    kind, _, name = column.partition(".")
    if kind == "ticks":
        return {key: key[0] in measured.spec.ticks[name] for key in keys}
    if kind == "recipe":
        return {key: _recipe_setting(measured, key, name) for key in keys}
    if kind == "quoted":
        return dict.fromkeys(keys)
    args = {key: all_args(model) for key in keys if (model := measured.variant(key).model)}
    # In an ablation, a model that has no such switch goes without the block.
    is_switch = measured.spec.kind == "ablation" and any(isinstance(a.get(name), bool) for a in args.values())
    return {key: args.get(key, {}).get(name, False if is_switch else None) for key in keys}


def _recipe_setting(measured: Measurements, key: RowKey, setting: str) -> Cell:
    applied = recipe_settings(measured, [key])
    asked = recipe_settings(measured, [key], recorded=False).get(setting)
    if applied.get(setting) is None and asked is not None and applied["warmup_batches"]:
        return f"{asked} ({applied['warmup_batches']} batches)"  # a warm-up, which a short run cuts
    return applied.get(setting)


def _in_brackets(*parts: str) -> str:
    return " ".join(f"({part})" for part in parts if part)


def _bounds(interval: tuple[float, float] | None, sign: str) -> str:
    return f"{interval[0]:{sign}.1f} to {interval[1]:{sign}.1f}" if interval else ""
