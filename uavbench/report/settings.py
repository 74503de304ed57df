"""The table of the settings that a suite's runs used."""

from collections.abc import Iterator
from typing import Any

from uavbench.config.schema import flatten
from uavbench.report import applied
from uavbench.report.cells import text_of
from uavbench.report.measurements import Measurements
from uavbench.report.phrases import grouped
from uavbench.report.table import Row, Table
from uavbench.report.timings import RowKey

_BLOCKS = ("augment.mosaic", "evaluation.conf", "runs finished")


def settings_table(measured: Measurements, name: str) -> Table:
    """Make the table of settings, in which variants that were trained alike share a column."""
    spec, suite = measured.spec, measured.suite
    alike = grouped((str(_settings(measured, measured.keys_of(own))), own) for own in spec.variants)
    headers, notes, columns = [], [], []
    for number, variants in enumerate(alike.values(), 1):
        labels = [suite.variants[variant].label for variant in variants]
        header = "All variants" if len(alike) == 1 else f"Group {number}"
        headers.append(header if len(labels) > 1 else labels[0])
        if len(labels) > 1:
            notes.append(f"{header}: {', '.join(labels)}.")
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
        caption=f"{datasets}. The settings that the runs really used. A dash marks one that had no effect.",
        data=data,
        filled=measured.scored_rows(),
    )


def _settings(measured: Measurements, keys: list[RowKey]) -> dict[str, Any]:
    """The settings of rows that were trained alike."""
    suite, variant = measured.suite, measured.variant(keys[0])
    evaluation = applied.evaluation_settings(measured, keys)
    if not any(measured.variant(key).evaluation.slice_size for key in measured.runs):
        del evaluation["slice_size"], evaluation["slice_overlap"]
    training = applied.recipe_settings(measured, keys)
    if not any(own.recipe and own.recipe.slice_size for own in map(measured.variant, measured.runs)):
        training.pop("slice_size", None)
    return {
        "weights": variant.origin,
        "seeds": ", ".join(map(str, suite.seeds)) if variant.recipe else None,
        "image_size": applied.image_size(measured, keys),
        **training,
        **flatten(evaluation, "evaluation."),
    }


def _doubts(measured: Measurements) -> Iterator[str]:
    """Notes on the settings of which the records do not tell whether they applied."""
    if any(applied.recipe_settings(measured, [key]).get("warmup_epochs") for key in measured.runs):
        yield "warmup_epochs is the length that was asked for. The warm-up of a short run may be shorter."
    models = [variant for variant in map(measured.variant, measured.runs) if variant.model]
    if any(applied.uses_nms(model, model.evaluation) is None for model in models):
        yield "evaluation.iou applies only to models that use NMS."


def _used(measured: Measurements, keys: list[RowKey]) -> dict[str, str]:
    places = [record.environment for record in measured.records(*keys)]
    known = applied.environment_settings(places)
    found = {name: known.get(name, "missing") for name in ("hardware", "TF32", "torch", "uavbench")}
    return {"runs finished": f"{len(places)} of {len(measured.runs_of(*keys))}", **found}
