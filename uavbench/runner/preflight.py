"""What can be found out before the first run, so that it is not found out after hours of training."""

from collections.abc import Sequence

import numpy as np
import torch

from uavbench.config.catalog import FAMILIES, missing_extra
from uavbench.config.schema import Inference, Split
from uavbench.config.short_runs import unusable_settings
from uavbench.data.augment import MIN_SIDE
from uavbench.data.cards import Card
from uavbench.data.dataset import Dataset
from uavbench.data.images import GREY
from uavbench.data.importing.prepare import current_dataset, ensure_prepared
from uavbench.data.training_set import too_small_share
from uavbench.detector import Detector
from uavbench.engine import backends
from uavbench.engine.devices import choose_device
from uavbench.errors import InputError, explaining, raise_faults
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.stored_weights import has_weights, weights_file
from uavbench.models.factory import Factory
from uavbench.runner import evaluate, loading
from uavbench.runner.training import TRAINING_SPLITS
from uavbench.scoring.truth import truth_of_split
from uavbench.store.locks import CPU, using
from uavbench.util.progress import say


def check(
    grid: Grid,
    devices: Sequence[str],
    backend: str,
    pending: list[Run],
    predicting: list[Run],
    downloads: bool = True,
) -> None:
    """Raise for bad input, and warn of objects that cannot be learnt or found.

    Without `downloads`, a dataset that would have to be fetched is judged by the counts in its card.
    """
    for device in map(choose_device, devices):
        backends.require(backend, device, grid.suite.evaluation.precision)
    for run in predicting:  # before any download
        _require_given_file(run)
    for card in {run.card.identity: run.card for run in pending}.values():
        is_local = bool(card.facts.scenes or card.data_path)
        dataset = ensure_prepared(card) if downloads or is_local else current_dataset(card)
        runs = [run for run in predicting if run.card.identity == card.identity]
        for run in runs:
            _check_inputs(grid, run, dataset)
        # Seeds share their model and their recipe.
        variants = list({run.variant.name: run for run in runs if not run.variant.is_predictions}.values())
        if dataset:
            _warn_of_small_objects(variants, dataset)
            _warn_of_recall_limits(
                grid, [run for run in variants if not missing_extra(run.settings.model)], dataset
            )
        else:
            for run in filter(_is_worth_a_trial, variants):
                _try_model(grid, run)


def _is_worth_a_trial(run: Run) -> bool:
    """Whether the user's own code or files take part. A built-in network can wait for its data."""
    is_own = run.settings.model.family not in FAMILIES or run.variant.weights is not None
    needs_data = run.settings.recipe is not None and run.settings.recipe.image_size == "auto"
    return is_own and not needs_data and not missing_extra(run.settings.model)


def _warn_of_small_objects(runs: list[Run], dataset: Dataset) -> None:
    if "train" not in dataset.manifest.splits:
        return
    recipes = [run.recipe_for(dataset) for run in runs if run.settings.recipe]
    for recipe in {(recipe.image_size, recipe.resize): recipe for recipe in recipes}.values():
        share = too_small_share(dataset.samples("train"), recipe)
        if share >= 0.001:
            say(
                f"At {recipe.image_size} px, {share:.1%} of the training boxes of {dataset.card.name} "
                f"have a side of {MIN_SIDE} pixels or less, which is too small to be learnt. "
                "A larger image_size keeps more of them.",
                "yellow",
            )


def _warn_of_recall_limits(grid: Grid, runs: list[Run], dataset: Dataset) -> None:
    if not runs:
        return
    settings = grid.suite.evaluation
    truth = truth_of_split(dataset, settings.split)
    names: dict[tuple[float, str], list[str]] = {}
    for run in runs:
        if limit := evaluate.recall_limit(_try_model(grid, run), settings, truth):
            names.setdefault(limit, []).append(run.variant.name)
    for (ceiling, cause), limited in names.items():
        percent, most = np.floor(1000 * ceiling) / 10, truth.objects_per_image().max()
        say(
            f"{', '.join(limited)} on {dataset.card.name} {settings.split}: with {cause}, recall cannot pass "
            f"{percent:.1f}%; the fullest image holds {most} objects",
            "yellow",
        )


def _require_given_file(run: Run) -> None:
    path, is_predictions = run.variant.weights, run.variant.is_predictions
    if path and not (path.exists() if is_predictions else path.is_file()):
        raise InputError(f"{path}: no such {'predictions' if is_predictions else 'weights file'}")


def _check_inputs(grid: Grid, run: Run, dataset: Dataset | None) -> None:
    record, recipe = grid.state(run).record, run.settings.recipe
    is_trained = record is not None and record.state == "done"
    if record and is_trained and not run.variant.is_predictions and not has_weights(run, record):
        raise InputError(
            f"{run.title} has to be scored, but its weights are not at {weights_file(run, record)}. "
            f"Put them there, or delete {run.store.folder} to do the run again"
        )
    images = _labelled_images(run.card, dataset)
    needed = TRAINING_SPLITS if recipe and not is_trained else ()
    for split in (*needed, grid.suite.evaluation.split):
        if (dataset or images) and split not in images:
            remedy = "To score another, put `evaluation: {split: val}` in the suite"
            if split in needed:
                remedy = "Training needs train and val; docs/your-own-data.md shows how to name them"
            raise InputError(f"{run.card.title} has no {split} split with labelled objects. {remedy}")
    is_begun = record is not None and (is_trained or run.store.checkpoint(record).is_file())
    if recipe and images and not is_begun:
        faults = unusable_settings(recipe, run.variant.stated, images["train"])
        place = ("variants", run.variant.name)
        raise_faults([grid.suite.file.fault(place, f"on {run.card.name}, {fault}") for fault in faults])
    if dataset and run.variant.is_predictions:
        evaluate.given_predictions(run, grid.suite.evaluation, dataset)


def _labelled_images(card: Card, dataset: Dataset | None) -> dict[Split, int]:
    """The number of images in each split that has objects."""
    if dataset:
        return {split: summary.images for split, summary in dataset.manifest.splits.items() if summary.boxes}
    return {split: counts.images for split, counts in card.facts.counts.items()}


def _try_model(grid: Grid, run: Run) -> Detector:
    """Build the run's model and pass one image through it."""
    record = grid.state(run).record
    try:
        with using(CPU), Factory(run.settings.model, grid.suite.folder) as factory:
            if record and record.state == "done":
                loaded = loading.final_model(run, record, factory)
            else:
                loaded = loading.initial_model(run, factory)
            with explaining(f"the model failed on a trial image of {loaded.image_size} px"):
                loaded.predictor(Inference(), torch.device("cpu"))([np.full((8, 8, 3), GREY, np.uint8)])
            return loaded.model
    except InputError as error:
        raise InputError(grid.suite.file.fault(("variants", run.variant.name), str(error))) from error
