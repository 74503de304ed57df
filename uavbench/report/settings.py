"""The table of the settings that a suite's runs used."""

from uavbench.catalog import checkpoint_of
from uavbench.report.cells import text_of
from uavbench.report.fairness import image_size
from uavbench.report.measurements import Key, Measurements
from uavbench.report.table import Row, Table
from uavbench.schema import flatten

_BLOCKS = ("augment.mosaic", "evaluation.conf", "runs finished")
_SLICING = {"slice_size", "slice_overlap"}


def settings_table(measured: Measurements, name: str) -> Table:
    """Variants that were trained alike share a column."""
    spec, suite = measured.spec, measured.grid.suite
    alike: dict[str, list[str]] = {}
    for variant in spec.variants:
        alike.setdefault(str(_asked(measured, variant)), []).append(variant)
    headers, notes, columns = [], [], []
    for number, variants in enumerate(alike.values(), 1):
        labels = [suite.variants[variant].label for variant in variants]
        headers.append(
            labels[0] if len(labels) == 1 else "All variants" if len(alike) == 1 else f"Group {number}"
        )
        notes += [f"{headers[-1]}: {', '.join(labels)}."] * (len(labels) > 1)
        keys = [(variant, dataset) for variant in variants for dataset in spec.datasets]
        columns.append(_asked(measured, variants[0]) | _used(measured, keys))
    # The longest first, since a variant without a recipe has only some of the rows.
    names = dict.fromkeys(key for column in sorted(columns, key=len, reverse=True) for key in column)
    rows = [
        Row([key, *(text_of(column.get(key)) for column in columns)], starts_block=key in _BLOCKS)
        for key in names
    ]
    data = [
        {"variant": key[0], "dataset": measured.grid.cards[key[1]].name}
        | _asked(measured, key[0])
        | _used(measured, [key])
        for key in measured.runs
    ]
    datasets = ", ".join(measured.grid.cards[dataset].title for dataset in spec.datasets)
    caption = f"{datasets}. Every setting, with the defaults filled in."
    return Table(
        spec.title or name, ["Setting", *headers], rows, 1, [*notes, *spec.notes], caption, data=data
    )


def _asked(measured: Measurements, variant: str) -> dict[str, str | int | float | None]:
    suite = measured.grid.suite
    entry = suite.variants[variant]
    recipe = flatten(entry.recipe.model_dump()) if entry.recipe else {}
    if recipe.get("warmup_batches") is not None:  # which takes the place of these
        recipe |= dict.fromkeys(("warmup_epochs", "warmup_min_batches"))
    return {
        "weights": entry.weights.name if entry.weights else checkpoint_of(entry.model),
        "seeds": ", ".join(map(str, suite.seeds)) if entry.recipe else None,
        "image_size": image_size(measured, variant),
        **recipe,
        **flatten(
            suite.evaluation.model_dump(exclude=set() if suite.evaluation.slice_size else _SLICING),
            "evaluation.",
        ),
    }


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
