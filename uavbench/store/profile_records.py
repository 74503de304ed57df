"""What is stored about a model's cost and speed. A later release must open every such file."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from pydantic import JsonValue, field_validator

from uavbench.config.schema import ExportPrecision, Inference
from uavbench.config.sizes import StoredSize
from uavbench.store.records import Environment, StoredPart, StoredResult

ROUNDS = 6  # with fewer, the rounds of two equal networks would too often lie apart by chance
CALM_SPREAD = 0.1  # rounds that differ by more show a busy machine
# Two copies of one network can differ steadily, as their weights lie in other places in memory.
SMALLEST_DIFFERENCE = 0.03
# As PyTorch, CUDA's libraries, ONNX Runtime, OpenVINO and Python word it.
_LACK_OF_MEMORY = re.compile(
    r"out ?of ?memory|(can't|cannot|failed to|unable to) allocate|alloc(ation)?_failed|bad.alloc|MemoryError",
    re.IGNORECASE,
)


def is_lack_of_memory(message: str) -> bool:
    """Whether an error's message says that memory ran out."""
    return bool(_LACK_OF_MEMORY.search(message))


class ModelCounts(StoredPart):
    """A model's parameters and GFLOPs."""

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


def spread_of(rounds: Sequence[Latency]) -> float:
    """The slowest round's median less the fastest one's, as a share of the middle one's."""
    medians = [one.median for one in rounds]
    return (max(medians) - min(medians)) / statistics.median(medians)


class Timing(StoredPart):
    """A model's speed, and the conditions that it was measured under."""

    latency_ms: Latency
    fps: float
    frames: int
    images: str  # what was timed: a split, a folder or synthetic frames
    backend: str
    exported_as: ExportPrecision | None = None  # for an exported file that is not float32
    inference: Inference
    environment: Environment
    rounds: list[Latency] = []
    sitting: str | None = None  # the same for models that took turns with each other

    @property
    def spread(self) -> float | None:
        """How much the rounds differ, or None if they were not stored."""
        return spread_of(self.rounds) if self.rounds else None

    def is_under(self, wanted: Inference) -> bool:
        """Whether it was timed with these settings. Where the cap follows the data, any cap will do."""
        free = {"max_det", "max_det_grows"} if wanted.max_det_grows else set()
        return self.inference.model_dump(exclude=free) == wanted.model_dump(exclude=free)

    def conditions(self) -> dict[str, JsonValue]:
        """What must be equal for two timings to stand in one column."""
        lowered: dict[str, JsonValue] = {"precision": self.exported_as} if self.exported_as else {}
        return {"backend": self.backend, **self.inference.changed(), **lowered, **self.environment.machine()}

    @property
    def precision(self) -> str:
        return self.exported_as or self.inference.precision


class ProfileRecord(StoredResult):
    """A model's counts, with its timing under one back end if it was timed."""

    measured: datetime
    image_size: StoredSize
    weights: str | None  # None: untrained
    sources: dict[str, str] = {}
    counts: ModelCounts
    timing: Timing | None = None
    refused: dict[str, str] = {}  # the back ends that were tried with it and cannot run the model, and why

    @field_validator("refused")
    @classmethod
    def _only_lasting_reasons(cls, refused: dict[str, str]) -> dict[str, str]:
        """Another program may have held the memory, so that back end is to be tried again."""
        return {name: reason for name, reason in refused.items() if not is_lack_of_memory(reason)}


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


def under_one_backend(found: Sequence[Sequence[Profiled]]) -> list[Profiled]:
    """Of each model's profiles, that under the back end which is fastest for all of them together."""
    speeds: dict[str, dict[int, float]] = {}
    for row, items in enumerate(found):
        for timing in (item.record.timing for item in items if item.record.timing):
            speeds.setdefault(timing.backend, {})[row] = timing.fps
    common = fastest({name: rows for name, rows in speeds.items() if len(rows) == len(found)})
    chosen = []
    for items in found:
        # With none in common, as for a file beside a model that cannot be exported, each has its own table.
        item = next((i for i in items if i.record.timing and i.record.timing.backend == common), items[-1])
        others = [other.record.timing for other in items if other is not item and other.record.timing]
        chosen.append(replace(item, others=tuple(others)))
    return chosen
