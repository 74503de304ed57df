"""What a reader must know to trust a table: how it was measured, and what makes its rows unequal."""

from collections.abc import Iterator, Sequence
from typing import Any

from uavbench.catalog import FAMILIES, checkpoint_of
from uavbench.columns import measured_column
from uavbench.report.fairness import image_size
from uavbench.report.measurements import Measurements
from uavbench.report.phrases import plural, row_label, slicing_note
from uavbench.report.scores import resampling_note
from uavbench.report.timing_notes import timing_notes
from uavbench.report.timings import timing_of
from uavbench.schema import COCO_CAP, Recipe, flatten

FLOP_RULE = "GFLOPs are 2 x the multiply-adds of the folded network at its input size, attention included."


def notes(measured: Measurements) -> list[str]:
    sources = {column.source for column in map(measured_column, measured.spec.columns) if column}
    found = [*_training(measured)]
    if "scores" in sources:
        found = [*_scoring(measured), *found, *_unfinished(measured), *_unlearnt(measured), *_data(measured)]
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
        protocol = f"{spec.protocol} protocol" + f" (cap {COCO_CAP} for each class)" * (
            spec.protocol == "coco"
        )
        protocol += " unless a column names another" * (measured.protocols() != [spec.protocol])
        parts += [f"{suite.evaluation.split} split", protocol, "in percent"]
    recipes = [suite.variants[name].recipe for name in spec.variants]
    records = [state.record for key in measured.runs for state in measured.states(key)]
    columns = spec.measured("timing")
    timings = [timing_of(found[0]) for column in columns for found in measured.timings.of(column).values()]
    facts: dict[str, Sequence[object]] = {
        "{} px": sorted({size for name in spec.variants if (size := image_size(measured, name))}),
        "{} epochs": sorted({recipe.epochs for recipe in recipes if recipe}),
        "trained on {}": sorted({r.environment.hardware for r in records if r and r.settings.recipe}),
        "timed on {}": sorted({timing.environment.hardware for timing in timings}),
    }
    if facts["trained on {}"] == facts["timed on {}"]:
        facts["trained and timed on {}"] = facts.pop("trained on {}")
        del facts["timed on {}"]
    known = "; ".join(form.format(" or ".join(map(str, found))) for form, found in facts.items() if found)
    return ", ".join(parts) + "." + f" {known[:1].upper()}{known[1:]}." * bool(known)


def _scoring(measured: Measurements) -> Iterator[str]:
    suite, spec = measured.grid.suite, measured.spec
    settings = suite.evaluation
    given = [suite.variants[name].is_predictions for name in spec.variants]
    decoding = (
        f"{'For models: confidence' if any(given) else 'Confidence'} {settings.conf:g}, "
        f"NMS IoU {settings.iou:g}, {settings.max_det} detections an image, {settings.precision}."
    ) + slicing_note(settings)
    if not all(given):
        yield decoding
    if any(name.startswith("ap50.") for name in spec.columns):
        yield "A column headed by a class is that class's AP50."
    if any(name.startswith(("precision", "recall")) for name in spec.columns):
        yield "Precision and recall are class means at IoU 0.5, at the confidence of the best mean F1."
    if spec.baseline:
        lead = "A gain is" if spec.kind == "per-class" else "In brackets:"
        yield f"{lead} the difference from {suite.variants[spec.baseline].label}, and its interval."
    resampled = {
        key[1]: resampling_note(evaluation.images, evaluation.groups)
        for key in measured.runs
        for evaluation in measured.evaluations(key)
        if evaluation.groups and evaluation.resampled and (spec.baseline or spec.intervals)
    }
    for dataset, text in resampled.items():
        yield f"{measured.grid.cards[dataset].title}: " * (len(spec.datasets) > 1) + text
    if resampled and len(suite.seeds) > 1:
        yield "Intervals include the spread between seeds, where a row has several."
    if resampled and spec.baseline:
        yield "A difference whose interval holds 0 is within the noise."
    if any(suite.variants[name].recipe for name in spec.variants):
        if len(suite.seeds) > 1:
            seeds = ", ".join(map(str, suite.seeds))
            yield f"Mean \N{PLUS-MINUS SIGN} standard deviation over seeds {seeds}."
        else:
            yield f"One seed ({suite.seeds[0]}), so what another seed would change is not known."


def _training(measured: Measurements) -> Iterator[str]:
    """One line for each way of training, naming what sets it apart from the first."""
    entries = [measured.grid.suite.variants[name] for name in measured.spec.variants]
    first = next((entry.recipe for entry in entries if entry.recipe), None)
    groups: dict[str, list[str]] = {}
    for entry in entries:
        # What a user's factory loads by itself is not known to us.
        unweighted = "from scratch" + " (unless its own code loads weights)" * (
            entry.model.family not in FAMILIES
        )
        origin = entry.weights.name if entry.weights else checkpoint_of(entry.model)
        start = f"from {origin}" if origin else unweighted
        if entry.is_predictions:
            text = f"predictions from {origin}, made elsewhere and scored as they are"
        elif entry.is_exported:
            scored = [e for name in measured.spec.datasets for e in measured.evaluations((entry.name, name))]
            how = "".join(f", in {e.exported_as or 'fp32'} and scored under {e.backend}" for e in scored[:1])
            text = f"the exported file {origin}{how}"
        elif entry.recipe and first:
            recipe = entry.recipe
            text = (
                f"trained {start} at {recipe.image_size} px for {plural(recipe.epochs, 'epoch')}, "
                f"batch {recipe.batch_size}, {recipe.optimizer.kind} at {recipe.optimizer.lr:g}, "
                f"{recipe.precision}"
                + "".join(f", {key} {value}" for key, value in _other_differences(recipe, first).items())
            )
        else:
            size = image_size(measured, entry.name)
            text = f"not trained here; weights {start}" + (f", at {size} px" if size else "")
        groups.setdefault(text, []).append(entry.label)
    for text, labels in groups.items():
        yield f"{'Measured rows' if len(groups) == 1 else ', '.join(labels)}: {text}."


def _other_differences(recipe: Recipe, first: Recipe) -> dict[str, Any]:
    always_shown = {"image_size", "epochs", "batch_size", "optimizer.kind", "optimizer.lr", "precision"}
    others = flatten(first.model_dump())
    return {k: v for k, v in flatten(recipe.model_dump()).items() if v != others[k] and k not in always_shown}


def _unfinished(measured: Measurements) -> Iterator[str]:
    for key, runs in measured.runs.items():
        for run, state in runs:
            if state.reason:
                seed = "" if run.settings.seed is None else f", seed {run.settings.seed}"
                yield f"{row_label(measured, key)}{seed}: {state.status} ({state.reason})."


def _unlearnt(measured: Measurements) -> Iterator[str]:
    scores = {
        key: [own.scores["coco"].ap50 or 0 for own in measured.evaluations(key)] for key in measured.runs
    }
    if labels := [row_label(measured, key) for key, own in scores.items() if own and max(own) < 0.005]:
        yield f"Found next to nothing, so a tie or a difference means little: {', '.join(labels)}."


def _data(measured: Measurements) -> Iterator[str]:
    for dataset in measured.spec.datasets:
        card = measured.grid.cards[dataset]
        keys = [(variant, dataset) for variant in measured.spec.variants]
        states = [state for key in keys for state in measured.states(key) if state.evaluation]
        for part in (part for state in states for part in (state.record, state.evaluation)):
            if part and part.partial_data:
                yield f"Made from a partial or altered copy of {card.title}: {part.partial_data}."
        for evaluation in (evaluation for key in keys for evaluation in measured.evaluations(key)):
            yield from (f"{card.title}: {text}" for text in evaluation.data_caveats)
        if not measured.are_comparable(keys):
            yield f"The runs on {card.title} used different copies of the data, so they are not comparable."
        if card.facts.caveat:
            yield f"{card.title}: {card.facts.caveat}"


def _counting(measured: Measurements) -> Iterator[str]:
    if any(name.startswith("gflops") for name in measured.spec.columns):
        yield FLOP_RULE
        for key in measured.runs:
            for profile in measured.profiles(key)[:1]:
                if uncounted := ", ".join(profile.counts.uncounted_operators):
                    yield f"{row_label(measured, key)}: GFLOPs leave out {uncounted} (no counting rule)."
