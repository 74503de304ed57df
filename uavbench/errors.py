"""The error that users can fix themselves."""

import difflib
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MAX_LISTED_FAULTS = 50


class InputError(Exception):
    """Bad input. The message names the file, the place and the remedy. A command exits with status 2."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        listed, more = "\n".join(self.faults[:MAX_LISTED_FAULTS]), len(self.faults) - MAX_LISTED_FAULTS
        return f"{listed}\n... and {more:,} more" if more > 0 else listed


def raise_faults(faults: Sequence[str]) -> None:
    """Report all faults at once, so that users fix them in one pass."""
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
    """Report a crash in code that users wrote or configured as bad input, with their line and layer."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = next(
            (f for f in reversed(frames) if "site-packages" not in f.filename and not _is_ours(f)), None
        )
        line = f" ({last.filename}:{last.lineno})" if last else ""
        raise InputError(f"{what}: {_failing_layer(error)}{type(error).__name__}: {error}{line}") from error


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith((str(Path(__file__).parent), sysconfig.get_path("stdlib"), "<"))


def _failing_layer(error: Exception) -> str:
    """The innermost part of a network that was at work, by its name in that network."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    modules: list[Any] = [owner for owner in owners if hasattr(type(owner), "named_modules")]
    network = next((module for module in modules if hasattr(module, "loss")), None)
    name = next((n for n, part in network.named_modules() if part is modules[-1]), "") if network else ""
    return f"in {name}: " if name else ""
