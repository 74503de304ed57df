"""What is left to count and to time. Free of torch."""

from dataclasses import dataclass

from pydantic import JsonValue

from uavbench.grid import Grid, Run, RunState
from uavbench.runner.stored_weights import has_weights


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
    if backend not in (None, "auto"):
        return [backend]
    columns = [column for table in grid.tables_of(run) for column in table.measured("timing")]
    names = {backend or "eager", "eager", *(column.backend for column in columns if not column.exported_as)}
    return sorted(names.union(machine.candidates if "auto" in names else ()).intersection(machine.backends))


def is_profiled(grid: Grid, run: Run, state: RunState, machine: Machine | None) -> bool:
    inference = grid.suite.evaluation.inference
    timed = [(p, p.timing) for p in state.profiles if p.timing and p.timing.inference == inference]
    tried = {
        name
        for profile, timing in timed
        if profile.weights and (not machine or timing.environment.machine() == machine.identity)
        for name in (timing.backend, *profile.refused)
    }
    if tried >= set(wanted_backends(grid, run, machine)) if machine else tried:
        return True
    # Records copied without their weights keep the timing that came with them.
    return not has_weights(run, state.record) and (bool(timed) or not run.settings.recipe)
