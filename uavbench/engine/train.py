"""The one training loop."""

import math
import pickle
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from uavbench.data.training_set import TrainingSet
from uavbench.detector import Detector
from uavbench.engine.devices import DTYPES, place
from uavbench.engine.loader import Loader
from uavbench.engine.optimise import Optimisation
from uavbench.errors import InputError
from uavbench.files import atomic_write
from uavbench.records import FORMAT, Epoch, Scores


class Diverged(Exception):
    """The loss or the weights are no longer finite."""


class Trainer:
    """Trains an epoch at a time. `average` holds the weights to validate and keep."""

    def __init__(
        self, model: Detector, examples: TrainingSet, device: torch.device, workers: int = 0
    ) -> None:
        self.recipe, self.seed, self.device = examples.recipe, examples.seed, device
        self.model = place(model, device)
        self.loader = Loader(examples, device, workers)
        self.optimisation = Optimisation(self.model, self.recipe, self.loader.batches_per_epoch, device)
        self.average = self.optimisation.average
        self.history: list[Epoch] = []

    def train_epoch(
        self, validate: Callable[[Detector], Scores], on_batch: Callable[[int], None] = lambda _: None
    ) -> Epoch:
        started, index = time.perf_counter(), len(self.history)
        # Seeded anew each epoch, so that a resumed run draws what an unbroken one would.
        torch.manual_seed(int(np.random.SeedSequence((self.seed, index)).generate_state(1)[0]))
        self.model.train().start_epoch(index, self.recipe.epochs)
        precision = self.recipe.precision
        sums: dict[str, float] = defaultdict(float)
        for images, targets in self.loader.epoch(index):
            with torch.autocast(self.device.type, DTYPES[precision], enabled=precision != "fp32"):
                terms = self.model.loss(images, targets)
            values = torch.stack([term.float() for term in terms.values()])
            for name, value in zip(terms, values.tolist(), strict=True):
                if not math.isfinite(value):
                    raise Diverged(f"the {name} loss became {value} in epoch {index + 1}")
                sums[name] += value
            self.optimisation.add(values.sum() * (len(images) if self.recipe.loss_scale == "batch" else 1))
            on_batch(self.optimisation.batches)
        if not self.optimisation.is_finite():
            raise Diverged(f"the weights stopped being finite in epoch {index + 1}")

        number = index + 1
        is_due = number % self.recipe.validate_every == 0 or number == self.recipe.epochs
        scores = validate(self.average) if is_due else None
        epoch = Epoch(
            epoch=number,
            losses={name: total / self.loader.batches_per_epoch for name, total in sums.items()},
            lr=self.optimisation.schedule.lr(self.optimisation.batches - 1),
            seconds=round(time.perf_counter() - started, 3),
            val_ap=scores.ap if scores else None,
            val_ap50=scores.ap50 if scores else None,
        )
        self.history.append(epoch)
        return epoch

    def best_epoch(self) -> int | None:
        """By validation AP. A tie goes to the later epoch."""
        scored = [(epoch.val_ap, epoch.epoch) for epoch in self.history if epoch.val_ap is not None]
        return max(scored)[1] if scored else None

    def save(self, path: Path) -> None:
        history = [epoch.model_dump() for epoch in self.history]
        with atomic_write(path) as file:
            torch.save({"format": FORMAT, "history": history, **self.optimisation.state_dict()}, file)

    def resume(self, path: Path) -> None:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise InputError(f"{path}: damaged; delete it to train this run from the start") from error
        if state["format"] > FORMAT:
            raise InputError(f"{path}: written by a newer uavbench (format {state['format']}); upgrade")
        self.optimisation.load_state_dict(state)
        self.history = [Epoch(**epoch) for epoch in state["history"]]
