"""Tables that compare variants: with a block of rows for each dataset, or a group of columns."""

from collections import Counter
from collections.abc import Iterator, Sequence

from uavbench.config.tables import Quote
from uavbench.report import cells
from uavbench.report.cells import Entry, Measured, text_of
from uavbench.report.fairness import differences, reference_variant
from uavbench.report.measurements import Key, Measurements
from uavbench.report.notes import caption, notes
from uavbench.report.quotes import quoted_label, source_notes
from uavbench.report.table import UNDEFINED, UNEQUAL, Row, Table


class Comparison:
    def __init__(self, measured: Measurements) -> None:
        self.measured, self.spec, self.suite = measured, measured.spec, measured.grid.suite
        self.entries = {
            (variant, dataset, name): entry
            for dataset in self.spec.datasets
            for name in self.spec.columns
            for variant, entry in cells.entries(measured, dataset, name).items()
        }
        self.reference = reference_variant(measured)
        self.unequal = differences(measured, self.reference)
        self.counts_seeds = len(self.suite.seeds) > 1

    def table(self, name: str) -> Table:
        spec, titles = self.spec, [self.measured.grid.cards[dataset].title for dataset in self.spec.datasets]
        headers = [*map(self._header, spec.columns), *self._last_cell("Seeds")]
        leading, groups = ["Model"], []
        if spec.kind == "cross-dataset":
            rows = list(self._block(spec.datasets, []))
            groups, headers = [("", 1), *((title, len(headers)) for title in titles)], headers * len(titles)
        elif len(titles) == 1:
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
            notes=[*self._marks(), *notes(self.measured, self.reference), *spec.notes, *source_notes(spec)],
            caption=caption(self.measured),
            groups=groups,
            data=[self._data(key) for key in self.measured.runs],
            filled={
                f"{self.measured.row_name((variant, dataset))}, {column}": isinstance(entry, Measured)
                for (variant, dataset, column), entry in self.entries.items()
                if self.measured.column(column) and entry is not None
            },
        )

    def _last_cell(self, text: str) -> list[str]:
        """A cell in the column of seeds, if the table has that column."""
        return [text] if self.counts_seeds else []

    def _block(self, datasets: Sequence[str], lead: list[str]) -> Iterator[Row]:
        spec, has_gain_rows = self.spec, self.spec.kind == "per-class"
        for variant in spec.variants:
            label = self.suite.variants[variant].label
            if variant in self.unequal:
                label += UNEQUAL
            texts = []
            for dataset in datasets:
                own = self._entries((variant, dataset))
                texts += [text_of(entry, with_difference=not has_gain_rows) for entry in own]
                texts += self._last_cell(self._seed_count((variant, dataset)))
            yield Row([*lead, label, *texts], starts_block=variant == spec.variants[0])
            yield from self._quoted_rows(variant, datasets, lead)
        others = [
            variant for variant in spec.variants if has_gain_rows and spec.baseline not in (None, variant)
        ]
        for variant in others:
            gains = [
                e.gain() if isinstance(e, Measured) else UNDEFINED
                for e in self._entries((variant, datasets[0]))
            ]
            label = f"Gain ({self.suite.variants[variant].label})"
            yield Row([label, *gains, *self._last_cell("")], starts_block=variant == others[0])
        yield from self._quoted_rows(None, datasets, lead)

    def _entries(self, key: Key) -> list[Entry]:
        return [self.entries[*key, name] for name in self.spec.columns]

    def _quoted_rows(self, variant: str | None, datasets: Sequence[str], lead: list[str]) -> Iterator[Row]:
        """One source's figures for one model share a row, where that spans several datasets."""
        rows: list[tuple[str, dict[str, Quote]]] = []
        for quote in self.spec.reported:
            if quote.variant == variant and (dataset := quote.dataset or datasets[0]) in datasets:
                label = quoted_label(
                    quote.label or self.suite.variants[variant or ""].label, quote, self.spec
                )
                if not (free := [own for name, own in rows if name == label and dataset not in own]):
                    free = [{}]
                    rows.append((label, free[0]))
                free[0][dataset] = quote
        for label, quotes in rows:
            texts = []
            for dataset in datasets:
                texts += [self._quoted_cell(quotes.get(dataset), dataset, name) for name in self.spec.columns]
                texts += self._last_cell("")
            yield Row([*lead, label, *texts], quoted=True)

    def _quoted_cell(self, quote: Quote | None, dataset: str, name: str) -> str:
        if quote and name in quote.values:
            return quote.values[name]
        if quote and quote.variant and name.startswith(("args.", "ticks.")):
            return text_of(self.entries[quote.variant, dataset, name])
        return ""

    def _header(self, name: str) -> str:
        column = self.measured.column(name)
        if not column:
            return name.partition(".")[2]
        if column.source == "timing" and (column.backend != "eager" or "@" in name):
            backend = self.measured.timings.backend(column) or column.backend.replace("auto", "tuned")
            return f"{column.header} ({', '.join(filter(None, [backend, column.exported_as]))})"
        is_apart = column.source == "scores" and column.protocol != self.spec.protocol
        return f"{column.header} ({column.protocol})" if is_apart else column.header

    def _seed_count(self, key: Key) -> str:
        if not self.suite.variants[key[0]].recipe:
            return UNDEFINED
        done, wanted = len(self.measured.evaluations(key)), len(self.suite.seeds)
        troubles = Counter(
            s.status for s in self.measured.states(key) if s.status in ("diverged", "failed", "stale")
        )
        causes = "".join(f", {count} {status}" for status, count in troubles.items() if done)
        return str(done) if done == wanted else f"{done} of {wanted}{causes}"

    def _marks(self) -> Iterator[str]:
        bold = {
            column.source
            for (_, _, name), entry in self.entries.items()
            if isinstance(entry, Measured) and entry.is_best and (column := self.measured.column(name))
        }
        if "scores" in bold:
            yield "Bold is the best measured figure on a dataset. A score's lead may be within the noise."
        elif bold:
            yield "Bold is the best measured figure on a dataset."
        by_kinds: dict[str, list[str]] = {}
        for variant, kinds in self.unequal.items():
            by_kinds.setdefault("; ".join(kinds), []).append(self.suite.variants[variant].label)
        for text, labels in by_kinds.items():
            reference = self.suite.variants[self.reference].label
            yield f"{UNEQUAL} {', '.join(labels)}: unlike {reference} in {text}."

    def _data(self, key: Key) -> dict[str, object]:
        own = dict(zip(self.spec.columns, self._entries(key), strict=True))
        figures = {name: entry for name, entry in own.items() if isinstance(entry, Measured)}
        return {
            "variant": key[0],
            "dataset": self.measured.grid.cards[key[1]].name,
            **{name: entry.mean if isinstance(entry, Measured) else entry for name, entry in own.items()},
            "label": self.suite.variants[key[0]].label,
            "seeds": len(self.measured.evaluations(key)),
            "split": self.suite.evaluation.split,
            "protocol": self.spec.protocol,
            "unequal": "; ".join(self.unequal.get(key[0], [])),
            **{
                name + suffix: value
                for name, entry in figures.items()
                for suffix, value in entry.parts().items()
            },
        }
