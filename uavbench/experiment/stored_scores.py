"""Score a run's saved predictions, as far as a suite's tables need. Needs the labels, but no model."""

from dataclasses import dataclass

import numpy as np

from uavbench.config.tables import TableSpec
from uavbench.metrics.analysis import analyse
from uavbench.metrics.detections import Array, Detections, Truth, load_arrays
from uavbench.metrics.evaluation import MatchedSplit
from uavbench.metrics.protocols import rules_of
from uavbench.metrics.scores import SIZES, TINY_SIZES, FigurePath, resampled, score
from uavbench.metrics.statistics import resampling_weights
from uavbench.store.layout import RunStore
from uavbench.store.records import EvaluationRecord
from uavbench.util.files import atomic_write, file_digest


@dataclass(frozen=True)
class WantedScores:
    """The scores that a run's tables show."""

    protocols: dict[str, dict[str, FigurePath]]  # under each, the figures that need resamples, by their keys

    @classmethod
    def of(cls, tables: list[TableSpec]) -> "WantedScores":
        """Collect the protocols and the intervals that the tables ask for."""
        protocols: dict[str, dict[str, FigurePath]] = {"coco": {}}
        for table in tables:
            for column in table.measured("scores"):
                figures = protocols.setdefault(column.protocol, {})
                if table.baseline or table.intervals or table.conditions:
                    figures[column.key] = column.path
        return cls(protocols)

    def unmet(self, record: EvaluationRecord, store: RunStore) -> list[str]:
        """List the protocols under which the record lacks something."""
        stored = set(record.resampled) if store.resamples_path(record.settings).is_file() else set()
        return [
            protocol
            for protocol, figures in self.protocols.items()
            if protocol not in record.scores or not figures.keys() <= stored
        ]


def has_predictions(record: EvaluationRecord, store: RunStore) -> bool:
    """Say whether the detections behind the scores are on this machine."""
    path = store.predictions_path(record.settings)
    return path.is_file() and record.predictions in (None, file_digest(path))


def complete(record: EvaluationRecord, needs: WantedScores, truth: Truth, store: RunStore) -> None:
    """Add what `record` lacks, and store it."""
    detections, _, _ = Detections.load(store.predictions_path(record.settings))
    resamples = stored_resamples(record, store)
    for protocol in needs.unmet(record, store):
        evaluation = MatchedSplit(detections, truth, rules_of(protocol))
        scores = record.scores[protocol] = score(evaluation, SIZES | TINY_SIZES)
        if protocol == "coco":
            scores.analysis = analyse(evaluation, scores.confidence or 0)
        if figures := needs.protocols[protocol]:
            found = resampled(evaluation, scores, figures.values(), resampling_weights(truth.scenes.groups))
            resamples |= {key: found[path].astype(np.float32) for key, path in figures.items()}
    record.groups, record.resampled = truth.scenes.group_count, list(resamples)
    if resamples:
        with atomic_write(store.resamples_path(record.settings)) as file:
            np.savez_compressed(
                file, keys=np.array(list(resamples)), values=np.array(list(resamples.values()))
            )
    store.save_evaluation(record)


def stored_resamples(record: EvaluationRecord, store: RunStore) -> dict[str, Array]:
    """Read the scores on resamples of the split, by their column keys."""
    path = store.resamples_path(record.settings)
    if not record.resampled or not path.is_file():
        return {}
    values = load_arrays(path, "values")["values"]
    # The file has more keys than the record only if a stop came between the two writes.
    keys = record.resampled if len(values) == len(record.resampled) else load_arrays(path)["keys"].tolist()
    return dict(zip(keys, values, strict=True))
