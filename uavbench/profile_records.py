"""What is stored about a model's cost and speed. A later release must open every such file."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import JsonValue

from uavbench.records import Environment, Stored, StoredPart
from uavbench.schema import ExportPrecision, Inference


class Counts(StoredPart):
    params: int
    params_fused: int
    gflops: float
    gflops_conv_linear: float
    gflops_by_operator: dict[str, float]
    gflops_by_module: dict[str, float]
    uncounted_operators: dict[str, int]  # those that may do real arithmetic but have no rule


class Latency(StoredPart):
    """Milliseconds for one image. The three stages are medians too."""

    median: float
    p95: float
    preprocess: float
    network: float
    postprocess: float


class Timing(StoredPart):
    latency_ms: Latency
    fps: float
    frames: int
    images: str  # what was timed: a split, a folder or synthetic frames
    backend: str
    exported_as: ExportPrecision | None = None  # for an exported file that is not float32
    inference: Inference
    environment: Environment

    def conditions(self) -> dict[str, JsonValue]:
        """What must be equal for two timings to stand in one column."""
        lowered: dict[str, JsonValue] = {"precision": self.exported_as} if self.exported_as else {}
        return {"backend": self.backend, **self.inference.changed(), **lowered, **self.environment.machine()}

    @property
    def precision(self) -> str:
        return self.exported_as or self.inference.precision


class ProfileRecord(Stored):
    measured: datetime
    image_size: int
    weights: str | None  # None: untrained
    sources: dict[str, str] = {}
    counts: Counts
    timing: Timing | None = None
    refused: dict[str, str] = {}  # the back ends that were tried with it and cannot run the model, and why


def fastest(speeds: Mapping[str, Mapping[Any, float]]) -> str | None:
    """Among back ends with an FPS for the same rows: that of the highest geometric mean."""
    return max(speeds, key=lambda name: statistics.geometric_mean(speeds[name].values()), default=None)


@dataclass(frozen=True)
class Profiled:
    """A profile with the names that `profile` shows it under."""

    model: str
    classes: int
    record: ProfileRecord
    dataset: str | None = None
    seed: int | None = None
    others: tuple[Timing, ...] = ()  # under the back ends that `auto` passed over
