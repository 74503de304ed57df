"""The settings that a row's runs really had, which are not always those that the suite asks for."""

from collections.abc import Iterable, Sequence
from typing import Any

from uavbench.config.catalog import FAMILIES
from uavbench.config.schema import Evaluation, Recipe, flatten
from uavbench.config.variants import Variant
from uavbench.report.measurements import Measurements
from uavbench.report.timings import RowKey
from uavbench.store.records import Environment, EvaluationRecord

WARMUP_LENGTH = ("warmup_epochs", "warmup_min_batches", "warmup_batches")


def one_of(values: Iterable[Any]) -> Any:
    """Return the value that all share, or text such as "0 or 1", or None if there is no value."""
    distinct = sorted({value for value in values if value is not None}, key=lambda v: (isinstance(v, str), v))
    return " or ".join(map(str, distinct)) if len(distinct) > 1 else next(iter(distinct), None)


def recipe_settings(
    measured: Measurements, keys: Sequence[RowKey], *, recorded: bool = True
) -> dict[str, Any]:
    """Return the rows' training settings by dotted key, with None for those that have no effect.

    Unless `recorded` is off, the warm-up has the length that the runs recorded, where they did.
    """
    runs = measured.runs_of(*keys)
    scored = [(run, state) for run, state in runs if state.evaluation]
    recipes = [
        _effective(run.settings.recipe, state.record.warmup_batches if recorded and state.record else None)
        | (state.record.fitted if state.record else {})
        for run, state in scored or runs
        if run.settings.recipe
    ]
    return _merged(recipes) | {"image_size": image_size(measured, keys)} if recipes else {}


def evaluation_settings(measured: Measurements, keys: Sequence[RowKey]) -> dict[str, Any]:
    """Return the settings that the rows were scored with, with None for those that have no effect."""
    scored = [(key, evaluation) for key in keys for evaluation in measured.evaluations(key)]
    pairs: Iterable[tuple[RowKey, EvaluationRecord | None]] = scored or [(key, None) for key in keys]
    return _merged([_scored_with(measured.variant(key), evaluation) for key, evaluation in pairs])


def environment_settings(places: Sequence[Environment]) -> dict[str, Any]:
    """Return the hardware and the versions of these environments, by the names that tables give them."""
    found = [{"hardware": own.hardware, "TF32": "on" if own.tf32 else "off"} for own in places]
    return _merged(found) | _merged([dict(sorted(own.versions.items())) for own in places])


def uses_nms(variant: Variant, settings: Evaluation) -> bool | None:
    """Say whether the variant's boxes pass through NMS. None means that the user's code or file decides."""
    if not variant.model:
        return None
    if settings.slice_size:  # tiles are always joined by NMS
        return True
    family = FAMILIES.get(variant.model.family)
    return family.uses_nms if family else None


def image_size(measured: Measurements, keys: Sequence[RowKey]) -> int | str | None:
    """Return the size of the rows' input as users write it, or None if it is not known."""
    runs = measured.runs_of(*keys)
    recorded = [state.record.image_size for run, state in runs if state.record and run.variant.model]
    asked = [(run.settings.recipe or run.settings).image_size for run, _ in runs]
    return one_of(size if isinstance(size, str) else size.written() for size in recorded or asked if size)


def _merged(settings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Join the settings of several runs, so that each has a value from `one_of`."""
    names = dict.fromkeys(name for own in settings for name in own)
    return {name: one_of(own.get(name) for own in settings) for name in names}


def _effective(recipe: Recipe, warmup_batches: int | None) -> dict[str, Any]:
    settings = flatten(recipe.model_dump())
    if recipe.augment.close_mosaic >= recipe.epochs:
        settings |= {"augment.mosaic": 0.0, "augment.mixup": 0.0}
    if not settings["augment.mosaic"] and not settings["augment.mixup"]:
        settings["augment.close_mosaic"] = None

    # Tables compare these with those of other rows, so one that is off needs a value.
    settings |= {key: settings[key] or "none" for key in ("crop_size", "slice_size", "ema_window")}
    settings["patience"] = recipe.patience or "none"
    settings["freeze"] = ", ".join(recipe.freeze) or "none"
    if recipe.crop_size:
        settings["augment.translate"] = None

    if warmup_batches is None:
        warmup_batches = recipe.warmup_batches if recipe.warmup_epochs else 0
    if warmup_batches is not None:
        settings |= dict.fromkeys(WARMUP_LENGTH) | {"warmup_batches": warmup_batches}
    if warmup_batches == 0:
        settings["warmup_bias_lr"] = None

    # The rate falls from one epoch to the next.
    if recipe.epochs == 1:
        settings["final_lr_fraction"] = None
    if recipe.epochs == 1 or recipe.final_lr_fraction == 1:
        settings["schedule"] = None
    return settings


def _scored_with(variant: Variant, evaluation: EvaluationRecord | None) -> dict[str, Any]:
    used = evaluation.settings if evaluation else variant.evaluation
    settings = used.model_dump()
    if not variant.model:
        return dict.fromkeys(settings) | {"split": used.split}
    if evaluation:
        settings["max_det"] = evaluation.max_det or used.max_det
    if variant.is_exported:
        settings["precision"] = (evaluation.exported_as or "fp32") if evaluation else None
    if uses_nms(variant, used) is False:
        settings["iou"] = None
    if not used.slice_size:
        settings["slice_overlap"] = None
    return settings
