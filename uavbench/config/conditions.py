"""The names of the conditions that a table can score its models under, such as fog."""

from uavbench.errors import unknown

CLEAN = "clean"
STRENGTHS = (1, 2, 3)
# Each kind's header. They are short, so that a table of all five fits one column of a paper.
KINDS = {"fog": "Fog", "motion-blur": "Blur", "low-light": "Dark", "noise": "Noise", "jpeg": "JPEG"}
# Raise it when a condition starts to give other pixels. Runs are then scored under the conditions again.
CONDITIONS_REVISION = 1


def known_condition(name: str) -> str:
    """Return the name, or raise `ValueError` if it names no condition."""
    known = [CLEAN, *KINDS, *(single for kind in KINDS for single in strengths_of(kind))]
    if name not in known:
        raise ValueError(unknown("condition", name, known))
    return name


def strengths_of(name: str) -> list[str]:
    """List the conditions of one strength that a name stands for: `fog` is `fog-1`, `fog-2` and `fog-3`."""
    return [f"{name}-{strength}" for strength in STRENGTHS] if name in KINDS else [name]


def kind_and_strength(name: str) -> tuple[str, int]:
    """Split the name of a condition of one strength."""
    kind, _, strength = name.rpartition("-")
    return kind, int(strength)


def condition_header(name: str) -> str:
    """Return the header of a condition's column."""
    if name in KINDS:
        return KINDS[name]
    kind, strength = kind_and_strength(name)
    return f"{KINDS[kind]} {strength}"
