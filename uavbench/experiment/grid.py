"""A suite's runs: one for each variant, dataset and seed of its tables."""

import copy
import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uavbench.config.columns import measured_column
from uavbench.config.conditions import CONDITIONS_REVISION
from uavbench.config.pretrained import hub_checkpoint
from uavbench.config.schema import Evaluation, ModelSpec, Recipe, RunSettings
from uavbench.config.suite import Suite
from uavbench.config.tables import TableSpec
from uavbench.config.variants import Variant
from uavbench.data.cards import Card
from uavbench.data.dataset import Dataset
from uavbench.data.fitting import fitted
from uavbench.data.folds import load_card_or_folds
from uavbench.data.names import image_ids
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.experiment.transfer import Transfer, transfer_faults
from uavbench.store.layout import RunStore, dataset_records, pretrained_path
from uavbench.store.records import (
    RunFacts,
    RunSummary,
)
from uavbench.util.files import content_digest, relative_name


@dataclass(frozen=True)
class Run:
    """One variant on one dataset with one seed, and one of the ways in which it is scored."""

    variant: Variant
    card: Card
    settings: RunSettings
    store: RunStore
    condition: str | None = None
    transfer: Transfer | None = None

    @property
    def evaluation(self) -> Evaluation:
        return self.variant.evaluation

    @property
    def scored_card(self) -> Card:
        return self.transfer.card if self.transfer else self.card

    @property
    def scoring_key(self) -> tuple[str, str, Evaluation]:
        """What tells this way of scoring the run from every other."""
        return self.store.key, self.store.scored_as, self.evaluation

    def scored_with(self, transfer: Transfer | None, condition: str | None) -> "Run":
        """Return the same run, to be scored on another dataset, under a condition, or both."""
        if not transfer and not condition:
            return self
        ending = f"-{transfer.tag}" if transfer else ""
        if condition:
            ending += f"-{condition}-r{CONDITIONS_REVISION}"
        store = replace(self.store, scored_as=ending)
        return replace(self, store=store, condition=condition, transfer=transfer)

    @property
    def title(self) -> str:
        seed = "" if self.settings.seed is None else f", seed {self.settings.seed}"
        return f"{self.variant.name} on {self.card.name}{seed}"

    @property
    def file_name(self) -> str:
        """A name for a folder of the run's output that people can read, and that no other run has."""
        return (
            f"{re.sub(r'[^A-Za-z0-9+]+', '-', self.title)[:150]}-{self.store.key[:6]}{self.store.scored_as}"
        )

    def weights_file(self, record: RunFacts) -> Path:
        """Where the finished run's weights should be."""
        given = None if self.settings.recipe else self.variant.weights
        return given or self.store.best_weights(record)

    def has_weights(self, record: RunFacts | None) -> bool:
        """Say whether the run has finished, and the weights that it scored are on this machine."""
        if record is None or record.state != "done":
            return False
        return content_digest(self.weights_file(record)) == record.weights

    def recipe_for(self, dataset: Dataset) -> Recipe:
        """The run's recipe, with the values that suit the training images in place of `auto`."""
        recipe = self.settings.recipe
        assert recipe is not None
        return fitted(recipe, dataset.samples("train")) if recipe.left_to_data() else recipe

    def lost_checkpoint(self, record: RunSummary | None) -> str | None:
        """What to tell the user if the run was stopped, and cannot go on from where it was."""
        if not record or record.state not in ("training", "failed") or not record.recent:
            return None
        checkpoint = self.store.checkpoint(record)
        if checkpoint.is_file():
            return None
        return f"there is no checkpoint at {checkpoint}, so it starts again from the first epoch"


@dataclass(frozen=True)
class Scoring:
    """One way of scoring a run, and the tables that show those scores."""

    run: Run
    tables: list[TableSpec]


class Grid:
    """A suite's runs and their places in a results folder. A `Snapshot` says what is stored for them."""

    def __init__(
        self,
        suite: Suite,
        results: Path,
        *,
        redo_old: bool = False,
        known_cards: dict[str, Card] | None = None,
    ) -> None:
        """With `redo_old`, what an earlier revision of the trainer or the scorer made counts as stale.

        `known_cards` stand in for the files that the suite names so.
        """
        if results.exists() and not results.is_dir():
            raise InputError(f"--results {results}: not a folder")
        self.suite, self.results, self.redo_old = suite, results, redo_old
        for name, variant in suite.variants.items():
            if variant.published_weights:
                suite.variants[name] = replace(variant, weights=pretrained_path(variant.published_weights))
        self.cards: dict[str, Card] = {}
        known = known_cards or {}
        for table_name, table in suite.tables.items():
            for name in table.all_datasets:
                try:
                    self.cards[name] = (
                        self.cards.get(name) or known.get(name) or load_card_or_folds(name, suite.folder)
                    )
                except InputError as error:
                    place = "tables", table_name, "datasets" if name in table.datasets else "trained_on"
                    raise InputError(suite.file.fault(place, str(error))) from error
            suite.tables[table_name] = table.with_classes(self.cards[table.datasets[0]].facts.classes)
            self._check_classes(table_name)
        # A dataset's name must not depend on which tables were asked for.
        every_card = dict(self.cards)
        for name in set(suite.datasets) - self.cards.keys():
            with suppress(InputError):
                every_card[name] = known.get(name) or load_card_or_folds(name, suite.folder)
        self.cards = {name: card for name, card in _told_apart(every_card).items() if name in self.cards}
        for table_name in suite.tables:
            self._check_transfer(table_name)
            self._check_folds(table_name)
        places = dict.fromkeys(place for table in suite.tables.values() for place in _places(table))
        # By variant and training dataset: a run for each fold and seed. Untrained variants have no seeds.
        self.cells = {
            (variant, name): [
                run for card in self.cards[name].parts for run in self._cell(suite.variants[variant], card)
            ]
            for variant, name in places
        }

    def data_cards(self) -> list[Card]:
        """The suite's datasets, with each fold as one of its own."""
        return [part for card in self.cards.values() for part in card.parts]

    def runs(self) -> list[Run]:
        """The runs of all tables, each once. Seeds come last, so that whole tables fill early."""
        unique: dict[str, Run] = {}
        for run in itertools.chain(*self.cells.values()):
            unique.setdefault(run.store.key, run)
        place = {seed: index for index, seed in enumerate(self.suite.seeds)}
        return sorted(
            unique.values(), key=lambda run: 0 if run.settings.seed is None else place[run.settings.seed]
        )

    def runs_of(self, table: TableSpec) -> list[Run]:
        """The runs that a table shows, as they are trained."""
        return [run for place in _places(table) for run in self.cells.get(place, [])]

    def row(self, table: TableSpec, variant: str, dataset: str, condition: str | None = None) -> list[Run]:
        """The runs of one of a table's rows, as they are scored there."""
        transfer = self.transfer(table, dataset)
        runs = self.cells.get((variant, table.trained_on or dataset), [])
        return [run.scored_with(transfer, condition) for run in runs]

    def transfer(self, table: TableSpec, dataset: str) -> Transfer | None:
        """How the table scores its runs on a dataset, unless they are trained on that one."""
        if not table.trained_on:
            return None
        return Transfer.between(self.cards[table.trained_on], self.cards[dataset], table.class_map)

    def scorings_of(self, run: Run) -> list[Scoring]:
        """The ways in which the tables score the run, under whatever name."""
        return list(self._scorings[run.store.key].values())

    def tables_of(self, run: Run) -> list[TableSpec]:
        """The tables that show the run, in whatever way it is scored."""
        return [table for own in self.scorings_of(run) if not own.run.condition for table in own.tables]

    def only(self, runs: Iterable[Run]) -> "Grid":
        """A small copy with only these runs, as for the process that carries one out."""
        part = copy.copy(self)
        part.cells, part._scorings = {}, {}
        for run in runs:
            dataset = next(name for name, card in self.cards.items() for own in card.parts if own is run.card)
            part.cells.setdefault((run.variant.name, dataset), []).append(run)
            part._scorings[run.store.key] = self._scorings[run.store.key]
        return part

    def absent_weights(self, run: Run) -> str | None:
        """Return the name of the published weights that the run starts from, unless they are here."""
        name = run.variant.published_start or hub_checkpoint(run.settings.model, self.suite.folder)
        return name if name and not pretrained_path(name).exists() else None

    def relative(self, path: Path) -> str:
        """A user's file as records name it."""
        return relative_name(path, self.suite.folder)

    @functools.cached_property
    def _scorings(self) -> dict[str, dict[object, Scoring]]:
        scorings: dict[str, dict[object, Scoring]] = {}
        for table in self.suite.tables.values():
            for row in itertools.product(table.variants, table.datasets, [None, *table.single_conditions]):
                for run in self.row(table, *row):
                    ways = scorings.setdefault(run.store.key, {})
                    ways.setdefault(run.scoring_key, Scoring(run, [])).tables.append(table)
        return scorings

    def _check_transfer(self, name: str) -> None:
        table = self.suite.tables[name]
        if table.trained_on:
            targets = [self.cards[dataset] for dataset in table.datasets]
            faults = transfer_faults(self.cards[table.trained_on], targets, table.class_map)
            raise_faults([self.suite.file.fault(("tables", name, *place), text) for place, text in faults])

    def _check_folds(self, name: str) -> None:
        table = self.suite.tables[name]
        faults = []
        for dataset in (dataset for dataset in table.datasets if self.cards[dataset].folds):
            if table.kind == "dataset":
                faults.append(f"{dataset} has other counts in each fold; name the folds' own cards")
            elif self.transfer(table, dataset):
                faults.append(f"{dataset} has a test split for each fold; name one fold's card to score on")
            elif any(self.suite.variants[variant].predictions for variant in table.variants):
                faults.append(f"a file of predictions is for one test split, but {dataset} has folds")
        if table.intervals and all(self.cards[table.trained_on or own].folds for own in table.datasets):
            faults.append("intervals has no effect on folds, which have a spread and no interval")
        raise_faults([self.suite.file.fault(("tables", name), fault) for fault in faults])

    def _check_classes(self, name: str) -> None:
        """The class names in a table's columns and quoted counts, which only the cards can confirm."""
        table = self.suite.tables[name]
        classes = list(
            dict.fromkeys(c for dataset in table.datasets for c in self.cards[dataset].facts.classes)
        )
        quoted = [key for quote in table.reported for key in quote.values]
        columns = filter(None, map(measured_column, [*table.columns, *quoted]))
        named = [column.path[1] for column in columns if column.path[0] == "per_class"]
        if table.kind == "dataset":
            named = [key for key in quoted if key != "images"]
        faults = [unknown("class", key, classes) for key in dict.fromkeys(named) if key not in classes]
        raise_faults([self.suite.file.fault(("tables", name), fault) for fault in faults])

    def _cell(self, variant: Variant, card: Card) -> list[Run]:
        model = variant.model
        if not model:  # a key has always named a model, so this stands in that place
            args: dict[str, Any] = (
                {} if variant.first_class_id is None else {"first_class_id": variant.first_class_id}
            )
            model = ModelSpec(family="predictions", revision=1, args=args)
        path = variant.given_file
        name = self.relative(path) if path else ""
        if variant.published_start:
            path, name = pretrained_path(variant.published_start), variant.published_start
        digest = content_digest(path) if path else None
        runs = []
        for seed in self.suite.seeds if variant.recipe else [None]:
            settings = RunSettings(
                model=model,
                dataset=card.name,
                card=card.digest,
                recipe=variant.recipe,
                seed=seed,
                image_size=variant.image_size,
            )
            if path:
                settings = settings.model_copy(
                    update={"weights": digest or self._recorded_digest(variant, name, settings)}
                )
            runs.append(Run(variant, card, settings, RunStore.of(self.results, settings)))
        return runs

    def _recorded_digest(self, variant: Variant, name: str, settings: RunSettings) -> str:
        """For a file that is absent, the digest that a stored run with these settings gives for its name."""
        stored = {
            record.settings.weights
            for record in dataset_records(self.results, settings.dataset)
            if record.initial_weights == name
            and record.settings.recipe in (variant.recipe, variant.unscaled_recipe)
            and record.settings.model_copy(update={"weights": None, "recipe": variant.recipe}) == settings
        }
        return (stored.pop() if len(stored) == 1 else None) or f"absent: {name}"


def _places(table: TableSpec) -> list[tuple[str, str]]:
    datasets = [table.trained_on] if table.trained_on else table.datasets
    return [(variant, dataset) for dataset in datasets for variant in table.variants]


def _told_apart(cards: dict[str, Card]) -> dict[str, Card]:
    """Give datasets that would share a name as much of their paths as tells them apart."""
    twins: dict[tuple[str, str], dict[Path, Card]] = {}
    for card in cards.values():
        twins.setdefault(card.identity, {})[card.folder] = card
    renamed: dict[Path, Card] = {}
    for group in (group for group in twins.values() if len(group) > 1):
        endings = image_ids([os.path.abspath(card.path) for card in group.values()])  # noqa: PTH100 (folds ..)
        for (folder, card), ending in zip(group.items(), endings, strict=True):
            name = re.sub(r"[^\w.+-]", "-", ending.removesuffix(card.path.suffix))
            renamed[folder] = replace(card, name=name)
    told_apart = {written: renamed.get(card.folder, card) for written, card in cards.items()}
    folders: dict[tuple[str, str], Path] = {}
    for card in (part for whole in told_apart.values() for part in whole.parts):
        if folders.setdefault(card.identity, card.folder) != card.folder:
            raise InputError(f"{card.path} would share its runs with another dataset of the suite; rename it")
    return _with_distinct_titles(told_apart)


def _with_distinct_titles(cards: dict[str, Card]) -> dict[str, Card]:
    """Datasets that would share a title are shown by their names."""
    titles = Counter({card.identity: card.title for card in cards.values()}.values())
    return {
        written: replace(card, facts=card.facts.model_copy(update={"title": None}))
        if titles[card.title] > 1
        else card
        for written, card in cards.items()
    }
