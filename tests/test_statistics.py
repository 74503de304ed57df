"""Simulated detectors, whose true scores are known from a very large split."""

from dataclasses import replace

import numpy as np
import pytest
from scenes import detections_from, truth_from

from uavbench.metrics.evaluation import MatchedSplit
from uavbench.metrics.protocols import rules_of
from uavbench.metrics.scores import mean_ap
from uavbench.metrics.statistics import Observed, interval, resampling_weights

RULES = replace(rules_of("coco"), thresholds=np.array([0.5]))
SKILL = 1.0


class World:
    """Places differ in how hard they are, for every detector alike. A place's frames repeat its luck."""

    def __init__(self, rng, places, frames=1):
        self.rng, self.frames, self.places = rng, frames, places
        self.images = np.repeat(np.arange(places), rng.poisson(6, places))
        self.hardness = rng.normal(0, 0.7, places)[self.images] + rng.normal(0, 0.7, len(self.images))
        self.labels = rng.choice(3, len(self.images), p=[0.5, 0.3, 0.2])
        self.boxes = np.array([0, 0, 10, 10]) + np.outer(np.arange(len(self.images)), [30, 0, 0, 0])
        truth = truth_from(**self.in_frames(self.boxes, self.labels, self.images), count=places * frames)
        self.truth = replace(truth, scenes=replace(truth.scenes, groups=np.arange(places * frames) // frames))

    def in_frames(self, boxes, labels, images):
        return {
            "xywh": boxes.repeat(self.frames, axis=0),
            "labels": labels.repeat(self.frames),
            "images": np.add.outer(images * self.frames, np.arange(self.frames)).ravel(),
        }

    def run(self, skill, weights):
        count = len(self.images)
        scores = np.append(
            skill - self.hardness + self.rng.normal(0, 0.7, count), self.rng.normal(-0.5, 1, count)
        )
        boxes = np.vstack([self.boxes, self.boxes + np.array([0, 50, 0, 0])])
        rows = self.in_frames(boxes, np.tile(self.labels, 2), np.tile(self.images, 2))
        found = detections_from(**rows, scores=1 / (1 + np.exp(-scores.repeat(self.frames))))
        curves = MatchedSplit(found[found.scores > 0.3], self.truth, RULES).whole
        value, *resamples = mean_ap(curves, np.vstack([curves.unweighted, weights]))["ap"]
        return Observed(value, np.array(resamples))


def true_score(skills):
    world = World(np.random.default_rng(0), 60_000)
    return np.mean([world.run(skill, np.empty((0, 60_000), np.int32)).value for skill in skills])


def simulate(trials, places, frames, seeds, seed_spread):
    """How often an interval holds the true score, and how often two equal detectors are called different."""
    rng = np.random.default_rng(1)
    truth = true_score(SKILL + seed_spread * np.array([-(3**0.5), 0, 0, 0, 0, 3**0.5]))  # Gauss-Hermite
    weights = resampling_weights(np.arange(places * frames) // frames, 200)
    covered = called = 0
    for _ in range(trials):
        world = World(rng, places, frames)
        a, b = (
            [world.run(SKILL + rng.normal(0, seed_spread), weights) for _ in range(seeds)] for _ in range(2)
        )
        own = interval(a, places)
        covered += own.low <= truth <= own.high
        called += interval(b, places, baseline=a).excludes_zero
    return covered / trials, called / trials


CASES = {
    "independent images": (100, 1, 1, 0),
    "related frames": (25, 4, 1, 0),
    "three seeds that differ": (100, 1, 3, 0.15),
    "three seeds alike": (100, 1, 3, 0),
}


@pytest.mark.parametrize(
    ("trials", "leeway"),
    [(200, 0.045), pytest.param(1000, 0.025, marks=pytest.mark.slow)],
    ids=["quick", "full"],
)
@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_the_truth_and_equals_are_rarely_called_different(case, trials, leeway):
    covered, called = simulate(trials, *CASES[case])
    print(f"\n{case}: {covered:.1%} covered, {called:.1%} called different, in {trials} trials")
    assert covered == pytest.approx(0.95, abs=leeway)
    assert called < 0.05 + leeway


def test_a_real_gain_is_found():
    world, weights = World(np.random.default_rng(0), 200), resampling_weights(np.arange(200))
    assert interval([world.run(SKILL + 0.4, weights)], 200, baseline=[world.run(SKILL, weights)]).low > 0


def test_there_is_no_interval_for_what_one_group_defines():
    assert interval([Observed(0.5, np.full(100, 0.5))], 1) is None
    assert interval([Observed(0.5, np.where(np.arange(100) < 63, 0.5, np.nan))], 50) is None
