"""What makes a table's rows unequal, other than their networks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from uavbench.config.catalog import checkpoint_of
from uavbench.report.applied import WARMUP_LENGTH, image_size, one_of, recipe_settings
from uavbench.report.measurements import Key, Measurements


def reference_variant(measured: Measurements) -> str:
    """The variant that the others are held to: the baseline, or else one that is like most of the rows.

    A variant without any result is passed over, since its hardware and versions are not known yet.
    """
    spec = measured.spec
    scored = [name for name in spec.variants if any(map(measured.evaluations, measured.keys_of(name)))]
    candidates = scored or spec.variants
    if spec.baseline in candidates:
        return spec.baseline
    conditions = {
        name: str([_conditions(measured, key) for key in measured.keys_of(name)]) for name in candidates
    }
    alike = Counter(conditions.values())
    return max(candidates, key=lambda name: alike[conditions[name]])


def differences(measured: Measurements, reference: str) -> dict[str, list[str]]:
    """For each variant that is unlike the reference, phrases such as "epochs 9 against 3"."""
    found: dict[str, list[str]] = {}
    for variant, dataset in measured.runs:
        for text in _differences(measured, (variant, dataset), (reference, dataset)):
            if text not in found.setdefault(variant, []):
                found[variant].append(text)
    return found


def _differences(measured: Measurements, key: Key, reference: Key) -> Iterator[str]:
    variants = measured.grid.suite.variants
    entry, other = variants[key[0]], variants[reference[0]]
    if bool(entry.model) != bool(other.model):
        yield "how it was made, which is not known"
        return
    if bool(entry.recipe) != bool(other.recipe):
        yield "that it was trained here" if entry.recipe else "that it was not trained here"
    own, theirs = _conditions(measured, key), _conditions(measured, reference)
    # Equal warm-up settings give other lengths under another batch size, which is named by itself.
    if own.get("warm-up") != theirs.get("warm-up"):
        lengths = [_recorded_warmup(measured, row) for row in (key, reference)]
        if None not in lengths:
            own["warm-up"], theirs["warm-up"] = (f"{length} batches" for length in lengths)
    for name, value in own.items():
        # None is a setting without effect. The setting that took its effect away is named in its place.
        if None not in (value, theirs.get(name)) and value != theirs[name]:
            yield f"{name} {value} against {theirs[name]}"


def _conditions(measured: Measurements, key: Key) -> dict[str, Any]:
    entry = measured.grid.suite.variants[key[0]]
    if not entry.model:
        return {}
    conditions = {"image_size": image_size(measured, [key])}
    conditions |= recipe_settings(measured, [key], recorded=False)
    if not entry.recipe:
        return conditions | _environment(measured, key)
    epochs, least, batches = (conditions.pop(name) for name in WARMUP_LENGTH)
    start = measured.grid.relative(entry.weights) if entry.weights else checkpoint_of(entry.model)
    return {
        **conditions,
        "warm-up": f"{batches} batches" if epochs is None else f"{epochs} epochs (at least {least} batches)",
        "initial weights": start or "none",
        **_environment(measured, key),
    }


def _recorded_warmup(measured: Measurements, key: Key) -> int | str | None:
    length: int | str | None = one_of(record.warmup_batches for record in measured.records(key))
    return length


def _environment(measured: Measurements, key: Key) -> dict[str, Any]:
    """Where the row was trained and scored, which matters only to a table of scores."""
    if not measured.protocols():
        return {}
    places = [record.environment for record in measured.records(key) if record.settings.recipe]
    places += [evaluation.environment for evaluation in measured.evaluations(key)]
    # Our own version matters through the revisions of the trainer and the scorer.
    libraries = sorted({name for place in places for name in place.versions} - {"uavbench"})
    return {
        "hardware": one_of(place.hardware for place in places),
        "TF32": one_of("on" if place.tf32 else "off" for place in places),
        **{name: one_of(place.versions.get(name) for place in places) for name in libraries},
    }
