"""What is left to count and to time. Free of torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from uavbench.config.backends import AUTO, EAGER
from uavbench.config.schema import Evaluation
from uavbench.config.tables import TableSpec
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.snapshot import RunState, Snapshot
from uavbench.store.profile_records import ProfileRecord, Timing


@dataclass(frozen=True)
class Machine:
    """What a device offers for timing, in the suite's precision."""

    identity: dict[str, JsonValue]
    backends: list[str]
    candidates: list[str]  # those that `auto` chooses among
    runtimes: list[str]  # for exported files


def wanted_backends(grid: Grid, run: Run, machine: Machine, backend: str | None = None) -> list[str]:
    """The one given, or else eager and those that the run's tables show, as far as they run here."""
    if run.variant.is_exported:
        return machine.runtimes
    if backend not in (None, AUTO):
        return [backend]
    columns = [column for table in grid.tables_of(run) for column in table.measured("timing")]
    names = {backend or EAGER, EAGER, *(column.backend for column in columns if not column.exported_as)}
    return sorted(names.union(machine.candidates if AUTO in names else ()).intersection(machine.backends))


def speed_tables(grid: Grid, run: Run) -> list[TableSpec]:
    """The run's tables that show a speed. Without any, `run` only counts it."""
    return [table for table in grid.tables_of(run) if table.measured("timing")]


def timed_rows(grid: Grid, run: Run) -> list[Run]:
    """The run once for each of its evaluations that a table shows the speed of, such as whole and sliced."""
    rows: dict[Evaluation, Run] = {}
    for scoring in grid.scorings_of(run):
        if any(table.measured("timing") for table in scoring.tables):
            rows.setdefault(scoring.run.evaluation, scoring.run)
    return list(rows.values())


def sittings(grid: Grid, runs: Sequence[Run], tables: Sequence[TableSpec]) -> list[list[Run]]:
    """Split the runs into those to time together: the rows of a table on one dataset.

    A run keeps one timing, so tables that share a row share their sitting.
    """
    linked = {run.store.key: {run.store.key} for run in runs}
    for table in tables:
        for dataset in table.all_datasets:
            own = {card.identity for card in grid.cards[dataset].parts}
            rows = [run.store.key for run in grid.runs_of(table) if run.card.identity in own]
            joined = set[str]().union(*(linked.get(key, ()) for key in rows))
            linked |= dict.fromkeys(joined, joined)
    found: dict[str, list[Run]] = {}
    for run in runs:
        found.setdefault(min(linked[run.store.key]), []).append(run)
    return list(found.values())


def is_profiled(snapshot: Snapshot, run: Run, machine: Machine | None) -> bool:
    """Whether the run has all that its tables show. Without a machine, a timing from any will do."""
    return all(_is_row_profiled(snapshot, own, machine) for own in timed_rows(snapshot.grid, run) or [run])


def _is_row_profiled(snapshot: Snapshot, run: Run, machine: Machine | None) -> bool:
    grid, state = snapshot.grid, snapshot.state(run)
    if speed_tables(grid, run):
        timed = _trained_timings(run, state, machine)
        tried = {name for profile, timing in timed for name in (timing.backend, *profile.refused)}
        if machine is None:
            is_complete = bool(tried)
        else:
            has_backends = tried >= set(wanted_backends(grid, run, machine))
            is_complete = has_backends and _sat_with_its_tables(snapshot, run, machine)
        has_any = any(p.timing and p.timing.is_under(run.evaluation.inference) for p in state.profiles)
    else:
        is_complete = has_any = bool(state.profiles)
    # Records copied without their weights keep the timing that came with them.
    return is_complete or (not run.has_weights(state.record) and (has_any or not run.settings.recipe))


def _trained_timings(
    run: Run, state: RunState, machine: Machine | None
) -> list[tuple[ProfileRecord, Timing]]:
    """Newest first."""
    return [
        (profile, timing)
        for profile in state.profiles
        if profile.weights
        and (timing := profile.timing)
        and timing.is_under(run.evaluation.inference)
        and (not machine or timing.environment.machine() == machine.identity)
    ]


def _sittings_by_backend(run: Run, state: RunState, machine: Machine) -> dict[str, str | None]:
    return {timing.backend: timing.sitting for _, timing in reversed(_trained_timings(run, state, machine))}


def _sat_with_its_tables(snapshot: Snapshot, run: Run, machine: Machine) -> bool:
    """Whether it was timed beside the first other row of each table that could be timed again here."""
    grid, state = snapshot.grid, snapshot.state(run)
    own, wanted = _sittings_by_backend(run, state, machine), wanted_backends(grid, run, machine)
    for table in speed_tables(grid, run):
        for other in snapshot.rows_with_weights(table, run.card):
            if other.store.key == run.store.key:
                continue
            other_state = snapshot.state(other)
            theirs = _sittings_by_backend(other, other_state, machine)
            shared = own.keys() & theirs.keys() & set(wanted) & set(wanted_backends(grid, other, machine))
            if shared and all(own[name] and own[name] == theirs[name] for name in shared):
                break
            if shared and other.has_weights(other_state.record):
                return False
    return True
