"""Comparing two detectors, each of which is files of predictions or a suite's variant."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uavbench.config.schema import Split
from uavbench.config.suite import names_a_suite
from uavbench.data.cards import load_card
from uavbench.data.names import listed
from uavbench.errors import InputError, unknown
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.opening import open_grid
from uavbench.experiment.snapshot import Snapshot
from uavbench.experiment.stored_scores import has_predictions
from uavbench.report.phrases import plural


def names_a_variant(name: str) -> bool:
    """Tell SUITE:VARIANT from a file of predictions."""
    return names_a_suite(name.rpartition(":")[0])


@dataclass
class Sides:
    """Finds each side's predictions. The first variant gives the dataset and the split, if they are None."""

    dataset: str | None
    split: Split | None
    results: Path
    overrides: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    _trainers: set[int] = field(default_factory=set)

    def predictions(self, letter: str, names: Sequence[str]) -> list[Path]:
        """Return a side's files, with one for each finished seed of a variant."""
        paths, shown = [], []
        for name in names:
            own = self._of_variant(name) if names_a_variant(name) else [Path(name)]
            paths += own
            shown.append(f"{name} ({plural(len(own), 'run')})" if names_a_variant(name) else name)
        self.notes.append(f"{letter}: {', '.join(shown)}")
        return paths

    def _of_variant(self, name: str) -> list[Path]:
        suite, _, variant = name.rpartition(":")
        grid = open_grid(suite, self.results, overrides=self.overrides)
        if variant not in grid.suite.variants:
            raise InputError(f"{suite}: {unknown('variant', variant, grid.suite.variants)}")
        if self.split not in (None, grid.suite.evaluation.split):
            others = [own for own in self.overrides if not own.startswith("evaluation.split")]
            grid = open_grid(suite, self.results, overrides=[*others, f"evaluation.split={self.split}"])
        self.split = grid.suite.evaluation.split
        runs = self._runs(grid, name, variant)
        snapshot, paths = Snapshot(grid, runs), []
        for run in runs:
            state = snapshot.state(run)
            if not (state.record and state.evaluation):
                self.notes.append(f"{run.title} is {state.status}, so it is left out.")
            elif not has_predictions(state.evaluation, run.store):
                self.notes.append(
                    f"The predictions of {run.title} are not on this machine, so it is left out."
                )
            else:
                paths.append(run.store.predictions_path(state.evaluation.settings))
                self._check_trainer(state.record.trainer_revision)
        if not paths:
            raise InputError(
                f"{name}: the folder {self.results} has no current predictions of it for the {self.split} "
                f"split. See `uavbench status {suite}`, or give --results"
            )
        return paths

    def _runs(self, grid: Grid, name: str, variant: str) -> list[Run]:
        runs, cards = {}, {}
        for table in grid.suite.tables.values():
            for written in table.datasets if variant in table.variants else []:
                for run in grid.row(table, variant, written):
                    runs[run.scoring_key] = run
                    is_fold = bool(grid.cards[written].folds)
                    cards[run.scored_card.reference if is_fold else written] = run.scored_card
        choices = ", ".join(cards)
        if self.dataset:
            wanted = load_card(self.dataset).folder
            cards = {written: card for written, card in cards.items() if card.folder == wanted}
        if not cards:
            raise InputError(f"{name} has no runs on {self.dataset}; its datasets are {choices}")
        if len({card.folder for card in cards.values()}) > 1:
            raise InputError(f"{name} has runs on several datasets. Name one of these before A: {choices}")
        card = next(iter(cards.values()))
        self.dataset = self.dataset or card.reference
        chosen = [run for run in runs.values() if run.scored_card.folder == card.folder]
        if len({(run.card.folder, run.store.scored_as) for run in chosen}) > 1:
            raise InputError(f"{name} is scored on {card.name} in several ways. Give each its own variant")
        if (transfer := chosen[0].transfer) and transfer.unscored:
            raise InputError(
                f"{name} cannot detect {listed(transfer.unscored)}, which would count as misses. "
                "Use a table's baseline, which leaves such classes out"
            )
        return chosen

    def _check_trainer(self, revision: int | None) -> None:
        if revision and revision not in self._trainers:
            if self._trainers:
                raise InputError(
                    "These runs are from different revisions of the trainer, so they are not compared. "
                    "To repeat the older ones, use 'uavbench run SUITE --redo-old'"
                )
            self._trainers.add(revision)
