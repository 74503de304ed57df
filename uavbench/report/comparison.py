"""Tables that compare variants."""

from collections.abc import Iterator

from uavbench.catalog import all_args
from uavbench.grid import Grid
from uavbench.metrics.statistics import Interval
from uavbench.report.measurements import Key, Measurements
from uavbench.report.notes import notes
from uavbench.report.quotes import quoted_label, source_notes
from uavbench.report.table import UNDEFINED, Row, Table
from uavbench.schema import flatten
from uavbench.suite import Quote


def comparison_table(grid: Grid, name: str) -> Table:
    spec = grid.suite.tables[name]
    measured = Measurements(grid, spec)
    several_datasets = len(spec.datasets) > 1
    several_seeds = len(grid.suite.seeds) > 1 and bool(spec.variants)

    def quoted_rows(lead: list[str], dataset: str, variant: str | None) -> Iterator[Row]:
        for quote in spec.reported:
            if quote.variant == variant and quote.dataset in (None, dataset):
                label = quote.label or grid.suite.variants[quote.variant or ""].label
                cells = [_quoted_cell(grid, quote, column) for column in spec.columns]
                yield Row(
                    [*lead, quoted_label(label, quote, spec), *cells, *[""] * several_seeds], quoted=True
                )

    rows = []
    for dataset in spec.datasets:
        lead = [grid.cards[dataset].title] * several_datasets
        for variant in spec.variants:
            key = (variant, dataset)
            cells = [_cell(measured, key, column) for column in spec.columns]
            seeds = [_seed_count(measured, key)] * several_seeds
            rows.append(Row([*lead, grid.suite.variants[variant].label, *cells, *seeds]))
            rows += quoted_rows(lead, dataset, variant)
        rows += quoted_rows(lead, dataset, None)

    return Table(
        title=spec.title or name,
        headers=[
            *["Dataset"] * several_datasets,
            "Model",
            *(_header(measured, column) for column in spec.columns),
            *["Seeds"] * several_seeds,
        ],
        rows=rows,
        text_columns=1 + several_datasets,
        notes=[*notes(measured), *spec.notes, *source_notes(spec)],
    )


def _header(measured: Measurements, name: str) -> str:
    column = measured.column(name)
    if not column:
        return name.partition(".")[2]
    if column.source == "timing" and (column.backend != "eager" or "@" in name):
        backend = measured.timings.backend(column) or column.backend.replace("auto", "tuned")
        return f"{column.header} ({', '.join(filter(None, [backend, column.exported_as]))})"
    is_apart = column.source == "scores" and column.protocol != measured.spec.protocol
    return column.header + f" ({column.protocol})" * is_apart


def _cell(measured: Measurements, key: Key, name: str) -> str:
    variant, dataset = key
    column, figure = measured.column(name), measured.figure(key, name)
    if column is None:
        return _setting(measured.grid, variant, name)
    if column.source == "scores" and measured.lacks(key, column):
        return "unscored"
    if figure is None:
        if measured.scored_data(key) if column.source == "scores" else not measured.applies(key, column):
            return UNDEFINED
        status = measured.commonest_status(key)
        return status if column.source == "scores" or status == "stale" else "missing"

    text = f"{figure.mean:.{column.decimals}f}"
    if figure.spread is not None:
        text += f" \N{PLUS-MINUS SIGN} {figure.spread:.{column.decimals}f}"
    if measured.spec.intervals and column.source == "scores" and (own := measured.interval(key, column)):
        text += f" ({_bounds(own, '')})"
    baseline_key = (measured.spec.baseline or variant, dataset)
    baseline = measured.figure(baseline_key, name) if baseline_key != key else None
    same_data = len(measured.scored_data(key) | measured.scored_data(baseline_key)) <= 1
    if baseline and (column.source != "scores" or (same_data and not measured.lacks(baseline_key, column))):
        paired = measured.interval(key, column, baseline_key) if column.source == "scores" else None
        bounds = f"; {_bounds(paired, '+z')}" if paired else ""
        text += f" ({figure.mean - baseline.mean:+z.{column.decimals}f}{bounds})"
    return text


def _bounds(interval: Interval, sign: str) -> str:
    return f"{100 * interval.low:{sign}.1f} to {100 * interval.high:{sign}.1f}"


def _quoted_cell(grid: Grid, quote: Quote, column: str) -> str:
    if column in quote.values:
        return quote.values[column]
    return _setting(grid, quote.variant, column) if quote.variant and column.startswith("args.") else ""


def _setting(grid: Grid, variant: str, column: str) -> str:
    entry = grid.suite.variants[variant]
    settings = {f"args.{name}": value for name, value in all_args(entry.model).items()}
    value = (settings | flatten(entry.recipe.model_dump() if entry.recipe else {}, "recipe.")).get(column)
    if isinstance(value, bool):
        return "\N{CHECK MARK}" if value else "\N{BALLOT X}"
    return UNDEFINED if value is None else str(value)


def _seed_count(measured: Measurements, key: Key) -> str:
    if not measured.grid.suite.variants[key[0]].recipe:
        return UNDEFINED
    states = measured.states(key)
    done = sum(state.status == "done" for state in states)
    return str(done) if done == len(states) else f"{done} of {len(states)}"
