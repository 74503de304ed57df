"""A suite's tables as users ask for them, with what each kind fills in by itself."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from uavbench.config.catalog import all_args
from uavbench.config.columns import COLUMNS, DEFAULT_COLUMNS, PER_CLASS, Column, class_column, measured_column
from uavbench.config.conditions import CLEAN, known_condition, strengths_of
from uavbench.config.matrix import MatrixRow
from uavbench.config.schema import ModelSpec, Protocol, Recipe, Settings, flatten
from uavbench.errors import unknown
from uavbench.util.yamlfile import Place

_OWN_COLUMNS = {"per-class": ["ap50"], "cross-dataset": ["ap50", "ap"], "settings": []}
_OF_SCORES = {
    "protocol",
    "columns",
    "ticks",
    "baseline",
    "intervals",
    "conditions",
    "trained_on",
    "class_map",
}
_IDLE_KEYS = {"dataset": {"variants", *_OF_SCORES}, "settings": {"reported", *_OF_SCORES}}

Item = TypeVar("Item")
TableKind = Literal["comparison", "ablation", "per-class", "cross-dataset", "dataset", "settings"]
Faults = Iterator[tuple[Place, str]]


def _without_repeats(items: list[Item]) -> list[Item]:
    if len(set(items)) < len(items):
        raise ValueError("an item is listed twice")
    return items


# A list with at least one item and no repeats. A single item may stand without its brackets.
Items = Annotated[
    list[Item],
    Field(min_length=1),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    AfterValidator(_without_repeats),
]


def _a_number(text: str) -> str:
    if not re.fullmatch(r"[-+]?\d+(\.\d+)?", text):
        raise ValueError("should be a number such as 29.60")
    return text


class Quote(Settings):
    """Figures from a publication, in the table's units and with the digits as printed."""

    variant: str | None = None
    label: str | None = None
    dataset: str | None = None
    source: str = Field(min_length=1)
    values: dict[str, Annotated[str, AfterValidator(_a_number)]] = Field(min_length=1)


class TableSpec(Settings):
    """One entry under a suite's `tables`."""

    kind: TableKind = "comparison"
    title: str | None = None
    variants: Items[str] = []  # all of them
    datasets: Items[str]
    protocol: Protocol = "coco"
    columns: Items[str] = DEFAULT_COLUMNS
    ticks: dict[str, Items[str]] = {}  # further tick-mark columns: each header, and the variants that have it
    baseline: str | None = None
    intervals: bool = False  # for every score, and not only for differences
    conditions: Items[Annotated[str, AfterValidator(known_condition)]] = []
    trained_on: str | None = None  # the dataset of the runs, which are then only scored on `datasets`
    class_map: dict[str, str | None] = {}  # what the classes of `trained_on` are called in `datasets`
    reported: list[Quote] = []
    notes: list[str] = []

    @property
    def all_datasets(self) -> list[str]:
        """The datasets that the table's runs are trained on or scored on."""
        return [self.trained_on, *self.datasets] if self.trained_on else self.datasets

    @property
    def single_conditions(self) -> list[str]:
        """The conditions that the runs are scored under besides the clean images, each of one strength."""
        return list(
            dict.fromkeys(own for name in self.conditions if name != CLEAN for own in strengths_of(name))
        )

    def measured(self, source: str) -> list[Column]:
        """Return the table's columns that come from one part of the records."""
        columns = (measured_column(name, self.protocol) for name in self.columns)
        return [column for column in columns if column and column.source == source]

    def idle_keys(self) -> Faults:
        """Yield a fault for each key that was given but has no effect in this kind of table."""
        for key in sorted(self.model_fields_set & _IDLE_KEYS.get(self.kind, set())):
            yield (key,), f"has no effect in a table of kind '{self.kind}'"
        if self.class_map and not self.trained_on:
            yield ("class_map",), "has no effect without trained_on"
        if self.conditions == [CLEAN]:
            yield ("conditions",), "has no effect with only the clean images; add one such as fog"
        if self.conditions:
            for key in sorted(self.changed().keys() & {"kind", "ticks", "reported"}):
                yield (key,), "has no effect beside conditions, which have a table of their own form"

    def with_matrix_rows(self, matrices: Mapping[str, list[str]]) -> Self:
        """Return the table with the names of a matrix's rows in place of its variant's name."""

        def rows(names: list[str]) -> list[str]:
            return list(dict.fromkeys(row for name in names for row in matrices.get(name, [name])))

        changes = {
            "variants": rows(self.variants),
            "ticks": {header: rows(names) for header, names in self.ticks.items()},
            "baseline": self.baseline and rows([self.baseline])[0],
        }
        return self.model_copy(update={key: changes[key] for key in self.model_fields_set & changes.keys()})

    def completed(
        self, variants: list[str], models: dict[str, ModelSpec], matrix_rows: Mapping[str, MatrixRow]
    ) -> Self:
        """Return the table with the rows, columns and baseline that the suite left out."""
        if self.kind == "dataset":
            return self
        rows, columns = self.variants or variants, self.columns
        swept = _swept_keys([matrix_rows[row] for row in rows if row in matrix_rows])
        has_settings = self.kind in ("comparison", "ablation") and not self.conditions
        if "columns" not in self.model_fields_set:
            columns = ["ap50"] if self.conditions else _OWN_COLUMNS.get(self.kind, columns)
            if swept and has_settings:
                columns = ["val_ap", *columns]
        marks = [f"ticks.{header}" for header in self.ticks]
        if self.kind == "ablation" and not marks and not any(key.startswith("args.") for key in columns):
            marks = _differing_args([models[row] for row in rows if row in models])
        if has_settings and not any(key.startswith(("args.", "recipe.")) for key in columns):
            marks = list(dict.fromkeys([*swept, *marks]))
        columns = [*(key for key in marks if key not in columns), *columns]
        is_against_first = self.kind in ("ablation", "per-class") and len(rows) > 1
        baseline = self.baseline or (rows[0] if is_against_first else None)
        return self.model_copy(update={"variants": rows, "columns": columns, "baseline": baseline})

    def with_classes(self, classes: Sequence[str]) -> Self:
        """Return the table with a column for each class, if it is a per-class table that names no class."""
        if self.kind != "per-class" or any(own.path[0] == "per_class" for own in self.measured("scores")):
            return self
        place = next(index for index, key in enumerate(self.columns) if key in PER_CLASS)
        own = [class_column(self.columns[place], name, self.protocol) for name in classes]
        return self.model_copy(update={"columns": [*self.columns[:place], *own, *self.columns[place:]]})


def _swept_keys(rows: Sequence[MatrixRow]) -> list[str]:
    """Return the keys of each matrix that has several rows among these."""
    sizes = Counter(row.variant for row in rows)
    return list(dict.fromkeys(key for row in rows if sizes[row.variant] > 1 for key in row.values))


def _differing_args(models: Sequence[ModelSpec]) -> list[str]:
    """Return a column for each argument in which the models differ."""
    args = [all_args(model) for model in models]

    def differs(name: str) -> bool:
        # A switch that a model lacks counts as off, and the option of a block that is off as unchanged.
        values = [own.get(name) for own in args]
        if any(isinstance(value, bool) for value in values):
            values = [own.get(name, False) for own in args]
        return len({str(value) for value in values if value is not None}) > 1

    return [f"args.{name}" for name in dict.fromkeys(name for own in args for name in own) if differs(name)]


def table_faults(
    name: str, table: TableSpec, names: Iterable[str], variants: dict[str, bool], models: dict[str, ModelSpec]
) -> Faults:
    """Yield the table's faults.

    `variants` says of each variant whether it is a file of predictions, and `models` has the sound ones.
    """
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        allowed = "letters, digits, spaces and . + - _"
        yield (), f"the name becomes a file name: use {allowed} (any text fits 'title')"
    if sum(other.casefold() == name.casefold() for other in names) > 1:
        yield (), "differs from another table's name only in case, which many file systems ignore"
    if table.kind == "per-class" and len(table.datasets) > 1:
        yield ("datasets",), "a table of kind 'per-class' has one dataset"
    if table.kind == "per-class" and not any(key.partition(".")[0] in PER_CLASS for key in table.columns):
        yield ("columns",), f"a table of kind 'per-class' needs one of {', '.join(PER_CLASS)}"
    for header, ticked in table.ticks.items():
        yield from _outside(("ticks", header), "variant", table.variants, *ticked)
    for index, variant in enumerate(table.variants):
        if variant not in variants:
            yield ("variants", index), unknown("variant", variant, variants)
        elif variants[variant] and (table.conditions or table.trained_on):
            key = "conditions" if table.conditions else "trained_on"
            yield (key,), f"needs a model to run, but '{variant}' is a file of predictions"
        elif variants[variant] and len(table.datasets) > 1:
            message = f"'{variant}' is predictions for one dataset, so its table can have only that"
            yield ("datasets",), message
    yield from _outside(("baseline",), "variant", table.variants, table.baseline)

    settings = [f"args.{arg}" for key in table.variants if key in models for arg in all_args(models[key])]
    settings += (f"ticks.{header}" for header in table.ticks)
    settings += flatten(Recipe().model_dump(), "recipe.")
    settings += (key for quote in table.reported for key in quote.values if key.startswith("quoted."))
    all_resolved = all(key in models or variants.get(key) for key in table.variants)
    for index, column in enumerate(table.columns):
        measured = measured_column(column)
        if not measured and column not in settings and (all_resolved or "args." not in column):
            yield ("columns", index), unknown("column", column, dict.fromkeys([*COLUMNS, *settings]))
        elif table.conditions and not (measured and measured.source == "scores"):
            yield ("columns", index), f"'{column}' is not a score, so the conditions do not change it"

    for index, quote in enumerate(table.reported):
        place = ("reported", index)
        if quote.variant is None and quote.label is None:
            yield place, "needs a variant, or a label for a row that is only quoted"
        yield from _outside((*place, "variant"), "variant", table.variants, quote.variant)
        if quote.dataset is None and len(table.datasets) > 1:
            yield place, "needs a dataset, since the table has several"
        yield from _outside((*place, "dataset"), "dataset", table.datasets, quote.dataset)
        for key in quote.values:
            of_a_class = table.kind == "per-class" and key.partition(".")[0] in table.columns
            if table.kind != "dataset" and not of_a_class:
                yield from _outside((*place, "values", key), "column", table.columns, key)


def _outside(place: Place, noun: str, known: list[str], *names: str | None) -> Faults:
    """Yield a fault for each name that is given but is not among the table's own."""
    for name in names:
        if name is not None and name not in known:
            yield place, unknown(f"{noun} of this table", name, known)
