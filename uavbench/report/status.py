"""Where each of a suite's runs stands."""

from collections import Counter
from dataclasses import dataclass, replace

from uavbench.data.importing.download import can_download
from uavbench.experiment.cluster import queued
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.plan import Work, obstacles, unprepared
from uavbench.experiment.snapshot import RunState, Snapshot
from uavbench.report.table import Row, Table
from uavbench.store.records import Epoch, seconds_left
from uavbench.util.progress import duration


@dataclass(frozen=True)
class Standing:
    """Where one run stands. Its fields are those of `status --json`."""

    variant: str
    dataset: str
    seed: int | None
    key: str
    state: str
    reason: str | None
    epoch: int | None
    epochs: int | None
    best_epoch: int | None
    best_val_ap: float | None
    ap: float | None  # on the suite's split, under coco
    seconds_left: float | None  # of training; None where nothing tells its pace yet
    weights: str | None


def standings(grid: Grid) -> list[Standing]:
    """Say where each of the grid's runs stands."""
    snapshot = Snapshot(grid)
    states, in_queue = [(run, snapshot.overall_state(run)) for run in grid.runs()], queued(grid.results)
    # Another seed tells the pace of a run that has not started.
    paces = {
        (run.variant.name, run.card.name): state.record.recent
        for run, state in states
        if state.record and state.record.recent
    }
    return [
        _standing(
            run,
            replace(
                state, evaluation=snapshot.state(run).evaluation
            ),  # of the clean images of its own dataset
            in_queue.get(run.store.key),
            paces.get((run.variant.name, run.card.name)),
        )
        for run, state in states
    ]


def _standing(run: Run, state: RunState, job: str | None, pace: list[Epoch] | None) -> Standing:
    record, recipe = state.record, run.settings.recipe
    recent = record.recent if record else []
    epoch, pace = recent[-1].epoch if recent else 0, recent or pace
    is_active = state.status != "done" and (job or run.store.is_in_use())
    lost = None if is_active else run.lost_checkpoint(record)
    if lost:
        epoch = 0
    stopped = "stopped early" if record and record.stopped_after else None
    left = 0 if not recipe or stopped or state.status == "diverged" else recipe.epochs - epoch
    scores = state.evaluation.scores.get("coco") if state.evaluation else None
    weights = run.store.best_weights(record) if record and recipe else None
    return Standing(
        variant=run.variant.name,
        dataset=run.card.name,
        seed=run.settings.seed,
        key=run.store.key,
        state=("running" if job in (None, "RUNNING") else "queued") if is_active else state.status,
        reason=None if is_active else "; ".join(filter(None, [state.reason, lost, stopped])) or None,
        epoch=epoch if recipe else None,
        epochs=recipe.epochs if recipe else None,
        best_epoch=record.best_epoch if record else None,
        best_val_ap=record.best.val_ap if record and record.best else None,
        ap=scores.ap if scores else None,
        seconds_left=seconds_left(pace, left) if pace else (None if left else 0),
        weights=str(weights) if weights and weights.is_file() else None,
    )


def status_table(grid: Grid, items: list[Standing]) -> Table:
    """Make the table that `status` prints."""
    rows, reasons = [], []
    for run, item in zip(grid.runs(), items, strict=True):
        epoch = f"{item.epoch}/{item.epochs}" if item.epochs else ""
        scores = ["" if ap is None else f"{100 * ap:.1f}" for ap in (item.best_val_ap, item.ap)]
        left = duration(item.seconds_left) if item.seconds_left else ""
        rows.append(Row([*_names(run), item.state, epoch, *scores, left]))
        if item.reason:
            reasons.append(f"{run.title}: {item.reason}.")
    counts = Counter(item.state for item in items)
    notes = [", ".join(f"{count:,} {state}" for state, count in counts.most_common()) + "."]
    if known := sum(item.seconds_left or 0 for item in items):
        unknown = sum(item.seconds_left is None for item in items)
        more = f", not counting {unknown:,} more whose pace is not known yet" if unknown else ""
        notes.append(f"Training left on one device: {duration(known)}{more}.")
    split = grid.suite.evaluation.split.capitalize()
    headers = ["Variant", "Dataset", "Seed", "State", "Epoch", "Best val AP", f"{split} AP", "Time left"]
    return Table(f"Status of {grid.suite.name}", headers, rows, 4, notes + reasons)


def plan_table(grid: Grid, works: list[Work]) -> Table:
    """Make the table that `run --dry-run` prints."""
    rows = []
    for work in works:
        run, state = work.run, work.state
        lost = run.lost_checkpoint(state.record)
        reason = state.reason or (lost if lost and not run.store.is_in_use() else None)
        standing = f"{state.status}: {reason}" if reason else state.status
        rows.append(Row([*_names(run), run.store.key, standing, ", ".join(work.steps) or "nothing"]))
    pending = [work for work in works if work.is_pending]
    notes = [f"{sum(bool(work.steps) for work in works)} of {len(rows)} runs have work left."]
    notes += obstacles(grid, pending)
    notes += [f"{card.title} will be downloaded." for card in unprepared(grid, pending) if can_download(card)]
    headers = ["Variant", "Dataset", "Seed", "Key", "State", "To do"]
    return Table(f"Plan for {grid.suite.name}", headers, rows, len(headers), notes)


def _names(run: Run) -> list[str]:
    return [run.variant.name, run.card.name, "" if run.settings.seed is None else str(run.settings.seed)]
