"""Training a run so that a stop at any moment loses little, and changes nothing."""

import math
import time

import torch

from uavbench.config.schema import Inference, Split, flatten
from uavbench.data.dataset import Dataset
from uavbench.data.tiles import sliced
from uavbench.data.training_set import TrainingSet, default_cache_bytes, too_small_share
from uavbench.detector import Detector
from uavbench.engine.loader import default_workers
from uavbench.engine.predict import Predictor
from uavbench.engine.train import Diverged, Trainer
from uavbench.engine.weights import TrainedAs, save_weights
from uavbench.errors import InputError
from uavbench.experiment.grid import Run
from uavbench.metrics.scores import headline_scores
from uavbench.models.factory import Factory
from uavbench.runner.loading import LoadedModel, note_new_sources
from uavbench.runner.options import Options
from uavbench.runner.tensorboard_files import epoch_writer
from uavbench.scoring.truth import truth_of
from uavbench.store.records import Epoch, RunRecord, Scores, seconds_left
from uavbench.util import stopping
from uavbench.util.files import file_digest
from uavbench.util.progress import bar, duration, say

TRAINING_SPLITS: tuple[Split, ...] = ("train", "val")
# Fixed, so that the suite's evaluation settings play no part in which weights a run keeps.
VALIDATION = Inference(max_det_grows=True)
CHECKPOINT_SECONDS = 60
CHECKPOINT_SHARE = 0.02  # of the time: on a slow disk they come less often


def trained_as(run: Run, start: LoadedModel, dataset: Dataset) -> TrainedAs:
    """The header of the run's weights files."""
    return TrainedAs(
        model=run.settings.model,
        classes=run.card.facts.classes,
        image_size=start.image_size,
        resize=start.resize,
        decoding=dataset.manifest.decoding,
    )


class Training:
    """The training of one run, with its checkpoints, its best weights and its record."""

    def __init__(
        self,
        run: Run,
        record: RunRecord,
        start: LoadedModel,
        dataset: Dataset,
        factory: Factory,
        device: torch.device,
        options: Options,
    ) -> None:
        assert run.settings.seed is not None
        self.run, self.record, self.factory, self.recipe = run, record, factory, run.recipe_for(dataset)
        for split in TRAINING_SPLITS:
            dataset.verify(split)
        self.validation = dataset.samples("val")
        self.truth = truth_of(self.validation, dataset.manifest.classes)
        gib = options.cache_gib
        cache_bytes = default_cache_bytes(options.at_once) if gib is None else round(gib * 2**30)
        samples = sliced(dataset.samples("train"), self.recipe.slice_size)
        batches_per_epoch = math.ceil(len(samples) / self.recipe.batch_size)
        applied = flatten(self.recipe.model_dump(mode="json"))
        assert run.settings.recipe is not None
        record.fitted = {key: applied[key] for key in run.settings.recipe.left_to_data()}
        if record.fitted:
            say("  from the data: " + ", ".join(f"{key} {value}" for key, value in record.fitted.items()))
        record.too_small_share = too_small_share(samples, self.recipe)
        if record.trainer_revision in (1, 2):  # a run that 0.2.0 started keeps its warm-up and its validation
            record.warmup_batches = self.recipe.asked_warmup(batches_per_epoch)
            self.inference = Inference()
        else:
            record.warmup_batches = self.recipe.applied_warmup(batches_per_epoch)
            validation = VALIDATION.model_copy(update={"slice_size": self.recipe.slice_size})
            self.inference = validation.fitted_to(self.truth.objects_per_image().max().item())
        examples = TrainingSet(samples, self.recipe, run.settings.seed, cache_bytes)
        workers = default_workers(device, options.at_once) if options.workers is None else options.workers
        self.trainer = Trainer(start.model, examples, device, workers, compiled=options.compiled)
        self.trainer.optimisation.schedule.warmup_batches = record.warmup_batches
        self.checkpoint, self.best = run.store.checkpoint(record), run.store.best_weights(record)
        self.header = trained_as(run, start, dataset)
        self.curves = options.tensorboard / run.file_name if options.tensorboard else None
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def finish(self) -> None:
        """Sets the record's state and weights. Raises `Stopped` after a signal, with a checkpoint written."""
        trainer, record = self.trainer, self.record
        if self.checkpoint.is_file():
            trainer.resume(self.checkpoint)
            more = f" and {trainer.batches_under_way} batches" if trainer.batches_under_way else ""
            say(f"  resuming after epoch {len(trainer.history)}{more}")
        self._note_epoch()
        if record.best_epoch and not self.best.is_file():
            raise InputError(
                f"{self.best}: the weights of the best epoch so far are missing. Restore them, or delete "
                f"{self.checkpoint.name} beside them to train this run from the start"
            )
        try:
            self._train()
            record.state = "done"
        except (Diverged, FloatingPointError) as error:
            record.state, record.message = "diverged", str(error)
            self._keep_last_good_weights()
        if self.best.is_file():
            record.weights = file_digest(self.best)
            say(f"  weights of epoch {record.best_epoch}: {self.best}")

    def _train(self) -> None:
        trainer, epochs = self.trainer, self.recipe.epochs

        def after_batch(done: int) -> None:
            advance(done, epochs * trainer.loader.batches_per_epoch)
            self._pause()

        with (
            stopping.deferred(),
            bar("  batches", trainer.optimisation.batches) as advance,
            epoch_writer(self.curves, trainer.history) as write_epoch,
        ):
            while len(trainer.history) < epochs:
                if is_out_of_patience(trainer.history, trainer.best_epoch(), self.recipe.patience):
                    say(f"  stopping early: no better val AP since epoch {trainer.best_epoch()}")
                    return
                trainer.train_epoch(self._validate, after_batch)
                # Best weights must never be newer than the checkpoint, nor older than the next.
                if trainer.best_epoch() == len(trainer.history):
                    self._save()
                self._note_epoch()
                write_epoch(trainer.history[-1])
                say(_epoch_line(trainer.history, epochs))

    def _validate(self, average: Detector) -> Scores:
        recipe = self.recipe
        predictor = Predictor(average, recipe.size, self.inference, self.trainer.device, recipe.resize)
        found = predictor.detect(self.validation, lambda _: self._pause() if stopping.received else None)
        return headline_scores(found, self.truth)

    def _pause(self) -> None:
        """A moment at which the trainer's state is whole."""
        is_stopping = bool(stopping.received)
        if is_stopping or time.monotonic() > self._due:
            self._save()
        if is_stopping:
            raise stopping.Stopped

    def _save(self) -> None:
        started = time.monotonic()
        # First, so that no checkpoint holds work of code that is not noted.
        note_new_sources(self.run, self.record, self.factory)
        self.trainer.save(self.checkpoint)
        self._due = started + max(CHECKPOINT_SECONDS, (time.monotonic() - started) / CHECKPOINT_SHARE)

    def _note_epoch(self) -> None:
        """Write what follows from the checkpoint. Repeated on resuming, in case a stop came in between."""
        trainer, record = self.trainer, self.record
        if trainer.best_epoch() == len(trainer.history) and not trainer.batches_under_way:
            save_weights(trainer.average, self.header, self.best)
        record.history, record.best_epoch = list(trainer.history), trainer.best_epoch()
        record.sources = self.factory.sources(record.sources)
        self.run.store.save_record(record)

    def _keep_last_good_weights(self) -> None:
        trainer, path = self.trainer, self.run.store.last_weights(self.record)
        if not trainer.optimisation.is_finite() and self.checkpoint.is_file():
            trainer.resume(self.checkpoint)
        if trainer.optimisation.is_finite():
            save_weights(trainer.average, self.header, path)
            say(f"  diverged; the last finite weights, after {trainer.optimisation.batches} batches: {path}")


def is_out_of_patience(history: list[Epoch], best_epoch: int | None, patience: int | None) -> bool:
    """Say whether to stop. Only an epoch that was validated can show that the run has not improved."""
    if not patience or not best_epoch or history[-1].val_ap is None:
        return False
    return history[-1].epoch - best_epoch >= patience


def _epoch_line(history: list[Epoch], epochs: int) -> str:
    last = history[-1]
    parts = [f"  epoch {last.epoch:>{len(str(epochs))}}/{epochs}"]
    parts += [f"{name} {value:.3f}" for name, value in last.losses.items()]
    if last.val_ap is not None and last.val_ap50 is not None:
        parts.append(f"val AP50 {100 * last.val_ap50:.1f} AP {100 * last.val_ap:.1f}")
    return "  ".join([*parts, f"{duration(seconds_left(history, epochs - last.epoch))} left"])
