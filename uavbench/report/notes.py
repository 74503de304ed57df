"""A table's caption, and the notes that say how its figures were measured."""

from collections.abc import Iterator, Sequence
from typing import Any

from uavbench.config.catalog import FAMILIES
from uavbench.config.columns import measured_column
from uavbench.config.schema import COCO_CAP
from uavbench.config.suite import Variant
from uavbench.metrics.protocols import rules_of
from uavbench.report.applied import evaluation_settings, image_size, one_of, recipe_settings, uses_nms
from uavbench.report.caveats import caveats
from uavbench.report.measurements import Measurements
from uavbench.report.phrases import plural, row_label, slicing_note
from uavbench.report.scores import resampling_note
from uavbench.report.timing_notes import timing_notes
from uavbench.report.timings import timing_of

FLOP_RULE = "GFLOPs are 2 x the multiply-adds of the folded network at its input size, attention included."
_ALWAYS_SHOWN = {"image_size", "epochs", "batch_size", "optimizer.kind", "optimizer.lr", "precision"}


def notes(measured: Measurements, reference: str) -> list[str]:
    """The notes under a comparison, in which the rows are held to the variant `reference`."""
    sources = {column.source for column in map(measured_column, measured.spec.columns) if column}
    found = [*_training(measured, reference)]
    if "scores" in sources:
        found = [*_scoring(measured), *_intervals(measured), *_seeds(measured), *found, *caveats(measured)]
    if "counts" in sources:
        found += _counting(measured)
    if "timing" in sources:
        found += timing_notes(measured)
    return list(dict.fromkeys(found))


def caption(measured: Measurements) -> str:
    """Split, protocol, size, epochs and hardware."""
    suite, spec = measured.grid.suite, measured.spec
    parts = [", ".join(measured.grid.cards[name].title for name in spec.datasets)]
    if measured.protocols():
        parts += [f"{suite.evaluation.split} split", _protocol(measured), "in percent"]
    recipes = [suite.variants[name].recipe for name in spec.variants]
    records = [state.record for key in measured.runs for state in measured.states(key)]
    columns = spec.measured("timing")
    timings = [timing_of(found[0]) for column in columns for found in measured.timings.of(column).values()]
    facts: dict[str, Sequence[object]] = {
        "{} px": [size] if (size := image_size(measured, list(measured.runs))) else [],
        "{} epochs": sorted({recipe.epochs for recipe in recipes if recipe}),
        "trained on {}": sorted({r.environment.hardware for r in records if r and r.settings.recipe}),
        "timed on {}": sorted({timing.environment.hardware for timing in timings}),
    }
    if facts["trained on {}"] == facts["timed on {}"]:
        facts["trained and timed on {}"] = facts.pop("trained on {}")
        del facts["timed on {}"]
    text = ", ".join(parts) + "."
    if known := "; ".join(form.format(one_of(found)) for form, found in facts.items() if found):
        text += f" {known[0].upper()}{known[1:]}."
    return text


def _protocol(measured: Measurements) -> str:
    name = measured.spec.protocol
    scores = [
        own.scores[name] for key in measured.runs for own in measured.evaluations(key) if name in own.scores
    ]
    unrecorded = COCO_CAP if name == "coco" else None  # it did not follow the data then
    text = f"{name} protocol"
    if cap := one_of(own.cap or unrecorded for own in scores):
        text += f" (cap {cap} for each {'class' if rules_of(name).cap_per_class else 'image'})"
    if measured.protocols() != [name]:
        text += " unless a column names another"
    return text


def _scoring(measured: Measurements) -> Iterator[str]:
    suite, spec = measured.grid.suite, measured.spec
    if models := [key for key in measured.runs if suite.variants[key[0]].model]:
        settings = suite.evaluation
        lead = "Confidence" if len(models) == len(measured.runs) else "For models: confidence"
        parts = [f"{lead} {settings.conf:g}"]
        nms = {uses_nms(suite.variants[variant], settings) for variant, _ in models}
        if nms == {True}:
            parts.append(f"NMS IoU {settings.iou:g}")
        elif nms != {False}:
            parts.append(f"NMS IoU {settings.iou:g} where a model uses NMS")
        applied = evaluation_settings(measured, models)
        unit = "a tile" if settings.slice_size and applied["max_det_grows"] is True else "an image"
        parts.append(f"{applied['max_det']} detections {unit}")
        if applied["max_det_grows"] and not any(map(measured.evaluations, models)):
            parts[-1] += " (more on crowded data)"
        if applied["precision"]:
            parts.append(applied["precision"])
        yield f"{', '.join(parts)}.{slicing_note(settings)}"
    if any(name.startswith("ap50.") for name in spec.columns):
        yield "A column headed by a class is that class's AP50."
    if any(name.startswith(("precision", "recall")) for name in spec.columns):
        yield "Precision and recall are class means at IoU 0.5, at the confidence of the best mean F1."


def _intervals(measured: Measurements) -> Iterator[str]:
    """What the differences are from, which of them have no interval, and what the intervals cover."""
    spec, variants = measured.spec, measured.grid.suite.variants
    scored = [key for key in measured.runs if measured.evaluations(key)]
    pairs = [
        (key, other)
        for key in scored
        if (other := measured.baseline_of(key)) in scored and not measured.why_incomparable([key, other])
    ]
    with_interval = [pair for pair in pairs if not any(map(measured.has_one_seed, pair))]
    if spec.baseline:
        lead = "A gain is" if spec.kind == "per-class" else "In brackets:"
        text = f"{lead} the difference from {variants[spec.baseline].label}"
        if with_interval:
            text += ", and its interval. A difference whose interval holds 0 is within the noise"
        yield f"{text}."
    if len(with_interval) < len(pairs):
        yield (
            "A difference has no interval where a trained row has fewer than two finished seeds, "
            "since another seed alone could change it by an unknown amount."
        )

    rows = scored if spec.intervals else [key for pair in with_interval for key in pair]
    resampled = {
        key[1]: resampling_note(evaluation.images, evaluation.groups)
        for key in rows
        for evaluation in measured.evaluations(key)
        if evaluation.groups and evaluation.resampled
    }
    for dataset, text in resampled.items():
        yield f"{measured.grid.cards[dataset].title}: {text}" if len(spec.datasets) > 1 else text
    if not resampled:
        return
    if any(len(measured.evaluations(key)) > 1 for key in rows):
        yield "Intervals include the spread between seeds, where a row has several."
    if any(map(measured.has_one_seed, rows)):
        yield "The interval of a score from one seed covers the choice of images, but not other seeds."
    if not all(variants[variant].recipe for variant, _ in rows):
        yield "For rows that were not trained here, intervals cover the choice of images, but not retraining."


def _seeds(measured: Measurements) -> Iterator[str]:
    suite = measured.grid.suite
    if not (trained := [key for key in measured.runs if suite.variants[key[0]].recipe]):
        return
    if len(suite.seeds) == 1:
        yield f"One seed ({suite.seeds[0]}), so what another seed would change is not known."
        return
    text = f"Mean \N{PLUS-MINUS SIGN} standard deviation over seeds {', '.join(map(str, suite.seeds))}"
    if any(0 < len(measured.evaluations(key)) < len(suite.seeds) for key in trained):
        text += ", without those that did not finish"
    yield f"{text}."


def _training(measured: Measurements, reference: str) -> Iterator[str]:
    """One line for each way in which the rows were made."""
    variants = measured.grid.suite.variants
    recipes = {
        name: recipe_settings(measured, measured.keys_of(name), recorded=False)
        for name in measured.spec.variants
        if variants[name].recipe
    }
    groups: dict[str, list[str]] = {}
    for name in measured.spec.variants:
        text = _origin(measured, variants[name])
        # The dagger's note compares recipes only with the reference's, and that may have none.
        if name in recipes and reference not in recipes:
            text += _other_differences(recipes[name], next(iter(recipes.values())))
        groups.setdefault(text, []).append(variants[name].label)
    for text, labels in groups.items():
        yield f"{'Measured rows' if len(groups) == 1 else ', '.join(labels)}: {text}."


def _origin(measured: Measurements, entry: Variant) -> str:
    origin = entry.origin
    if not entry.model:
        return f"predictions from {origin}, made elsewhere and scored as they are"
    if entry.is_exported:
        scored = [own for key in measured.keys_of(entry.name) for own in measured.evaluations(key)]
        how = "".join(f", in {e.exported_as or 'fp32'} and scored under {e.backend}" for e in scored[:1])
        return f"the exported file {origin}{how}"
    start = f"from {origin or 'scratch'}"
    if not origin and entry.model.family not in FAMILIES:
        start += " (unless its own code loads weights)"
    size = image_size(measured, measured.keys_of(entry.name))
    if recipe := entry.recipe:
        return (
            f"trained {start} at {size} px for {plural(recipe.epochs, 'epoch')}, "
            f"batch {recipe.batch_size}, {recipe.optimizer.kind} at {recipe.optimizer.lr:g}, "
            f"{recipe.precision}"
        )
    return f"not trained here; weights {start}" + (f", at {size} px" if size else "")


def _other_differences(recipe: dict[str, Any], first: dict[str, Any]) -> str:
    return "".join(
        f", {key} {value}"
        for key, value in recipe.items()
        if value not in (None, first[key]) and key not in _ALWAYS_SHOWN
    )


def _counting(measured: Measurements) -> Iterator[str]:
    if any(name.startswith("gflops") for name in measured.spec.columns):
        yield FLOP_RULE
        for key in measured.runs:
            for profile in measured.profiles(key)[:1]:
                if uncounted := ", ".join(profile.counts.uncounted_operators):
                    yield f"{row_label(measured, key)}: GFLOPs leave out {uncounted} (no counting rule)."
