"""The error that users can mend themselves."""

import difflib
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

MAX_LISTED_FAULTS = 50


class InputError(Exception):
    """Bad input. The message names the file, the place and the mend; the command exits with status 2."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        more = len(self.faults) - MAX_LISTED_FAULTS
        return "\n".join([*self.faults[:MAX_LISTED_FAULTS], *[f"... and {more:,} more"] * (more > 0)])


def raise_faults(faults: Sequence[str]) -> None:
    """Report all faults at once, so that users mend them in one pass."""
    if faults:
        raise InputError(*faults)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not known, and what may have been meant."""
    choices = list(known)
    if close := difflib.get_close_matches(name, choices, n=1):
        return f"unknown {kind} '{name}'; did you mean '{close[0]}'?"
    return f"unknown {kind} '{name}'; " + (
        f"choose from {', '.join(choices)}" if choices else "there are none"
    )


@contextmanager
def explaining(what: str) -> Iterator[None]:
    """Report a crash in code that users wrote or configured as bad input, with the line that raised."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"{what}: {type(error).__name__}: {error} ({last.filename}:{last.lineno})"
        ) from error
