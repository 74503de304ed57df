"""The steps of one run: train (or take given weights), then predict and score."""

import statistics
import uuid
from datetime import UTC, datetime
from pathlib import Path

import torch

from uavbench.data.dataset import Dataset
from uavbench.data.training_set import TrainingSet
from uavbench.detector import Detector
from uavbench.engine.devices import environment
from uavbench.engine.predict import Predictor, score
from uavbench.engine.train import Diverged, Trainer
from uavbench.engine.weights import TrainedAs, Weights, save_weights
from uavbench.errors import InputError
from uavbench.files import file_digest, relative_name
from uavbench.grid import Run
from uavbench.models.factory import Factory
from uavbench.progress import bar, duration, say
from uavbench.records import Epoch, EvaluationRecord, RunRecord, Scores
from uavbench.schema import DEFAULT_IMAGE_SIZE, Evaluation, Inference, Split

TRAINING_SPLITS: tuple[Split, ...] = ("train", "val")
# Fixed, so that the suite's evaluation settings play no part in which weights a run keeps.
VALIDATION = Inference()


def initial_model(run: Run, factory: Factory) -> tuple[Detector, int, float | None]:
    """The model before training, its input size, and the share of it that the variant's weights filled."""
    recipe, classes = run.settings.recipe, run.card.facts.classes
    torch.manual_seed(run.settings.seed or 0)
    model = factory.build(len(classes))
    if not run.variant.weights:
        assert recipe is not None
        return model, recipe.image_size, None
    weights = Weights.read(run.variant.weights)
    if file_digest(weights.path) != run.settings.weights:
        raise InputError(f"{weights.path}: has changed since the command started; give the command again")
    if recipe:
        return model, recipe.image_size, weights.load_matching(model)
    weights.load_exactly(model, run.settings.model, classes)
    trained_size = weights.trained_as.image_size if weights.trained_as else DEFAULT_IMAGE_SIZE
    return model, run.settings.image_size or trained_size, 1.0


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


def final_model(run: Run, record: RunRecord, factory: Factory) -> Detector:
    model = factory.build(len(run.card.facts.classes))
    Weights.read(weights_file(run, record)).load_exactly(model, run.settings.model)
    return model


def obtain_weights(
    run: Run,
    earlier: RunRecord | None,
    dataset: Dataset,
    factory: Factory,
    device: torch.device,
    workers: int,
) -> RunRecord:
    """Train, going on from `earlier` where its checkpoint is here. Returns the finished record."""
    model, image_size, share = initial_model(run, factory)
    now = datetime.now(UTC).replace(microsecond=0)
    record = RunRecord(
        settings=run.settings,
        state="training",
        started=now,
        attempt=f"{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}",
        image_size=image_size,
        data={split: dataset.digest(split) for split in TRAINING_SPLITS if run.settings.recipe},
        partial_data=dataset.manifest.partial if run.settings.recipe else None,
        sources=factory.sources(),
        initial_weights=relative_name(run.variant.weights, factory.folder) if run.variant.weights else None,
        initial_share=share,
        environment=environment(device),
    )
    if earlier and run.store.checkpoint(earlier).is_file():
        record.started, record.attempt = earlier.started, earlier.attempt
        record.sources = earlier.sources | record.sources
    elif superseded := run.store.record():
        run.store.set_aside(superseded)

    if run.settings.recipe:
        if share is not None:
            say(f"  {record.initial_weights} gives {share:.1%} of the parameters; the rest start at random")
        _train(run, record, model, dataset, factory, device, workers)
    else:
        record.state, record.weights = "done", run.settings.weights
    run.store.save_record(record)
    run.store.checkpoint(record).unlink(missing_ok=True)
    return record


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
    trainer = Trainer(
        model, TrainingSet(dataset.samples("train"), recipe, run.settings.seed), device, workers
    )
    trained_as = TrainedAs(model=run.settings.model, classes=classes, image_size=recipe.image_size)
    checkpoint, best = run.store.checkpoint(record), run.store.best_weights(record)

    def validate(average: Detector) -> Scores:
        return score(
            Predictor(average, recipe.image_size, VALIDATION, device).detect(validation), validation, classes
        )

    def note_epoch() -> None:
        """Write what follows from the checkpoint. Repeated on resuming, in case a stop came in between."""
        if trainer.best_epoch() == len(trainer.history):
            save_weights(trainer.average, trained_as, best)
        record.history, record.best_epoch = trainer.history, trainer.best_epoch()
        record.sources |= factory.sources()
        run.store.save_record(record)

    if checkpoint.is_file():
        trainer.resume(checkpoint)
        say(f"  resuming after epoch {len(trainer.history)}")
    note_epoch()
    batches = recipe.epochs * trainer.loader.batches_per_epoch
    try:
        with bar("  batches", trainer.optimisation.batches) as advance:
            while len(trainer.history) < recipe.epochs:
                trainer.train_epoch(validate, lambda done: advance(done, batches))
                trainer.save(checkpoint)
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


def evaluate(
    run: Run,
    record: RunRecord,
    settings: Evaluation,
    dataset: Dataset,
    factory: Factory,
    device: torch.device,
) -> None:
    assert record.weights is not None
    dataset.verify(settings.split)
    samples = dataset.samples(settings.split)
    predictor = Predictor(final_model(run, record, factory), record.image_size, settings.inference, device)
    with bar(f"  {settings.split} images") as advance:
        detections = predictor.detect(samples, lambda done: advance(done, len(samples)))
    if (sources := factory.sources() | record.sources) != record.sources:
        record.sources = sources  # decoding may import files that training did not
        run.store.save_record(record)
    detections.save(run.store.predictions_path(settings), [sample.id for sample in samples])
    run.store.save_evaluation(
        EvaluationRecord(
            settings=settings,
            weights=record.weights,
            data=dataset.digest(settings.split),
            partial_data=dataset.manifest.partial,
            images=len(samples),
            environment=environment(device),
            scores={"coco": score(detections, samples, dataset.manifest.classes)},
        )
    )
