"""Estimate what a suite's runs will take, by a short trial of each kind of run."""

from collections.abc import Sequence
from functools import partial

from uavbench.config.schema import flatten
from uavbench.data.importing.prepare import current_dataset
from uavbench.experiment.estimate import Estimate, Pace
from uavbench.experiment.grid import Grid
from uavbench.experiment.plan import Work
from uavbench.runner.failures import Failure
from uavbench.runner.isolation import outcome_of
from uavbench.runner.options import Options


def estimates(grid: Grid, works: Sequence[Work], device: str, options: Options) -> list[Estimate]:
    """Estimate the runs whose model has to train or predict, and whose data is on this machine."""
    paces: dict[str, Pace] = {}
    found = []
    for work in works:
        if "score" in work.steps and work.run.variant.model:
            kind = _what_sets_the_pace(work)
            if kind not in paces and current_dataset(work.run.card):
                paces[kind] = pace_of(grid, work, device, options)
            if kind in paces:
                found.append(Estimate(work, paces[kind]))
    return found


def pace_of(grid: Grid, work: Work, device: str, options: Options) -> Pace:
    """Measure a run's pace. The trial has a process of its own, so that its peak memory is the run's."""
    call = partial(_measure, grid.only([work.run]), work, device, options)
    outcome = call() if options.in_process else outcome_of(call, lambda: None)[0]
    if isinstance(outcome, Failure):
        raise outcome.as_error(f"The trial of {work.run.variant.name}")
    return outcome


def _measure(grid: Grid, work: Work, device: str, options: Options) -> Pace:
    from uavbench.runner.pace import measure_pace  # only the trial's process imports torch

    return measure_pace(grid, work, device, options)


def _what_sets_the_pace(work: Work) -> str:
    """Runs that differ only in their seed, their length or their learning rate share a trial."""
    idle = {"seed", "recipe.epochs", "recipe.validate_every", "recipe.optimizer.lr"}
    settings = flatten(work.run.settings.model_dump(mode="json"))
    return str(["train" in work.steps, {key: value for key, value in settings.items() if key not in idle}])
