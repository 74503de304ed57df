"""Measure a run's pace by a short trial, in a process that does nothing else."""

import math
import time
from collections.abc import Sequence

import numpy as np
import torch

from uavbench.config.schema import Inference, Recipe
from uavbench.data.dataset import Dataset, Sample
from uavbench.data.images import resized_shape
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.data.tiles import Tile, sliced
from uavbench.data.training_set import default_cache_bytes
from uavbench.detector import Detector
from uavbench.engine.devices import description, device_name, use_device
from uavbench.engine.loader import default_workers
from uavbench.engine.slices import windows
from uavbench.engine.trial import RepeatedSet, seconds_per_batch, seconds_per_image
from uavbench.errors import explaining
from uavbench.experiment.estimate import Pace
from uavbench.experiment.grid import Grid
from uavbench.experiment.plan import Work
from uavbench.models.factory import Factory
from uavbench.runner.loading import initial_model
from uavbench.runner.options import Options
from uavbench.runner.training import VALIDATION
from uavbench.store.locks import using
from uavbench.util.processes import peak_memory_bytes
from uavbench.util.progress import say

TRIAL_BATCHES = 4  # of different images, which the trial then repeats
TRIAL_IMAGES = 64  # at most, to predict on
BYTES_PER_DETECTION = 24  # in a compressed file of predictions


def measure_pace(grid: Grid, work: Work, device_option: str, options: Options) -> Pace:
    """Time a few batches of the run's training, if it has to train, and a few predictions."""
    run, device = next(iter(work.unscored), work.run), use_device(device_option)
    dataset, settings = ensure_prepared(run.card), run.evaluation
    scored = (ensure_prepared(run.scored_card) if run.transfer else dataset).samples(settings.split)
    trains = "train" in work.steps
    say(f"Timing a short trial of {run.variant.name} on {run.card.name}, on {description(device)}")
    with (
        using(device_name(device)),
        Factory(run.settings.model, grid.suite.folder) as factory,
        explaining(f"the trial of {run.variant.name} failed"),
    ):
        started = time.perf_counter()
        loaded = initial_model(run, factory)
        start_seconds, epoch_seconds, rest_of_cache = time.perf_counter() - started, 0.0, 0

        def seconds_to_predict(samples: Sequence[Sample], inference: Inference) -> float:
            predictor = loaded.predictor(inference, device)
            return len(samples) * seconds_per_image(predictor, _some(samples, TRIAL_IMAGES))

        scoring_seconds, validation_seconds = seconds_to_predict(scored, settings.inference), 0.0
        if trains:
            recipe = run.recipe_for(dataset)
            validation = VALIDATION.model_copy(update={"slice_size": recipe.slice_size})
            validation_seconds = seconds_to_predict(dataset.samples("val"), validation)
            decoding_seconds, epoch_seconds, rest_of_cache = _training_pace(
                loaded.model, recipe, dataset, device, options
            )
            start_seconds += decoding_seconds
    passes = sum(len(windows(sample.width, sample.height, settings)) for sample in scored)
    weights_bytes = sum(tensor.nbytes for tensor in loaded.model.state_dict().values())
    return Pace(
        start_seconds=start_seconds,
        epoch_seconds=epoch_seconds,
        validation_seconds=validation_seconds,
        scoring_seconds=scoring_seconds,
        host_bytes=peak_memory_bytes() + rest_of_cache,
        gpu_bytes=torch.cuda.max_memory_reserved(device) if device.type == "cuda" else None,
        weights_bytes=weights_bytes,
        # The model, its moving average, its gradients, and up to two moments of the optimiser.
        checkpoint_bytes=5 * weights_bytes if trains else 0,
        predictions_bytes=BYTES_PER_DETECTION * settings.max_det * passes,
    )


def _training_pace(
    model: Detector, recipe: Recipe, dataset: Dataset, device: torch.device, options: Options
) -> tuple[float, float, int]:
    """The seconds to fill the image cache, those of an epoch, and the bytes of cache beyond the trial's."""
    samples = sliced(dataset.samples("train"), recipe.slice_size)
    tried = _some(samples, TRIAL_BATCHES * recipe.batch_size)
    gib = options.cache_gib
    room = default_cache_bytes(options.at_once) if gib is None else round(gib * 2**30)
    # The same share of the images is cached as in the run, since the rest are decoded at every use.
    cached_share = min(1, room / max(1, _decoded_bytes(samples, recipe)))
    trial_cache = math.ceil(cached_share * _decoded_bytes(tried, recipe))
    started = time.perf_counter()
    examples = RepeatedSet(tried, recipe, seed=0, cache_bytes=trial_cache)
    in_all = len({sample.path for sample in samples}) / len({sample.path for sample in tried})
    decoding_seconds = (time.perf_counter() - started) * in_all
    workers = default_workers(device, options.at_once) if options.workers is None else options.workers
    per_batch = seconds_per_batch(model, examples, device, workers, compiled=options.compiled)
    epoch_seconds = per_batch * len(examples.batches_once()) * len(samples) / len(tried)
    return decoding_seconds, epoch_seconds, min(room, _decoded_bytes(samples, recipe)) - trial_cache


def _decoded_bytes(samples: Sequence[Sample], recipe: Recipe) -> int:
    whole = (sample for sample in samples if not isinstance(sample, Tile))  # tiles stay on disk
    return 3 * sum(resized_shape(s.width, s.height, recipe.size, recipe.resize).area for s in whole)


def _some(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Draw from the whole split, since its first images may all be of one kind."""
    return [samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:count]]
