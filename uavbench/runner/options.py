"""How a suite is carried out. None of this is part of a run's key."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    """The options of `run` that change no result."""

    workers: int | None = None  # loader processes
    cache_gib: float | None = None  # for decoded training images
    compiled: bool = False  # train under torch.compile
    backend: str = "auto"  # for scoring
    in_process: bool = False  # do the work in the calling process, for a debugger
    tensorboard: Path | None = None  # the folder for TensorBoard's files
    at_once: int = 1  # runs that share this machine's cores and memory
