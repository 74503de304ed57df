"""A suite's variants, with their models, recipes and evaluations resolved."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from uavbench.config.catalog import (
    EXPORTED,
    checkpoint_of,
    pretrained_backbone,
    recipe_defaults,
    resolve_model,
)
from uavbench.config.matrix import MatrixRow
from uavbench.config.pretrained import published_weights
from uavbench.config.schema import Evaluation, ModelSpec, Recipe, flatten
from uavbench.config.short_runs import overruled_by_epochs, with_scaled_defaults
from uavbench.config.sizes import Size
from uavbench.config.suite_file import SuiteFile, VariantSpec, changed_evaluation
from uavbench.errors import InputError
from uavbench.util.yamlfile import Place, YamlFile, checking_option, explain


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


def resolved_variant(
    name: str,
    written: SuiteFile,
    model: ModelSpec | None,
    row: MatrixRow | None,
    changes: dict[str, Any],
    file: YamlFile,
) -> Variant:
    """Resolve one variant, with the changes of `--set` applied to its recipe."""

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
    if not is_trained_here(variant, model):
        return entry
    # From the text, since only that tells what the user set from what a default filled in.
    assert isinstance(file.content, dict)
    given = file.content["recipes"][variant.recipe] if variant.recipe else {}
    if row:
        given = _with_matrix_values(given, row, model, changes, file)
    given = deep_merge(given, changes)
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
    return Recipe.model_validate(deep_merge(defaults, given))


def _with_matrix_values(
    given: dict[str, Any], row: MatrixRow, model: ModelSpec, changes: dict[str, Any], file: YamlFile
) -> dict[str, Any]:
    if shared := flatten(row.recipe).keys() & flatten(changes).keys():
        raise InputError(f"--set {min(shared)}: the matrix of '{row.variant}' lists the values of this key")
    merged: dict[str, Any] = deep_merge(given, row.recipe)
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


def is_trained_here(variant: VariantSpec, model: ModelSpec) -> bool:
    """Say whether the variant trains, or is scored with the weights that it has."""
    return bool(variant.recipe) or not (variant.weights or checkpoint_of(model))


def deep_merge(base: Any, change: Any) -> Any:
    """Apply a change to nested settings, and keep the keys that it does not name."""
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: deep_merge(base.get(key), value) for key, value in change.items()}
    return change


def own_evaluation(name: str, written: SuiteFile, stated: dict[str, Any], file: YamlFile) -> Evaluation:
    """Return the suite's evaluation with one variant's changes."""
    place, changes = ("variants", name, "evaluation"), written.variants[name].evaluation
    if "split" in changes:
        raise InputError(
            file.fault((*place, "split"), "a table has one split, so set it for the whole suite")
        )
    try:
        return Evaluation.from_user(changed_evaluation(stated, changes))
    except ValidationError as error:
        raise InputError(*(file.fault((*place, *keys), text) for keys, text in explain(error))) from error


def resolved_models(written: SuiteFile) -> tuple[dict[str, ModelSpec], list[tuple[Place, str]]]:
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
