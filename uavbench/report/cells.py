"""One row's entry in one column: as text for a reader, and as numbers for a spreadsheet."""

from dataclasses import dataclass

from uavbench.config.catalog import all_args
from uavbench.config.columns import Column
from uavbench.metrics.statistics import Interval
from uavbench.report.applied import recipe_settings
from uavbench.report.measurements import Key, Measurements
from uavbench.report.table import CROSS, TICK, UNDEFINED, Number

NOT_DISTINCT, ONE_SEED = "no clear difference", "fewer than two seeds"


@dataclass(frozen=True)
class Measured:
    """In the column's units."""

    decimals: int
    mean: float
    spread: float | None
    interval: tuple[float, float] | None
    difference: float | None
    difference_interval: tuple[float, float] | None
    remark: str | None  # why the difference or its interval is withheld
    is_best: bool

    def text(self, *, with_difference: bool = True) -> Number:
        spread = "" if self.spread is None else f"\N{PLUS-MINUS SIGN} {self.spread:.{self.decimals}f}"
        details = [_bounds(self.interval, "")]
        if with_difference and self.difference is not None:
            details.append("; ".join(filter(None, self._gain())))
        elif with_difference and self.remark == NOT_DISTINCT:
            details.append(NOT_DISTINCT)
        detail = " ".join(f"({part})" for part in details if part)
        return Number(f"{self.mean:.{self.decimals}f}", spread, detail, is_best=self.is_best)

    def gain(self) -> str:
        if self.difference is None:
            return NOT_DISTINCT if self.remark == NOT_DISTINCT else UNDEFINED
        value, bounds = self._gain()
        return Number(value, detail=bounds and f"({bounds})")

    def parts(self) -> dict[str, float | str]:
        """By the suffix of their column's key."""
        found = {"_std": self.spread, "_diff": self.difference, "_diff_note": self.remark}
        for prefix, bounds in (("", self.interval), ("_diff", self.difference_interval)):
            found |= dict(zip((f"{prefix}_low", f"{prefix}_high"), bounds or (), strict=False))
        return {suffix: value for suffix, value in found.items() if value is not None}

    def _gain(self) -> tuple[str, str]:
        return f"{self.difference:+z.{self.decimals}f}", _bounds(self.difference_interval, "+z")


Entry = Measured | str | bool | int | float | None  # a figure, why there is none, or a setting


def text_of(entry: Entry, *, with_difference: bool = True) -> str:
    if isinstance(entry, Measured):
        return entry.text(with_difference=with_difference)
    if isinstance(entry, bool):
        return TICK if entry else CROSS
    return UNDEFINED if entry is None else str(entry)


def entries(measured: Measurements, dataset: str, name: str) -> dict[str, Entry]:
    """One dataset's part of a column, by variant."""
    column, variants = measured.column(name), measured.spec.variants
    if column is None:
        return _settings(measured, dataset, name)
    keys = [(variant, dataset) for variant in variants]
    shown = {
        key: round(figure.mean, column.decimals)
        for key in keys
        if (figure := measured.figure(key, name))
        and not (column.source == "scores" and measured.lacks(key, column))
    }
    best = _best(measured, column, shown)
    return {
        key[0]: _measured(measured, key, name, column, shown, best)
        if key in shown
        else _absence(measured, key, column)
        for key in keys
    }


def _best(measured: Measurements, column: Column, shown: dict[Key, float]) -> list[Key]:
    """The rows to print in bold."""
    if len(set(shown.values())) < 2 or (column.source == "scores" and measured.why_incomparable([*shown])):
        return []
    top = (min if column.is_cost else max)(shown.values())
    best = [key for key, value in shown.items() if value == top]
    if column.source != "timing":
        return best
    return [
        key
        for key in best
        if all(measured.timings.are_distinct(column, key, other) for other in shown if other != key)
    ]


def _settings(measured: Measurements, dataset: str, name: str) -> dict[str, Entry]:
    kind, _, key = name.partition(".")
    variants = {variant: measured.grid.suite.variants[variant] for variant in measured.spec.variants}
    if kind == "ticks":
        return {variant: variant in measured.spec.ticks[key] for variant in variants}
    if kind == "recipe":
        return {variant: _recipe_entry(measured, (variant, dataset), key) for variant in variants}
    own = {
        variant: all_args(entry.model)
        for variant, entry in variants.items()
        if kind == "args" and entry.model
    }
    # In an ablation, a model that has no such switch goes without the block.
    is_switch = measured.spec.kind == "ablation" and any(isinstance(v.get(key), bool) for v in own.values())
    return {variant: own.get(variant, {}).get(key, False if is_switch else None) for variant in variants}


def _recipe_entry(measured: Measurements, key: Key, setting: str) -> Entry:
    applied = recipe_settings(measured, [key])
    asked = recipe_settings(measured, [key], recorded=False).get(setting)
    if applied.get(setting) is None and asked is not None and applied["warmup_batches"]:
        return f"{asked} ({applied['warmup_batches']} batches)"  # a warm-up, which a short run cuts
    return applied.get(setting)


def _absence(measured: Measurements, key: Key, column: Column) -> str | None:
    if column.source == "scores" and measured.lacks(key, column):
        return "unscored"
    if measured.scored_data(key) if column.source == "scores" else not measured.applies(key, column):
        return None
    status = measured.commonest_status(key)
    return status if column.source == "scores" or status == "stale" else "missing"


def _measured(
    measured: Measurements, key: Key, name: str, column: Column, shown: dict[Key, float], best: list[Key]
) -> Measured:
    figure, is_score = measured.figure(key, name), column.source == "scores"
    assert figure is not None
    difference, bounds, remark = None, None, None
    other = measured.baseline_of(key)
    if other in shown and (baseline := measured.figure(other, name)):
        remark = _why_no_difference(measured, column, key, other)
        if not remark:
            difference = figure.mean - baseline.mean
            if is_score and (measured.has_one_seed(key) or measured.has_one_seed(other)):
                remark = ONE_SEED
            elif is_score:
                bounds = measured.interval(key, column, other)
    return Measured(
        decimals=column.decimals,
        mean=figure.mean,
        spread=figure.spread,
        interval=_percent(measured.interval(key, column)) if is_score and measured.spec.intervals else None,
        difference=difference,
        difference_interval=_percent(bounds),
        remark=remark,
        is_best=key in best,
    )


def _why_no_difference(measured: Measurements, column: Column, key: Key, baseline: Key) -> str | None:
    if column.source == "scores":
        return measured.why_incomparable([key, baseline])
    if column.source == "timing" and not measured.timings.are_distinct(column, key, baseline):
        return NOT_DISTINCT
    return None


def _percent(interval: Interval | None) -> tuple[float, float] | None:
    return (100 * interval.low, 100 * interval.high) if interval else None


def _bounds(interval: tuple[float, float] | None, sign: str) -> str:
    return f"{interval[0]:{sign}.1f} to {interval[1]:{sign}.1f}" if interval else ""
