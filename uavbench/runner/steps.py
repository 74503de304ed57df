"""A run's weights: trained here, or taken as given."""

import statistics
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import torch

from uavbench.data.dataset import Dataset
from uavbench.data.training_set import TrainingSet
from uavbench.detector import Detector
from uavbench.engine.devices import environment
from uavbench.engine.predict import Predictor
from uavbench.engine.train import Diverged, Trainer
from uavbench.engine.weights import TrainedAs, Weights, require_same_classes, save_weights
from uavbench.errors import InputError
from uavbench.files import file_digest, relative_name
from uavbench.grid import Run
from uavbench.models.factory import Factory
from uavbench.progress import bar, duration, say
from uavbench.records import Epoch, RunRecord, Scores
from uavbench.schema import DEFAULT_IMAGE_SIZE, Inference, Resize, Split
from uavbench.scoring.runs import headline_scores
from uavbench.scoring.truth import truth_of

TRAINING_SPLITS: tuple[Split, ...] = ("train", "val")
# Fixed, so that the suite's evaluation settings play no part in which weights a run keeps.
VALIDATION = Inference()
CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Loaded:
    """A model, and how images are to be resized for it."""

    model: Detector
    image_size: int
    resize: Resize
    share: float | None = None  # of the parameters, that a weights file filled

    def predictor(self, settings: Inference, device: torch.device) -> Predictor:
        return Predictor(self.model, self.image_size, settings, device, self.resize)


def as_trained(model: Detector, weights: Weights | None, image_size: int | None) -> Loaded:
    """Resize as the weights were trained, as far as that is known, unless a size is given."""
    known = weights.trained_as if weights and weights.trained_as else model.checkpoint
    size = image_size or (known and known.image_size) or DEFAULT_IMAGE_SIZE
    return Loaded(model, size, known.resize if known else "letterbox", 1.0 if weights else None)


def initial_model(run: Run, factory: Factory) -> Loaded:
    """The model before any training."""
    recipe, classes = run.settings.recipe, run.card.facts.classes
    torch.manual_seed(run.settings.seed or 0)
    model = factory.build(len(classes))
    weights = Weights.read(run.variant.weights) if run.variant.weights else None
    if weights and file_digest(weights.path) != run.settings.weights:
        raise InputError(f"{weights.path}: has changed since the command started; give the command again")
    if recipe:
        return Loaded(
            model, recipe.image_size, recipe.resize, weights.load_matching(model) if weights else None
        )
    if weights:
        weights.load_exactly(model, run.settings.model, classes)
    elif model.checkpoint:
        require_same_classes("the checkpoint", model.checkpoint.classes, classes)
    return as_trained(model, weights, run.settings.image_size)


def weights_file(run: Run, record: RunRecord) -> Path:
    """Where a finished run's weights should be."""
    return (
        run.store.best_weights(record)
        if run.settings.recipe or not run.variant.weights
        else run.variant.weights
    )


def has_weights(run: Run, record: RunRecord | None) -> bool:
    if record is None or record.state != "done":
        return False
    path = weights_file(run, record)
    return path.is_file() and file_digest(path) == record.weights


def final_model(run: Run, record: RunRecord, factory: Factory) -> Loaded:
    model = factory.build(len(run.card.facts.classes))
    Weights.read(weights_file(run, record)).load_exactly(model, run.settings.model)
    return Loaded(model, record.image_size, record.resize)


def new_record(run: Run, dataset: Dataset, suite_folder: Path, device: torch.device) -> RunRecord:
    now = datetime.now(UTC).replace(microsecond=0)
    return RunRecord(
        settings=run.settings,
        state="training",
        started=now,
        attempt=f"{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}",
        image_size=0,
        data={split: dataset.digest(split) for split in TRAINING_SPLITS if run.settings.recipe},
        partial_data=dataset.manifest.partial if run.settings.recipe else None,
        initial_weights=relative_name(run.variant.weights, suite_folder) if run.variant.weights else None,
        environment=environment(device),
    )


def obtain_weights(
    run: Run,
    earlier: RunRecord | None,
    dataset: Dataset,
    factory: Factory,
    device: torch.device,
    workers: int,
) -> RunRecord:
    """Train, going on from `earlier` where its checkpoint is here. Returns the finished record."""
    start = initial_model(run, factory)
    record = new_record(run, dataset, factory.folder, device)
    record.image_size, record.resize, record.initial_share = start.image_size, start.resize, start.share
    record.sources = factory.sources()
    if earlier and run.store.checkpoint(earlier).is_file():
        record.started, record.attempt = earlier.started, earlier.attempt
        record.sources = earlier.sources | record.sources
    elif superseded := run.store.record():
        run.store.set_aside(superseded)

    if run.settings.recipe:
        if start.share is not None and start.share < 1:
            say(f"  {record.initial_weights} gives {start.share:.1%} of the parameters")
        _train(run, record, start.model, dataset, factory, device, workers)
    else:
        if not run.variant.weights:  # an adapter's checkpoint
            save_weights(start.model, _trained_as(run, record), run.store.best_weights(record))
        record.state, record.weights = "done", file_digest(weights_file(run, record))
    run.store.save_record(record)
    run.store.checkpoint(record).unlink(missing_ok=True)
    return record


def _trained_as(run: Run, record: RunRecord) -> TrainedAs:
    classes = run.card.facts.classes
    return TrainedAs(
        model=run.settings.model, classes=classes, image_size=record.image_size, resize=record.resize
    )


def _train(
    run: Run,
    record: RunRecord,
    model: Detector,
    dataset: Dataset,
    factory: Factory,
    device: torch.device,
    workers: int,
) -> None:
    recipe, classes = run.settings.recipe, dataset.manifest.classes
    assert recipe is not None
    assert run.settings.seed is not None
    for split in TRAINING_SPLITS:
        dataset.verify(split)
    validation = dataset.samples("val")
    truth = truth_of(validation, classes)
    trainer = Trainer(
        model, TrainingSet(dataset.samples("train"), recipe, run.settings.seed), device, workers
    )
    checkpoint, best = run.store.checkpoint(record), run.store.best_weights(record)

    def validate(average: Detector) -> Scores:
        predictor = Predictor(average, recipe.image_size, VALIDATION, device, recipe.resize)
        return headline_scores(predictor.detect(validation), truth)

    def note_epoch() -> None:
        """Write what follows from the checkpoint. Repeated on resuming, in case a stop came in between."""
        if trainer.best_epoch() == len(trainer.history):
            save_weights(trainer.average, _trained_as(run, record), best)
        record.history, record.best_epoch = trainer.history, trainer.best_epoch()
        record.sources |= factory.sources()
        run.store.save_record(record)

    if checkpoint.is_file():
        trainer.resume(checkpoint)
        say(f"  resuming after epoch {len(trainer.history)}")
    note_epoch()
    batches, saved = recipe.epochs * trainer.loader.batches_per_epoch, time.monotonic()
    try:
        with bar("  batches", trainer.optimisation.batches) as advance:
            while len(trainer.history) < recipe.epochs:
                epoch = trainer.train_epoch(validate, lambda done: advance(done, batches))
                # Writing a checkpoint can take longer than a very short epoch.
                if epoch.val_ap is not None or time.monotonic() > saved + CHECKPOINT_SECONDS:
                    trainer.save(checkpoint)
                    saved = time.monotonic()
                note_epoch()
                say(_epoch_line(trainer.history, recipe.epochs))
        record.state = "done"
    except (Diverged, FloatingPointError) as error:
        record.state, record.message = "diverged", str(error)
    if best.is_file():
        record.weights = file_digest(best)
        say(f"  weights of epoch {record.best_epoch}: {best}")


def _epoch_line(history: list[Epoch], epochs: int) -> str:
    last = history[-1]
    parts = [f"  epoch {last.epoch:>{len(str(epochs))}}/{epochs}"]
    parts += [f"{name} {value:.3f}" for name, value in last.losses.items()]
    if last.val_ap is not None and last.val_ap50 is not None:
        parts.append(f"val AP50 {100 * last.val_ap50:.1f} AP {100 * last.val_ap:.1f}")
    left = (epochs - last.epoch) * statistics.fmean(epoch.seconds for epoch in history[-10:])
    return "  ".join([*parts, f"{duration(left)} left"])
