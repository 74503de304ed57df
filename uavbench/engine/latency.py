"""Batch-1 latency, from a decoded image in memory to boxes on the host."""

import itertools
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from uavbench.data.images import Image
from uavbench.engine.devices import environment, synchronize
from uavbench.engine.predict import Predictor, Stage, Turn
from uavbench.store.profile_records import CALM_SPREAD, ROUNDS, Latency, Timing, spread_of
from uavbench.util.progress import say

# Each phase lasts until it has both its frames and its seconds. The rounds share those of MEASURE.
WARM_UP = (5, 0.5)
MEASURE = (60, 2.0)
MAX_REPEATS = 3
PATIENCE = 30  # no repeat starts after so many times the seconds of MEASURE, for each model

Round = NDArray[np.float64]  # (frames, stages) in milliseconds


@dataclass(frozen=True)
class Entrant:
    """A predictor, and the context that it needs around each of its turns."""

    predictor: Predictor
    turn: Turn = nullcontext


def time_in_rounds(entrants: Sequence[Entrant], images: Sequence[Image]) -> list[list[Round]]:
    """Each entrant's rounds. While they differ much, all are timed again, and the calmest attempt is kept."""
    for entrant in entrants:
        with entrant.turn():
            _time_frames(entrant.predictor, _first(images, WARM_UP[0]), WARM_UP[1])
    deadline = time.perf_counter() + PATIENCE * MEASURE[1] * len(entrants)
    calmest = _attempt(entrants, images)
    for _ in range(MAX_REPEATS):
        if _widest_spread(calmest) <= CALM_SPREAD or time.perf_counter() >= deadline:
            break
        say(f"  repeated timings differ by {_widest_spread(calmest):.0%}, so they are made again")
        calmest = min(calmest, _attempt(entrants, images), key=_widest_spread)
    return calmest


def summarise(
    predictor: Predictor, rounds: Sequence[Round], description: str, sitting: str | None = None
) -> Timing:
    """The timing to store for a predictor's rounds."""
    frames = np.concatenate(rounds)
    latency = _latency(frames)
    return Timing(
        latency_ms=latency,
        fps=1000 / latency.median,
        frames=len(frames),
        images=description,
        backend=predictor.backend,
        exported_as=predictor.exported_as,
        inference=predictor.settings,
        environment=environment(predictor.device),
        rounds=[_latency(one) for one in rounds],
        sitting=sitting,
    )


def _attempt(entrants: Sequence[Entrant], images: Sequence[Image]) -> list[list[Round]]:
    count = min(ROUNDS, MEASURE[0])
    # Every turn has the same images, so that only the machine can make two rounds differ.
    shown = _first(images, MEASURE[0] // count)
    rounds: list[list[Round]] = [[] for _ in entrants]
    for number in range(count):
        for index in np.roll(range(len(entrants)), -number):
            with entrants[index].turn():
                rounds[index].append(_time_frames(entrants[index].predictor, shown, MEASURE[1] / count))
    return rounds


def _first(images: Sequence[Image], count: int) -> list[Image]:
    return list(itertools.islice(itertools.cycle(images), count))


def _widest_spread(attempt: Sequence[Sequence[Round]]) -> float:
    return max((spread_of([_latency(one) for one in rounds]) for rounds in attempt), default=0)


def _latency(frames: Round) -> Latency:
    totals = frames.sum(axis=1)
    stages = dict(zip(get_args(Stage), np.median(frames, axis=0), strict=True))
    return Latency(median=np.median(totals), p95=np.percentile(totals, 95), **stages)


def _time_frames(predictor: Predictor, images: Sequence[Image], seconds: float) -> Round:
    """Go through all the images, and again until the seconds have passed."""

    def now() -> float:
        synchronize(predictor.device)
        return time.perf_counter()

    last = 0.0

    def lap(stage: Stage) -> None:
        nonlocal last
        previous, last = last, now()
        timings[-1][stage] += last - previous

    if seconds:  # this frame is not timed: it refills the caches that the previous turn took over
        predictor(images[-1:], lambda _: None)
    timings: list[dict[Stage, float]] = []
    deadline = now() + seconds
    while not timings or now() < deadline:
        for image in images:
            timings.append(dict.fromkeys(get_args(Stage), 0.0))
            last = now()
            predictor([image], lap)
    return 1000 * np.array([list(frame.values()) for frame in timings])
