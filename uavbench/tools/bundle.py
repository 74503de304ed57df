"""Packing what a suite's tables are made from into one zip, without data, weights or this machine's paths."""

import itertools
import re
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from uavbench.errors import InputError
from uavbench.experiment.bundle import CONTENTS, RESULTS, SUITE, BundledRun, Contents, opened_bundle
from uavbench.experiment.dataset_counts import dataset_counts
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.opening import open_grid
from uavbench.experiment.snapshot import RunState, Snapshot
from uavbench.experiment.stored_cards import StoredCard
from uavbench.report.measurements import Measurements
from uavbench.report.table import NumberText, Table
from uavbench.report.write import build_table, write_report
from uavbench.store.layout import RunStore, dataset_counts_path
from uavbench.store.records import RunRecord
from uavbench.tools.doctor.anonymous import anonymous
from uavbench.util.files import atomic_write, value_digest, write_text
from uavbench.util.progress import printing, say
from uavbench.util.yamlfile import Unquoted, typed

# A path that leaves the suite's folder, perhaps after a family's name, as in "ultralytics:/data/best.pt".
_OUTSIDE_PATH = re.compile(r"(\w\w+:(?!//))?((?:/|~\w*/|(?:\./)?\.\./|[A-Za-z]:[\\/]).*)")
_FREE_TEXT = ("label", "title", "notes", "source")  # keys of a suite
_README = """\
# The results of {name}

The folder `tables` holds the tables. This command makes them again from `results`, with their figures:

    uavbench report THIS_FILE.zip --format markdown --format latex --format csv --out rebuilt

You can also name the folder that you unpacked the zip to. It needs uavbench {version} or later, but no data,
weights or GPU. `suite.yaml` gives the models and their training settings.
"""


def write_bundle(
    suite: str | Path,
    out: Path,
    results: Path,
    tables: Sequence[str] = (),
    seeds: Sequence[int] = (),
    overrides: Sequence[str] = (),
) -> list[str]:
    """Write the bundle, after checking that it gives the suite's own figures. Returns its tables' names."""
    if out.suffix.lower() != ".zip":
        raise InputError(f"--out {out}: the name should end with .zip")
    if out.exists():
        raise InputError(f"--out {out}: exists already. Move or delete it, or use another name")
    grid = open_grid(suite, results, tables, seeds, overrides, only_to_read=True)
    snapshot = Snapshot(grid)
    wanted = [build_table(Measurements(snapshot, spec), name) for name, spec in grid.suite.tables.items()]
    _require_results(grid, wanted)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_suite(grid, folder, overrides)
        for run in itertools.chain(*grid.cells.values()):
            _copy_run(run, snapshot.overall_state(run), folder / RESULTS)
            for scoring in grid.scorings_of(run):
                _copy_scores(scoring.run, snapshot.state(scoring.run), folder / RESULTS)
        _copy_counts(grid, folder / RESULTS)
        with opened_bundle(folder) as bundled, printing(False):
            rebuilt, _ = write_report(bundled, ["markdown", "latex", "csv"], folder / "tables", figures=False)
        for table, again in zip(wanted, rebuilt, strict=True):
            if _figures(table) != _figures(again):
                raise InputError(
                    f"The bundle would not give the figures of '{table.title}', so none was written. "
                    "If the suite is still running, try again when it has finished"
                )
        write_text(folder / "README.md", _README.format(name=grid.suite.name, version=version("uavbench")))
        _pack(folder, out)
    return list(grid.suite.tables)


def _require_results(grid: Grid, tables: list[Table]) -> None:
    if not any(any(table.filled.values()) for table in tables):
        raise InputError(f"{grid.results} holds no result of this suite; check --results, --set and --seed")
    for table in tables:
        if empty := [place for place, is_filled in table.filled.items() if not is_filled]:
            say(f"'{table.title}' has no result for {empty[0]}; 'uavbench status' says why", "yellow")


def _figures(table: Table) -> list[str]:
    return [cell for row in table.rows for cell in row.cells if isinstance(cell, NumberText)]


def _write_suite(grid: Grid, folder: Path, overrides: Sequence[str]) -> None:
    """The suite is written anew from its values, so that its comments stay private."""
    content = _without_paths(grid.suite.file.content, _FREE_TEXT)
    write_text(folder / SUITE, yaml.dump(content, Dumper=_SuiteDumper, sort_keys=False, allow_unicode=True))
    runs = [
        BundledRun(
            variant=run.variant.name,
            dataset=run.card.name,
            seed=run.settings.seed,
            trained_on=run.settings.dataset,
            key=run.store.key,
        )
        for run in itertools.chain(*grid.cells.values())
    ]
    contents = Contents(
        name=grid.suite.name,
        tables=list(grid.suite.tables),
        seeds=grid.suite.seeds,
        overrides=list(overrides),
        cards={_without_paths(written): StoredCard.of(card) for written, card in grid.cards.items()},
        runs=runs,
    )
    contents.write(folder / CONTENTS)


def _copy_run(run: Run, state: RunState, results: Path) -> None:
    """Copy what is still valid. That was checked against the user's files, so their digests are left out."""
    store = RunStore.at(results, run.settings.dataset, run.store.key)
    if state.record and (record := run.store.record()):
        content = _without_paths(record.model_dump(mode="json", exclude={"sources", "message"}))
        store.save_record(RunRecord(**content, message=record.message and anonymous(record.message)))
    if state.status == "failed" and state.reason:
        write_text(store.error_log, anonymous(state.reason))
    for profile in reversed(state.profiles):  # the newest last, should two have one name
        refused = {backend: anonymous(reason) for backend, reason in profile.refused.items()}
        store.save_profile(profile.model_copy(update={"sources": {}, "refused": refused}))


def _copy_scores(run: Run, state: RunState, results: Path) -> None:
    store = replace(RunStore.at(results, run.settings.dataset, run.store.key), scored_as=run.store.scored_as)
    if evaluation := state.evaluation:
        store.save_evaluation(evaluation)
        if (resamples := run.store.resamples_path(evaluation.settings)).is_file():
            shutil.copyfile(resamples, store.resamples_path(evaluation.settings))


def _copy_counts(grid: Grid, results: Path) -> None:
    for card in grid.data_cards():
        if counts := dataset_counts(card, grid.results):
            without_file_names = counts.model_copy(update={"notes": [], "decoding_notes": []})
            without_file_names.write(dataset_counts_path(results, card.name, card.digest))


def _without_paths(value: Any, kept_keys: Sequence[str] = ()) -> Any:
    """Replace the folders of each path that leaves the suite's folder. Different paths stay different."""
    if isinstance(value, dict):
        return {
            key: own if key in kept_keys else _without_paths(own, kept_keys) for key, own in value.items()
        }
    if isinstance(value, list):
        return [_without_paths(item, kept_keys) for item in value]
    if isinstance(value, str) and (match := _OUTSIDE_PATH.fullmatch(value)):
        family, path = match[1] or "", PureWindowsPath(match[2])  # it knows both kinds of slash
        return f"{family}./elsewhere-{value_digest(str(path.parent))[:4]}/{path.name}"
    return value


class _SuiteDumper(yaml.SafeDumper):
    """Writes a suite's values so that they are read as before: what had no quotes gets none."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, Unquoted):
            return yaml.ScalarNode(self.resolve(yaml.ScalarNode, data, (True, False)), str(data))
        if isinstance(data, str) and typed(Unquoted(data)) != data:
            return yaml.ScalarNode(self.DEFAULT_SCALAR_TAG, data, style='"')
        return super().represent_data(data)


def _pack(folder: Path, out: Path) -> None:
    """The files get no dates, so that the same records always give the same zip."""
    with atomic_write(out) as stream, zipfile.ZipFile(stream, "w") as zipped:
        for path in sorted(folder.rglob("[!.]*")):
            if path.is_file():
                member = zipfile.ZipInfo(path.relative_to(folder).as_posix())
                member.external_attr = 0o100644 << 16  # a plain file that all may read
                zipped.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED)
