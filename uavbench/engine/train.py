"""The one training loop."""

import math
import pickle
import random
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from uavbench.data.training_set import TrainingSet
from uavbench.detector import Detector
from uavbench.engine.convolutions import fast_convolutions
from uavbench.engine.devices import DTYPES, place
from uavbench.engine.freezing import freeze
from uavbench.engine.loader import Loader
from uavbench.engine.optimise import Optimisation
from uavbench.errors import InputError
from uavbench.store.records import Epoch, Scores, require_known_format
from uavbench.util.files import atomic_write
from uavbench.util.progress import say

BATCHES_BETWEEN_READS = 50
# In fp16 a batch may overflow, and the gradient scaler then skips its step. More than this is divergence.
MAX_OVERFLOWS_IN_A_ROW = 10
MAX_OVERFLOW_SHARE = 0.25  # of an epoch's batches
FEW_OVERFLOWS = 2  # allowed even where they are more than that share
MIN_GRADIENT_SCALE = 2.0**-14
CHECKPOINT_FORMAT = 2  # format 1 was always written at the end of an epoch, and so has no "under_way"


class Diverged(Exception):
    """The loss or the weights are no longer finite."""


class _Losses:
    """An epoch's loss terms. They are read from a GPU only now and then, since that makes the host wait."""

    def __init__(self, epoch: int, device: torch.device, *, may_overflow: bool = False) -> None:
        self.epoch, self.patience = epoch, 1 if device.type == "cpu" else BATCHES_BETWEEN_READS
        self.sums: dict[str, float] = defaultdict(float)
        self.may_overflow, self.overflows, self.in_a_row = may_overflow, 0, 0
        self._unread: list[tuple[list[str], Tensor]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.read()  # after an error too, whose cause may be a NaN not yet seen

    def add(self, terms: dict[str, Tensor]) -> Tensor:
        """Note a batch's terms, and return their sum."""
        values = torch.stack([term.float() for term in terms.values()])
        self._unread.append((list(terms), values.detach()))
        if len(self._unread) >= self.patience:
            self.read()
        return values.sum()

    def read(self) -> None:
        unread, self._unread = self._unread, []
        for names, values in unread:
            terms = dict(zip(names, values.tolist(), strict=True))
            if broken := [name for name, value in terms.items() if not math.isfinite(value)]:
                self.overflows, self.in_a_row = self.overflows + 1, self.in_a_row + 1
                if not self.may_overflow or self.in_a_row > MAX_OVERFLOWS_IN_A_ROW:
                    raise Diverged(f"the {broken[0]} loss became {terms[broken[0]]} in epoch {self.epoch}")
            else:
                self.in_a_row = 0
                for name, value in terms.items():
                    self.sums[name] += value

    def means(self, batches: int) -> dict[str, float]:
        """Average over those of a whole epoch's batches that did not overflow."""
        if self.overflows:
            text = f"the loss was not finite in {self.overflows} of {batches} batches of epoch {self.epoch}"
            if self.overflows == batches or self.overflows > max(FEW_OVERFLOWS, MAX_OVERFLOW_SHARE * batches):
                raise Diverged(text)
            say(f"  {text}; their steps were skipped", "yellow")
        return {name: total / (batches - self.overflows) for name, total in self.sums.items()}


class Trainer:
    """Trains an epoch at a time. `average` holds the weights to validate and keep."""

    def __init__(
        self,
        model: Detector,
        examples: TrainingSet,
        device: torch.device,
        workers: int = 0,
        *,
        compiled: bool = False,
    ) -> None:
        self.recipe, self.seed, self.device = examples.recipe, examples.seed, device
        self.model = place(model, device)
        self._frozen_norms = freeze(self.model, self.recipe.freeze)
        self.loader = Loader(examples, device, workers)
        # A GPU would wait for the host to launch a step's thousands of kernels. A graph is one launch.
        self._uses_graphs = compiled and device.type == "cuda"
        self.optimisation = Optimisation(
            self.model, self.recipe, self.loader.batches_per_epoch, device, keeps_gradients=self._uses_graphs
        )
        self.average = self.optimisation.average
        self.history: list[Epoch] = []
        self._losses, self._started = self._new_losses(), time.perf_counter()
        self._seconds = 0.0  # spent on the epoch under way before it was resumed
        self._convolutions = nullcontext() if compiled else fast_convolutions(device)
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = True  # a run has few input shapes, so the search pays
        if compiled:
            for part in self.model.static_parts():
                part.compile(dynamic=False, mode="reduce-overhead" if self._uses_graphs else None)

    def train_epoch(
        self, validate: Callable[[Detector], Scores], on_batch: Callable[[int], None] = lambda _: None
    ) -> Epoch:
        """Train one epoch, or the rest of it after a resume. `on_batch` and `validate` may call `save`."""
        self._started, index = time.perf_counter() - self._seconds, len(self.history)
        seed_everything(self.seed, index, 1)
        self.model.train().start_epoch(index, self.recipe.epochs)
        for norm in self._frozen_norms:
            norm.eval()
        precision = self.recipe.precision
        with self._losses as losses:
            for images, targets in self.loader.epoch(index, self.batches_under_way):
                # Anew for each batch, so that a resumed run draws what an unbroken one would.
                seed_everything(self.seed, self.optimisation.batches, 2)
                if self._uses_graphs:
                    torch.compiler.cudagraph_mark_step_begin()
                autocast = torch.autocast(self.device.type, DTYPES[precision], enabled=precision != "fp32")
                with autocast, self._convolutions:
                    total = losses.add(self.model.loss(images, targets))
                self.optimisation.add(total * (len(images) if self.recipe.loss_scale == "batch" else 1))
                on_batch(self.optimisation.batches)
        self._require_finite()
        means = losses.means(self.loader.batches_per_epoch)
        if self.optimisation.scaler.get_scale() < MIN_GRADIENT_SCALE:
            raise Diverged(f"the gradients were not finite at any scale in epoch {index + 1}")

        number = index + 1
        is_due = number % self.recipe.validate_every == 0 or number == self.recipe.epochs
        scores = validate(self.average) if is_due else None
        epoch = Epoch(
            epoch=number,
            losses=means,
            lr=self.optimisation.schedule.lr(self.optimisation.batches - 1),
            seconds=round(time.perf_counter() - self._started, 3),
            val_ap=scores.ap if scores else None,
            val_ap50=scores.ap50 if scores else None,
        )
        self.history.append(epoch)
        self._losses, self._seconds = self._new_losses(), 0.0
        return epoch

    @property
    def batches_under_way(self) -> int:
        """The number of batches done of the epoch that is not yet in the history."""
        return self.optimisation.batches - len(self.history) * self.loader.batches_per_epoch

    def best_epoch(self) -> int | None:
        """Return the epoch with the best validation AP. A tie goes to the later epoch."""
        scored = [(epoch.val_ap, epoch.epoch) for epoch in self.history if epoch.val_ap is not None]
        return max(scored)[1] if scored else None

    def save(self, path: Path) -> None:
        """Write a checkpoint. Raise `Diverged` rather than replace a sound one."""
        self._losses.read()
        self._require_finite()
        seconds = time.perf_counter() - self._started if self.batches_under_way else 0.0
        state = {
            "format": CHECKPOINT_FORMAT,
            "history": [epoch.model_dump() for epoch in self.history],
            "under_way": {
                "losses": dict(self._losses.sums),
                "seconds": seconds,
                "overflows": [self._losses.overflows, self._losses.in_a_row],
            },
        }
        with atomic_write(path) as file:
            torch.save(state | self.optimisation.state_dict(), file)

    def resume(self, path: Path) -> None:
        """Continue from a checkpoint that `save` wrote."""
        try:
            with zipfile.ZipFile(path) as archive:  # torch.load does not look at the checksums
                if broken := archive.testzip():
                    raise zipfile.BadZipFile(broken)
            state = torch.load(path, map_location="cpu", weights_only=True)
            require_known_format(state["format"], CHECKPOINT_FORMAT, path)
        except (zipfile.BadZipFile, RuntimeError, EOFError, KeyError, pickle.UnpicklingError) as error:
            raise InputError(f"{path}: damaged; delete it to train this run from the start") from error
        self.optimisation.load_state_dict(state)
        self.history = [Epoch(**epoch) for epoch in state["history"]]
        under_way = state.get("under_way", {"losses": {}, "seconds": 0.0})
        self._losses, self._seconds = self._new_losses(), under_way["seconds"]
        self._losses.sums |= under_way["losses"]
        self._losses.overflows, self._losses.in_a_row = under_way.get("overflows", (0, 0))

    def _new_losses(self) -> _Losses:
        return _Losses(len(self.history) + 1, self.device, may_overflow=self.recipe.precision == "fp16")

    def _require_finite(self) -> None:
        if not self.optimisation.is_finite():
            raise Diverged(f"the weights stopped being finite in epoch {len(self.history) + 1}")


def seed_everything(*numbers: int) -> None:
    """Seed every generator that a user's model may draw from. A single number seeds torch as it is."""
    seed = numbers[0] if len(numbers) == 1 else int(np.random.SeedSequence(numbers).generate_state(1)[0])
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
