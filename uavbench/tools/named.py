"""A model as the command line names it, for `profile`, `export`, `predict` and `explain`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from uavbench.config.catalog import FAMILIES, adapter_args, checkpoint_of, resolve_model
from uavbench.config.schema import ModelSpec
from uavbench.config.sizes import Size
from uavbench.config.suite import names_a_suite
from uavbench.data.cards import Card
from uavbench.data.dataset import open_dataset
from uavbench.engine.classes import other_order
from uavbench.engine.exported import Exported
from uavbench.engine.weights import Weights
from uavbench.errors import InputError, unknown
from uavbench.experiment.grid import Run
from uavbench.experiment.opening import open_grid
from uavbench.experiment.snapshot import Snapshot
from uavbench.experiment.stored_weights import has_weights, weights_file
from uavbench.models.factory import Factory
from uavbench.runner.loading import Loaded, as_trained, final_model
from uavbench.store.records import OWN_CHECKPOINT, RunSummary
from uavbench.util.files import file_digest
from uavbench.util.progress import say
from uavbench.util.yamlfile import blaming

DEFAULT_CLASSES = 10


@dataclass(frozen=True)
class Request:
    """`name` is a model, a weights file or ONNX file of ours, or SUITE:VARIANT."""

    name: str
    results: Path
    args: dict[str, Any] = field(default_factory=dict)
    weights: Path | None = None
    classes: int | list[str] | None = None  # their number or their names
    image_size: Size | None = None
    usual_classes: list[str] | None = None  # for weights that do not say what theirs are
    seed: int | None = None

    @property
    def is_run(self) -> bool:
        return names_a_suite(self.name.rpartition(":")[0])

    @property
    def is_stored(self) -> bool:
        """Whether the name brings its own arguments and weights."""
        return self.is_run or self.name.lower().endswith(".safetensors")


@dataclass(frozen=True)
class Named:
    loaded: Loaded
    factory: Factory
    classes: list[str]
    weights: str | None  # their digest; None if untrained
    card: Card | None = None  # of the dataset that it was trained on, where that is known
    assumptions: Sequence[str] = ()  # what was taken for granted, since the weights do not say it

    def require_trained(self, name: str) -> None:
        if not self.weights:
            raise InputError(
                f"{name} has no trained weights. Give --weights FILE, or name a finished run as SUITE:VARIANT"
            )

    def say_assumptions(self) -> None:
        """Tell the user what the result depends on, but could not be checked."""
        for assumption in self.assumptions:
            say(assumption, "yellow")


def load_model(request: Request) -> Named:
    """Build the model and load its weights. Use it only inside `with named.factory:`."""
    if request.is_stored and (request.args or request.weights):
        raise InputError(f"{request.name} has its own arguments and weights; leave out --arg and --weights")
    return _of_run(request) if request.is_run else _of_model(request)


@contextmanager
def open_model(request: Request) -> Iterator[Named]:
    """Load a model for a command that has no other, and keep its code importable."""
    named = load_model(request)
    with named.factory:
        yield named


def _of_run(request: Request) -> Named:
    suite, _, variant = request.name.rpartition(":")
    grid = open_grid(suite, request.results, seeds=[] if request.seed is None else [request.seed])
    if variant not in grid.suite.variants:
        raise InputError(f"{suite}: {unknown('variant', variant, grid.suite.variants)}")
    finished: dict[str, tuple[Run, RunSummary]] = {}
    runs = [run for dataset in grid.cards for run in grid.cells.get((variant, dataset), [])]
    snapshot = Snapshot(grid, runs)
    for run in runs:
        record = snapshot.state(run).record
        if record and has_weights(run, record):
            finished.setdefault(run.card.name, (run, record))  # the first seed
    if not finished:
        raise InputError(
            f"{request.name}: {request.results} has no finished, current run of it whose weights are on this "
            f"machine. See `uavbench status {suite}`, or give --results"
        )
    if len(finished) > 1:
        choices = [f"\n  {name}: {weights_file(*pair)}" for name, pair in finished.items()]
        raise InputError(
            f"{request.name} was trained on several datasets; name its weights:{''.join(choices)}"
        )
    ((run, record),) = finished.values()
    with Factory(run.settings.model, grid.suite.folder) as factory:
        loaded = final_model(run, record, factory)
    loaded = replace(loaded, image_size=request.image_size or loaded.image_size)
    if not run.settings.recipe and (dataset := open_dataset(run.card)):  # as it was scored
        loaded = replace(loaded, decoding=dataset.manifest.decoding)
    return Named(loaded, factory, _class_names(request, run.card.facts.classes), record.weights, run.card)


def _of_model(request: Request) -> Named:
    path = Path(request.name) if request.is_stored else request.weights
    weights = Weights.read(path) if path else None
    with blaming("--arg"):
        spec = (
            _own_model(weights)
            if weights and request.is_stored
            else resolve_model(request.name, request.args)
        )
    own = weights.trained_as.classes if weights and weights.trained_as else None
    count = len(request.classes) if isinstance(request.classes, list) else request.classes
    if not count and (own or not checkpoint_of(spec)):
        count = len(own or request.usual_classes or ()) or DEFAULT_CLASSES
    with Factory(spec) as factory:
        torch.manual_seed(0)
        model = factory.build(count)
        if weights:
            weights.load_exactly(model, spec)
    digest = file_digest(weights.path) if weights else None
    if model.checkpoint and (isinstance(model, Exported) or count in (None, len(model.checkpoint.classes))):
        own = own or model.checkpoint.classes
        if not digest and (not isinstance(model, Exported) or model.header.trained):
            digest = OWN_CHECKPOINT
    loaded, assumptions = as_trained(model, weights, request.image_size), []
    if own:
        names = _class_names(request, own)
    elif isinstance(request.classes, list):
        names = request.classes
    elif request.usual_classes and len(request.usual_classes) == count:
        names = request.usual_classes
    else:
        names = _class_names(request, [str(label) for label in range(count or 0)])
    wanted = request.usual_classes or request.classes
    if digest and isinstance(wanted, list) and not own:
        assumptions.append(order_assumed(request.name, names))
    if weights and not (weights.trained_as or model.checkpoint or request.image_size):
        assumptions.append(
            f"{weights.path} does not say its image size, so {loaded.image_size} is used; see --image-size"
        )
    return Named(loaded, factory, names, digest, assumptions=assumptions)


def order_assumed(model: str, classes: Sequence[str]) -> str:
    """What to tell the user when weights are given names that they do not have themselves."""
    return (
        f"The weights of {model} do not name their classes, so they are taken in the dataset's order: "
        + ", ".join(classes)
    )


def _class_names(request: Request, known: list[str]) -> list[str]:
    given = request.classes
    if given and (len(given) if isinstance(given, list) else given) != len(known):
        raise InputError(f"--classes: {request.name} has {len(known)} classes")
    if not isinstance(given, list):
        return known
    if other_order(known, given):
        raise InputError(
            f"--classes: {request.name} learnt these classes in another order, {known}; leave out --classes"
        )
    return given


def _own_model(weights: Weights) -> ModelSpec:
    """The model that a file's header names. Opening a file must never run code that the file chose."""
    if not weights.trained_as:
        raise InputError(f"{weights.path}: does not say which model it is for; use MODEL --weights FILE")
    spec = weights.trained_as.model
    args = adapter_args(spec)
    if spec.family not in FAMILIES or (args and not args.is_stock):
        name = f"{spec.family}:{args.source}" if args else spec.family
        options = "".join(f" --arg {key}={value}" for key, value in spec.args.items() if key != "source")
        raise InputError(
            f"{weights.path}: is for a model that is not built in. If you trust it, name it yourself: "
            f"{name}{options} --weights {weights.path}"
        )
    return spec.model_copy(update={"revision": FAMILIES[spec.family].revision})
