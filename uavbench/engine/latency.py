"""Batch-1 latency, from a decoded image in memory to boxes on the host."""

import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np

from uavbench.data.images import Image
from uavbench.engine.devices import environment, synchronize
from uavbench.engine.predict import Predictor
from uavbench.records import Latency, Timing

BACKEND = "eager"
# Each phase lasts until it has both its frames and its seconds.
WARM_UP = (5, 0.5)
MEASURE = (30, 2.0)

Stages = tuple[float, float, float]


def measure(predictor: Predictor, images: Sequence[Image], description: str) -> Timing:
    frames = itertools.cycle(images)
    _time_frames(predictor, frames, *WARM_UP)
    milliseconds = 1000 * np.array(_time_frames(predictor, frames, *MEASURE))
    totals = milliseconds.sum(axis=1)
    preprocess, network, postprocess = np.median(milliseconds, axis=0)
    latency = Latency(
        median=np.median(totals),
        p95=np.percentile(totals, 95),
        preprocess=preprocess,
        network=network,
        postprocess=postprocess,
    )
    return Timing(
        latency_ms=latency,
        fps=1000 / latency.median,
        frames=len(totals),
        images=description,
        backend=BACKEND,
        inference=predictor.settings,
        environment=environment(predictor.device),
    )


def _time_frames(
    predictor: Predictor, frames: Iterator[Image], at_least: int, seconds: float
) -> list[Stages]:
    def now() -> float:
        synchronize(predictor.device)
        return time.perf_counter()

    timings: list[Stages] = []
    deadline = now() + seconds
    while len(timings) < at_least or now() < deadline:
        image = next(frames)
        started = now()
        batch, placements = predictor.preprocess([image])
        prepared = now()
        raw = predictor.network(batch)
        inferred = now()
        predictor.postprocess(raw, placements)
        timings.append((prepared - started, inferred - prepared, now() - inferred))
    return timings
