"""Which of one image's detections are right, by the matcher that scores them."""

from dataclasses import dataclass, replace

import numpy as np

from uavbench.data.dataset import Sample
from uavbench.metrics.detections import Array, Detections
from uavbench.metrics.evaluation import MatchedSplit
from uavbench.metrics.protocols import rules_of
from uavbench.scoring.truth import truth_of


@dataclass(frozen=True)
class Verdicts:
    """At IoU 0.5 under the coco protocol. A detection on an ignored object is none of these."""

    hits: Detections
    false_alarms: Detections
    missed_xywh: Array
    missed_labels: Array

    @classmethod
    def of(cls, found: Detections, sample: Sample, classes: list[str]) -> "Verdicts":
        # Without a cap, which would depend on the rest of the split, every detection gets a verdict.
        evaluation = MatchedSplit(found, truth_of([sample], classes), replace(rules_of("coco"), cap=None))
        truth, (hits, false) = evaluation.truth, evaluation.whole.outcomes()
        missed = np.logical_not(truth.ignored)
        missed[evaluation.whole.matches[0].objects] = False
        kept = evaluation.detections
        return cls(kept[hits], kept[false], truth.xywh[missed], truth.labels[missed])

    @property
    def counts(self) -> dict[str, int]:
        hits, misses = len(self.hits), len(self.missed_labels)
        return {"hits": hits, "false_alarms": len(self.false_alarms), "misses": misses}

    @property
    def errors(self) -> int:
        return len(self.false_alarms) + len(self.missed_labels)
