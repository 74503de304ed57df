"""Is the difference between two detectors larger than the noise?"""

import statistics
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from uavbench.metrics.detections import Detections, Truth
from uavbench.metrics.evaluation import MatchedSplit
from uavbench.metrics.protocols import Rules
from uavbench.metrics.scores import resampled, score
from uavbench.metrics.statistics import Observed, interval, resampling_weights
from uavbench.store.records import Scores

HEADLINE = ("ap", "ap50", "ap75")


class Side(BaseModel):
    """One detector's figure over its seeds."""

    mean: float
    std: float | None  # over seeds
    seeds: int


class Difference(BaseModel):
    """One figure of two detectors, and whether their difference is larger than the noise."""

    a: Side
    b: Side
    difference: float  # b less a
    interval: tuple[float, float] | None
    interval_covers: Literal["images", "images and seeds"]
    larger_than_noise: bool | None  # None unless the interval covers seeds too
    image_interval: tuple[float, float] | None  # for these very sets of predictions, on other images
    larger_than_image_noise: bool | None
    cap: int | None
    recall_ceiling: float | None


def observe(evaluation: MatchedSplit, scores: Scores) -> dict[str, Observed]:
    """The headline figures that are defined, each with its resamples."""
    names = [name for name in HEADLINE if getattr(scores, name) is not None]
    weights = resampling_weights(evaluation.truth.scenes.groups)
    resamples = resampled(evaluation, scores, [(name,) for name in names], weights)
    return {name: Observed(getattr(scores, name), resamples[name,]) for name in names}


def compare(
    a: Sequence[Detections], b: Sequence[Detections], truth: Truth, rules: Rules
) -> dict[str, Difference]:
    """Compare the headline figures of two sides, each with one set of detections for each seed."""
    runs = []
    for detections in (*a, *b):
        evaluation = MatchedSplit(detections, truth, rules)
        scores = score(evaluation, sizes=())
        runs.append(observe(evaluation, scores))
    groups, has_seeds = truth.scenes.group_count, min(len(a), len(b)) > 1
    found = {}
    for name in runs[0]:
        first, second = [run[name] for run in runs[: len(a)]], [run[name] for run in runs[len(a) :]]
        of_images = interval([_mean(second)], groups, baseline=[_mean(first)])
        bounds = interval(second, groups, baseline=first) if has_seeds else of_images
        found[name] = Difference(
            a=_side(first),
            b=_side(second),
            difference=_side(second).mean - _side(first).mean,
            interval=bounds,
            interval_covers="images and seeds" if has_seeds else "images",
            larger_than_noise=bounds.excludes_zero if bounds and has_seeds else None,
            image_interval=of_images,
            larger_than_image_noise=of_images.excludes_zero if of_images else None,
            cap=scores.cap,
            recall_ceiling=scores.recall_ceiling,
        )
    return found


def _mean(runs: Sequence[Observed]) -> Observed:
    resamples = np.mean([run.resampled for run in runs], axis=0)
    return Observed(statistics.fmean(run.value for run in runs), resamples)


def _side(runs: Sequence[Observed]) -> Side:
    values = [run.value for run in runs]
    std = statistics.stdev(values) if len(values) > 1 else None
    return Side(mean=statistics.fmean(values), std=std, seeds=len(values))
