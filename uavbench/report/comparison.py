"""Tables that compare variants: with a block of rows for each dataset, or a group of columns."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from uavbench.config.backends import AUTO, EAGER
from uavbench.config.tables import Quote
from uavbench.report.cells import Cell, MeasuredCell, column_cells, text_of
from uavbench.report.fairness import differences, reference_variant
from uavbench.report.measurements import Measurements
from uavbench.report.notes import caption, notes
from uavbench.report.other_scoring import other_scoring_notes
from uavbench.report.phrases import grouped, quoted_label, source_notes
from uavbench.report.sweeps import Sweeps
from uavbench.report.table import UNDEFINED, UNEQUAL, Note, Row, Table
from uavbench.report.timings import RowKey


class Comparison:
    """Lays out a table of scores, counts and speeds."""

    def __init__(self, measured: Measurements) -> None:
        self.measured, self.spec, self.suite = measured, measured.spec, measured.suite
        self.cells: dict[RowKey, dict[str, Cell]] = {key: {} for key in measured.runs}  # by row and column
        for dataset, name in itertools.product(self.spec.datasets, self.spec.columns):
            for key, cell in column_cells(measured, measured.keys_on(dataset), name).items():
                self.cells[key][name] = cell
        self.sweeps = Sweeps(measured)
        for key in self.sweeps.passed_over():
            for name, cell in self.cells[key].items():
                if isinstance(cell, MeasuredCell) and measured.column(name) in self.spec.measured("scores"):
                    cell.is_best = False
        self.reference = reference_variant(measured)
        self.unequal = differences(measured, self.reference)

    def table(self, name: str) -> Table:
        """Make the table, with `name` as its title unless it has another."""
        spec, titles = self.spec, [self.measured.grid.cards[dataset].title for dataset in self.spec.datasets]
        headers = [*map(self.header, spec.columns), *self.seeds_cell(self.measured.repeats.capitalize())]
        leading, groups = ["Model"], []
        if spec.kind == "cross-dataset":
            groups, headers = [("", 1), *((title, len(headers)) for title in titles)], headers * len(titles)
        if spec.kind == "cross-dataset" or len(titles) == 1:
            rows = list(self._block(spec.datasets, []))
        else:
            leading = ["Dataset", "Model"]
            blocks = zip(spec.datasets, titles, strict=True)
            rows = [row for dataset, title in blocks for row in self._block([dataset], [title])]
        return Table(
            title=spec.title or name,
            headers=[*leading, *headers],
            rows=rows,
            text_columns=len(leading),
            notes=[
                *self._marks(),
                *other_scoring_notes(self.measured),
                *notes(self.measured, self.reference),
                *spec.notes,
                *source_notes(spec),
            ],
            caption=caption(self.measured),
            groups=groups,
            data=[self._data(key) for key in self.measured.runs],
            filled={
                f"{self.measured.row_name(key)}, {column}": isinstance(self.cells[key][column], MeasuredCell)
                for key, column in itertools.product(self.cells, spec.columns)
                if self.measured.column(column) and self.cells[key][column] is not None
            },
        )

    def seeds_cell(self, text: str) -> list[str]:
        """Return a cell for the column of seeds, if the table has that column."""
        return [text] if len(self.suite.seeds) > 1 or any(map(self.measured.folds, self.cells)) else []

    def label(self, name: str) -> str:
        """Return a row's first cell. That of a matrix does not repeat the values that have columns."""
        variant, mark = self.suite.variants[name], UNEQUAL if name in self.unequal else ""
        if variant.matrix and variant.matrix.values.keys() <= set(self.spec.columns):
            return variant.matrix.variant_label + mark
        return variant.label + mark

    def _block(self, datasets: Sequence[str], lead: list[str]) -> Iterator[Row]:
        spec, has_gain_rows = self.spec, self.spec.kind == "per-class"
        for variant in spec.variants:
            texts = [self.label(variant)]
            for key in itertools.product([variant], datasets):
                cells = self.cells[key].values()
                texts += [text_of(cell, with_difference=not has_gain_rows) for cell in cells]
                texts += self.seeds_cell(self.seed_count(key))
            yield Row([*lead, *texts], starts_block=variant == spec.variants[0])
            yield from self._quoted_rows(variant, datasets, lead)
        if has_gain_rows:
            for index, key in enumerate(filter(self.measured.baseline_of, self.cells)):
                cells = self.cells[key].values()
                gains = [cell.gain() if isinstance(cell, MeasuredCell) else UNDEFINED for cell in cells]
                label = f"Gain ({self.measured.variant(key).label})"
                yield Row([label, *gains, *self.seeds_cell("")], starts_block=index == 0)
        yield from self._quoted_rows(None, datasets, lead)

    def _quoted_rows(self, variant: str | None, datasets: Sequence[str], lead: list[str]) -> Iterator[Row]:
        """One source's figures for one model share a row, where that spans several datasets."""
        rows: dict[tuple[str, int], dict[str, Quote]] = {}  # by label, and by how often that came before
        seen: Counter[tuple[str, str]] = Counter()
        for quote in self.spec.reported:
            if quote.variant == variant and (dataset := quote.dataset or datasets[0]) in datasets:
                name = quote.label or self.suite.variants[variant or ""].label
                label = quoted_label(name, quote, self.spec)
                rows.setdefault((label, seen[label, dataset]), {})[dataset] = quote
                seen[label, dataset] += 1
        for (label, _), quotes in rows.items():
            texts = []
            for dataset in datasets:
                texts += [self._quoted_cell(quotes.get(dataset), dataset, name) for name in self.spec.columns]
                texts += self.seeds_cell("")
            yield Row([*lead, label, *texts], quoted=True)

    def _quoted_cell(self, quote: Quote | None, dataset: str, name: str) -> str:
        if quote and name in quote.values:
            return quote.values[name]
        if quote and quote.variant and name.startswith(("args.", "ticks.")):
            return text_of(self.cells[quote.variant, dataset][name])
        return ""

    def header(self, name: str) -> str:
        """Return a column's header."""
        column = self.measured.column(name)
        if not column:
            return name.partition(".")[2]
        if column.source == "timing" and (column.backend != EAGER or "@" in name):
            backend = self.measured.timings.backend(column) or column.backend.replace(AUTO, "tuned")
            return f"{column.header} ({', '.join(filter(None, [backend, column.exported_as]))})"
        is_apart = column.source == "scores" and column.protocol != self.spec.protocol
        return f"{column.header} ({column.protocol})" if is_apart else column.header

    def seed_count(self, key: RowKey) -> str:
        """Say how many of the row's seeds have a score."""
        if not self.measured.variant(key).recipe and not self.measured.folds(key):
            return UNDEFINED
        done, wanted = len(self.measured.evaluations(key)), len(self.measured.runs[key])
        statuses = (state.status for _, state in self.measured.runs[key])
        troubles = Counter(status for status in statuses if status in ("diverged", "failed", "stale"))
        causes = "".join(f", {count} {status}" for status, count in troubles.items()) if done else ""
        return str(done) if done == wanted else f"{done} of {wanted}{causes}"

    def _marks(self) -> Iterator[str]:
        """Yield the notes that explain bold type and the dagger."""
        cells = (pair for row in self.cells.values() for pair in row.items())
        bold = {self.measured.column(name) for name, c in cells if isinstance(c, MeasuredCell) and c.is_best}
        if bold:
            doubt = " A score's lead may be due to chance." if bold & {*self.spec.measured("scores")} else ""
            yield Note(f"Bold marks the best measured value on a dataset.{doubt}", "bold type")
        yield from self.sweeps.notes()
        for text, names in grouped((text, name) for name, text in self.unequal.items()).items():
            labels = ", ".join(self.suite.variants[name].label for name in names)
            yield f"{UNEQUAL} {labels}: differs from {self.suite.variants[self.reference].label} in {text}."

    def _data(self, key: RowKey) -> dict[str, object]:
        cells = self.cells[key]
        data: dict[str, object] = {
            "variant": key[0],
            "dataset": self.measured.grid.cards[key[1]].name,
            **{name: cell.mean if isinstance(cell, MeasuredCell) else cell for name, cell in cells.items()},
        }
        data |= self.row_facts(key)
        if self.measured.folds(key):
            data["runs"] = len(self.measured.evaluations(key))
        for name, cell in cells.items():
            if isinstance(cell, MeasuredCell):
                data |= cell.csv_fields(name)
        return data

    def row_facts(self, key: RowKey) -> dict[str, object]:
        """Return the fields that a CSV file has for a row besides its names and its cells."""
        data: dict[str, object] = {
            "label": self.measured.variant(key).label,
            "seeds": len({run.settings.seed for run, state in self.measured.runs[key] if state.evaluation}),
            "split": self.suite.evaluation.split,
            "protocol": self.spec.protocol,
            "unequal": self.unequal.get(key[0], ""),
        }
        if key in self.sweeps.ranks:
            data["val_rank"] = self.sweeps.ranks[key]
        if (recipe := self.measured.variant(key).recipe) and recipe.patience:
            data["stopped_early"] = sum(bool(own.stopped_after) for own in self.measured.records(key))
        if self.spec.trained_on:
            data["trained_on"] = self.measured.grid.cards[self.spec.trained_on].name
        return data
