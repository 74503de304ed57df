"""What can be found out before the first run, so that it is not found out after hours of training."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from uavbench.data.dataset import Dataset
from uavbench.data.images import GREY
from uavbench.data.prepare import ensure_prepared
from uavbench.detector import Detector
from uavbench.engine import backends
from uavbench.engine.devices import choose_device
from uavbench.engine.optimise import Schedule
from uavbench.errors import InputError, explaining
from uavbench.grid import Grid, Run
from uavbench.metrics.detections import Array
from uavbench.models.factory import Factory
from uavbench.progress import say
from uavbench.runner import evaluate, loading
from uavbench.runner.stored_weights import has_weights, weights_file
from uavbench.runner.training import TRAINING_SPLITS
from uavbench.schema import Inference
from uavbench.sharing import CPU, using


def check(
    grid: Grid, devices: Sequence[str], backend: str, pending: list[Run], predicting: list[Run]
) -> None:
    """Raise for bad input, and say where a limit on detections will cost recall."""
    for device in map(choose_device, devices):
        backends.require(backend, device, grid.suite.evaluation.precision)
    for card in {run.card.identity: run.card for run in pending}.values():
        dataset = ensure_prepared(card)
        runs = [run for run in predicting if run.card.identity == card.identity]
        for run in runs:
            _check_inputs(grid, run, dataset)
        runs = [run for run in runs if not run.variant.is_predictions]
        limits: dict[tuple[int, str], list[str]] = {}
        for name, run in {run.variant.name: run for run in runs}.items():
            with using(CPU):
                own, cap = _tried(grid, run).max_detections, grid.suite.evaluation.max_det
            limit = (own, f"{own} queries") if own and own <= cap else (cap, f"max_det {cap}")
            limits.setdefault(limit, []).append(name)
        _warn_of_long_warm_ups(runs, dataset)
        split = grid.suite.evaluation.split
        objects = np.array([(~sample.ignored).sum() for sample in dataset.samples(split)])
        for (most, cause), names in limits.items():
            if objects.max() > most:
                say(
                    f"{', '.join(names)} on {card.name} {split}: {_recall_limit(objects, most, cause)}",
                    "yellow",
                )


def _warn_of_long_warm_ups(runs: list[Run], dataset: Dataset) -> None:
    for recipe in {run.settings.recipe for run in runs}:
        if recipe and "train" in dataset.manifest.splits:
            batches = math.ceil(dataset.manifest.splits["train"].images / recipe.batch_size)
            warm_up, total = Schedule(recipe, batches).warmup_batches, batches * recipe.epochs
            if warm_up > total:
                text = f"the warm-up lasts {warm_up} batches, but training only {total}; lower warmup_batches"
                say(f"On {dataset.card.name}, {text}", "yellow")


def _recall_limit(objects: Array, most: int, cause: str) -> str:
    ceiling = np.floor(1000 * objects.clip(max=most).sum() / objects.sum()) / 10
    crowded = f"{(objects > most).sum()} of {len(objects)} images hold more objects (up to {objects.max()})"
    return f"with {cause}, recall cannot pass {ceiling:.1f}%; {crowded}"


def _check_inputs(grid: Grid, run: Run, dataset: Dataset) -> None:
    record = grid.state(run).record
    is_trained = record is not None and record.state == "done"
    if record and is_trained and not run.variant.is_predictions and not has_weights(run, record):
        raise InputError(
            f"{run.title} has to be scored, but its weights are not at {weights_file(run, record)}. "
            f"Put them there, or delete {run.store.folder} to do the run again"
        )
    needed = TRAINING_SPLITS if run.settings.recipe and not is_trained else ()
    for split in (*needed, grid.suite.evaluation.split):
        if split not in dataset.manifest.splits or not dataset.manifest.splits[split].boxes:
            mend = (
                "Training needs train and val; docs/your-own-data.md shows how to name them"
                if split in needed
                else "To score another, put `evaluation: {split: val}` in the suite"
            )
            raise InputError(f"{run.card.title} has no {split} split with labelled objects. {mend}")
    if run.variant.is_predictions:
        evaluate.given_predictions(run, grid.suite.evaluation, dataset)


def _tried(grid: Grid, run: Run) -> Detector:
    """Build the run's model and pass one image through it."""
    record = grid.state(run).record
    try:
        with Factory(run.settings.model, grid.suite.folder) as factory:
            is_trained = record and record.state == "done"
            loaded = (
                loading.final_model(run, record, factory)
                if record and is_trained
                else loading.initial_model(run, factory)
            )
            with explaining(f"the model failed on a trial image of {loaded.image_size} px"):
                loaded.predictor(Inference(), torch.device("cpu"))([np.full((8, 8, 3), GREY, np.uint8)])
            return loaded.model
    except InputError as error:
        raise InputError(grid.suite.file.fault(("variants", run.variant.name), str(error))) from error
