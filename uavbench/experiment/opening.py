"""Opening a suite on a results folder, with the runs that are stored there under other keys."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from uavbench.config.suite import Variant, load_suite
from uavbench.experiment.dataset_counts import other_names
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.snapshot import Snapshot
from uavbench.store.layout import RunStore
from uavbench.store.records import (
    RunFacts,
)
from uavbench.store.weights_folder import move_out_of_cache


def open_grid(
    suite: str | Path,
    results: str | Path,
    tables: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    overrides: Sequence[str] | None = None,
    *,
    redo_old: bool = False,
) -> Grid:
    """Read a suite and find its runs. The lists are those of `--table`, `--seed` and `--set`."""
    loaded = load_suite(str(suite), tables=tables or (), seeds=seeds or (), overrides=overrides or ())
    move_out_of_cache()
    grid = Grid(loaded, Path(results), redo_old=redo_old)
    names = {card.identity: [card.name, *other_names(card, grid.results)] for card in grid.cards.values()}
    others = {run.store.key: _under_other_keys(run, names[run.card.identity], grid) for run in grid.runs()}
    if found := list(itertools.chain(*others.values())):
        snapshot = Snapshot(grid, found)
        for cell in grid.cells.values():
            cell[:] = [_chosen(run, others[run.store.key], snapshot) for run in cell]
    return grid


def _under_other_keys(run: Run, names: Sequence[str], grid: Grid) -> list[Run]:
    """The dataset may have had another name, and 0.2.0 did not scale the defaults of a short recipe."""
    variant, recipes = run.variant, [run.variant.recipe]
    if variant.unscaled_recipe != variant.recipe and not _is_asked_for(variant, grid):
        recipes.append(variant.unscaled_recipe)
    found = []
    for name, recipe in itertools.product(names, recipes):
        if (name, recipe) != (run.card.name, variant.recipe):
            settings = run.settings.model_copy(update={"dataset": name, "recipe": recipe})
            found.append(replace(run, settings=settings, store=RunStore.of(grid.results, settings)))
    return [other for other in found if other.store.folder.is_dir()]


def _is_asked_for(variant: Variant, grid: Grid) -> bool:
    """Whether another variant states the unscaled recipe. One run must not stand for both."""
    unscaled = variant.model, variant.weights, variant.unscaled_recipe
    return any(
        (other.model, other.weights, other.recipe) == unscaled for other in grid.suite.variants.values()
    )


def _chosen(run: Run, others: Sequence[Run], snapshot: Snapshot) -> Run:
    """The run itself, unless only another key has a valid record of the same experiment."""
    for other in others:
        record = snapshot.valid_record(other)
        if record and (other.settings.recipe == run.settings.recipe or _is_unscaled_work(other, record)):
            return (
                run
                if snapshot.valid_record(run)
                else replace(run, settings=other.settings, store=other.store)
            )
    return run


def _is_unscaled_work(run: Run, record: RunFacts) -> bool:
    """Whether 0.2.0 or earlier finished the run, or left a checkpoint to finish it from."""
    is_early = record.trainer_revision in (1, 2)
    return is_early and (record.state in ("done", "diverged") or run.store.checkpoint(record).is_file())
