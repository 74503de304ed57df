"""Fitting a recipe to the length of its run, so that every setting which a table prints has applied."""

import math
from collections.abc import Collection, Iterator

from uavbench.config.schema import Augmentation, Recipe

# The default warm-up, and the default stretch without mosaic, each take at most this part of a run.
DEFAULT_PHASE_SHARE = 0.2


def overruled_by_epochs(recipe: Recipe) -> set[str]:
    """The keys of a suite's recipe that give way when `--set epochs` asks for a trial run."""
    keys = {"warmup_min_batches", "warmup_batches", "effective_batch_size", "patience"}
    if recipe.augment.close_mosaic >= recipe.epochs:
        keys.add("augment.close_mosaic")
    if recipe.warmup_epochs >= recipe.epochs:
        keys.add("warmup_epochs")
    return keys


def with_scaled_defaults(recipe: Recipe, stated: Collection[str]) -> Recipe:
    """Shorten the phases that the user did not state. A run of 50 epochs or more stays as it is."""
    longest, augment = DEFAULT_PHASE_SHARE * recipe.epochs, recipe.augment
    if (augment.mosaic or augment.mixup) and "augment.close_mosaic" not in stated:
        close_mosaic = min(Augmentation().close_mosaic, math.floor(longest))
        recipe = recipe.model_copy(
            update={"augment": augment.model_copy(update={"close_mosaic": close_mosaic})}
        )
    if recipe.warmup_epochs and recipe.warmup_batches is None and "warmup_epochs" not in stated:
        recipe = recipe.model_copy(update={"warmup_epochs": min(Recipe().warmup_epochs, round(longest, 1))})
    return recipe


def unusable_settings(recipe: Recipe, stated: Collection[str], images: int) -> Iterator[str]:
    """Say which stated settings cannot apply in a run on so many training images."""
    batches_per_epoch = math.ceil(images / recipe.batch_size)
    batches, augment = batches_per_epoch * recipe.epochs, recipe.augment
    if (augment.mosaic or augment.mixup) and augment.close_mosaic >= recipe.epochs:
        yield (
            f"augment.close_mosaic is {augment.close_mosaic} and epochs is {recipe.epochs}, so mosaic "
            "and mixup would never apply. Lower close_mosaic, or set mosaic and mixup to 0"
        )
    if "warmup_epochs" in stated and round(recipe.warmup_epochs * batches_per_epoch) >= batches:
        yield (
            f"warmup_epochs is {recipe.warmup_epochs:g} and epochs is {recipe.epochs}, so the warm-up would "
            "never end. Lower warmup_epochs"
        )
    elif "warmup_batches" in stated and (recipe.warmup_batches or 0) >= batches:
        yield (
            f"warmup_batches is {recipe.warmup_batches} and the run has {batches} batches, so the "
            "warm-up would never end. Lower warmup_batches"
        )
    elif (
        "warmup_min_batches" in stated
        and 0 < recipe.applied_warmup(batches_per_epoch) < recipe.warmup_min_batches
    ):
        yield (
            f"warmup_min_batches is {recipe.warmup_min_batches}, which is too long for a run of "
            f"{batches} batches. Remove it, or give the exact length as warmup_batches"
        )
    if "patience" in stated and recipe.patience:
        every = recipe.validate_every
        if every + every * math.ceil(recipe.patience / every) >= recipe.epochs:  # the earliest stop
            yield (
                f"patience is {recipe.patience}, validate_every is {every} and epochs is {recipe.epochs}, "
                "so the run could never stop early. Lower patience or validate_every"
            )
    if "effective_batch_size" in stated:
        wanted = f"effective_batch_size is {recipe.effective_batch_size}"
        if recipe.effective_batch_size < recipe.batch_size:
            yield f"{wanted}, but a step takes at least batch_size, which is {recipe.batch_size}. Raise it"
        elif round(recipe.effective_batch_size / recipe.batch_size) > batches:
            yield f"{wanted}, but the whole run has only {batches} batches of {recipe.batch_size}. Lower it"
