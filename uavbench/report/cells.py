"""One row's entry in one column: as text for a reader, and as numbers for a spreadsheet."""

from dataclasses import dataclass

from uavbench.catalog import all_args
from uavbench.columns import Column
from uavbench.metrics.statistics import Interval
from uavbench.report.measurements import Key, Measurements
from uavbench.report.table import CROSS, TICK, UNDEFINED, Number
from uavbench.schema import flatten


@dataclass(frozen=True)
class Measured:
    """In the column's units."""

    decimals: int
    mean: float
    spread: float | None
    interval: tuple[float, float] | None
    difference: float | None
    difference_interval: tuple[float, float] | None
    is_best: bool

    def text(self, *, with_difference: bool = True) -> Number:
        spread = "" if self.spread is None else f"\N{PLUS-MINUS SIGN} {self.spread:.{self.decimals}f}"
        details = [_bounds(self.interval, "")]
        if with_difference and self.difference is not None:
            details.append("; ".join(filter(None, self._gain())))
        detail = " ".join(f"({part})" for part in details if part)
        return Number(f"{self.mean:.{self.decimals}f}", spread, detail, is_best=self.is_best)

    def gain(self) -> str:
        if self.difference is None:
            return UNDEFINED
        value, bounds = self._gain()
        return Number(value, detail=bounds and f"({bounds})")

    def parts(self) -> dict[str, float]:
        """By the suffix of their column's key."""
        found = {"_std": self.spread, "_diff": self.difference}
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
        return settings(measured, name)
    keys = [(variant, dataset) for variant in variants]
    shown = {
        key: round(figure.mean, column.decimals)
        for key in keys
        if (figure := measured.figure(key, name))
        and not (column.source == "scores" and measured.lacks(key, column))
    }
    is_ranked = len(set(shown.values())) > 1 and (column.source != "scores" or measured.are_comparable(shown))
    best = (min if column.is_cost else max)(shown.values()) if is_ranked else None
    return {
        key[0]: _measured(measured, key, name, column, shown, best)
        if key in shown
        else _absence(measured, key, column)
        for key in keys
    }


def settings(measured: Measurements, name: str) -> dict[str, Entry]:
    kind, _, key = name.partition(".")
    variants = {variant: measured.grid.suite.variants[variant] for variant in measured.spec.variants}
    if kind == "ticks":
        return {variant: variant in measured.spec.ticks[key] for variant in variants}
    own = {
        variant: all_args(entry.model)
        if kind == "args"
        else flatten(entry.recipe.model_dump())
        if entry.recipe
        else {}
        for variant, entry in variants.items()
        if kind != "quoted"
    }
    # In an ablation, a model that has no such switch goes without the block.
    is_switch = measured.spec.kind == "ablation" and any(isinstance(v.get(key), bool) for v in own.values())
    return {variant: own.get(variant, {}).get(key, False if is_switch else None) for variant in variants}


def _absence(measured: Measurements, key: Key, column: Column) -> str | None:
    if column.source == "scores" and measured.lacks(key, column):
        return "unscored"
    if measured.scored_data(key) if column.source == "scores" else not measured.applies(key, column):
        return None
    status = measured.commonest_status(key)
    return status if column.source == "scores" or status == "stale" else "missing"


def _measured(
    measured: Measurements, key: Key, name: str, column: Column, shown: dict[Key, float], best: float | None
) -> Measured:
    figure, is_score = measured.figure(key, name), column.source == "scores"
    assert figure is not None
    other = (measured.spec.baseline or key[0], key[1])
    is_paired = other != key and other in shown and (not is_score or measured.are_comparable([key, other]))
    baseline = measured.figure(other, name) if is_paired else None
    return Measured(
        decimals=column.decimals,
        mean=figure.mean,
        spread=figure.spread,
        interval=_percent(measured.interval(key, column)) if is_score and measured.spec.intervals else None,
        difference=figure.mean - baseline.mean if baseline else None,
        difference_interval=_percent(measured.interval(key, column, other))
        if baseline and is_score
        else None,
        is_best=shown[key] == best,
    )


def _percent(interval: Interval | None) -> tuple[float, float] | None:
    return (100 * interval.low, 100 * interval.high) if interval else None


def _bounds(interval: tuple[float, float] | None, sign: str) -> str:
    return f"{interval[0]:{sign}.1f} to {interval[1]:{sign}.1f}" if interval else ""
