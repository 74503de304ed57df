"""A table's caption, and the notes that say how its figures were measured."""

from collections.abc import Iterator
from pathlib import PurePath

from uavbench.config.catalog import FAMILIES
from uavbench.config.schema import COCO_CAP, LEFT_TO_DATA
from uavbench.config.variants import Variant
from uavbench.metrics.protocols import rules_of
from uavbench.report.applied import evaluation_settings, image_size, one_of, recipe_settings, uses_nms
from uavbench.report.caveats import caveats
from uavbench.report.measurements import Measurements
from uavbench.report.phrases import on_topic, plural, row_label, shared_notes, slicing_note
from uavbench.report.table import CLEAR, Note
from uavbench.report.timing_notes import timing_notes
from uavbench.report.timings import timing_of
from uavbench.scoring.notes import protocol_notes, resampling_note

FLOP_RULE = "GFLOPs are twice the multiply-adds of the folded network for one image, including attention."
_ALWAYS_SHOWN = {"image_size", "epochs", "batch_size", "optimizer.kind", "optimizer.lr", "precision"}


def notes(measured: Measurements, reference: str) -> list[str]:
    """Return the notes under a table whose rows are compared with the variant `reference`."""
    found = on_topic("training", _training(measured, reference))
    if measured.protocols():
        found = [
            *on_topic("scoring", _scoring(measured)),
            *_baseline(measured),
            *on_topic("intervals", _intervals(measured)),
            *on_topic("seeds", _seeds(measured)),
            *found,
            *caveats(measured),
        ]
    found += [*on_topic("GFLOPs", _counting(measured)), *on_topic("speed", timing_notes(measured))]
    return list(dict.fromkeys(found))


def caption(measured: Measurements) -> str:
    """Return a caption that gives the split, the protocol, the input size, the epochs and the hardware."""
    titles = [measured.grid.cards[name].title for name in measured.spec.datasets]
    text = brief = ", ".join(titles)
    if measured.protocols():
        split = f"{measured.suite.evaluation.split} split"
        text += f", {split}, {_protocol(measured)}, in percent"
        is_named = all(title in (measured.spec.title or "") for title in titles)
        brief = split.capitalize() if is_named else f"{brief}, {split}"
        brief += f", {measured.spec.protocol} protocol, in percent"
    recipes = [measured.variant(key).recipe for key in measured.runs]
    records = [state.record for _, state in measured.runs_of(*measured.runs) if state.record]
    timed = [measured.timings.of(column) for column in measured.spec.measured("timing")]
    trained_on = one_of(record.environment.hardware for record in records if record.settings.recipe)
    timed_on = one_of(timing_of(own[0]).environment.hardware for rows in timed for own in rows.values())
    epochs = one_of(recipe.epochs for recipe in recipes if recipe)
    size = image_size(measured, list(measured.runs))
    facts = {"{} px": None if size in LEFT_TO_DATA else size, "{}": epochs and plural(epochs, "epoch")}
    if trained_on == timed_on:
        facts["trained and timed on {}"] = trained_on
    else:
        facts |= {"trained on {}": trained_on, "timed on {}": timed_on}
    known = "; ".join(form.format(value) for form, value in facts.items() if value)
    if known:
        text += f". {known[0].upper()}{known[1:]}"
    return Note(f"{text}.", brief=f"{brief}.")  # the notes give the size, the epochs and what was timed on


def _protocol(measured: Measurements) -> str:
    name = measured.spec.protocol
    scores = [own.scores[name] for own in measured.evaluations(*measured.runs) if name in own.scores]
    unrecorded = COCO_CAP if name == "coco" else None  # it did not follow the data then
    text = f"{name} protocol"
    if cap := one_of(own.cap or unrecorded for own in scores):
        text += f" (cap {cap} for each {'class' if rules_of(name).cap_per_class else 'image'})"
    if measured.protocols() != [name]:
        text += " unless a column names another"
    return text


def _scoring(measured: Measurements) -> Iterator[str]:
    settings, spec = measured.suite.evaluation, measured.spec
    if models := [key for key in measured.runs if measured.variant(key).model]:
        parts = [f"Models are scored with confidence threshold {settings.conf:g}"]
        nms = {uses_nms(measured.variant(key), settings) for key in models}
        if nms == {True}:
            parts.append(f"NMS IoU {settings.iou:g}")
        elif nms != {False}:
            parts.append(f"NMS IoU {settings.iou:g} where a model uses NMS")
        applied = evaluation_settings(measured, models)
        unit = "a tile" if settings.slice_size and applied["max_det_grows"] is True else "an image"
        parts.append(f"at most {applied['max_det']} detections {unit}")
        if applied["max_det_grows"] and not measured.evaluations(*models):
            parts[-1] += " (more on crowded data)"
        if applied["precision"]:
            parts.append(applied["precision"])
        yield Note(f"{', '.join(parts)}.{slicing_note(settings)}", brief=slicing_note(settings).strip())
    if any(name.startswith("ap50.") for name in spec.columns):
        yield "A column with the name of a class shows the AP50 of that class."
    if any(name.startswith(("precision", "recall")) for name in spec.columns):
        yield "Precision and recall are class averages, at IoU 0.5 and the confidence of the best mean F1."
    yield from protocol_notes(measured.protocols())


def _baseline(measured: Measurements) -> Iterator[str]:
    if baseline := measured.spec.baseline:
        subject = "A gain" if measured.spec.kind == "per-class" else "A signed number in brackets"
        yield f"{subject} is the difference from {measured.suite.variants[baseline].label}."


def _intervals(measured: Measurements) -> Iterator[str]:
    """Which differences have no interval, and what the intervals cover."""
    spec, variants = measured.spec, measured.suite.variants
    scored = [key for key in measured.runs if measured.evaluations(key) and not measured.folds(key)]
    pairs = [
        (key, other)
        for key in scored
        if (other := measured.baseline_of(key)) in scored and not measured.why_incomparable(key, other)
    ]
    with_interval = [pair for pair in pairs if not any(map(measured.has_one_seed, pair))]
    if with_interval:
        yield Note(
            "A difference is followed by its interval. If that includes 0, the difference may be chance.",
            brief=f"A {CLEAR} marks a difference whose 95% interval excludes 0.",
        )
    if len(with_interval) < len(pairs):
        yield Note(
            "A difference has no interval where a trained row has fewer than two finished seeds.",
            brief="A difference is not tested where a trained row has fewer than two finished seeds.",
        )

    rows = scored if spec.intervals else [key for pair in with_interval for key in pair]
    resampled = {
        key[1]: resampling_note(evaluation.images, evaluation.groups)
        for key in rows
        for evaluation in measured.evaluations(key)
        if evaluation.groups and evaluation.resampled
    }
    for dataset, text in resampled.items():
        where = f"{measured.grid.cards[dataset].title}: " if len(spec.datasets) > 1 else ""
        yield Note(where + text, brief="Ranges are 95% intervals." if spec.intervals else "")
    if not resampled:
        return
    if any(len(measured.evaluations(key)) > 1 for key in rows):
        yield Note("Intervals include the spread between seeds, where a row has several.", brief="")
    if any(map(measured.has_one_seed, rows)):
        yield "With one seed, an interval covers the choice of images, but not other seeds."
    if not all(variants[variant].recipe for variant, _ in rows):
        yield "For rows that were not trained here, intervals cover the choice of images, but not retraining."


def _folds(measured: Measurements) -> Iterator[str]:
    seeds = measured.suite.seeds
    for dataset in measured.spec.datasets:
        keys = measured.keys_on(dataset)
        if count := measured.folds(keys[0]):
            where = f" on {measured.grid.cards[dataset].title}" if len(measured.spec.datasets) > 1 else ""
            text = f"Scores{where} are the mean \N{PLUS-MINUS SIGN} standard deviation over {count} folds"
            if any(measured.variant(key).recipe for key in keys):
                text += f", with seed{'s' if len(seeds) > 1 else ''} {', '.join(map(str, seeds))}"
            yield f"{text}. Folds share training images, so no interval is given."
            if any(0 < len(measured.evaluations(key)) < len(measured.runs[key]) for key in keys):
                yield "Unfinished runs are left out, and rows with different folds are not compared."


def _seeds(measured: Measurements) -> Iterator[str]:
    suite = measured.suite
    yield from _folds(measured)
    unpooled = (key for key in measured.runs if not measured.folds(key))
    if not (trained := [key for key in unpooled if suite.variants[key[0]].recipe]):
        return
    if len(suite.seeds) == 1:
        yield f"Only one seed ({suite.seeds[0]}) was used. Another seed may give other scores."
        return
    seeds = ", ".join(map(str, suite.seeds))
    text = f"Scores are the mean \N{PLUS-MINUS SIGN} standard deviation over seeds {seeds}"
    if any(0 < len(measured.evaluations(key)) < len(suite.seeds) for key in trained):
        text += ", without those that did not finish"
    yield f"{text}."


def _training(measured: Measurements, reference: str) -> Iterator[str]:
    """One line for each way in which the rows were made."""
    variants = measured.suite.variants
    recipes = {
        name: recipe_settings(measured, measured.keys_of(name), recorded=False)
        for name in measured.spec.variants
        if variants[name].recipe
    }
    texts = {name: _origin(measured, variants[name]) for name in measured.spec.variants}
    if reference not in recipes:  # the dagger's note compares recipes only with that of the reference
        for name, recipe in recipes.items():
            first = next(iter(recipes.values()))
            for setting, value in recipe.items():
                if value not in (None, first[setting]) and setting not in _ALWAYS_SHOWN:
                    texts[name] += f", {setting} {value}"
    return shared_notes(measured, {name: [text] for name, text in texts.items()})


def _origin(measured: Measurements, variant: Variant) -> str:
    origin = variant.origin
    if origin and origin.endswith((".pt", ".onnx")):  # an adapter names its checkpoint by its path
        origin = PurePath(origin).name
    if not variant.model:
        return f"predictions from {origin}, made elsewhere and scored as they are"
    if variant.is_exported:
        scored = measured.evaluations(*measured.keys_of(variant.name))
        how = "".join(f", in {e.exported_as or 'fp32'} and scored under {e.backend}" for e in scored[:1])
        return f"the exported file {origin}{how}"
    start = f"from {origin or 'scratch'}"
    if not origin and variant.model.family not in FAMILIES:
        start += " (unless its own code loads weights)"
    size = image_size(measured, measured.keys_of(variant.name))
    if recipe := variant.recipe:
        scale = "at a size that follows the data" if size in LEFT_TO_DATA else f"at {size} px"
        return (
            f"trained {start} {scale} for {plural(recipe.epochs, 'epoch')}, "
            f"with batch size {recipe.batch_size}, {recipe.optimizer.kind}, "
            f"learning rate {recipe.optimizer.lr:g} and {recipe.precision}"
        )
    return f"not trained here; weights {start}" + (f", at {size} px" if size else "")


def _counting(measured: Measurements) -> Iterator[str]:
    if any(name.startswith("gflops") for name in measured.spec.columns):
        yield Note(FLOP_RULE, brief="")
        for key in measured.runs:
            for profile in measured.profiles(key)[:1]:
                if uncounted := ", ".join(profile.counts.uncounted_operators):
                    yield f"{row_label(measured, key)}: GFLOPs leave out {uncounted}, which we cannot count."
