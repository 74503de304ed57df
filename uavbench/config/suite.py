"""Suites: variants, recipes and tables, checked in full before anything trains."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from uavbench.config.catalog import (
    EXPORTED,
    FAMILIES,
    checkpoint_of,
    pretrained_backbone,
    recipe_defaults,
    resolve_model,
)
from uavbench.config.matrix import MAX_MATRIX_ROWS, MatrixRow, matrix_faults, matrix_rows
from uavbench.config.pretrained import published_weights
from uavbench.config.schema import Evaluation, ModelSpec, Recipe, Seed, Settings, flatten
from uavbench.config.short_runs import overruled_by_epochs, with_scaled_defaults
from uavbench.config.sizes import InputSize, Size
from uavbench.config.tables import Faults, Items, TableSpec, table_faults
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.util.files import bundled, dataset_as_suite, locate, value_digest
from uavbench.util.yamlfile import MAX_BYTES, Place, YamlFile, checking_option, explain, parse_assignments

MAX_RUNS = 100_000


class VariantSpec(Settings):
    """A variant as the suite's file has it."""

    model: str | None = None
    label: str | None = None
    args: dict[str, Any] = {}
    recipe: str | None = None
    weights: str | None = None
    image_size: InputSize | None = None
    matrix: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    evaluation: dict[str, Any] = {}  # changes to the suite's
    predictions: str | None = None  # in place of all the above but the label
    first_class_id: int | None = Field(default=None, ge=0, le=1)
    source: str | None = Field(default=None, alias="from")  # the variant whose runs this one scores again

    @model_validator(mode="after")
    def _is_a_model_or_predictions(self) -> Self:
        if self.source is not None:
            if idle := self.changed().keys() - {"source", "label", "evaluation"}:
                raise ValueError(
                    f"{min(idle)} has no effect beside from, which uses the other variant's runs"
                )
            if not self.evaluation:
                raise ValueError("from needs an evaluation of its own, such as {slice_size: 640}")
            return self
        if not self.model and not self.predictions:
            raise ValueError("needs a model, or a file of predictions")
        own = {"predictions", "first_class_id"}
        idle = self.changed().keys() - own - {"label"} if self.predictions else self.changed().keys() & own
        if idle:
            raise ValueError(
                f"{min(idle)} has no effect {'beside' if self.predictions else 'without'} predictions"
            )
        return self


class SuiteFile(Settings):
    """A suite as its file has it."""

    seeds: Items[Seed] = [0]
    evaluation: Evaluation = Evaluation()
    recipes: dict[str, Recipe] = {}
    variants: dict[str, VariantSpec] = Field(min_length=1)
    tables: dict[str, TableSpec] = Field(min_length=1)


@dataclass(frozen=True)
class Variant:
    """A table's row with its names resolved. It is either a model or a file of predictions."""

    name: str
    label: str
    model: ModelSpec | None = None
    recipe: Recipe | None = None
    weights: Path | None = None
    published_weights: str | None = None  # such as coco:yolov13n; `Grid` puts their stored file in `weights`
    image_size: Size | None = None
    stated: frozenset[str] = frozenset()  # the recipe's keys that the user set, as in "augment.mosaic"
    unscaled_recipe: Recipe | None = None  # as 0.2.0 read it, with the defaults of a long run
    predictions: Path | None = None
    first_class_id: int | None = None
    matrix: MatrixRow | None = None
    evaluation: Evaluation = field(default_factory=Evaluation)  # the suite's, with its own changes
    source: str | None = None  # the variant with the same runs, which `from` names

    @property
    def is_exported(self) -> bool:
        return self.model is not None and self.model.family == EXPORTED

    @property
    def given_file(self) -> Path | None:
        """The user's file of weights or of predictions, whose content is part of a run's key."""
        return self.weights or self.predictions

    @property
    def pretrained_backbone(self) -> str | None:
        """timm's name for the backbone whose published weights training starts from."""
        return pretrained_backbone(self.model) if self.model and self.recipe and not self.weights else None

    @property
    def published_start(self) -> str | None:
        """The name of the published weights whose content is part of a run's key."""
        return f"timm:{self.pretrained_backbone}" if self.pretrained_backbone else self.published_weights

    @property
    def origin(self) -> str | None:
        """The name of the file, the checkpoint or the backbone that the row starts from."""
        if self.given_file:
            return self.published_weights or self.given_file.name
        if self.pretrained_backbone:
            return f"the pretrained backbone timm:{self.pretrained_backbone}"
        return checkpoint_of(self.model) if self.model else None


@dataclass(frozen=True)
class Suite:
    """A suite that has been checked, with the command line's changes applied."""

    name: str  # tells apart what --set and --seed made, so that their tables replace no others
    file: YamlFile
    seeds: list[int]
    evaluation: Evaluation
    variants: dict[str, Variant]
    tables: dict[str, TableSpec]
    datasets: list[str]  # of all its tables, also those that --table leaves out

    @property
    def folder(self) -> Path:
        return self.file.path.parent.resolve()

    def rows_named(self, names: Sequence[str]) -> list[str]:
        """Return the names with those of a matrix's rows in place of its variant's name."""
        matrices: dict[str, list[str]] = {}
        for name, variant in self.variants.items():
            if variant.matrix and any(name in table.variants for table in self.tables.values()):
                matrices.setdefault(variant.matrix.variant, []).append(name)
        return [row for name in names for row in matrices.get(name, [name])]


def names_a_suite(name: str) -> bool:
    """Tell a suite from a model, where the command line takes either."""
    is_yaml = name.lower().endswith((".yaml", ".yml")) and name.split(":")[0] not in FAMILIES
    return is_yaml or name in bundled("suite")


def load_suite(
    name: str, *, overrides: Sequence[str] = (), seeds: Sequence[int] = (), tables: Sequence[str] = ()
) -> Suite:
    """Read and check a suite. The other arguments are those of `--set`, `--seed` and `--table`."""
    file = _suite_file(name)
    written, rows = _with_matrices_expanded(_with_sources_filled_in(file.parse(SuiteFile), file), file)
    models, faults = _resolved_models(written)
    faults += _variant_faults(written, models, rows)
    if rows:  # the columns of a matrix would only repeat these faults
        _raise_once(faults, rows, file)
    specs = {key: own.completed(list(written.variants), models, rows) for key, own in written.tables.items()}
    faults += _unshown_variants(written, specs, rows)
    predicted = {key: bool(variant.predictions) for key, variant in written.variants.items()}
    for key, table in specs.items():
        found = [
            *written.tables[key].idle_keys(),
            *table_faults(key, table, written.tables, predicted, models),
        ]
        faults += [(("tables", key, *place), text) for place, text in found]
    _raise_once(faults, rows, file)

    raise_faults([f"--table: {unknown('table', key, specs)}" for key in tables if key not in specs])
    with checking_option("--seed"):
        chosen_seeds = TypeAdapter(Items[Seed]).validate_python(list(seeds or written.seeds))
    if len(chosen_seeds) * sum(len(t.variants) * len(t.datasets) for t in specs.values()) > MAX_RUNS:
        raise InputError(f"{file.path}: the tables hold more than the limit of {MAX_RUNS:,} runs")

    changes = parse_assignments("--set", overrides)
    with checking_option("--set evaluation:"):
        stated = written.evaluation.model_dump(exclude_unset=True)
        stated = _merged(stated, changes.pop("evaluation", {}))
        evaluation = Evaluation.from_user(stated)
    variants = {
        key: _variant(key, written, models.get(key), rows.get(key), changes, file) for key in written.variants
    }
    for key, variant in variants.items():
        own = _own_evaluation(key, written, stated, file) if written.variants[key].evaluation else evaluation
        variants[key] = replace(variant, evaluation=own, source=written.variants[key].source)
    _raise_once([*_repeated_rows(variants), *_idle_evaluations(written, variants, evaluation)], rows, file)
    if changes and not any(entry.recipe for entry in variants.values()):
        raise InputError(f"--set {next(iter(changes))} has no effect: no variant of this suite is trained")
    idle = evaluation.inference.changed().keys() - {"max_det_grows"}
    if idle and all(entry.predictions for entry in variants.values()):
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
        datasets=list(dict.fromkeys(name for table in specs.values() for name in table.all_datasets)),
    )


def _suite_file(name: str) -> YamlFile:
    """Refuse a COCO file, a card or a data.yaml, which a suite's checks would answer with unknown keys."""
    path = locate("suite", name)
    if path.suffix.lower() == ".json" and path.stat().st_size > MAX_BYTES:
        raise InputError(dataset_as_suite(name))
    file = YamlFile(path)
    keys = set(file.content) if isinstance(file.content, dict) else set()
    if keys & {"format", "names", "nc", "folds", "categories"} and not keys & {"variants", "tables"}:
        raise InputError(dataset_as_suite(name))
    return file


def _with_sources_filled_in(written: SuiteFile, file: YamlFile) -> SuiteFile:
    """Give each variant with `from` the settings of the other variant, so that both have the same runs."""
    variants, faults = dict(written.variants), []
    for name, variant in written.variants.items():
        if variant.source is None:
            continue
        place, source = ("variants", name, "from"), written.variants.get(variant.source)
        if source is None:
            faults.append(file.fault(place, unknown("variant", variant.source, written.variants)))
        elif not source.model:
            faults.append(
                file.fault(place, f"should name a variant with a model; '{variant.source}' has none")
            )
        else:
            evaluation = _changed_evaluation(source.evaluation, variant.evaluation)
            own = {"label": variant.label, "source": variant.source, "evaluation": evaluation}
            variants[name] = source.model_copy(update=own)
    raise_faults(faults)
    return written.model_copy(update={"variants": variants})


def _changed_evaluation(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    if "slice_size" in changes and changes["slice_size"] is None:
        base = {key: value for key, value in base.items() if key != "slice_overlap"}
    return base | changes


def _own_evaluation(name: str, written: SuiteFile, stated: dict[str, Any], file: YamlFile) -> Evaluation:
    place, changes = ("variants", name, "evaluation"), written.variants[name].evaluation
    if "split" in changes:
        raise InputError(
            file.fault((*place, "split"), "a table has one split, so set it for the whole suite")
        )
    try:
        return Evaluation.from_user(_changed_evaluation(stated, changes))
    except ValidationError as error:
        raise InputError(*(file.fault((*place, *keys), text) for keys, text in explain(error))) from error


def _idle_evaluations(written: SuiteFile, variants: dict[str, Variant], usual: Evaluation) -> Faults:
    for name, variant in variants.items():
        other = variants[variant.source].evaluation if variant.source else usual
        if written.variants[name].evaluation and variant.evaluation == other:
            yield ("variants", name, "evaluation"), "has no effect, since it changes no setting"


def _with_matrices_expanded(written: SuiteFile, file: YamlFile) -> tuple[SuiteFile, dict[str, MatrixRow]]:
    """Put a variant for each row of a matrix in the place of the variant that has it."""
    matrices = {name: variant.matrix for name, variant in written.variants.items() if variant.matrix}
    raise_faults(
        [
            file.fault(("variants", name, "matrix", *place), message)
            for name, matrix in matrices.items()
            for place, message in matrix_faults(matrix, written.variants[name].args)
        ]
    )
    if sum(math.prod(map(len, matrix.values())) for matrix in matrices.values()) > MAX_MATRIX_ROWS:
        raise InputError(f"{file.path}: the matrices have more than the limit of {MAX_MATRIX_ROWS:,} rows")
    variants: dict[str, VariantSpec] = {}
    rows: dict[str, MatrixRow] = {}
    names: dict[str, list[str]] = {}
    for name, variant in written.variants.items():
        if not variant.matrix:
            variants[name] = variant
            continue
        for row in matrix_rows(name, variant.label or name, variant.matrix):
            if row.name in rows or row.name in written.variants:
                raise InputError(file.fault(("variants", name), f"two rows would have the name {row.name}"))
            source = variant.source and replace(row, variant=variant.source).name
            variants[row.name] = variant.model_copy(
                update={"args": variant.args | row.args, "source": source}
            )
            rows[row.name] = row
            names.setdefault(name, []).append(row.name)
            file.share_line(("variants", row.name), ("variants", name))
    tables = {key: table.with_matrix_rows(names) for key, table in written.tables.items()}
    return written.model_copy(update={"variants": variants, "tables": tables}), rows


def _raise_once(faults: list[tuple[Place, str]], rows: dict[str, MatrixRow], file: YamlFile) -> None:
    """Report the faults. One that several rows of a matrix share is reported for the first of them."""
    found: dict[tuple[Place, str], str] = {}
    for place, message in faults:
        shared = tuple(rows[key].variant if key in rows else key for key in map(str, place))
        found.setdefault((shared, message), file.fault(place, message))
    raise_faults(list(found.values()))


def _variant(
    name: str,
    written: SuiteFile,
    model: ModelSpec | None,
    row: MatrixRow | None,
    changes: dict[str, Any],
    file: YamlFile,
) -> Variant:
    def located(path: str | None) -> Path | None:
        return file.path.parent.resolve() / Path(path).expanduser() if path else None

    variant = written.variants[name]
    label = variant.label or name
    if not model:
        return Variant(
            name, label, predictions=located(variant.predictions), first_class_id=variant.first_class_id
        )
    entry = Variant(name, label, model, weights=located(variant.weights), image_size=variant.image_size)
    if variant.weights:
        entry = replace(entry, published_weights=published_weights(variant.weights, model))
    if row:
        entry = replace(entry, label=row.label(model.args), matrix=row)
    if not _is_trained(variant, model):
        return entry
    # From the text, since only that tells what the user set from what a default filled in.
    assert isinstance(file.content, dict)
    given = file.content["recipes"][variant.recipe] if variant.recipe else {}
    if row:
        given = _with_matrix_values(given, row, model, changes, file)
    given = _merged(given, changes)
    with checking_option("--set"):
        recipe = _recipe(model, given)
    if variant.recipe and "optimizer.kind" not in flatten(given):
        _refuse_lost_optimizer(("recipes", variant.recipe, "optimizer"), recipe, file)
    stated = set(flatten(given))
    if "epochs" in changes:
        stated -= overruled_by_epochs(recipe) - flatten(changes).keys()
    return replace(
        entry, recipe=with_scaled_defaults(recipe, stated), stated=frozenset(stated), unscaled_recipe=recipe
    )


def _recipe(model: ModelSpec, given: dict[str, Any]) -> Recipe:
    defaults = recipe_defaults(model, flatten(given).get("optimizer.kind"))
    return Recipe.model_validate(_merged(defaults, given))


def _with_matrix_values(
    given: dict[str, Any], row: MatrixRow, model: ModelSpec, changes: dict[str, Any], file: YamlFile
) -> dict[str, Any]:
    if shared := flatten(row.recipe).keys() & flatten(changes).keys():
        raise InputError(f"--set {min(shared)}: the matrix of '{row.variant}' lists the values of this key")
    merged: dict[str, Any] = _merged(given, row.recipe)
    try:
        _recipe(model, merged)
    except ValidationError as error:
        place = ("variants", row.name, "recipe")
        raise InputError(*(file.fault((*place, *keys), text) for keys, text in explain(error))) from error
    return merged


def _refuse_lost_optimizer(place: Place, recipe: Recipe, file: YamlFile) -> None:
    """YAML's `<<` replaces a nested mapping whole, so a new learning rate would also undo `kind`."""
    used = recipe.optimizer.kind
    for replaced in file.replaced.get(place, []):
        if isinstance(replaced, dict) and (kind := replaced.get("kind", used)) != used:
            message = (
                f"replaces the whole optimizer that '<<' brings in, so the run would use {used} and not "
                f"{kind}. Add 'kind: {kind}' with its other settings, or 'kind: {used}' if you mean that"
            )
            raise InputError(file.fault(place, message))


def _repeated_rows(variants: dict[str, Variant]) -> Faults:
    """Yield a fault for each row of a matrix whose values make no difference."""
    first: dict[str, str] = {}
    for name, variant in variants.items():
        if variant.matrix:
            twin = first.setdefault(repr((variant.matrix.variant, variant.model, variant.recipe)), name)
            if twin != name:
                yield ("variants", name), f"is the same experiment as {twin}; remove one of the values"


def _is_trained(variant: VariantSpec, model: ModelSpec) -> bool:
    return bool(variant.recipe) or not (variant.weights or checkpoint_of(model))


def _merged(base: Any, change: Any) -> Any:
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: _merged(base.get(key), value) for key, value in change.items()}
    return change


def _resolved_models(written: SuiteFile) -> tuple[dict[str, ModelSpec], list[tuple[Place, str]]]:
    """The models that are sound, by variant, and what is wrong with the rest."""
    models, faults = {}, list[tuple[Place, str]]()
    for name, variant in written.variants.items():
        try:
            if variant.model:
                models[name] = resolve_model(variant.model, variant.args)
        except InputError as error:
            faults.append((("variants", name, "model"), str(error)))
        except ValidationError as error:
            faults += [(("variants", name, "args", *place), message) for place, message in explain(error)]
    return models, faults


def _unshown_variants(written: SuiteFile, tables: dict[str, TableSpec], rows: dict[str, MatrixRow]) -> Faults:
    """A table may pick some rows of a matrix, and then the other rows do not run."""
    written_as = {name: rows[name].variant if name in rows else name for name in written.variants}
    names = {name for table in tables.values() for name in table.variants if name in written.variants}
    sources = {source for name in names if (source := written.variants[name].source)}
    shown = {written_as[name] for name in names | sources}
    for name in dict.fromkeys(written_as.values()):
        if name not in shown:
            yield ("variants", name), "is in no table, so it would never run; add it to one or remove it"


def _variant_faults(written: SuiteFile, models: dict[str, ModelSpec], rows: dict[str, MatrixRow]) -> Faults:
    for name, variant in written.variants.items():
        place = ("variants", name)
        if variant.recipe is not None and variant.recipe not in written.recipes:
            yield (*place, "recipe"), unknown("recipe", variant.recipe, written.recipes)
        if name in models and models[name].family == EXPORTED:
            for key in sorted(variant.model_fields_set & {"recipe", "weights", "image_size"}):
                yield (*place, key), "has no effect on an exported file, which is scored as it is"
        if name in models and variant.weights:
            try:
                published_weights(variant.weights, models[name])
            except InputError as error:
                yield (*place, "weights"), str(error)
        is_trained = name in models and _is_trained(variant, models[name])
        if written.recipes and is_trained and not variant.recipe:
            yield place, "needs a recipe to train with, or weights to score"
        if name in models and name in rows and rows[name].recipe and not is_trained:
            yield place, "is not trained, so the recipe keys of its matrix have no effect"
        if variant.image_size and is_trained:
            yield (*place, "image_size"), "has no effect on a variant that is trained; set it in a recipe"
    used = {variant.recipe for variant in written.variants.values()}
    for name in written.recipes:
        if name not in used:
            yield ("recipes", name), "no variant uses this recipe; name it in one or remove it"
