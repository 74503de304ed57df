"""Suites: variants, recipes and tables, checked in full before anything trains."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from uavbench.catalog import (
    EXPORTED,
    FAMILIES,
    PREDICTIONS,
    all_args,
    checkpoint_of,
    recipe_defaults,
    resolve_model,
)
from uavbench.columns import COLUMNS, DEFAULT_COLUMNS, Column, measured_column
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.files import bundled, locate, value_digest
from uavbench.schema import Evaluation, ImageSize, ModelSpec, Protocol, Recipe, Seed, Settings, flatten
from uavbench.yamlfile import Place, YamlFile, blaming, explain, parse_assignments

MAX_RUNS = 100_000

Item = TypeVar("Item")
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


class Variant(Settings):
    model: str | None = None
    label: str | None = None
    args: dict[str, Any] = {}
    recipe: str | None = None
    weights: str | None = None
    image_size: ImageSize | None = None
    predictions: str | None = None  # in place of all the above but the label
    first_class_id: int | None = Field(default=None, ge=0, le=1)

    @model_validator(mode="after")
    def _is_a_model_or_predictions(self) -> Self:
        if not self.model and not self.predictions:
            raise ValueError("needs a model, or a file of predictions")
        own = {"predictions", "first_class_id"}
        idle = self.changed().keys() - own - {"label"} if self.predictions else self.changed().keys() & own
        if idle:
            raise ValueError(
                f"{min(idle)} has no effect {'beside' if self.predictions else 'without'} predictions"
            )
        return self


class Quote(Settings):
    """Figures from a publication, in the table's units and with the digits as printed."""

    variant: str | None = None
    label: str | None = None
    dataset: str | None = None
    source: str = Field(min_length=1)
    values: dict[str, Annotated[str, AfterValidator(_a_number)]] = Field(min_length=1)


class TableSpec(Settings):
    kind: Literal["comparison", "dataset"] = "comparison"
    title: str | None = None
    variants: Items[str] = []  # all of them
    datasets: Items[str]
    protocol: Protocol = "coco"
    columns: Items[str] = DEFAULT_COLUMNS
    baseline: str | None = None
    intervals: bool = False  # for every score; a difference always has one
    reported: list[Quote] = []
    notes: list[str] = []

    def measured(self, source: str) -> list[Column]:
        """Its columns from one part of the records."""
        columns = (measured_column(name, self.protocol) for name in self.columns)
        return [column for column in columns if column and column.source == source]


class SuiteFile(Settings):
    seeds: Items[Seed] = [0]
    evaluation: Evaluation = Evaluation()
    recipes: dict[str, Recipe] = {}
    variants: dict[str, Variant] = Field(min_length=1)
    tables: dict[str, TableSpec] = Field(min_length=1)


@dataclass(frozen=True)
class Entry:
    """A variant with its names resolved."""

    name: str
    label: str
    model: ModelSpec
    recipe: Recipe | None
    weights: Path | None  # or the predictions
    image_size: int | None

    @property
    def is_predictions(self) -> bool:
        return self.model.family == PREDICTIONS

    @property
    def is_exported(self) -> bool:
        return self.model.family == EXPORTED


@dataclass(frozen=True)
class Suite:
    name: str  # tells apart what --set and --seed made, so that their tables replace no others
    file: YamlFile
    seeds: list[int]
    evaluation: Evaluation
    variants: dict[str, Entry]
    tables: dict[str, TableSpec]

    @property
    def folder(self) -> Path:
        return self.file.path.parent.resolve()


def names_a_suite(name: str) -> bool:
    is_yaml = name.lower().endswith((".yaml", ".yml")) and name.split(":")[0] not in FAMILIES
    return is_yaml or name in bundled("suite")


def load_suite(
    name: str, *, overrides: Sequence[str] = (), seeds: Sequence[int] = (), tables: Sequence[str] = ()
) -> Suite:
    file = YamlFile(locate("suite", name))
    written = file.parse(SuiteFile)
    specs = {
        key: table.model_copy(update={"variants": table.variants or list(written.variants)})
        if table.kind == "comparison"
        else table
        for key, table in written.tables.items()
    }
    models: dict[str, ModelSpec] = {}
    faults = [*_resolve_models(written, models), *_variant_faults(written, specs, models)]
    for key, table in specs.items():
        faults += [
            (("tables", key, *place), text) for place, text in _table_faults(key, table, written, models)
        ]
    raise_faults([file.fault(place, message) for place, message in faults])

    raise_faults([f"--table: {unknown('table', key, specs)}" for key in tables if key not in specs])
    with blaming("--seed"):
        chosen_seeds = TypeAdapter(Items[Seed]).validate_python(list(seeds or written.seeds))
    if len(chosen_seeds) * sum(len(t.variants) * len(t.datasets) for t in specs.values()) > MAX_RUNS:
        raise InputError(f"{file.path}: the tables hold more than the limit of {MAX_RUNS:,} runs")

    changes = parse_assignments("--set", overrides)
    with blaming("--set evaluation:"):
        evaluation = Evaluation.model_validate(
            _merged(written.evaluation.changed(), changes.pop("evaluation", {}))
        )
    variants = {key: _entry(key, written, models[key], changes, file) for key in written.variants}
    if changes and not any(entry.recipe for entry in variants.values()):
        raise InputError(f"--set {next(iter(changes))} has no effect: no variant of this suite is trained")
    if all(entry.is_predictions for entry in variants.values()) and (idle := evaluation.inference.changed()):
        raise InputError(f"evaluation.{min(idle)} has no effect: predictions are scored as they are")

    tags = sorted(overrides) + ([f"seed={seed}" for seed in seeds] if chosen_seeds != written.seeds else [])
    suffix = re.sub(r"[^\w.=+-]", "", "".join(f"+{tag}" for tag in tags))
    return Suite(
        name=file.path.stem + (suffix if len(suffix) <= 80 else f"+{value_digest(tags)}"),
        file=file,
        seeds=chosen_seeds,
        evaluation=evaluation,
        variants=variants,
        tables={key: table for key, table in specs.items() if key in tables or not tables},
    )


def _entry(name: str, written: SuiteFile, model: ModelSpec, changes: dict[str, Any], file: YamlFile) -> Entry:
    variant = written.variants[name]
    recipe = None
    if _is_trained(variant, model):
        # From the text, since only that tells what the user set from what a default filled in.
        assert isinstance(file.content, dict)
        given = _merged(file.content["recipes"][variant.recipe] if variant.recipe else {}, changes)
        kind = flatten(given).get("optimizer.kind")
        with blaming("--set"):
            recipe = Recipe.model_validate(_merged(recipe_defaults(model, kind), given))
    given_file = variant.weights or variant.predictions
    weights = file.path.parent.resolve() / Path(given_file).expanduser() if given_file else None
    return Entry(name, variant.label or name, model, recipe, weights, variant.image_size)


def _is_trained(variant: Variant, model: ModelSpec) -> bool:
    return bool(variant.recipe) or not (variant.weights or variant.predictions or checkpoint_of(model))


def _merged(base: Any, change: Any) -> Any:
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: _merged(base.get(key), value) for key, value in change.items()}
    return change


def _resolve_models(written: SuiteFile, models: dict[str, ModelSpec]) -> Faults:
    """Fill `models` with the variants that are sound, and yield what is wrong with the rest."""
    for name, variant in written.variants.items():
        if not variant.model:
            args = variant.model_dump(include={"first_class_id"}, exclude_none=True)
            models[name] = ModelSpec(family=PREDICTIONS, revision=1, args=args)
            continue
        try:
            models[name] = resolve_model(variant.model, variant.args)
        except InputError as error:
            yield ("variants", name, "model"), str(error)
        except ValidationError as error:
            yield from ((("variants", name, "args", *place), message) for place, message in explain(error))


def _variant_faults(written: SuiteFile, tables: dict[str, TableSpec], models: dict[str, ModelSpec]) -> Faults:
    shown = {name for table in tables.values() for name in table.variants}
    for name, variant in written.variants.items():
        place = ("variants", name)
        if name not in shown:
            yield place, "is in no table, so it would never run; add it to one or remove it"
        if variant.recipe is not None and variant.recipe not in written.recipes:
            yield (*place, "recipe"), unknown("recipe", variant.recipe, written.recipes)
        if name in models and models[name].family == EXPORTED:
            for key in sorted(variant.model_fields_set & {"recipe", "weights", "image_size"}):
                yield (*place, key), "has no effect on an exported file, which is scored as it is"
        is_trained = name in models and _is_trained(variant, models[name])
        if written.recipes and is_trained and not variant.recipe:
            yield place, "needs a recipe to train with, or weights to score"
        if variant.image_size and is_trained:
            yield (*place, "image_size"), "has no effect on a variant that is trained; set it in a recipe"
    used = {variant.recipe for variant in written.variants.values()}
    for name in written.recipes:
        if name not in used:
            yield ("recipes", name), "no variant uses this recipe; name it in one or remove it"


def _table_faults(name: str, table: TableSpec, written: SuiteFile, models: dict[str, ModelSpec]) -> Faults:
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        yield (
            (),
            "the name becomes a file name: use letters, digits, spaces and . + - _ (any text fits 'title')",
        )
    if sum(other.casefold() == name.casefold() for other in written.tables) > 1:
        yield (), "differs from another table's name only in case, which many file systems ignore"
    if table.kind == "dataset":
        for key in sorted(
            table.model_fields_set & {"variants", "protocol", "columns", "baseline", "intervals"}
        ):
            yield (key,), "has no effect in a table of kind 'dataset'"
    for index, variant in enumerate(table.variants):
        if variant not in written.variants:
            yield ("variants", index), unknown("variant", variant, written.variants)
        elif written.variants[variant].predictions and len(table.datasets) > 1:
            yield (
                ("datasets",),
                f"'{variant}' is predictions for one dataset, so its table can have only that",
            )
    if table.baseline is not None and table.baseline not in table.variants:
        yield ("baseline",), unknown("variant of this table", table.baseline, table.variants)

    settings = [f"args.{arg}" for key in table.variants if key in models for arg in all_args(models[key])]
    settings += flatten(Recipe().model_dump(), "recipe.")
    settings += (key for quote in table.reported for key in quote.values if key.startswith("quoted."))
    all_resolved = all(key in models for key in table.variants)
    for index, column in enumerate(table.columns):
        if not measured_column(column) and column not in settings and (all_resolved or "args." not in column):
            yield ("columns", index), unknown("column", column, dict.fromkeys([*COLUMNS, *settings]))

    for index, quote in enumerate(table.reported):
        place = ("reported", index)
        if quote.variant is None and quote.label is None:
            yield place, "needs a variant, or a label for a row that is only quoted"
        if quote.variant is not None and quote.variant not in table.variants:
            yield (*place, "variant"), unknown("variant of this table", quote.variant, table.variants)
        if quote.dataset is None and len(table.datasets) > 1:
            yield place, "needs a dataset, since the table has several"
        if quote.dataset is not None and quote.dataset not in table.datasets:
            yield (*place, "dataset"), unknown("dataset of this table", quote.dataset, table.datasets)
        for key in quote.values:
            if key not in table.columns and table.kind == "comparison":
                yield (*place, "values", key), unknown("column of this table", key, table.columns)
