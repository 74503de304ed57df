"""Which stored timings a table shows. One column never mixes machines, precisions or back ends."""

import functools
import statistics
from collections.abc import Mapping, Sequence

from uavbench.config.backends import AUTO, EAGER
from uavbench.config.columns import Column
from uavbench.config.schema import Inference
from uavbench.store.profile_records import ROUNDS, SMALLEST_DIFFERENCE, ProfileRecord, Timing, fastest

RowKey = tuple[str, str]  # variant and dataset
Rows = dict[RowKey, list[ProfileRecord]]


def timing_of(profile: ProfileRecord) -> Timing:
    """Return the timing of a profile that is known to have one."""
    assert profile.timing is not None
    return profile.timing


class Timings:
    """All from one machine: that on which most rows were timed with trained weights, or else the latest."""

    def __init__(self, profiles: Rows, settings: Mapping[RowKey, Inference]) -> None:
        machines: dict[str, Rows] = {}
        for key, found in profiles.items():
            for profile in _current(found, settings[key]):
                rows = machines.setdefault(str(timing_of(profile).environment.machine()), {})
                rows.setdefault(key, []).append(profile)
        self.rows = max(machines.values(), key=_merit, default={})
        self._chosen = functools.cache(self._choose)

    def of(self, column: Column) -> Rows:
        """Return the profiles that a column shows, by row."""
        return self._chosen(column.backend, column.exported_as)

    def of_row(self, column: Column, key: RowKey) -> list[Timing]:
        """Return the timings that a column shows in one row."""
        return [timing_of(profile) for profile in self.of(column).get(key, [])]

    def backend(self, column: Column) -> str | None:
        """Return the back end that a column's timings were taken under."""
        return next((timing_of(found[0]).backend for found in self.of(column).values()), None)

    def sat_together(self, column: Column, first: RowKey, second: RowKey) -> bool:
        """Whether two rows took turns in some sitting, and every timing has the rounds to show its noise."""
        one, other = self.of_row(column, first), self.of_row(column, second)
        if any(len(timing.rounds) < ROUNDS for timing in (*one, *other)):
            return False
        return bool(
            {timing.sitting for timing in one if timing.sitting} & {timing.sitting for timing in other}
        )

    def are_distinct(self, column: Column, first: RowKey, second: RowKey) -> bool:
        """Whether two rows' speeds differ by more than the noise. False where the noise is not known."""
        if not self.sat_together(column, first, second):
            return False
        both = (_milliseconds(self.of_row(column, key), column) for key in (first, second))
        faster, slower = sorted(both, key=min)
        return max(faster) * (1 + SMALLEST_DIFFERENCE) < min(slower)

    def _choose(self, backend: str, exported_as: str | None) -> Rows:
        groups: dict[str, Rows] = {}
        for key, found in self.rows.items():
            for profile in [profile for profile in found if profile.weights] or found:
                if (timing := timing_of(profile)).exported_as == exported_as:
                    groups.setdefault(timing.backend, {}).setdefault(key, []).append(profile)
        if backend != AUTO:
            return groups.get(backend, {})
        # One row that no tuned back end can run must not send the whole column back to eager.
        tuned = [groups[name] for name in sorted(groups) if name != EAGER]
        keys = max(tuned or groups.values(), key=len, default={}).keys()
        speeds = {
            name: {key: statistics.fmean(timing_of(profile).fps for profile in rows[key]) for key in keys}
            for name, rows in groups.items()
            if keys <= rows.keys()
        }
        return groups.get(fastest(speeds) or "", {})


def _milliseconds(timings: Sequence[Timing], column: Column) -> list[float]:
    """The column's figure in every round of every seed, and over each seed's rounds together."""
    latencies = [latency for timing in timings for latency in (timing.latency_ms, *timing.rounds)]
    return [latency.p95 if "p95" in column.path else latency.median for latency in latencies]


def _current(profiles: Sequence[ProfileRecord], inference: Inference) -> list[ProfileRecord]:
    """Those timed with these settings. Where weights were timed under several caps, the latest counts."""
    caps: dict[tuple[str | None, str, str], Inference] = {}
    found = []
    for profile in profiles:  # each run's come newest first
        if (timing := profile.timing) and timing.is_under(inference):
            place = profile.weights, timing.backend, str(timing.environment.machine())
            if caps.setdefault(place, timing.inference) == timing.inference:
                found.append(profile)
    return found


def _merit(rows: Rows) -> tuple[int, int, float]:
    trained = sum(any(profile.weights for profile in found) for found in rows.values())
    latest = max(profile.measured.timestamp() for found in rows.values() for profile in found)
    return trained, len(rows), latest
