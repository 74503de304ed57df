"""A few training steps with the real trainer, to see that a model trains on a device."""

from collections.abc import Iterator, Sequence
from typing import NoReturn

import torch

from uavbench.config.schema import Recipe
from uavbench.data.dataset import Sample
from uavbench.data.training_set import TrainingSet
from uavbench.detector import Detector
from uavbench.engine.train import Trainer
from uavbench.store.records import Epoch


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


def _never_due(_model: Detector) -> NoReturn:
    raise AssertionError("a trial ends before its first validation")
