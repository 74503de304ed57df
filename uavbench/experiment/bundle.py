"""A bundle's layout, and opening one. `tools/bundle.py` writes them."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from uavbench.config.suite import load_suite
from uavbench.data.importing.archives import unpack
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.stored_cards import FileName, StoredCard
from uavbench.store.layout import RunStore
from uavbench.store.records import Stored, StoredPart

CONTENTS, SUITE, RESULTS = "bundle.json", "suite.yaml", "results"


class BundledRun(StoredPart):
    """Where a run is stored. Its key cannot be worked out again, since that needs the user's files."""

    variant: str
    dataset: str
    seed: int | None
    trained_on: FileName
    key: FileName


class Contents(Stored):
    """A bundle's index, with the options that its suite was read with."""

    name: FileName
    tables: list[str]
    seeds: list[int]
    overrides: list[str]
    cards: dict[str, StoredCard]  # by the names that the suite has for them
    runs: list[BundledRun]


def is_bundle(name: str) -> bool:
    """Tell a bundle, packed or not, from a suite."""
    return name.lower().endswith(".zip") or (Path(name) / CONTENTS).is_file()


@contextmanager
def opened_bundle(path: Path, tables: Sequence[str] = ()) -> Iterator[Grid]:
    """Give the grid of a bundle's zip, or of the folder that it was unpacked to."""
    if path.is_dir():
        yield _grid(path, tables)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "bundle"
        unpack(path, folder)
        if not (folder / CONTENTS).is_file():
            raise InputError(f"{path}: has no {CONTENTS}, so it was not made by 'uavbench bundle'")
        yield _grid(folder, tables)


def _grid(folder: Path, tables: Sequence[str]) -> Grid:
    contents = Contents.read(folder / CONTENTS)
    strays = [name for name in tables if name not in contents.tables]
    raise_faults([f"--table: {unknown('table', name, contents.tables)}" for name in strays])
    suite = load_suite(
        str(folder / SUITE),
        tables=tables or contents.tables,
        seeds=contents.seeds,
        overrides=contents.overrides,
    )
    # Even a built-in dataset counts as absent, since the reader's copy may differ from the author's.
    cards = {written: own.card(folder / "absent" / own.name) for written, own in contents.cards.items()}
    grid = Grid(replace(suite, name=contents.name), folder / RESULTS, known_cards=cards)
    places = {(own.variant, own.dataset, own.seed): own for own in contents.runs}

    def as_stored(run: Run) -> Run:
        if not (place := places.get((run.variant.name, run.card.name, run.settings.seed))):
            return run
        store = RunStore.at(grid.results, place.trained_on, place.key)
        record = store.summary()
        return replace(run, store=store, settings=record.settings if record else run.settings)

    for cell in grid.cells.values():
        cell[:] = map(as_stored, cell)
    return grid
