"""A few training steps with the real trainer, to see that a model trains on a device, and how fast."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NoReturn

import torch

from uavbench.config.schema import Recipe
from uavbench.data.dataset import Sample
from uavbench.data.training_set import TrainingSet
from uavbench.detector import Detector
from uavbench.engine.devices import synchronize
from uavbench.engine.predict import Predictor
from uavbench.engine.train import Trainer
from uavbench.store.records import Epoch

TRAINING_SECONDS, PREDICTING_SECONDS = 6.0, 1.0  # for which each is timed
WARM_UP_BATCHES, LEAST_BATCHES = 2, 3
REPEATS = 1000


def trial_epochs(
    model: Detector,
    samples: Sequence[Sample],
    recipe: Recipe,
    device: torch.device,
    epochs: int,
    workers: int = 0,
) -> Iterator[Epoch]:
    """Train the first epochs of a run on these samples, with a step after each batch and no validation."""
    length = recipe.epochs + epochs
    changes = {"epochs": length, "validate_every": length, "effective_batch_size": recipe.batch_size}
    trainer = Trainer(model, TrainingSet(samples, recipe.model_copy(update=changes), seed=0), device, workers)
    for _ in range(epochs):
        yield trainer.train_epoch(_never_due)


class RepeatedSet(TrainingSet):
    """A few images as one very long epoch, so that a trial's loader never runs dry."""

    def batches_once(self) -> list[list[tuple[int, int]]]:
        return super().batches(0)

    def batches(self, epoch: int) -> list[list[tuple[int, int]]]:
        return self.batches_once() * REPEATS


class _Timed(Exception):
    """Ends a trial in the middle of its epoch."""


def seconds_per_batch(
    model: Detector, examples: RepeatedSet, device: torch.device, workers: int, *, compiled: bool = False
) -> float:
    """Time the real trainer for a few seconds, with the loading and augmenting of its images."""
    # The workers fill their queues while the first batch sets the device up, so those batches are too quick.
    warm_up = WARM_UP_BATCHES + 2 * workers
    ends: list[float] = []

    def after_batch(done: int) -> None:
        if done == warm_up:
            synchronize(device)
        if done >= warm_up:
            ends.append(time.perf_counter())
        if len(ends) > LEAST_BATCHES and (ends[-1] - ends[0] > TRAINING_SECONDS or done >= REPEATS):
            raise _Timed

    with suppress(_Timed):
        Trainer(model, examples, device, workers, compiled=compiled).train_epoch(_never_due, after_batch)
    synchronize(device)
    return (time.perf_counter() - ends[0]) / (len(ends) - 1)


def seconds_per_image(predictor: Predictor, samples: Sequence[Sample]) -> float:
    """Time reading and predicting images, in ever longer lists until one takes long enough to tell."""
    count = 1
    while True:
        started = time.perf_counter()
        predictor.detect(samples[:count])
        seconds = time.perf_counter() - started
        if count > 1 and (2 * seconds > PREDICTING_SECONDS or count >= len(samples)):  # the first warms up
            return seconds / len(samples[:count])
        count *= 4


def _never_due(_model: Detector) -> NoReturn:
    raise AssertionError("a trial ends before its first validation")
