"""What makes a table's rows unequal, other than their networks."""

from collections import Counter

from uavbench.catalog import checkpoint_of
from uavbench.report.measurements import Measurements
from uavbench.schema import flatten

_SCHEDULE = ("epochs", "batch_size", "effective_batch_size", "optimizer.", "schedule", "final_lr", "warmup")


def differences(measured: Measurements) -> tuple[str, dict[str, list[str]]]:
    """The variant that the others are held to, and the ways in which some of them differ from it."""
    conditions = {name: _conditions(measured, name) for name in measured.spec.variants}
    alike = Counter(map(str, conditions.values()))
    reference = measured.spec.baseline or max(conditions, key=lambda name: alike[str(conditions[name])])
    theirs = conditions[reference]
    found = {
        name: [kind for kind in own if own[kind] != theirs[kind]]
        if own and theirs
        else ["how it was made, which is not known"] * (own != theirs)
        for name, own in conditions.items()
    }
    return reference, {name: kinds for name, kinds in found.items() if kinds}


def image_size(measured: Measurements, variant: str) -> int | None:
    entry = measured.grid.suite.variants[variant]
    records = (state.record for name in measured.spec.datasets for state in measured.states((variant, name)))
    known = next((record.image_size for record in records if record), entry.image_size)
    return entry.recipe.image_size if entry.recipe else known or None


def _conditions(measured: Measurements, variant: str) -> dict[str, object]:
    entry = measured.grid.suite.variants[variant]
    if entry.is_predictions:
        return {}
    recipe = flatten(entry.recipe.model_dump(exclude={"image_size"})) if entry.recipe else {}
    schedule = {key: value for key, value in recipe.items() if key.startswith(_SCHEDULE)}
    return {
        "input size": image_size(measured, variant),
        "schedule": schedule,
        "pretraining": (entry.weights or checkpoint_of(entry.model)) if entry.recipe else None,
        "other training settings": {key: value for key, value in recipe.items() if key not in schedule},
    }
