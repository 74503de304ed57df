"""What can be found out before the first run, so that it is not found out after hours of training."""

import numpy as np
import torch

from uavbench.catalog import missing_extra
from uavbench.data.cards import Card
from uavbench.data.dataset import Dataset, not_prepared, open_dataset
from uavbench.data.images import GREY
from uavbench.data.prepare import can_prepare, ensure_prepared
from uavbench.detector import Detector
from uavbench.errors import InputError, explaining, raise_faults
from uavbench.grid import Grid, Run
from uavbench.metrics.detections import Array
from uavbench.models.factory import Factory
from uavbench.progress import say
from uavbench.runner import evaluate, loading, steps
from uavbench.schema import Inference


def unprepared(grid: Grid, pending: list[Run]) -> list[Card]:
    # Only its data can tell whether a finished run belongs to a user's card or to one that reads the same.
    needed = {run.card.folder for run in pending}
    cards = [card for card in grid.cards.values() if card.folder in needed or card.is_users_data]
    return [card for card in cards if not open_dataset(card)]


def obstacles(grid: Grid, pending: list[Run], predicting: list[Run]) -> list[str]:
    """What users must fetch or install before these runs can start. Only some need their models."""
    found = [not_prepared(card) for card in unprepared(grid, pending) if not can_prepare(card)]
    for variant in {run.variant.name: run.variant for run in predicting}.values():
        if message := missing_extra(variant.model):
            found.append(message)
        if variant.weights and not (
            variant.weights.exists() if variant.is_predictions else variant.weights.is_file()
        ):
            found.append(
                f"{variant.weights}: no such {'predictions' if variant.is_predictions else 'weights file'}"
            )
    return list(dict.fromkeys(found))


def check(grid: Grid, pending: list[Run], predicting: list[Run]) -> None:
    """Raise for bad input, and say where a limit on detections will cost recall."""
    raise_faults(obstacles(grid, pending, predicting))
    for folder, card in {run.card.folder: run.card for run in pending}.items():
        dataset, runs = ensure_prepared(card), [run for run in predicting if run.card.folder == folder]
        for run in runs:
            _check_inputs(grid, run, dataset)
        runs = [run for run in runs if not run.variant.is_predictions]
        limits: dict[tuple[int, str], list[str]] = {}
        for name, run in {run.variant.name: run for run in runs}.items():
            own, cap = _tried(grid, run).max_detections, grid.suite.evaluation.max_det
            limit = (own, f"{own} queries") if own and own <= cap else (cap, f"max_det {cap}")
            limits.setdefault(limit, []).append(name)
        split = grid.suite.evaluation.split
        objects = np.array([(~sample.ignored).sum() for sample in dataset.samples(split)])
        for (most, cause), names in limits.items():
            if objects.max() > most:
                say(
                    f"{', '.join(names)} on {card.name} {split}: {_recall_limit(objects, most, cause)}",
                    "yellow",
                )


def _recall_limit(objects: Array, most: int, cause: str) -> str:
    ceiling = np.floor(1000 * objects.clip(max=most).sum() / objects.sum()) / 10
    crowded = f"{(objects > most).sum()} of {len(objects)} images hold more objects (up to {objects.max()})"
    return f"with {cause}, recall cannot pass {ceiling:.1f}%; {crowded}"


def _check_inputs(grid: Grid, run: Run, dataset: Dataset) -> None:
    record = grid.state(run).record
    is_trained = record is not None and record.state == "done"
    if record and is_trained and not run.variant.is_predictions and not loading.has_weights(run, record):
        raise InputError(
            f"{run.title} has to be scored, but its weights are not at {loading.weights_file(run, record)}. "
            f"Put them there, or delete {run.store.folder} to do the run again"
        )
    needed = steps.TRAINING_SPLITS if run.settings.recipe and not is_trained else ()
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
            with explaining(f"the model cannot run at {loaded.image_size} px"):
                loaded.predictor(Inference(), torch.device("cpu"))([np.full((8, 8, 3), GREY, np.uint8)])
            return loaded.model
    except InputError as error:
        raise InputError(grid.suite.file.fault(("variants", run.variant.name), str(error))) from error
