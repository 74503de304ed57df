"""Error bars: what other images, and other seeds, might have given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uavbench.metrics.detections import Array

RESAMPLES = 1000
LEVEL = 0.95
_MARGIN = 0.01


@dataclass(frozen=True)
class Observed:
    """One run's figure, on the split and on each resample of it."""

    value: float
    resampled: Array


class Interval(NamedTuple):
    """The two ends of a 95% interval."""

    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def resampling_weights(groups: Array, count: int = RESAMPLES) -> Array:
    """(count, images): whole groups are drawn, since frames of one place are not independent.

    Always the same for one split, which is what pairs two detectors' resamples. NumPy keeps RandomState's
    stream from release to release, so runs scored years apart still pair.
    """
    size, random = groups.max() + 1, np.random.RandomState(0)
    draws = (random.randint(size, size=size, dtype=np.int64) for _ in range(count))
    return np.array([np.bincount(drawn, minlength=size) for drawn in draws], np.int32).take(groups, axis=1)


def interval(runs: Sequence[Observed], groups: int, baseline: Sequence[Observed] = ()) -> Interval | None:
    """Of the mean over seeds or, with a baseline, of the difference from its mean. None if undefined.

    The variance is that from resampling, plus that between seeds. Student's t allows for how few groups and
    seeds each was estimated from, with Welch and Satterthwaite's degrees of freedom.
    """
    from scipy.special import stdtrit  # slow to import, and most commands need no interval

    sides = [side for side in (runs, baseline) if side]
    values = [np.array([run.value for run in side]) for side in sides]
    resamples = [np.array([run.resampled for run in side], np.float64) for side in sides]
    if not baseline:  # a score is bounded, and its noise shrinks towards the bounds
        mean, values, resamples = values[0].mean(), [_stretched(values[0])], [_stretched(resamples[0])]
    usable = ~np.isnan(np.concatenate(resamples)).any(axis=0)
    # A figure that few resamples define rests on one or two groups.
    if groups < 2 or usable.mean() < 0.75:
        return None
    centre, paired = values[0].mean(), resamples[0][:, usable].mean(axis=0)
    if baseline:
        centre, paired = centre - values[1].mean(), paired - resamples[1][:, usable].mean(axis=0)
    parts: list[tuple[float, int]] = [(paired.var(ddof=1) * groups / (groups - 1), groups - 1)]
    for own, resampled in zip(values, resamples, strict=True):
        if len(own) > 1:
            # Seeds also differ by luck on single images, and resampling has counted that already.
            luck = (resampled[:, usable] - own[:, None]).var(axis=0, ddof=1).mean()
            parts.append((max(0, own.var(ddof=1) - luck) / len(own), len(own) - 1))
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts) if variance > 1e-24 else 1
    half = float(stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(variance))
    if baseline:
        return Interval(float(max(-1, centre - half)), float(min(1, centre + half)))
    # AP reads high on few images, by about as much as on their resamples. That cancels in a difference.
    centre = _stretched(mean) - (paired.mean() - centre)
    low, high = (1 / (1 + np.exp([half - centre, -half - centre])) - _MARGIN) / (1 - 2 * _MARGIN)
    return Interval(float(np.clip(low, 0, mean)), float(np.clip(high, mean, 1)))


def _stretched(scores: Array) -> Array:
    """The logit, with a margin that keeps 0 and 1 finite."""
    inner = _MARGIN + (1 - 2 * _MARGIN) * scores
    return np.log(inner / (1 - inner))
