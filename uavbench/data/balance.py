"""Drawing images and objects so that rare classes are seen more often."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from uavbench.data.dataset import Sample

MOST_FAVOUR = 20  # or a class with one stray label would take over the training


class Balance:
    """A class that is in 1/k as many images as the commonest one is favoured k ** `strength` times."""

    def __init__(self, samples: Sequence[Sample], strength: float, seed: int) -> None:
        self.strength, self.seed = strength, seed
        classes = [set(sample.labels[~sample.ignored].tolist()) for sample in samples]
        images_with = Counter(label for own in classes for label in own)
        commonest = max(images_with.values(), default=1)
        self._favour = {
            label: min((commonest / count) ** strength, MOST_FAVOUR) for label, count in images_with.items()
        }
        weights = [max((self._favour[label] for label in own), default=1.0) for own in classes]
        self._ends = np.cumsum(weights) * len(samples) / max(1.0, sum(weights))

    def images_at(self, places: list[int], epoch: int) -> list[int]:
        """Say which images fill these places of an epoch. An epoch keeps its length.

        The images lie on a line, each as long as its weight, and the places are evenly spaced points on it.
        So each image comes as often as its weight asks, to within one, in every epoch.
        """
        if not self.strength:
            return places
        offset = np.random.default_rng((self.seed, epoch, 0, 1)).random()
        return np.searchsorted(self._ends[:-1], np.add(places, offset), side="right").tolist()

    def pick(self, labels: NDArray[np.int64], rng: Generator) -> int:
        """Choose one of an image's objects, and return its row."""
        weights = np.array([self._favour[label] for label in labels.tolist()])
        return int(rng.choice(len(labels), p=weights / weights.sum()))
