"""Stopping on a signal: at once, or where work would be lost, as soon as that is saved."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class Stopped(BaseException):
    """Not an `Exception`, so that no library or user's model swallows it."""


received: list[signal.Signals] = []
_is_deferred = False


@contextmanager
def on(*signals: signal.Signals) -> Iterator[None]:
    """In this block, these signals raise `Stopped`."""

    def handle(number: int, _frame: object) -> None:
        received.append(signal.Signals(number))
        if not _is_deferred:
            raise Stopped

    received.clear()
    before = {number: signal.signal(number, handle) for number in signals}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def deferred() -> Iterator[None]:
    """In this block a signal is only noted in `received`. `Stopped` is raised at its end."""
    global _is_deferred
    before, _is_deferred = _is_deferred, True
    try:
        yield
    finally:
        _is_deferred = before
        # In place of any other error: a signal to the whole job may have killed a loader's worker.
        if received and not before:
            raise Stopped
