"""The notes on what limits a table's scores, or makes them mean less than they seem to."""

from collections.abc import Iterator

from uavbench.metrics.ceiling import percent_down
from uavbench.report.measurements import Measurements
from uavbench.report.phrases import on_topic, row_label, shared_notes
from uavbench.report.table import Note
from uavbench.report.timings import RowKey
from uavbench.store.records import RunFacts

MAX_NAMED_MODULES = 6


def caveats(measured: Measurements) -> Iterator[str]:
    """Yield the caveats of a table that shows scores. The same one may come several times."""
    split = measured.suite.evaluation.split
    recipes = [measured.variant(key).recipe for key in measured.runs]
    if split == "train":
        yield "Scored on the train split, so the scores say little about new images."
    elif split == "val" and any(recipe and recipe.validate_every < recipe.epochs for recipe in recipes):
        yield "Scored on the val split, on which the best epoch was chosen, so the scores are optimistic."
    elif split == "val":
        yield "Scored on the val split. The scores are optimistic if the weights were chosen on it."
    yield from _troubled_runs(measured)
    for dataset in measured.spec.datasets:
        scored = [key for key in measured.keys_on(dataset) if measured.evaluations(key)]
        limits = {key[0]: [*_ceilings(measured, key), *_training_limits(measured, key)] for key in scored}
        where = f" on {measured.grid.cards[dataset].title}" if len(measured.spec.datasets) > 1 else ""
        yield from on_topic("training", shared_notes(measured, limits, where))
        yield from on_topic("early stopping", _early_stops(measured, scored, where))
        yield from on_topic("initial weights", _partial_starts(measured, scored, where))
        yield from on_topic("the data", _dataset_caveats(measured, dataset))


def _troubled_runs(measured: Measurements) -> Iterator[str]:
    unlearnt = []
    for key, runs in measured.runs.items():
        for run, state in runs:
            if state.reason:
                seed = "" if run.settings.seed is None else f", seed {run.settings.seed}"
                fold = f", {run.card.name}" if measured.folds(key) else ""
                yield f"{row_label(measured, key)}{fold}{seed}: {state.status} ({state.reason})."
        scores = [evaluation.scores["coco"].ap50 or 0 for evaluation in measured.evaluations(key)]
        if scores and max(scores) < 0.005:
            unlearnt.append(row_label(measured, key))
    if unlearnt:
        yield f"Almost nothing was detected by {', '.join(unlearnt)}, so differences say little."


def _ceilings(measured: Measurements, key: RowKey) -> Iterator[str]:
    for evaluation in measured.evaluations(key):
        if evaluation.recall_ceiling is not None:
            ceiling = percent_down(evaluation.recall_ceiling)
            yield f"with {evaluation.ceiling_cause}, recall cannot pass {ceiling}"
        for protocol in measured.protocols():
            if (scores := evaluation.scores.get(protocol)) and scores.recall_ceiling is not None:
                ceiling = percent_down(scores.recall_ceiling)
                yield f"with the {protocol} protocol's cap of {scores.cap:,}, recall cannot pass {ceiling}"


def _training_limits(measured: Measurements, key: RowKey) -> Iterator[str]:
    for record in measured.records(key):
        if share := record.too_small_share:
            amount = percent_down(share) if share >= 0.001 else "under 0.1%"
            yield f"{amount} of the training boxes are too small to be learnt at {record.image_size} px"
        if record.class_order_assumed:
            yield "the weights do not name their classes, so the dataset's class order was assumed"


def _early_stops(measured: Measurements, keys: list[RowKey], where: str) -> Iterator[Note]:
    """A note for each row with a run that stopped early. One brief form sums up."""

    def stops(*rows: RowKey) -> list[str]:
        records = [record for record in measured.records(*rows) if record.settings.recipe]
        if not (ends := [record.stopped_after for record in records if record.stopped_after]):
            return []
        runs = "the run" if len(records) == 1 else f"{len(ends)} of {len(records)} runs"
        span = " to ".join(dict.fromkeys(map(str, (min(ends), max(ends)))))
        return [f"{runs} stopped early, after {span} epochs"]

    notes = shared_notes(measured, {key[0]: stops(key) for key in keys}, where)
    return (Note(note, brief=f"In training{where}, {stops(*keys)[0]}.") for note in notes)


def _partial_starts(measured: Measurements, keys: list[RowKey], where: str) -> Iterator[Note]:
    """A note for each way in which initial weights left a part of the network out. One brief form sums up."""
    texts = {}
    for key in keys:
        starts = ("; ".join(_initial_weights(record)) for record in measured.records(key))
        texts[key[0]] = [start for start in starts if start]
    brief = None
    shares = [record.initial_share for record in measured.records(*keys) if record.initial_share is not None]
    if shares and min(shares) < 1:
        amounts = " to ".join(dict.fromkeys(map(percent_down, (min(shares), max(shares)))))
        brief = f"The initial weights filled {amounts} of the parameters{where}."
    return (Note(note, brief=brief) for note in shared_notes(measured, texts, where))


def _initial_weights(record: RunFacts) -> Iterator[str]:
    if record.initial_share is not None and record.initial_share < 1:
        yield f"the initial weights filled {percent_down(record.initial_share)} of the parameters"
    if names := ", ".join(record.random_modules[:MAX_NAMED_MODULES]):
        if (more := len(record.random_modules) - MAX_NAMED_MODULES) > 0:
            names += f" and {more} more"
        yield f"{names} started from random weights"


def _dataset_caveats(measured: Measurements, dataset: str) -> Iterator[str]:
    card, keys = measured.grid.cards[dataset], measured.keys_on(dataset)
    trained_on = measured.grid.cards[measured.spec.trained_on or dataset]
    if older := measured.of_older_revision(*keys):
        yield (
            f"{', '.join(row_label(measured, key) for key in older)}: some or all runs are from an older "
            "revision of uavbench's trainer or scorer, so they are not compared with newer runs. "
            "To repeat them, use 'uavbench run SUITE --redo-old'."
        )
    for record, evaluation in zip(measured.records(*keys), measured.evaluations(*keys), strict=True):
        for copied, fault in [(trained_on, record.partial_data), (card, evaluation.partial_data)]:
            if fault:
                yield f"Made from a partial or altered copy of {copied.title}: {fault}."
        yield from (f"{card.title}: {text}" for text in evaluation.data_caveats)
    if not measured.share_data(*keys):
        yield f"The runs on {card.title} used different copies of the data, so they are not comparable."
    if card.facts.caveat:
        yield f"{card.title}: {card.facts.caveat}"
