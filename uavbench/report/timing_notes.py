"""The notes that say how a speed was measured."""

from collections.abc import Iterable, Iterator, Sequence

from uavbench.profile_records import Timing
from uavbench.report.measurements import Measurements
from uavbench.report.phrases import plural, row_label, slicing_note
from uavbench.report.timings import timing_of


def describe_timing(timings: Sequence[Timing]) -> str:
    """Of timings from one machine."""

    def listed(names: Iterable[str]) -> str:
        return " and ".join(dict.fromkeys(names))

    where, inference = timings[0].environment, timings[0].inference
    tf32 = f", TF32 {'on' if where.tf32 else 'off'}" * (where.device == "cuda")
    return (
        f"Speed is at batch 1, from a decoded image to boxes on the host: {where.hardware} ({where.device}, "
        f"{plural(where.threads, 'thread')}), {listed(timing.backend for timing in timings)}, "
        f"{listed(timing.precision for timing in timings)}{tf32}, "
        f"confidence {inference.conf:g}, on {listed(timing.images for timing in timings)}."
    ) + slicing_note(inference)


def timing_notes(measured: Measurements) -> Iterator[str]:
    columns = measured.spec.measured("timing")
    shown = [pair for column in columns for pair in measured.timings.of(column).items()]
    if timings := [timing_of(profile) for _, profiles in shown for profile in profiles]:
        yield describe_timing(timings)
    untrained = [row_label(measured, key) for key, profiles in shown if not profiles[0].weights]
    if untrained:
        names = ", ".join(dict.fromkeys(untrained))
        yield f"Timed with untrained weights, which changes the work left to NMS: {names}."
    for key, profiles in measured.timings.rows.items():
        for backend in filter(None, map(measured.timings.backend, columns)):
            if reason := profiles[0].refused.get(backend):
                yield f"{row_label(measured, key)}: {reason}."
        if not any(measured.applies(key, column) for column in columns):
            column = f"fps@{timing_of(profiles[0]).exported_as or 'auto'}"
            yield f"{row_label(measured, key)} is an exported file, whose speed belongs in a column {column}."
