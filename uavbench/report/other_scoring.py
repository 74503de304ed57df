"""The notes on rows that are scored with settings of their own, or on another dataset."""

from collections.abc import Iterator

from uavbench.data.names import listed
from uavbench.report.measurements import Measurements
from uavbench.report.phrases import shared_notes

MAX_NAMED_CLASSES = 12


def other_scoring_notes(measured: Measurements) -> Iterator[str]:
    """Yield the notes that apply to the table."""
    yield from _transfers(measured)
    suite, texts = measured.suite, dict[str, list[str]]()
    usual = suite.evaluation.model_dump()
    for name in measured.spec.variants:
        variant = suite.variants[name]
        own = variant.evaluation.model_dump(exclude={"max_det_grows"})
        if not variant.evaluation.slice_size:
            del own["slice_overlap"]
        changes = [
            f"{key} {'none' if own[key] is None else own[key]}" for key in own if own[key] != usual[key]
        ]
        texts[name] = []
        if changes:
            is_beside = variant.source in measured.spec.variants
            origin = f"the weights of {suite.variants[variant.source or name].label}, " if is_beside else ""
            texts[name].append(f"{origin}run with {', '.join(changes)}")
    yield from shared_notes(measured, texts)


def _transfers(measured: Measurements) -> Iterator[str]:
    grid, spec = measured.grid, measured.spec
    for dataset in spec.datasets:
        if spec.trained_on and (transfer := grid.transfer(spec, dataset)):
            source, target = grid.cards[spec.trained_on], transfer.card.title
            text = f"The models were trained on {source.title}, and are scored on {target} as they are."
            renamed = [f"{own} as {other}" for own, other in transfer.classes.items() if own != other]
            dropped = [name for name in source.facts.classes if name not in transfer.classes]
            if renamed:
                text += f" Classes that count as another: {listed(renamed, MAX_NAMED_CLASSES)}."
            if dropped:
                text += f" Detections that are left out: {listed(dropped, MAX_NAMED_CLASSES)}."
            if transfer.unscored:
                text += f" Classes of {target} that are not scored: "
                text += f"{listed(transfer.unscored, MAX_NAMED_CLASSES)}."
            yield text
