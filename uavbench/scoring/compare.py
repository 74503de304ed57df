"""Is the difference between two detectors larger than the noise?"""

import statistics
from collections.abc import Sequence

from pydantic import BaseModel

from uavbench.metrics.detections import Detections, Truth
from uavbench.metrics.evaluation import Evaluation
from uavbench.metrics.protocols import Rules
from uavbench.metrics.scores import resampled, score
from uavbench.metrics.statistics import Observed, interval, resampling_weights
from uavbench.records import Scores

HEADLINE = ("ap", "ap50", "ap75")


class Side(BaseModel):
    mean: float
    std: float | None  # over seeds
    seeds: int


class Difference(BaseModel):
    a: Side
    b: Side
    difference: float  # b less a
    interval: tuple[float, float] | None
    larger_than_noise: bool | None


def observe(evaluation: Evaluation, scores: Scores) -> dict[str, Observed]:
    """The headline figures that are defined, each with its resamples."""
    names = [name for name in HEADLINE if getattr(scores, name) is not None]
    weights = resampling_weights(evaluation.truth.scenes.groups)
    resamples = resampled(evaluation, scores, [(name,) for name in names], weights)
    return {name: Observed(getattr(scores, name), resamples[name,]) for name in names}


def compare(
    a: Sequence[Detections], b: Sequence[Detections], truth: Truth, rules: Rules
) -> dict[str, Difference]:
    """Each side has one set of detections for each seed."""

    def observed(detections: Detections) -> dict[str, Observed]:
        evaluation = Evaluation(detections, truth, rules)
        return observe(evaluation, score(evaluation, sizes=()))

    firsts, seconds = list(map(observed, a)), list(map(observed, b))
    found = {}
    for name in firsts[0]:
        first, second = [run[name] for run in firsts], [run[name] for run in seconds]
        bounds = interval(second, truth.scenes.group_count, baseline=first)
        found[name] = Difference(
            a=_side(first),
            b=_side(second),
            difference=_side(second).mean - _side(first).mean,
            interval=(bounds.low, bounds.high) if bounds else None,
            larger_than_noise=bounds.excludes_zero if bounds else None,
        )
    return found


def _side(runs: Sequence[Observed]) -> Side:
    values = [run.value for run in runs]
    return Side(
        mean=statistics.fmean(values), std=statistics.stdev(values) if runs[1:] else None, seeds=len(runs)
    )
