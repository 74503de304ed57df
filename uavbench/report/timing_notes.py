"""The notes that say how a speed was measured."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from uavbench.report.measurements import Measurements
from uavbench.report.phrases import plural, row_label, slicing_note
from uavbench.report.table import Note
from uavbench.report.timings import timing_of
from uavbench.store.profile_records import CALM_SPREAD, SMALLEST_DIFFERENCE, Timing


def describe_timing(timings: Sequence[Timing]) -> str:
    """Say where and how timings from one machine were taken."""

    def listed(names: Iterable[str]) -> str:
        return " and ".join(dict.fromkeys(names))

    where = timings[0].environment
    thresholds = listed(f"{timing.inference.conf:g}" for timing in timings)
    slicings = {slicing_note(timing.inference) for timing in timings}
    tf32 = f" with TF32 {'on' if where.tf32 else 'off'}" if where.device == "cuda" else ""
    return (
        "Speed was measured at batch size 1, from a decoded image to its boxes in main memory. "
        f"The models ran on {where.hardware} ({where.device}, {plural(where.threads, 'thread')}) "
        f"under {listed(timing.backend for timing in timings)}, "
        f"in {listed(timing.precision for timing in timings)}{tf32}, "
        f"at a confidence threshold of {thresholds}. "
        f"They were timed on {listed(timing.images for timing in timings)}."
    ) + (slicings.pop() if len(slicings) == 1 else "")


def describe_spread(timings: Sequence[Timing]) -> Iterator[str]:
    """Say how much the rounds differed, if they were stored, and whether that shows a busy machine."""
    if spreads := [timing.spread for timing in timings if timing.spread is not None]:
        yield f"Each model was timed in several rounds, whose times differ by up to {max(spreads):.0%}."
        if max(spreads) > CALM_SPREAD:
            yield "The machine stayed too busy to give steady times. Profile again when it is idle."


def _noise_notes(measured: Measurements) -> Iterator[str]:
    """Say when the table marks the best speed and shows differences in speed."""
    side_by_side = set()
    for column in measured.spec.measured("timing"):
        pairs = itertools.combinations(measured.timings.of(column), 2)
        side_by_side |= {measured.timings.sat_together(column, a, b) for a, b in pairs if a[1] == b[1]}
    if True in side_by_side:
        yield (
            "The table prints a speed in bold, or shows a difference in speed, only if every round of one "
            f"row was at least {SMALLEST_DIFFERENCE:.0%} faster than every round of the other row."
        )
    if False in side_by_side:
        yield (
            "Some rows were not timed side by side, so the table does not compare their speeds. "
            "To time them together, profile the suite on one machine."
        )


def timing_notes(measured: Measurements) -> Iterator[str]:
    """The notes for a table's speed columns."""
    columns = measured.spec.measured("timing")
    shown = [pair for column in columns for pair in measured.timings.of(column).items()]
    if timings := [timing_of(profile) for _, profiles in shown for profile in profiles]:
        backends = " and ".join(dict.fromkeys(timing.backend for timing in timings))
        precisions = " and ".join(dict.fromkeys(timing.precision for timing in timings))
        hardware = timings[0].environment.hardware
        brief = f"Speed is from image to boxes at batch size 1, on {hardware} ({backends}, {precisions})."
        yield Note(describe_timing(timings), brief=brief)
        if noise := " ".join([*describe_spread(timings), *_noise_notes(measured)]):
            is_busy = any((timing.spread or 0) > CALM_SPREAD for timing in timings)
            yield Note(noise, brief="The machine was too busy to give steady times." if is_busy else "")
    untrained = [row_label(measured, key) for key, profiles in shown if not profiles[0].weights]
    if untrained:
        names = ", ".join(dict.fromkeys(untrained))
        yield f"These rows were timed with untrained weights, which can change how long NMS takes: {names}."
    for key, profiles in measured.timings.rows.items():
        for backend in filter(None, map(measured.timings.backend, columns)):
            if reason := profiles[0].refused.get(backend):
                yield f"{row_label(measured, key)}: {reason}."
        if columns and not any(measured.applies(key, column) for column in columns):
            column = f"fps@{timing_of(profiles[0]).exported_as or 'auto'}"
            yield f"{row_label(measured, key)} is an exported file. Add a column {column} to see its speed."
