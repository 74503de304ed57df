"""Small made-up splits for the tests of scoring. Boxes are x, y, width and height."""

from dataclasses import replace

import numpy as np

from uavbench.metrics.detections import Detections, Scenes, Truth
from uavbench.metrics.evaluation import MatchedSplit
from uavbench.metrics.protocols import rules_of
from uavbench.metrics.scores import score

CLASSES = ["a", "b", "c"]


def truth_from(xywh, labels=0, images=0, ignored=False, count=1, side=np.inf):
    xywh = np.array(xywh, float).reshape(-1, 4)
    scenes = Scenes(
        list(map(str, range(count))), list(range(count)), np.full((count, 2), side), np.arange(count)
    )
    images, labels, ignored = (
        np.broadcast_to(column, len(xywh)).copy() for column in (images, labels, ignored)
    )
    return Truth(CLASSES, scenes, images, xywh, labels, ignored | (labels < 0))


def detections_from(xywh, labels=0, images=0, scores=None):
    """By default, listed by falling score."""
    xywh = np.array(xywh, float).reshape(-1, 4)
    scores = np.linspace(0.9, 0.7, len(xywh)) if scores is None else scores
    images, labels, scores = (
        np.broadcast_to(column, len(xywh)).copy() for column in (images, labels, scores)
    )
    return Detections(images, xywh, labels, scores)


def scored(detections, truth, protocol="coco", **changes):
    return score(MatchedSplit(detections, truth, replace(rules_of(protocol), **changes)))


def random_scene(seed, objects, count, *, ties=True):
    """With crowds, regions, an empty image and an absent class. A coarse grid makes ties common."""
    rng = np.random.default_rng(seed)
    xywh = np.column_stack(
        [rng.integers(0, 8, (objects, 2)) * 4, rng.choice([16, 32, 40, 96, 112], (objects, 2))]
    )
    labels = rng.choice([0, 1, -1], objects, p=[0.5, 0.45, 0.05])
    truth = truth_from(xywh, labels, rng.integers(3, size=objects), rng.random(objects) < 0.15, count=4)
    source, stray = rng.integers(objects, size=count), rng.random(count) < 0.15
    if not ties:
        truth = replace(truth, xywh=truth.xywh + rng.random((objects, 4)))
    detections = detections_from(
        truth.xywh[source]
        + (rng.integers(-1, 2, (count, 4)) * 4 if ties else rng.uniform(-4, 4, (count, 4))),
        np.where(stray, rng.integers(3, size=count), truth.labels[source].clip(0)),
        np.where(stray, rng.integers(4, size=count), truth.images[source]),
        rng.integers(1, 9, count) / 8 if ties else rng.random(count),
    )
    return detections, truth
