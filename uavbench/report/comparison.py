"""A suite's tables, from stored records alone."""

from pathlib import Path

from uavbench.catalog import all_args
from uavbench.columns import ARGS_PREFIX, COLUMNS
from uavbench.files import write_text
from uavbench.grid import Grid
from uavbench.report.markdown import to_markdown
from uavbench.report.measurements import Key, Measurements
from uavbench.report.notes import notes
from uavbench.report.table import Row, Table
from uavbench.store import tables_folder
from uavbench.suite import Quote

UNDEFINED = "\N{EN DASH}"


def write_tables(grid: Grid, out: Path | None = None) -> dict[Path, Table]:
    folder = out or tables_folder(grid.results, grid.suite.name)
    tables = {folder / f"{name}.md": build_table(grid, name) for name in grid.suite.tables}
    for path, table in tables.items():
        write_text(path, to_markdown(table))
    return tables


def build_table(grid: Grid, name: str) -> Table:
    spec = grid.suite.tables[name]
    measured = Measurements(grid, spec)
    sources = list(dict.fromkeys(quote.source for quote in spec.reported))
    several_datasets, several_seeds = len(spec.datasets) > 1, len(grid.suite.seeds) > 1

    rows = []
    for dataset in spec.datasets:
        lead = [grid.cards[dataset].title] * several_datasets
        for variant in spec.variants:
            key = (variant, dataset)
            cells = [_cell(measured, key, column) for column in spec.columns]
            seeds = [_seed_count(measured, key)] * several_seeds
            rows.append(Row([*lead, grid.suite.variants[variant].label, *cells, *seeds]))
        for quote in spec.reported:
            if quote.dataset in (None, dataset):
                label = quote.label or grid.suite.variants[quote.variant or ""].label
                cells = [_quoted_cell(grid, quote, column) for column in spec.columns]
                mark = f"{label} (quoted, {sources.index(quote.source) + 1})"
                rows.append(Row([*lead, mark, *cells, *[""] * several_seeds], quoted=True))

    headers = [COLUMNS[c].header if c in COLUMNS else c.removeprefix(ARGS_PREFIX) for c in spec.columns]
    return Table(
        title=spec.title or name,
        headers=[*["Dataset"] * several_datasets, "Model", *headers, *["Seeds"] * several_seeds],
        rows=rows,
        text_columns=1 + several_datasets,
        notes=[
            *notes(measured),
            *(f"Quoted, {n}: {source}. Not measured here." for n, source in enumerate(sources, 1)),
        ],
    )


def _cell(measured: Measurements, key: Key, name: str) -> str:
    variant, dataset = key
    if name not in COLUMNS:
        return _argument(measured.grid, variant, name)
    column, figure = COLUMNS[name], measured.figure(key, name)
    if figure is None:
        if column.source == "scores" and measured.scored_data(key):
            return UNDEFINED
        status = measured.commonest_status(key)
        return status if column.source == "scores" or status == "stale" else "missing"

    text = f"{figure.mean:.{column.decimals}f}"
    if figure.spread is not None:
        text += f" \N{PLUS-MINUS SIGN} {figure.spread:.{column.decimals}f}"
    baseline_key = (measured.spec.baseline or variant, dataset)
    baseline = measured.figure(baseline_key, name) if baseline_key != key else None
    same_data = len(measured.scored_data(key) | measured.scored_data(baseline_key)) <= 1
    if baseline and (same_data or column.source != "scores"):
        text += f" ({figure.mean - baseline.mean:+z.{column.decimals}f})"
    return text


def _quoted_cell(grid: Grid, quote: Quote, column: str) -> str:
    if column in quote.values:
        return str(quote.values[column])
    return _argument(grid, quote.variant, column) if quote.variant and column not in COLUMNS else ""


def _argument(grid: Grid, variant: str, column: str) -> str:
    value = all_args(grid.suite.variants[variant].model).get(column.removeprefix(ARGS_PREFIX))
    if isinstance(value, bool):
        return "\N{CHECK MARK}" if value else "\N{BALLOT X}"
    return UNDEFINED if value is None else str(value)


def _seed_count(measured: Measurements, key: Key) -> str:
    if not measured.grid.suite.variants[key[0]].recipe:
        return UNDEFINED
    states = measured.states(key)
    done = sum(state.status == "done" for state in states)
    return str(done) if done == len(states) else f"{done} of {len(states)}"
