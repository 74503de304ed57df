"""A run's model with its weights, ready to predict."""

from dataclasses import dataclass, replace

import torch

from uavbench.config.backends import AUTO, EAGER
from uavbench.config.catalog import FAMILIES
from uavbench.config.schema import Inference, Recipe, Resize
from uavbench.config.sizes import DEFAULT_SIZE, Size
from uavbench.data.images import Decoding
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.detector import Detector
from uavbench.engine import backends
from uavbench.engine.backends.agreement import BackendError
from uavbench.engine.classes import are_same, other_order, reorder_classes, require_same_classes
from uavbench.engine.exported import Exported
from uavbench.engine.freezing import frozen_modules
from uavbench.engine.matching import outermost_modules
from uavbench.engine.predict import Predictor
from uavbench.engine.train import seed_everything
from uavbench.engine.weights import TrainedAs, Weights, share_of
from uavbench.errors import InputError
from uavbench.experiment.grid import Run
from uavbench.models.factory import Factory
from uavbench.models.pretrained import obtain
from uavbench.store.records import RunFacts, RunRecord
from uavbench.util.files import file_digest
from uavbench.util.progress import say

PASSES_WORTH_TUNING = 500  # a tuned back end takes 10 to 20 seconds to set up on a CPU


@dataclass(frozen=True)
class LoadedModel:
    """A model, and how images are to be resized for it."""

    model: Detector
    image_size: Size
    resize: Resize
    share: float | None = None  # of the parameters, that a weights file filled
    random_modules: tuple[str, ...] = ()  # those that the file did not fill
    class_order_assumed: bool = False  # the weights do not name their classes
    decoding: Decoding | None = None  # the bands and the pixel range that the weights were trained with

    def __post_init__(self) -> None:
        if isinstance(self.model, Exported) and self.image_size != (size := self.model.header.image_size):
            raise InputError(
                f"{self.model.path}: takes {size} px only, not {self.image_size}; export it at that size"
            )

    @property
    def is_exported(self) -> bool:
        return isinstance(self.model, Exported)

    def contenders(self, device: torch.device, settings: Inference) -> list[str]:
        """List what `auto` stands for on this machine, with the surest last."""
        if self.is_exported:
            return backends.runtimes_for(device)
        return [*backends.candidates(device, settings.precision), EAGER]

    def under(
        self, backend: str, settings: Inference, device: torch.device, *, one_at_a_time: bool = False
    ) -> Predictor:
        """Make a predictor under one back end."""
        size = self.image_size
        return Predictor(
            self.model, size, settings, device, self.resize, backend, one_at_a_time=one_at_a_time
        )

    def predictor(
        self, settings: Inference, device: torch.device, backend: str = AUTO, passes: int = 1
    ) -> Predictor:
        """Make a predictor for so many network passes. No stopwatch decides `auto`, so results repeat."""
        *faster, surest = self.contenders(device, settings) if backend == AUTO else [backend]
        if passes >= PASSES_WORTH_TUNING or self.is_exported:
            for name in faster:
                try:
                    return self.under(name, settings, device, one_at_a_time=passes == 1)
                except BackendError as error:
                    say(f"  {error}; trying another", "yellow")
        return self.under(surest, settings, device, one_at_a_time=passes == 1)


def as_trained(model: Detector, weights: Weights | None, image_size: Size | None) -> LoadedModel:
    """Resize as the weights were trained, as far as that is known, unless a size is given."""
    known = weights.known if weights and weights.known else model.checkpoint
    size = image_size or (known and known.image_size) or DEFAULT_SIZE
    header = model.header if isinstance(model, Exported) else known
    decoding = header.decoding if isinstance(header, TrainedAs) else None
    resize = known.resize if known else "letterbox"
    return LoadedModel(model, size, resize, 1.0 if weights else None, decoding=decoding)


def initial_model(run: Run, factory: Factory) -> LoadedModel:
    """Build the run's model as it is before any training."""
    recipe, classes = run.settings.recipe, run.card.facts.classes
    seed_everything(run.settings.seed or 0)
    model = factory.build(len(classes))
    if run.variant.published_weights:  # they may have been deleted since the run was done
        obtain(run.variant.published_weights)
    weights = Weights.read(run.variant.weights) if run.variant.weights else None
    if weights and file_digest(weights.path) != run.settings.weights:
        raise InputError(f"{weights.path}: has changed since the command started; give the command again")
    if recipe:
        _check_freeze(model, recipe, run.variant.stated)
        share, random_modules = _start_from(weights, model, classes, factory)
        if isinstance(recipe.image_size, str):
            recipe = run.recipe_for(ensure_prepared(run.card))
        return LoadedModel(model, recipe.size, recipe.resize, share, random_modules)
    loaded = as_trained(model, weights, run.settings.image_size)
    if weights:
        weights.load_exactly(model, run.settings.model, classes)
    elif model.checkpoint:
        require_same_classes("the checkpoint", model.checkpoint.classes, classes)
    else:
        return loaded
    return replace(loaded, class_order_assumed=not are_same(_trained_classes(weights, model), classes))


def _check_freeze(model: Detector, recipe: Recipe, stated: frozenset[str]) -> None:
    frozen = frozen_modules(model, recipe.freeze)
    if "optimizer.backbone_lr_factor" in stated and any(name.split(".")[-1] == "backbone" for name in frozen):
        raise InputError("optimizer.backbone_lr_factor has no effect on a frozen backbone; remove one")


def frozen_at_random(run: Run, start: LoadedModel) -> list[str]:
    """List the modules that start at random and that `freeze` then keeps so."""
    assert run.settings.recipe is not None
    frozen = list(frozen_modules(start.model, run.settings.recipe.freeze))
    if run.variant.pretrained_backbone:
        at_random = [name for name in frozen if "backbone" not in name.split(".")]
    elif run.variant.origin:
        at_random = list(start.random_modules)
    else:  # a user's factory may have loaded weights by itself
        at_random = frozen if run.settings.model.family in FAMILIES else []
    parameters = [
        name
        for name, _ in start.model.named_parameters()
        if _is_inside(name, frozen) and _is_inside(name, at_random)
    ]
    return list(outermost_modules(start.model, parameters)) if parameters else []


def _is_inside(name: str, modules: list[str]) -> bool:
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


def _trained_classes(weights: Weights | None, model: Detector) -> list[str]:
    known = weights.known if weights else model.checkpoint
    return known.classes if known else []


def _start_from(
    weights: Weights | None, model: Detector, classes: list[str], factory: Factory
) -> tuple[float | None, tuple[str, ...]]:
    """Load what fine-tuning starts from. Returns a file's share, and the modules that start at random."""
    if not weights and not model.checkpoint:
        return None, ()
    tensors = weights.matching(model) if weights else model.state_dict()
    if order := other_order(_trained_classes(weights, model), classes):
        tensors = reorder_classes(tensors, order, model, factory.build(len(classes) + 1))
    model.load_state_dict(tensors, strict=False)
    unfilled = set(model.checkpoint.unfilled if model.checkpoint else model.state_dict())
    if weights:
        return share_of(model, tensors), outermost_modules(model, unfilled - tensors.keys())
    return None, outermost_modules(model, unfilled)


def final_model(run: Run, record: RunFacts, factory: Factory) -> LoadedModel:
    """Build a finished run's model with its trained weights."""
    model = factory.build(len(run.card.facts.classes))
    weights = Weights.read(run.weights_file(record))
    weights.load_exactly(model, run.settings.model)
    return replace(as_trained(model, weights, record.image_size), resize=record.resize)


def note_new_sources(run: Run, record: RunRecord, factory: Factory) -> None:
    """Store the user's files that the model has imported since the record was last saved."""
    if (sources := factory.sources(record.sources)) != record.sources:
        record.sources = sources
        run.store.save_record(record)
