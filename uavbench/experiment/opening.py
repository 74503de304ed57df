"""Opening a suite on a results folder, with the runs that are stored there under other keys."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from uavbench.config.schema import Recipe
from uavbench.config.suite import Suite, load_suite
from uavbench.config.variants import Variant
from uavbench.experiment.dataset_counts import other_names
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.snapshot import Snapshot
from uavbench.experiment.stored_cards import cards_of_absent_files
from uavbench.store.layout import RunStore
from uavbench.store.records import RunFacts
from uavbench.store.weights_folder import move_out_of_cache


def open_grid(
    suite: str | Path,
    results: str | Path,
    tables: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    overrides: Sequence[str] | None = None,
    *,
    redo_old: bool = False,
    only_to_read: bool = False,
) -> Grid:
    """Read a suite and find its runs. The lists are those of `--table`, `--seed` and `--set`.

    With `only_to_read`, a dataset's file need not be on this machine, if the results hold its card.
    """
    loaded = load_suite(str(suite), tables=tables or (), seeds=seeds or (), overrides=overrides or ())
    move_out_of_cache()
    cards = cards_of_absent_files(loaded, Path(results)) if only_to_read else {}
    return _with_stored_runs(Grid(loaded, Path(results), redo_old=redo_old, known_cards=cards))


def reopened(grid: Grid) -> Grid:
    """Find the runs again, after a file has arrived whose digest is part of their keys."""
    return _with_stored_runs(Grid(grid.suite, grid.results, redo_old=grid.redo_old))


def grid_for_report(grid: Grid) -> Grid:
    """Return the grid to report after a run. Old rows that `redo_old` has not redone yet fill their cells."""
    return _with_stored_runs(Grid(grid.suite, grid.results)) if grid.redo_old else grid


def _with_stored_runs(grid: Grid) -> Grid:
    """The dataset may have had another name, and 0.2.0 did not scale the defaults of a short recipe."""
    names = {card.identity: [card.name, *other_names(card, grid.results)] for card in grid.data_cards()}
    recipes = {name: _stored_recipes(variant, grid.suite) for name, variant in grid.suite.variants.items()}
    others = {
        run.store.key: _under_other_keys(run, names[run.card.identity], recipes[run.variant.name], grid)
        for run in grid.runs()
    }
    if found := list(itertools.chain(*others.values())):
        snapshot = Snapshot(grid, found)
        for cell in grid.cells.values():
            cell[:] = [_chosen(run, others[run.store.key], snapshot) for run in cell]
    return grid


def _stored_recipes(variant: Variant, suite: Suite) -> list[Recipe | None]:
    """Its own, and the unscaled one unless some variant states that. One run must not stand for two."""
    unscaled = variant.model, variant.weights, variant.unscaled_recipe
    stated = ((other.model, other.weights, other.recipe) for other in suite.variants.values())
    if variant.unscaled_recipe == variant.recipe or unscaled in stated:
        return [variant.recipe]
    return [variant.recipe, variant.unscaled_recipe]


def _under_other_keys(run: Run, names: list[str], recipes: list[Recipe | None], grid: Grid) -> list[Run]:
    found = []
    for name, recipe in itertools.product(names, recipes):
        if (name, recipe) != (run.card.name, run.variant.recipe):
            settings = run.settings.model_copy(update={"dataset": name, "recipe": recipe})
            found.append(replace(run, settings=settings, store=RunStore.of(grid.results, settings)))
    return [other for other in found if other.store.folder.is_dir()]


def _chosen(run: Run, others: Sequence[Run], snapshot: Snapshot) -> Run:
    """The run itself, unless only another key has a valid record of the same experiment."""
    for other in others:
        record = snapshot.valid_record(other)
        if record and (other.settings.recipe == run.settings.recipe or _is_unscaled_work(other, record)):
            stored = replace(run, settings=other.settings, store=other.store)
            return run if snapshot.valid_record(run) else stored
    return run


def _is_unscaled_work(run: Run, record: RunFacts) -> bool:
    """Whether 0.2.0 or earlier finished the run, or left a checkpoint to finish it from."""
    is_early = record.trainer_revision in (1, 2)
    return is_early and (record.state in ("done", "diverged") or run.store.checkpoint(record).is_file())
