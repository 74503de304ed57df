"""Labelled images as a contact sheet."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from uavbench.data.dataset import Sample
from uavbench.data.images import Image
from uavbench.tools.canvas import IGNORED, INK, blank, class_colour, drawable_names, fitted, headed, sheet

TILE = 480


def representative(samples: Sequence[Sample], count: int, seed: int) -> list[Sample]:
    """Choose images at random, but show each class at least once as far as there is room."""
    order = np.random.default_rng(seed).permutation(len(samples)).tolist()
    firsts: dict[int, int] = {}
    for index in order:
        for label in samples[index].labels.tolist():
            firsts.setdefault(label, index)
    return [samples[index] for index in sorted(list(dict.fromkeys([*firsts.values(), *order]))[:count])]


def contact_sheet(samples: Sequence[Sample], classes: Sequence[str]) -> Image:
    """Draw the images with their labels in a grid, under a legend."""
    shown = sorted({label for s in samples for label in s.labels[~s.ignored].tolist()})
    names = drawable_names(classes)
    legend = [(names[label], class_colour(label)) for label in shown]
    if any(sample.ignored.any() for sample in samples):
        legend.append(("ignored (crossed)", IGNORED))
    return headed(sheet([_tile(sample) for sample in samples], math.ceil(math.sqrt(len(samples)))), legend)


def _tile(sample: Sample) -> Image:
    image = fitted(sample.read(), TILE)
    corners = (sample.xyxy * TILE / max(sample.width, sample.height)).round().astype(int).tolist()
    for (x1, y1, x2, y2), label, ignored in zip(corners, sample.labels.tolist(), sample.ignored, strict=True):
        cv2.rectangle(image, (x1, y1), (x2, y2), IGNORED if ignored else class_colour(label))
        if ignored:
            cv2.line(image, (x1, y1), (x2, y2), IGNORED)
            cv2.line(image, (x1, y2), (x2, y1), IGNORED)
    tile = np.hstack([image, blank(TILE - image.shape[1], len(image))])
    return headed(tile, [(f"{sample.id[-40:]} ({(~sample.ignored).sum()})", INK)])
