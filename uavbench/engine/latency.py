"""Batch-1 latency, from a decoded image in memory to boxes on the host."""

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np

from uavbench.data.images import Image
from uavbench.engine.devices import environment, synchronize
from uavbench.engine.predict import Predictor, Stage
from uavbench.profile_records import Latency, Timing

# Each phase lasts until it has both its frames and its seconds.
WARM_UP = (5, 0.5)
MEASURE = (30, 2.0)


def measure(predictor: Predictor, images: Sequence[Image], description: str) -> Timing:
    frames = itertools.cycle(images)
    _time_frames(predictor, frames, *WARM_UP)
    milliseconds = 1000 * np.array(_time_frames(predictor, frames, *MEASURE))
    totals = milliseconds.sum(axis=1)
    stages = dict(zip(get_args(Stage), np.median(milliseconds, axis=0), strict=True))
    latency = Latency(median=np.median(totals), p95=np.percentile(totals, 95), **stages)
    return Timing(
        latency_ms=latency,
        fps=1000 / latency.median,
        frames=len(totals),
        images=description,
        backend=predictor.backend,
        exported_as=predictor.exported_as,
        inference=predictor.settings,
        environment=environment(predictor.device),
    )


def _time_frames(
    predictor: Predictor, frames: Iterator[Image], at_least: int, seconds: float
) -> list[list[float]]:
    """Each frame's seconds in each stage."""

    def now() -> float:
        synchronize(predictor.device)
        return time.perf_counter()

    last = now()

    def lap(stage: Stage) -> None:
        nonlocal last
        previous, last = last, now()
        timings[-1][stage] += last - previous

    timings: list[dict[Stage, float]] = []
    deadline = last + seconds
    while len(timings) < at_least or now() < deadline:
        image = next(frames)
        timings.append(dict.fromkeys(get_args(Stage), 0.0))
        last = now()
        predictor([image], lap)
    return [list(frame.values()) for frame in timings]
