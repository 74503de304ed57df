"""The notes on what limits a table's scores, or makes them mean less than they seem to."""

import math
from collections.abc import Callable, Iterator

from uavbench.report.measurements import Key, Measurements
from uavbench.report.phrases import row_label

MAX_NAMED_MODULES = 6


def caveats(measured: Measurements) -> Iterator[str]:
    """The caveats of a table that shows scores."""
    yield from _split(measured)
    yield from _revisions(measured)
    yield from _unfinished(measured)
    yield from _unlearnt(measured)
    for find in (_ceilings, _small_boxes, _initial_weights, _class_order):
        yield from _merged(measured, find)
    yield from _data(measured)


def _split(measured: Measurements) -> Iterator[str]:
    suite = measured.grid.suite
    is_trained = any(suite.variants[name].recipe for name in measured.spec.variants)
    if suite.evaluation.split == "train":
        yield "Scored on the train split, so the scores say little about new images."
    elif suite.evaluation.split == "val" and is_trained:
        yield "Scored on the val split, on which the best epoch was chosen, so the scores are optimistic."
    elif suite.evaluation.split == "val":
        yield "Scored on the val split. The scores are optimistic if the weights were chosen on it."


def _revisions(measured: Measurements) -> Iterator[str]:
    for dataset in measured.spec.datasets:
        if older := measured.of_older_revision([(variant, dataset) for variant in measured.spec.variants]):
            yield (
                f"{', '.join(row_label(measured, key) for key in older)}: some or all runs are from an older "
                "revision of uavbench's trainer or scorer. There is no difference or bold across revisions; "
                "'uavbench run SUITE --redo-old' redoes the old runs."
            )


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


def _merged(measured: Measurements, find: Callable[[Measurements, Key], Iterator[str]]) -> Iterator[str]:
    """One note for each thing that `find` says, with the rows that it says it of."""
    for dataset in measured.spec.datasets:
        scored = [name for name in measured.spec.variants if measured.evaluations((name, dataset))]
        rows: dict[str, list[str]] = {}
        for name in scored:
            for text in dict.fromkeys(find(measured, (name, dataset))):
                rows.setdefault(text, []).append(measured.grid.suite.variants[name].label)
        where = f" on {measured.grid.cards[dataset].title}" if len(measured.spec.datasets) > 1 else ""
        for text, labels in rows.items():
            subject = "Measured rows" if len(labels) == len(scored) > 1 else ", ".join(labels)
            yield f"{subject}{where}: {text}."


def _ceilings(measured: Measurements, key: Key) -> Iterator[str]:
    for evaluation in measured.evaluations(key):
        if evaluation.recall_ceiling is not None:
            ceiling = _percent_down(evaluation.recall_ceiling)
            yield f"with {evaluation.ceiling_cause}, recall cannot pass {ceiling}"
        for protocol in measured.protocols():
            if (scores := evaluation.scores.get(protocol)) and scores.recall_ceiling is not None:
                ceiling = _percent_down(scores.recall_ceiling)
                yield f"with the {protocol} protocol's cap of {scores.cap:,}, recall cannot pass {ceiling}"


def _small_boxes(measured: Measurements, key: Key) -> Iterator[str]:
    for record in measured.records(key):
        if share := record.too_small_share:
            amount = _percent_down(share) if share >= 0.001 else "under 0.1%"
            yield f"{amount} of the training boxes are too small to be learnt at {record.image_size} px"


def _initial_weights(measured: Measurements, key: Key) -> Iterator[str]:
    for record in measured.records(key):
        parts, modules = [], record.random_modules
        if record.initial_share is not None and record.initial_share < 1:
            parts.append(
                f"the initial weights filled {_percent_down(record.initial_share)} of the parameters"
            )
        if modules:
            names = ", ".join(modules[:MAX_NAMED_MODULES])
            if len(modules) > MAX_NAMED_MODULES:
                names += f" and {len(modules) - MAX_NAMED_MODULES} more"
            parts.append(f"{names} started at random")
        if parts:
            yield "; ".join(parts)


def _class_order(measured: Measurements, key: Key) -> Iterator[str]:
    if any(record.class_order_assumed for record in measured.records(key)):
        yield "the weights do not name their classes, so the dataset's class order was assumed"


def _percent_down(share: float) -> str:
    """Rounded down, so that only the whole reads as 100%."""
    return f"{math.floor(round(1000 * share, 6)) / 10:g}%"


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
        if not measured.share_data(keys):
            yield f"The runs on {card.title} used different copies of the data, so they are not comparable."
        if card.facts.caveat:
            yield f"{card.title}: {card.facts.caveat}"
