"""A run's weights: trained here, or taken as given."""

import statistics
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

import torch

from uavbench.data.dataset import Dataset
from uavbench.data.training_set import TrainingSet
from uavbench.detector import Detector
from uavbench.engine.devices import environment
from uavbench.engine.loader import default_workers
from uavbench.engine.predict import Predictor
from uavbench.engine.train import Diverged, Trainer
from uavbench.engine.weights import TrainedAs, save_weights
from uavbench.files import file_digest, relative_name
from uavbench.grid import Run
from uavbench.models.factory import Factory
from uavbench.progress import bar, duration, say
from uavbench.records import Epoch, RunRecord, Scores
from uavbench.runner.loading import initial_model, weights_file
from uavbench.runner.options import Options
from uavbench.schema import Inference, Split
from uavbench.scoring.runs import headline_scores
from uavbench.scoring.truth import truth_of

TRAINING_SPLITS: tuple[Split, ...] = ("train", "val")
# Fixed, so that the suite's evaluation settings play no part in which weights a run keeps.
VALIDATION = Inference()
CHECKPOINT_SECONDS = 60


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
    options: Options,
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
        _train(run, record, start.model, dataset, factory, device, options)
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
    options: Options,
) -> None:
    recipe, classes = run.settings.recipe, dataset.manifest.classes
    assert recipe is not None
    assert run.settings.seed is not None
    for split in TRAINING_SPLITS:
        dataset.verify(split)
    validation = dataset.samples("val")
    truth = truth_of(validation, classes)
    cache_bytes = None if options.cache_gib is None else round(options.cache_gib * 2**30)
    examples = TrainingSet(dataset.samples("train"), recipe, run.settings.seed, cache_bytes)
    workers = default_workers(device) if options.workers is None else options.workers
    trainer = Trainer(model, examples, device, workers, compiled=options.compiled)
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
