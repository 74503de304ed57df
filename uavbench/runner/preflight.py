"""What can be found out before the first run, so that it is not found out after hours of training."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch

from uavbench.config.catalog import FAMILIES, adapter_args, missing_extra
from uavbench.config.extras import overwritten_packages
from uavbench.config.schema import Inference, Precision, Split
from uavbench.config.short_runs import unusable_settings
from uavbench.data.augment import MIN_SIDE
from uavbench.data.cards import Card
from uavbench.data.dataset import Dataset
from uavbench.data.images import GREY
from uavbench.data.importing.prepare import current_dataset, ensure_prepared
from uavbench.data.names import listed
from uavbench.data.tiles import sliced
from uavbench.data.training_set import too_small_share
from uavbench.detector import Detector
from uavbench.engine import backends
from uavbench.engine.devices import description, device_name, environment, find_device, use_device
from uavbench.engine.train import Diverged
from uavbench.engine.trial import trial_epochs
from uavbench.errors import InputError, explaining, raise_faults
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.plan import Work
from uavbench.experiment.transfer import Transfer
from uavbench.metrics.ceiling import percent_down
from uavbench.models.factory import Factory
from uavbench.runner import evaluate, loading
from uavbench.runner.training import TRAINING_SPLITS
from uavbench.scoring.truth import truth_of_split
from uavbench.store.locks import CPU, using
from uavbench.util.progress import say

TRIAL_IMAGES_ON_CPU = 2
OTHER_SPLIT = "To score another, put `evaluation: {split: val}` in the suite"


def check_devices(devices: Sequence[str], backend: str, precision: Precision) -> None:
    """Raise `InputError` unless every device works and offers the back end."""
    for message in overwritten_packages():
        say(message, "yellow")
    for device in map(find_device, devices):
        backends.require(backend, device, precision)


def check_inputs(grid: Grid, pending: Sequence[Work], devices: Sequence[str], *, downloads: bool) -> None:
    """Raise `InputError` for bad input, and warn of objects that cannot be learnt or found.

    Without `downloads`, a dataset that would have to be fetched is judged by the counts in its card.
    """
    predicting = [work for work in pending if "score" in work.steps]
    for variant in (work.run.variant for work in predicting):  # before any download
        if variant.weights and not variant.published_weights and not variant.weights.is_file():
            raise InputError(f"{variant.weights}: no such weights file")
        if variant.predictions and not variant.predictions.exists():
            raise InputError(f"{variant.predictions}: no such predictions")
    transfers = [run.transfer for work in predicting for run in work.unscored if run.transfer]
    for transfer in {own.tag: own for own in transfers}.values():
        _check_transfer(transfer, grid.suite.evaluation.split, _dataset(transfer.card, downloads=downloads))
    for card in {work.run.card.identity: work.run.card for work in pending}.values():
        dataset = _dataset(card, downloads=downloads)
        works = [work for work in predicting if work.run.card.identity == card.identity]
        for work in works:
            _check_run(grid, work, dataset)
        # Seeds share their model and their recipe.
        models = [
            work for work in works if work.run.variant.model and not missing_extra(work.run.variant.model)
        ]
        # A dry run downloads no weights. Only a backbone can be built without its own.
        models = [
            work
            for work in models
            if work.run.variant.pretrained_backbone or not grid.absent_weights(work.run)
        ]
        models = list({work.run.variant.name: work for work in models}.values())
        if dataset and models:
            _warn_of_small_objects([work.run for work in models], dataset)
            _warn_of_recall_limits(grid, models, dataset)
            _warn_of_unsliced_scoring(grid, models)
            _try_steps(grid, models, dataset, devices)
        elif not dataset:
            for work in models:
                if _is_worth_a_trial(work.run):
                    _try_model(grid, work)


def _dataset(card: Card, *, downloads: bool) -> Dataset | None:
    is_local = bool(card.facts.scenes or card.data_path)
    return ensure_prepared(card) if downloads or is_local else current_dataset(card)


def _check_transfer(transfer: Transfer, split: Split, dataset: Dataset | None) -> None:
    title = transfer.card.title
    _require_split(transfer.card, dataset, split, OTHER_SPLIT)
    if dataset and not any(
        dataset.manifest.splits[split].per_class.get(own) for own in transfer.classes.values()
    ):
        raise InputError(
            f"The {split} split of {title} has no object of the model's classes; check class_map"
        )
    if transfer.unscored:
        say(
            f"These classes of {title} are not scored, since the models have none that stands for them: "
            f"{listed(transfer.unscored)}. To score one, name it in class_map.",
            "yellow",
        )


def _require_split(card: Card, dataset: Dataset | None, split: Split, remedy: str) -> None:
    images = _labelled_images(card, dataset)
    if (dataset or images) and split not in images:
        raise InputError(f"{card.title} has no {split} split with labelled objects. {remedy}")


def _is_worth_a_trial(run: Run) -> bool:
    """Whether the user's own code or files take part. A built-in network can wait for its data."""
    is_own = run.settings.model.family not in FAMILIES or run.variant.weights is not None
    needs_data = run.settings.recipe is not None and isinstance(run.settings.recipe.image_size, str)
    return is_own and not needs_data


def _warn_of_small_objects(runs: list[Run], dataset: Dataset) -> None:
    if "train" not in dataset.manifest.splits:
        return
    recipes = [run.recipe_for(dataset) for run in runs if run.settings.recipe]
    for recipe in {
        (recipe.image_size, recipe.resize, recipe.slice_size): recipe for recipe in recipes
    }.values():
        share = too_small_share(dataset.samples("train"), recipe)
        if share >= 0.001:
            say(
                f"At {recipe.image_size} px, {share:.1%} of the training boxes of {dataset.card.name} "
                f"have a side of {MIN_SIDE} pixels or less, which is too small to be learnt. "
                "A larger image_size keeps more of them.",
                "yellow",
            )


def _warn_of_unsliced_scoring(grid: Grid, works: list[Work]) -> None:
    for run in {work.run.variant.name: work.run for work in works}.values():
        recipe = run.settings.recipe
        is_sliced = any(own.run.evaluation.slice_size for own in grid.scorings_of(run))
        if recipe and recipe.slice_size and not is_sliced:
            say(
                f"{run.variant.name} is trained on tiles, but is scored on whole images, in which objects "
                f"are smaller. To score it on tiles, set evaluation.slice_size to {recipe.slice_size}.",
                "yellow",
            )


def _warn_of_recall_limits(grid: Grid, works: list[Work], dataset: Dataset) -> None:
    settings, models = grid.suite.evaluation, [_try_model(grid, work) for work in works]
    if settings.split not in dataset.manifest.splits:  # the runs are scored only on other datasets
        return
    truth = truth_of_split(dataset, settings.split)
    names: dict[tuple[float, str], list[str]] = {}
    for work, model in zip(works, models, strict=True):
        for variant in {run.variant.name: run.variant for run in work.unscored if not run.transfer}.values():
            if limit := evaluate.recall_limit(model, variant.evaluation, truth):
                names.setdefault(limit, []).append(variant.name)
    for (ceiling, cause), limited in names.items():
        say(
            f"{', '.join(limited)} on {dataset.card.name} {settings.split}: with {cause}, recall cannot pass "
            f"{percent_down(ceiling)}; the fullest image holds {truth.objects_per_image().max()} objects",
            "yellow",
        )


def _check_run(grid: Grid, work: Work, dataset: Dataset | None) -> None:
    run, record, recipe = work.run, work.state.record, work.run.settings.recipe
    is_trained = record is not None and record.state == "done"
    if record and is_trained and run.variant.model and not run.has_weights(record):
        raise InputError(
            f"{run.title} has to be scored, but its weights are not at {run.weights_file(record)}. "
            f"Put them there, or delete {run.store.folder} to do the run again"
        )
    images = _labelled_images(run.card, dataset)
    for split in TRAINING_SPLITS if recipe and not is_trained else ():
        remedy = "Training needs train and val; docs/your-own-data.md shows how to name them"
        _require_split(run.card, dataset, split, remedy)
    if not all(own.transfer for own in work.unscored):
        _require_split(run.card, dataset, grid.suite.evaluation.split, OTHER_SPLIT)
    is_begun = record is not None and (is_trained or run.store.checkpoint(record).is_file())
    if recipe and recipe.slice_size and not is_begun:  # only the prepared data tells how many tiles there are
        images = {"train": len(sliced(dataset.samples("train"), recipe.slice_size))} if dataset else {}
    if recipe and images and not is_begun:
        faults = unusable_settings(recipe, run.variant.stated, images["train"])
        place = ("variants", run.variant.name)
        raise_faults([grid.suite.file.fault(place, f"on {run.card.name}, {fault}") for fault in faults])
    if dataset and run.variant.predictions:
        evaluate.given_predictions(run, run.variant.predictions, grid.suite.evaluation, dataset)


def _labelled_images(card: Card, dataset: Dataset | None) -> dict[Split, int]:
    """The number of images in each split that has objects."""
    if dataset:
        return {split: summary.images for split, summary in dataset.manifest.splits.items() if summary.boxes}
    return {split: counts.images for split, counts in card.facts.counts.items()}


def _try_model(grid: Grid, work: Work) -> Detector:
    """Build the run's model and pass one image through it."""
    run, record = work.run, work.state.record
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


def _try_steps(grid: Grid, works: list[Work], dataset: Dataset, devices: Sequence[str]) -> None:
    """Train each model that is still to be trained for one step, on one device of each kind."""
    kinds = {environment(find_device(name)).hardware: name for name in devices}
    untrained = [work for work in works if not work.state.record or work.state.record.state != "done"]
    runs = [work.run for work in untrained if work.run.settings.recipe]
    faults = []
    for name in kinds.values():
        device = use_device(name)
        # On a CPU a step takes long, and shows something new only where another library computes the loss.
        for run in (run for run in runs if device.type != "cpu" or adapter_args(run.settings.model)):
            say(f"Trying one step of {run.variant.name} on {description(device)}")
            try:
                _try_step(grid, run, dataset, device)
            except InputError as error:
                faults.append(grid.suite.file.fault(("variants", run.variant.name), str(error)))
    raise_faults(faults)


def _try_step(grid: Grid, run: Run, dataset: Dataset, device: torch.device) -> None:
    """On a GPU the batch is a whole one, to see that it fits."""
    recipe = run.recipe_for(dataset)
    images = min(recipe.batch_size, TRIAL_IMAGES_ON_CPU) if device.type == "cpu" else recipe.batch_size
    samples = sliced(dataset.samples("train")[:images], recipe.slice_size)[:images]
    batch = f"{len(samples)} images of {recipe.crop or recipe.size} px in {recipe.precision}"
    step = f"a training step on {device}, with {batch},"
    with using(device_name(device)), Factory(run.settings.model, grid.suite.folder) as factory:
        model = loading.initial_model(run, factory).model
        # One batch cannot tell divergence from the overflows with which fp16 starts.
        with explaining(f"{step} failed"), suppress(Diverged):
            try:
                list(trial_epochs(model, samples, recipe, device, epochs=1))
            except torch.OutOfMemoryError as error:
                raise InputError(
                    f"{step} ran out of memory. Lower batch_size, and gradients are accumulated instead"
                ) from error
