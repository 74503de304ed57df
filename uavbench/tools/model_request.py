"""A model as users name it. This imports no torch, so that a mistake is named at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from uavbench.config.catalog import FAMILIES, checkpoint_of, resolve_model
from uavbench.config.pretrained import PICKLE_SUFFIXES, published_weights
from uavbench.config.schema import Inference, ModelSpec
from uavbench.config.sizes import InputSize, Size
from uavbench.config.suite import names_a_suite
from uavbench.data.cards import load_card
from uavbench.errors import InputError, unknown
from uavbench.experiment.grid import Run
from uavbench.experiment.opening import open_grid
from uavbench.experiment.snapshot import Snapshot
from uavbench.store.records import RunSummary
from uavbench.util.yamlfile import checking_option, parse_assignments

MAX_CLASSES = 10_000
UNTRAINED = "{} has no trained weights. Give --weights FILE, or name a finished run as SUITE:VARIANT"


def inference_settings(**options: object) -> Inference:
    """Check the options that say how a network's output becomes boxes."""
    with checking_option("option"):
        return Inference.from_user(options)


@dataclass(frozen=True)
class ModelRequest:
    """A model's name, a weights file, an ONNX file of ours or SUITE:VARIANT, with its options."""

    name: str
    results: Path
    args: dict[str, Any] = field(default_factory=dict)
    weights: Path | None = None
    classes: int | list[str] | None = None  # their number or their names
    image_size: Size | None = None
    seed: int | None = None

    @classmethod
    def of(
        cls,
        name: str,
        results: Path,
        args: Mapping[str, Any] | Sequence[str] | None,
        weights: Path | None,
        classes: int | str | Path | list[str] | None,
        image_size: int | str | None,
        seed: int | None = None,
    ) -> Self:
        """Read the options as users write them."""
        with checking_option("--image-size"):
            size = None if image_size is None else TypeAdapter(InputSize).validate_python(image_size)
        if not isinstance(args, Mapping):
            args = parse_assignments("--arg", args or ())
        if isinstance(classes, str | Path):
            text = str(classes)
            classes = int(text) if text.removeprefix("-").isdecimal() else load_card(text).facts.classes
        if isinstance(classes, int) and not 1 <= classes <= MAX_CLASSES:
            raise InputError(
                f"--classes {classes}: expected a number from 1 to {MAX_CLASSES:,}, or a dataset"
            )
        request = cls(name, results, dict(args), weights, classes, size, seed)
        if seed is not None and not request.run:
            raise InputError("--seed has no effect unless the model is SUITE:VARIANT")
        return request

    def __post_init__(self) -> None:
        if not self.spec and (self.args or self.weights):
            raise InputError(f"{self.name} has its own arguments and weights; leave out --arg and --weights")

    def require_weights(self) -> None:
        """Refuse a model that plainly has no trained weights. A user's function may load some itself."""
        path = (
            Path(self.name) if self.is_weights_file or self.name.lower().endswith(".onnx") else self.weights
        )
        if path and not self.published_weights and not path.expanduser().exists():
            raise InputError(f"{path}: no such weights file")
        if not path and self.spec and self.spec.family in FAMILIES and not checkpoint_of(self.spec):
            raise InputError(UNTRAINED.format(self.name))

    @property
    def is_weights_file(self) -> bool:
        """Whether the name is that of a weights file, and not of a model such as ultralytics:best.pt."""
        is_file = self.name.lower().endswith((".safetensors", *PICKLE_SUFFIXES))
        return is_file and self.name.partition(":")[0] not in FAMILIES

    @property
    def published_weights(self) -> str | None:
        """The full name of the weights, if `--weights` names published ones."""
        return published_weights(self.weights.as_posix(), self.spec) if self.weights and self.spec else None

    @cached_property
    def spec(self) -> ModelSpec | None:
        """The model with its arguments, or None for a run or a weights file, which bring their own."""
        if self.run or self.is_weights_file:
            return None
        with checking_option("--arg"):
            return resolve_model(self.name, self.args)

    @cached_property
    def run(self) -> tuple[Run, RunSummary, Path] | None:
        """For SUITE:VARIANT, the first seed that has finished, its record and the suite's folder."""
        suite, _, variant = self.name.rpartition(":")
        if not names_a_suite(suite):
            return None
        grid = open_grid(suite, self.results, seeds=[] if self.seed is None else [self.seed])
        if variant not in grid.suite.variants:
            raise InputError(f"{suite}: {unknown('variant', variant, grid.suite.variants)}")
        runs = [run for dataset in grid.cards for run in grid.cells.get((variant, dataset), [])]
        snapshot, finished = Snapshot(grid, runs), dict[str, tuple[Run, RunSummary]]()
        for run in runs:
            record = snapshot.state(run).record
            if record and run.has_weights(record):
                finished.setdefault(run.card.name, (run, record))
        if not finished:
            raise InputError(
                f"{self.name}: the folder {self.results} has no finished, current run of it with weights on "
                f"this machine. See `uavbench status {suite}`, or give --results"
            )
        if len(finished) > 1:
            choices = "".join(
                f"\n  {name}: {run.weights_file(record)}" for name, (run, record) in finished.items()
            )
            raise InputError(f"{self.name} was trained on several datasets; name its weights:{choices}")
        ((run, record),) = finished.values()
        return run, record, grid.suite.folder
