"""Building the model that a request names, with its weights and the names of its classes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from uavbench.config.catalog import FAMILIES, adapter_args, checkpoint_of, resolve_model
from uavbench.config.schema import ModelSpec
from uavbench.data.cards import Card
from uavbench.data.dataset import open_dataset
from uavbench.engine.classes import other_order
from uavbench.engine.exported import Exported
from uavbench.engine.weights import Weights
from uavbench.errors import InputError
from uavbench.experiment.grid import Run
from uavbench.models.factory import Factory
from uavbench.models.pretrained import obtain
from uavbench.models.yolo.official import official_model
from uavbench.runner.loading import LoadedModel, as_trained, final_model
from uavbench.store.records import OWN_CHECKPOINT, RunSummary
from uavbench.tools.model_request import ModelRequest
from uavbench.util.files import file_digest
from uavbench.util.progress import say

DEFAULT_CLASSES = 10


@dataclass(frozen=True)
class NamedModel:
    """A model with its weights, and what is known about it."""

    loaded: LoadedModel
    factory: Factory
    classes: list[str]
    weights: str | None  # their digest; None if untrained
    card: Card | None = None  # of the dataset that it was trained on, where that is known
    assumptions: Sequence[str] = ()  # what was taken for granted, since the weights do not say it


@contextmanager
def open_model(request: ModelRequest, dataset_classes: list[str] | None = None) -> Iterator[NamedModel]:
    """Build the model. To use it after this block, enter its factory again, which makes its code importable.

    `dataset_classes` name the classes of weights that do not name their own.
    """
    with torch.random.fork_rng(devices=[]):  # an untrained model repeats, and the caller's generator is kept
        torch.default_generator.manual_seed(0)
        named = _of_run(request, *request.run) if request.run else _of_model(request, dataset_classes)
    for assumption in named.assumptions:
        say(assumption, "yellow")
    with named.factory:
        yield named


def _of_run(request: ModelRequest, run: Run, record: RunSummary, folder: Path) -> NamedModel:
    with Factory(run.settings.model, folder) as factory:
        loaded = final_model(run, record, factory)
    loaded = replace(loaded, image_size=request.image_size or loaded.image_size)
    if not run.settings.recipe and (dataset := open_dataset(run.card)):  # as it was scored
        loaded = replace(loaded, decoding=dataset.manifest.decoding)
    classes = _class_names(request, run.card.facts.classes)
    return NamedModel(loaded, factory, classes, record.weights, run.card)


def _of_model(request: ModelRequest, dataset_classes: list[str] | None) -> NamedModel:
    if spec := request.spec:
        path = obtain(request.published_weights) if request.published_weights else request.weights
        weights = Weights.read(path) if path else None
    else:
        weights = Weights.read(Path(request.name))
        spec = _own_model(weights)
    own = weights.known.classes if weights and weights.known else None
    count = len(request.classes) if isinstance(request.classes, list) else request.classes
    if not count and (own or not checkpoint_of(spec)):
        count = len(own or dataset_classes or ()) or DEFAULT_CLASSES
    with Factory(spec) as factory:
        model = factory.build(count)
        if weights:
            weights.load_exactly(model, spec)
    digest = file_digest(weights.path) if weights else None
    if model.checkpoint and (isinstance(model, Exported) or count in (None, len(model.checkpoint.classes))):
        own = own or model.checkpoint.classes
        if not digest and (not isinstance(model, Exported) or model.header.trained):
            digest = OWN_CHECKPOINT
    loaded, assumptions = as_trained(model, weights, request.image_size), []
    offered = request.classes if isinstance(request.classes, list) else dataset_classes
    if own:
        names = _class_names(request, own)
    else:
        names = offered if offered and len(offered) == count else [str(label) for label in range(count or 0)]
        if digest and offered:
            assumptions.append(order_assumed(request.name, names))
    if weights and not (
        (weights.known and weights.known.image_size) or model.checkpoint or request.image_size
    ):
        assumptions.append(
            f"{weights.path} does not say its image size, so {loaded.image_size} is used; see --image-size"
        )
    return NamedModel(loaded, factory, names, digest, assumptions=assumptions)


def order_assumed(model: str, classes: Sequence[str]) -> str:
    """Word the note for weights that are given names which they do not have themselves."""
    return (
        f"The weights of {model} do not name their classes, so they are taken in the dataset's order: "
        + ", ".join(classes)
    )


def _class_names(request: ModelRequest, known: list[str]) -> list[str]:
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
        if name := official_model(weights.tensors):
            return resolve_model(name, {})
        other = f", or ultralytics:{weights.path}" if weights.checkpoint else ""
        raise InputError(
            f"{weights.path}: does not say which model it is for; use MODEL --weights FILE{other}"
        )
    spec = weights.trained_as.model
    args = adapter_args(spec)
    if spec.family not in FAMILIES or (args and not args.is_stock):
        name = f"{spec.family}:{args.source}" if args else spec.family
        options = "".join(f" --arg {key}={value}" for key, value in spec.args.items() if key != "source")
        raise InputError(
            f"{weights.path}: is for a model that is not built in. If you trust it, name it yourself: "
            f"{name}{options} --weights {weights.path}"
        )
    # The box loss may name a user's function. Only training needs it.
    kept = {name: value for name, value in spec.args.items() if name != "box_loss"}
    return spec.model_copy(update={"revision": FAMILIES[spec.family].revision, "args": kept})
