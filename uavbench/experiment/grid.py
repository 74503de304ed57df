"""A suite's runs, and what the store holds for each. Needs no torch, data or weights."""

import copy
import functools
import itertools
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from uavbench.config.catalog import adapter_args, revision_marks
from uavbench.config.columns import measured_column
from uavbench.config.schema import Recipe, RunSettings, Split
from uavbench.config.sizes import suited_size
from uavbench.config.suite import Entry, Suite
from uavbench.config.tables import TableSpec
from uavbench.data.cards import Card, load_card
from uavbench.data.dataset import Dataset
from uavbench.data.importing.prepare import current_dataset
from uavbench.data.names import image_ids
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.experiment.dataset_counts import other_names
from uavbench.store.layout import RunStore, dataset_records
from uavbench.store.profile_records import ProfileRecord
from uavbench.store.records import (
    OWN_CHECKPOINT,
    SCORER_REVISION,
    TRAINER_REVISION,
    EvaluationRecord,
    RunFacts,
    RunRecord,
    RunSummary,
)
from uavbench.util.files import content_digest, relative_name

Status = Literal["missing", "unfinished", "unscored", "done", "stale", "diverged", "failed"]


@dataclass(frozen=True)
class Run:
    variant: Entry
    card: Card
    settings: RunSettings
    store: RunStore

    @property
    def title(self) -> str:
        seed = "" if self.settings.seed is None else f", seed {self.settings.seed}"
        return f"{self.variant.name} on {self.card.name}{seed}"

    def recipe_for(self, dataset: Dataset) -> Recipe:
        """The run's recipe, with the size that suits the training images in place of `auto`."""
        recipe = self.settings.recipe
        assert recipe is not None
        if recipe.image_size != "auto":
            return recipe
        shapes = [(sample.width, sample.height) for sample in dataset.samples("train")]
        return recipe.model_copy(update={"image_size": suited_size(shapes)})

    def lost_checkpoint(self, record: RunSummary | None) -> str | None:
        """What to tell the user if the run was stopped, and cannot go on from where it was."""
        if not record or record.state not in ("training", "failed") or not record.recent:
            return None
        checkpoint = self.store.checkpoint(record)
        if checkpoint.is_file():
            return None
        return f"there is no checkpoint at {checkpoint}, so it starts again from the first epoch"


@dataclass(frozen=True)
class RunState:
    """Only what is still valid: a stale record, score or profile is left out."""

    status: Status
    reason: str | None
    record: RunSummary | None
    evaluation: EvaluationRecord | None
    profiles: list[ProfileRecord]


class Grid:
    def __init__(self, suite: Suite, results: Path, *, redo_old: bool = False) -> None:
        """With `redo_old`, what an earlier revision of the trainer or the scorer made counts as stale."""
        if results.exists() and not results.is_dir():
            raise InputError(f"--results {results}: not a folder")
        self.suite, self.results, self.redo_old = suite, results, redo_old
        self._file_digests: dict[Path, str | None] = {}
        self._data_digests: dict[tuple[str, str], dict[Split, str] | None] = {}
        self._cells: dict[tuple[str, str], list[Run]] = {}
        self.cards: dict[str, Card] = {}
        for table_name, table in suite.tables.items():
            for name in table.datasets:
                try:
                    self.cards[name] = self.cards.get(name) or load_card(name, suite.folder)
                except InputError as error:
                    raise InputError(
                        suite.file.fault(("tables", table_name, "datasets"), str(error))
                    ) from error
            suite.tables[table_name] = table.with_classes(self.cards[table.datasets[0]].facts.classes)
            self._check_classes(table_name)
        self.cards = _told_apart(self.cards)
        self._other_names = {card.identity: other_names(card, results) for card in self.cards.values()}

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

    def cell(self, variant: str, dataset: str) -> list[Run]:
        """One run for each seed, or a single one where nothing is trained."""
        if (variant, dataset) not in self._cells:
            self._cells[variant, dataset] = self._new_cell(variant, dataset)
        return self._cells[variant, dataset]

    def _new_cell(self, variant: str, dataset: str) -> list[Run]:
        entry, card = self.suite.variants[variant], self.cards[dataset]
        seeds: list[int | None] = [*self.suite.seeds] if entry.recipe else [None]
        runs = []
        for seed in seeds:
            settings = RunSettings(
                model=entry.model,
                dataset=card.name,
                card=card.digest,
                recipe=entry.recipe,
                seed=seed,
                image_size=entry.image_size,
            )
            if entry.weights:
                settings = settings.model_copy(
                    update={"weights": self._weights_digest(entry.weights, settings)}
                )
            run = Run(entry, card, settings, RunStore.of(self.results, settings))
            runs.append(self._stand_in(run) or run)
        return runs

    def _stand_in(self, run: Run) -> Run | None:
        """The same experiment under another key, if `run` has no valid record of its own.

        Its dataset may have had another name, and 0.2.0 did not scale the defaults of a short recipe.
        """
        names = [run.card.name, *self._other_names[run.card.identity]]
        recipes = dict.fromkeys([run.variant.recipe, run.variant.unscaled_recipe])
        for name, recipe in list(itertools.product(names, recipes))[1:]:
            settings = run.settings.model_copy(update={"dataset": name, "recipe": recipe})
            other = replace(run, settings=settings, store=RunStore.of(self.results, settings))
            record = self._valid_record(other)
            if record and (recipe == run.variant.recipe or _is_unscaled_work(other, record)):
                return None if self._valid_record(run) else other
        return None

    def _valid_record(self, run: Run) -> RunSummary | None:
        record = run.store.summary()
        return record if record and not self._why_stale(run, record) else None

    def runs_of(self, table: TableSpec) -> list[Run]:
        cells = (self.cell(variant, dataset) for dataset in table.datasets for variant in table.variants)
        return [run for cell in cells for run in cell]

    def tables_of(self, run: Run) -> list[TableSpec]:
        """Those that show the run, under whatever name."""
        return self._tables[run.store.key]

    @functools.cached_property
    def _tables(self) -> dict[str, list[TableSpec]]:
        tables: dict[str, list[TableSpec]] = {}
        for table in self.suite.tables.values():
            for run in self.runs_of(table):
                tables.setdefault(run.store.key, []).append(table)
        return tables

    def runs(self) -> list[Run]:
        """The union of the tables, each run once. Seeds come last, so that whole tables fill early."""
        unique: dict[str, Run] = {}
        for table in self.suite.tables.values():
            for run in self.runs_of(table):
                unique.setdefault(run.store.key, run)
        place = {seed: index for index, seed in enumerate(self.suite.seeds)}
        return sorted(
            unique.values(), key=lambda run: 0 if run.settings.seed is None else place[run.settings.seed]
        )

    def state(self, run: Run) -> RunState:
        record = run.store.summary()
        stale = self._why_stale(run, record) if record else None
        record = None if stale else record
        finished = record.weights if record and record.state == "done" else None
        trained = {finished} if run.settings.recipe else {finished, run.settings.weights or OWN_CHECKPOINT}
        profiles = [
            profile
            for profile in run.store.profiles()
            if profile.weights in {None, *trained}
            and (not record or profile.image_size == record.image_size)
            and not self._changed_source(run, profile.sources)
        ]
        if record is None and not stale and (crash := _last_crash(run)):
            return RunState("failed", crash, None, None, profiles)
        if record is None:
            return RunState("stale" if stale else "missing", stale, None, None, profiles)
        if record.state != "done":
            status: Status = "unfinished" if record.state == "training" else record.state
            return RunState(status, record.message, record, None, profiles)

        evaluation = self._evaluation(run)
        if not evaluation or evaluation.weights != record.weights:
            crash = _last_crash(run)
            return RunState("failed" if crash else "unscored", crash, record, None, profiles)
        if stale := self._changed_data(run.card, {evaluation.settings.split: evaluation.data}):
            return RunState("stale", stale, record, None, profiles)
        return RunState("done", None, record, evaluation, profiles)

    def _evaluation(self, run: Run) -> EvaluationRecord | None:
        settings = self.suite.evaluation
        found = run.store.evaluation_summary(settings)
        if not found and settings.max_det_grows:
            # The scorer's first revision had a fixed max_det by default.
            fixed = run.store.evaluation_summary(settings.model_copy(update={"max_det_grows": False}))
            found = fixed if fixed and fixed.scorer == 1 else None
        if found and self.redo_old and found.scorer < SCORER_REVISION:
            return None
        return found

    def valid_again(self, run: Run) -> RunRecord | None:
        """A superseded attempt that can stand in for a stale one, as after undoing an edit."""
        if self._valid_record(run):
            return None
        valid = [record for record in run.store.superseded() if not self._why_stale(run, record)]
        return max(valid, key=lambda record: record.state == "done", default=None)

    def forget_digests(self) -> None:
        """Look at the disk anew: users edit files while a suite runs."""
        self._file_digests.clear()
        self._data_digests.clear()

    def only(self, run: Run) -> "Grid":
        """A small copy to send to the process that carries the run out."""
        part = copy.copy(self)
        part._cells, part._file_digests, part._data_digests = {}, {}, {}
        part._tables = {run.store.key: self.tables_of(run)}
        return part

    def _file_digest(self, path: Path) -> str | None:
        if path not in self._file_digests:
            self._file_digests[path] = content_digest(path)
        return self._file_digests[path]

    def _why_stale(self, run: Run, record: RunFacts) -> str | None:
        if record.settings != run.settings:
            return "a default setting has changed since it ran"
        if self.redo_old and (record.trainer_revision or TRAINER_REVISION) < TRAINER_REVISION:
            return f"it is from revision {record.trainer_revision} of the trainer"
        return self._changed_source(run, record.sources) or self._changed_data(run.card, record.data)

    def _changed_source(self, run: Run, sources: dict[str, str]) -> str | None:
        if not sources:
            return None
        marks = revision_marks()
        current = {name: marks.get(name) or self._file_digest(self.suite.folder / name) for name in sources}
        if (run.variant.is_predictions or adapter_args(run.settings.model)) and not any(current.values()):
            return None  # as with data, a checkpoint need not be on the machine that draws the tables
        for name, digest in current.items():
            if digest != sources[name]:
                return f"{name} has changed" if digest else f"{name} is no longer there"
        return None

    def _changed_data(self, card: Card, digests: dict[Split, str]) -> str | None:
        """Where the data is not on this machine, nothing speaks against the record."""
        if card.identity not in self._data_digests:
            dataset = current_dataset(card)
            self._data_digests[card.identity] = (
                {split: dataset.digest(split) for split in dataset.manifest.splits} if dataset else None
            )
        current = self._data_digests[card.identity]
        for split, digest in digests.items():
            if current is not None and current.get(split) != digest:
                return f"the {split} split of {card.name} has changed"
        return None

    def _weights_digest(self, path: Path, settings: RunSettings) -> str:
        """Without the file, the digest that a stored run with these settings gives for its name."""
        if digest := self._file_digest(path):
            return digest
        stored = {
            record.settings.weights
            for record in dataset_records(self.results, settings.dataset)
            if record.initial_weights == self.relative(path)
            and record.settings.model_copy(update={"weights": None}) == settings
        }
        return (stored.pop() if len(stored) == 1 else None) or f"absent: {path}"

    def relative(self, path: Path) -> str:
        """A user's file as records name it."""
        return relative_name(path, self.suite.folder)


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
            renamed[folder] = replace(card, name=name, facts=card.facts.model_copy(update={"title": ending}))
    told_apart = {written: renamed.get(card.folder, card) for written, card in cards.items()}
    folders: dict[tuple[str, str], Path] = {}
    for card in told_apart.values():
        if folders.setdefault(card.identity, card.folder) != card.folder:
            raise InputError(f"{card.path} would share its runs with another dataset of the suite; rename it")
    return told_apart


def _is_unscaled_work(run: Run, record: RunFacts) -> bool:
    """Whether 0.2.0 or earlier finished the run, or left a checkpoint to finish it from."""
    is_early = record.trainer_revision in (1, 2)
    return is_early and (record.state in ("done", "diverged") or run.store.checkpoint(record).is_file())


def _last_crash(run: Run) -> str | None:
    log = run.store.error_log
    lines = log.read_bytes().decode(errors="replace").splitlines() if log.is_file() else []
    return lines[-1] if lines else None
