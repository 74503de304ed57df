"""Suites: variants, recipes and tables, checked in full before anything trains."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from uavbench.config.catalog import (
    EXPORTED,
    FAMILIES,
)
from uavbench.config.matrix import MatrixRow
from uavbench.config.pretrained import published_weights
from uavbench.config.schema import Evaluation, ModelSpec, Seed
from uavbench.config.suite_file import SuiteFile, read_suite_file
from uavbench.config.tables import Faults, Items, TableSpec, table_faults
from uavbench.config.variants import (
    Variant,
    deep_merge,
    is_trained_here,
    own_evaluation,
    resolved_models,
    resolved_variant,
)
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.util.files import bundled, value_digest
from uavbench.util.yamlfile import Place, YamlFile, checking_option, parse_assignments

MAX_RUNS = 100_000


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
    file, written, rows = read_suite_file(name)
    models, faults = resolved_models(written)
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
        stated = deep_merge(stated, changes.pop("evaluation", {}))
        evaluation = Evaluation.from_user(stated)
    variants = {
        key: resolved_variant(key, written, models.get(key), rows.get(key), changes, file)
        for key in written.variants
    }
    for key, variant in variants.items():
        own = own_evaluation(key, written, stated, file) if written.variants[key].evaluation else evaluation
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


def _idle_evaluations(written: SuiteFile, variants: dict[str, Variant], usual: Evaluation) -> Faults:
    for name, variant in variants.items():
        other = variants[variant.source].evaluation if variant.source else usual
        if written.variants[name].evaluation and variant.evaluation == other:
            yield ("variants", name, "evaluation"), "has no effect, since it changes no setting"


def _raise_once(faults: list[tuple[Place, str]], rows: dict[str, MatrixRow], file: YamlFile) -> None:
    """Report the faults. One that several rows of a matrix share is reported for the first of them."""
    found: dict[tuple[Place, str], str] = {}
    for place, message in faults:
        shared = tuple(rows[key].variant if key in rows else key for key in map(str, place))
        found.setdefault((shared, message), file.fault(place, message))
    raise_faults(list(found.values()))


def _repeated_rows(variants: dict[str, Variant]) -> Faults:
    """Yield a fault for each row of a matrix whose values make no difference."""
    first: dict[str, str] = {}
    for name, variant in variants.items():
        if variant.matrix:
            twin = first.setdefault(repr((variant.matrix.variant, variant.model, variant.recipe)), name)
            if twin != name:
                yield ("variants", name), f"is the same experiment as {twin}; remove one of the values"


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
        is_trained = name in models and is_trained_here(variant, models[name])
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
