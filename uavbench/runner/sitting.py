"""Count several models and time them side by side, in this process."""

import gc
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

import torch

from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.engine.backends.agreement import BackendError
from uavbench.engine.count import count
from uavbench.engine.latency import Entrant, Round, summarise, time_in_rounds
from uavbench.errors import raise_faults
from uavbench.models.factory import Factory
from uavbench.runner.frames import Frames
from uavbench.runner.isolation import working_on
from uavbench.runner.loading import LoadedModel
from uavbench.store.profile_records import ModelCounts, ProfileRecord, Timing
from uavbench.util.progress import say

MAX_LOADED = 16  # networks in memory at once; a model has one for each back end
VISITS = 2  # to each group, when there are several, so that a drift between the groups shows as spread


@dataclass
class Subject:
    """A model to profile, and what has been measured of it so far."""

    key: str
    factory: Factory
    load: Callable[[], LoadedModel]  # called inside the factory
    weights: str | None
    backends: Sequence[str]  # none if it is only counted
    counts: ModelCounts
    image_size: Size
    inference: Inference | None = None  # in place of the sitting's
    rounds: dict[str, list[Round]] = field(default_factory=dict)
    timings: dict[str, Timing] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)

    @classmethod
    def counted(
        cls,
        key: str,
        factory: Factory,
        load: Callable[[], LoadedModel],
        weights: str | None,
        backends: Sequence[str],
    ) -> "Subject":
        """Load the model once, to count it."""
        with _turn_of(key, factory):
            loaded = load()
            counts = count(loaded.model, loaded.image_size)
        return cls(key, factory, load, weights, backends, counts, loaded.image_size)

    def records(self) -> list[ProfileRecord]:
        """Return a record for each back end that was timed, or else one with the counts alone."""
        sources = self.factory.sources()
        timings = [self.timings[name] for name in self.backends if name in self.timings]
        return [
            ProfileRecord(
                measured=datetime.now(UTC),
                image_size=self.image_size,
                weights=self.weights,
                sources=sources,
                counts=self.counts,
                timing=timing,
                refused=self.refused,
            )
            for timing in timings or (None,)
        ]


def time_together(
    subjects: Sequence[Subject], inference: Inference, device: torch.device, frames: Frames
) -> None:
    """Give each subject its timings, all from one sitting. The caller keeps other work off the device."""
    sitting = uuid.uuid4().hex[:12]
    # By back end, since a column has one.
    pairs = sorted(((s, backend) for s in subjects for backend in s.backends), key=lambda pair: pair[1])
    groups = [pairs[start : start + MAX_LOADED] for start in range(0, len(pairs), MAX_LOADED)]
    # Past its limit, which is meant for one model, torch.compile would go back to eager without a word.
    with torch._dynamo.config.patch(recompile_limit=MAX_LOADED * torch._dynamo.config.recompile_limit):
        for _ in range(min(VISITS, len(groups))):
            for group in groups:
                _visit(group, inference, device, frames, sitting)
                if len(groups) > 1:
                    gc.collect()  # networks hold cycles, and the next group needs their memory


def _visit(
    group: Sequence[tuple[Subject, str]],
    inference: Inference,
    device: torch.device,
    frames: Frames,
    sitting: str,
) -> None:
    ready = [
        (subject, entrant)
        for subject, backend in group
        if backend not in subject.refused and (entrant := _entrant(subject, backend, inference, device))
    ]
    timed = time_in_rounds([entrant for _, entrant in ready], frames.images)
    for (subject, entrant), new in zip(ready, timed, strict=True):
        backend = entrant.predictor.backend
        rounds = subject.rounds.setdefault(backend, [])
        rounds += new
        subject.timings[backend] = summarise(entrant.predictor, rounds, frames.description, sitting)


def _entrant(subject: Subject, backend: str, inference: Inference, device: torch.device) -> Entrant | None:
    """None if the back end cannot run the model. It is an error if none of the subject's can."""
    with _turn_of(subject.key, subject.factory):
        try:
            predictor = subject.load().under(
                backend, subject.inference or inference, device, one_at_a_time=True
            )
        except BackendError as error:
            subject.refused[backend] = str(error)
            if len(subject.refused) == len(subject.backends):
                raise_faults(list(subject.refused.values()))
            say(f"  {error}", "yellow")
            return None
    return Entrant(predictor, lambda: _turn_of(subject.key, subject.factory))


@contextmanager
def _turn_of(key: str, factory: Factory) -> Iterator[None]:
    threads = torch.get_num_threads()
    with working_on(key), factory:
        yield
    if torch.get_num_threads() != threads:  # a user's code must not set them for the other models
        torch.set_num_threads(threads)
