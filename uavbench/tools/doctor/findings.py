"""What the doctor finds, as plain data."""

from dataclasses import dataclass, field
from typing import Literal

from uavbench.config.schema import Precision

# "skipped" is what this machine does not offer, and "unfinished" is what ran out of time.
Status = Literal["ok", "warning", "failed", "skipped", "unfinished"]


@dataclass(frozen=True)
class Check:
    """One thing to try."""

    kind: Literal["libraries", "device", "train", "predict"]
    model: str | None = None
    precision: Precision | None = None
    backend: str | None = None

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.kind, self.model, self.precision, self.backend)))


@dataclass(frozen=True)
class Figures:
    """The speed and the memory of a check that passed."""

    image_size: int
    batch_size: int
    images_per_second: float  # in prediction the batch size is 1, so this is FPS
    peak_memory_mib: int
    loss_difference: float | None = None  # the largest among the steps, as a share of the CPU's loss in fp32


@dataclass(frozen=True)
class Finding:
    """How a check went."""

    check: Check
    status: Status
    figures: Figures | None = None
    message: str = ""
    remedy: str = ""
    log: str = ""
    seconds: float = 0


@dataclass
class Diagnosis:
    """All that the doctor has to say."""

    system: dict[str, str]
    libraries: dict[str, str]
    findings: list[Finding] = field(default_factory=list)
    seconds: float = 0

    def with_status(self, status: Status) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == status]
