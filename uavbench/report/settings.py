"""The table of the settings that a suite's runs used."""

from collections.abc import Iterator
from typing import Any

from uavbench.config.schema import flatten
from uavbench.report.applied import evaluation_settings, image_size, recipe_settings, uses_nms
from uavbench.report.cells import text_of
from uavbench.report.measurements import Key, Measurements
from uavbench.report.table import Row, Table

_BLOCKS = ("augment.mosaic", "evaluation.conf", "runs finished")
_SLICING = {"slice_size", "slice_overlap"}


def settings_table(measured: Measurements, name: str) -> Table:
    """Variants that were trained alike share a column."""
    spec, suite = measured.spec, measured.grid.suite
    alike: dict[str, list[str]] = {}
    for variant in spec.variants:
        alike.setdefault(str(_settings(measured, measured.keys_of(variant))), []).append(variant)
    headers, notes, columns = [], [], []
    for number, variants in enumerate(alike.values(), 1):
        labels = [suite.variants[variant].label for variant in variants]
        headers.append(
            labels[0] if len(labels) == 1 else "All variants" if len(alike) == 1 else f"Group {number}"
        )
        if len(labels) > 1:
            notes.append(f"{headers[-1]}: {', '.join(labels)}.")
        keys = [(variant, dataset) for variant in variants for dataset in spec.datasets]
        columns.append(_settings(measured, keys) | _used(measured, keys))
    # The longest first, since a variant without a recipe has only some of the rows.
    names = dict.fromkeys(key for column in sorted(columns, key=len, reverse=True) for key in column)
    rows = [
        Row([key, *(text_of(column.get(key)) for column in columns)], starts_block=key in _BLOCKS)
        for key in names
    ]
    data = [
        {"variant": key[0], "dataset": measured.grid.cards[key[1]].name}
        | _settings(measured, [key])
        | _used(measured, [key])
        for key in measured.runs
    ]
    datasets = ", ".join(measured.grid.cards[dataset].title for dataset in spec.datasets)
    return Table(
        title=spec.title or name,
        headers=["Setting", *headers],
        rows=rows,
        notes=[*notes, *_doubts(measured), *spec.notes],
        caption=f"{datasets}. Every setting as it applied. A dash marks one that had no effect.",
        data=data,
        filled=measured.scored_rows(),
    )


def _settings(measured: Measurements, keys: list[Key]) -> dict[str, Any]:
    """The settings of rows that were trained alike."""
    suite = measured.grid.suite
    entry = suite.variants[keys[0][0]]
    evaluation = evaluation_settings(measured, keys)
    if not suite.evaluation.slice_size:
        evaluation = {key: value for key, value in evaluation.items() if key not in _SLICING}
    return {
        "weights": entry.origin,
        "seeds": ", ".join(map(str, suite.seeds)) if entry.recipe else None,
        "image_size": image_size(measured, keys),
        **recipe_settings(measured, keys),
        **flatten(evaluation, "evaluation."),
    }


def _doubts(measured: Measurements) -> Iterator[str]:
    """Notes on the settings of which the records do not tell whether they applied."""
    suite = measured.grid.suite
    if any(recipe_settings(measured, [key]).get("warmup_epochs") for key in measured.runs):
        yield "warmup_epochs is the length that was asked for. The warm-up of a short run may be shorter."
    variants = [suite.variants[name] for name in measured.spec.variants]
    if any(uses_nms(entry, suite.evaluation) is None and entry.model for entry in variants):
        yield "evaluation.iou applies only to models that use NMS."


def _used(measured: Measurements, keys: list[Key]) -> dict[str, str | int | float | None]:
    states = [state for key in keys for state in measured.states(key)]
    places = [state.record.environment for state in states if state.record and state.evaluation]
    facts = {
        "hardware": {place.hardware for place in places},
        "TF32": {"on" if place.tf32 else "off" for place in places},
        **{name: {place.versions.get(name, "") for place in places} for name in ("torch", "uavbench")},
    }
    found = {name: ", ".join(sorted(values)) or "missing" for name, values in facts.items()}
    return {"runs finished": f"{len(places)} of {len(states)}", **found}
