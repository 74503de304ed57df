"""Batches of training examples on the device."""

import sys
from collections.abc import Iterator
from typing import Any, cast

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from uavbench.data.augment import Example
from uavbench.data.training_set import TrainingSet
from uavbench.detector import Target
from uavbench.engine.devices import to_device, to_input
from uavbench.util.processes import die_with_parent, obey_only_the_parents_sigterm, usable_cores

# Forked workers share the image cache. Under forkserver, Python 3.14's default, each would be sent a copy.
START_METHOD = "fork" if sys.platform == "linux" else None


def default_workers(device: torch.device, runs_at_once: int = 1) -> int:
    """Return how many processes should load one run's images."""
    # On CPU the network already uses every core.
    return 0 if device.type == "cpu" else min(8, max(0, usable_cores() // runs_at_once - 1))


class Loader:
    """Loads and augments batches, in worker processes if there are any."""

    def __init__(self, examples: TrainingSet, device: torch.device, workers: int) -> None:
        self.device = device
        self.batches_per_epoch = len(examples.batches(0))
        self._examples = examples
        self._keys: list[list[tuple[int, int]]] = []  # they tell the lasting workers which epoch they are in
        self._loader = DataLoader(
            cast(Dataset[Any], examples),
            batch_sampler=self._keys,
            collate_fn=_collate,
            num_workers=workers,
            persistent_workers=workers > 0,
            multiprocessing_context=START_METHOD if workers else None,
            worker_init_fn=_start_worker,
            pin_memory=device.type == "cuda",
            # Its own generator: drawing from the global one would tie dropout to the worker count.
            generator=torch.Generator(),
        )

    def epoch(self, epoch: int, start: int = 0) -> Iterator[tuple[Tensor, list[Target]]]:
        """Yield an epoch's batches, from the batch `start` on."""
        self._keys[:] = self._examples.batches(epoch)[start:]
        for images, xyxy, labels, counts in self._loader:
            columns = [to_device(part, self.device).split(counts) for part in (xyxy, labels)]
            if self.device.type == "cuda":
                columns.append(xyxy.split(counts))
            yield to_input(images, self.device), [Target(*row) for row in zip(*columns, strict=True)]


def _collate(examples: list[Example]) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    return (
        torch.from_numpy(np.stack([example.image for example in examples])),
        torch.from_numpy(np.concatenate([example.xyxy for example in examples], dtype=np.float32)),
        torch.from_numpy(np.concatenate([example.labels for example in examples])),
        [len(example.labels) for example in examples],
    )


def _start_worker(_worker: int) -> None:
    obey_only_the_parents_sigterm()
    cv2.setNumThreads(0)
    die_with_parent()
