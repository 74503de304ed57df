"""What makes a table's rows unequal, other than their networks."""

import statistics
from collections.abc import Iterator
from typing import Any

from uavbench.config.catalog import checkpoint_of
from uavbench.config.schema import LEFT_TO_DATA
from uavbench.data.names import image_ids
from uavbench.report.applied import WARMUP_LENGTH, environment_settings, image_size, one_of, recipe_settings
from uavbench.report.measurements import Measurements
from uavbench.report.phrases import grouped
from uavbench.report.timings import RowKey


def reference_variant(measured: Measurements) -> str:
    """Return the variant that the others are compared with: the baseline, or else one that is like most.

    A variant without any result is passed over, since its hardware and versions are not known yet.
    """
    spec = measured.spec
    scored = [name for name in spec.variants if measured.evaluations(*measured.keys_of(name))]
    candidates = scored or spec.variants
    if spec.baseline in candidates:
        return spec.baseline
    conditions = [str([_conditions(measured, key) for key in measured.keys_of(name)]) for name in candidates]
    return candidates[conditions.index(statistics.mode(conditions))]


def differences(measured: Measurements, reference: str) -> dict[str, str]:
    """Say how each variant differs from the reference, if it does, as in "epochs (9 instead of 3)"."""
    found = ((key[0], text) for key in measured.runs for text in _differences(measured, key, reference))
    return {variant: "; ".join(texts) for variant, texts in grouped(found).items()}


def _differences(measured: Measurements, key: RowKey, reference_name: str) -> Iterator[str]:
    reference = reference_name, key[1]
    variant, other = measured.variant(key), measured.variant(reference)
    if bool(variant.model) != bool(other.model):
        yield "how it was made, which is not known for a file of predictions"
        return
    if bool(variant.recipe) != bool(other.recipe):
        yield "that it was trained here" if variant.recipe else "that it was not trained here"
    own, theirs = _conditions(measured, key), _conditions(measured, reference)
    # Equal warm-up settings give other lengths under another batch size, which is named by itself.
    if own.get("warm-up") != theirs.get("warm-up"):
        lengths = [one_of(run.warmup_batches for run in measured.records(row)) for row in (key, reference)]
        if None not in lengths:
            own["warm-up"], theirs["warm-up"] = (f"{length} batches" for length in lengths)
    if variant.matrix and other.matrix and variant.matrix.variant == other.matrix.variant:
        # These differences are what the table is about, and the rows' labels name them.
        own = {name: value for name, value in own.items() if f"recipe.{name}" not in variant.matrix.values}
    starts = [own.get("initial weights", ""), theirs.get("initial weights", "")]
    if all(starts) and starts[0] != starts[1]:  # with only as much of a path as tells them apart
        own["initial weights"], theirs["initial weights"] = image_ids(starts)
    for name, value in own.items():
        # None is a setting without effect. The setting that took its effect away is named in its place.
        # One that is left to the data is not known until its run has started.
        is_known = all(side not in (None, *LEFT_TO_DATA) for side in (value, theirs.get(name)))
        if is_known and value != theirs[name]:
            yield f"{name} ({value} instead of {theirs[name]})"


def _conditions(measured: Measurements, key: RowKey) -> dict[str, Any]:
    variant = measured.variant(key)
    if not variant.model:
        return {}
    found = {"image_size": image_size(measured, [key])} | recipe_settings(measured, [key], recorded=False)
    if variant.recipe:
        epochs, least, batches = (found.pop(name) for name in WARMUP_LENGTH)
        length = f"{batches} batches" if epochs is None else f"{epochs} epochs and at least {least} batches"
        start = measured.grid.relative(variant.weights) if variant.weights else checkpoint_of(variant.model)
        if variant.published_start:
            start = f"pretrained {variant.published_start}"
        found |= {"warm-up": length, "initial weights": start or "none"}
    if measured.protocols():  # where a row was trained and scored matters only to its scores
        places = [record.environment for record in measured.records(key) if record.settings.recipe]
        found |= environment_settings(places + [own.environment for own in measured.evaluations(key)])
        found.pop("uavbench", None)  # our own version matters through the revisions of the trainer and scorer
    return found
