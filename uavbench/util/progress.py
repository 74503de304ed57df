"""Progress on stderr: bars with the time left on a terminal, and plain lines in a log."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # part of many scripts and emoji
_CHUNK = 1024
_RELAY_SECONDS = 0.2

Item = TypeVar("Item")
Result = TypeVar("Result")

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=True)


# Set in a run's own process, which hands its lines and bars to the command that owns the terminal.
relay: Callable[[tuple[Any, ...]], None] | None = None
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    TextColumn("left"),
    console=console,
    transient=True,
    speed_estimate_period=600,  # long enough to take validation into account
    refresh_per_second=2,
)


def printable(text: str) -> str:
    """Users' text on one line, without characters that would steer a terminal."""
    return "".join(char if char.isprintable() or char in _JOINERS else " " for char in text)


@contextmanager
def printing(is_wanted: bool = True) -> Iterator[None]:
    """Print progress and warnings in this block. Outside of one, the library prints nothing."""
    before, console.quiet = console.quiet, not is_wanted
    try:
        yield
    finally:
        console.quiet = before


def say(text: str, style: str | None = None) -> None:
    """Print a line of progress or a warning."""
    if relay:
        relay(("say", text, style))
    else:
        console.print("\n".join(map(printable, text.split("\n"))), style=style)


def bar(description: str, done: int = 0) -> AbstractContextManager[Callable[[int, int], None]]:
    """Show a progress bar. It yields a function to call with the steps done and the steps in all."""
    return _relayed_bar(relay, description, done) if relay else _drawn_bar(description, done)


@contextmanager
def _drawn_bar(description: str, done: int) -> Iterator[Callable[[int, int], None]]:
    task = _bars.add_task(printable(description), total=None, completed=done)
    if console.is_terminal and not console.quiet:
        _bars.start()
    try:
        yield lambda completed, total: _bars.update(task, completed=completed, total=total)
    finally:
        _bars.remove_task(task)
        if _bars.live.is_started and not _bars.tasks:
            _bars.stop()


@contextmanager
def _relayed_bar(
    send: Callable[[tuple[Any, ...]], None], description: str, done: int
) -> Iterator[Callable[[int, int], None]]:
    sent = 0.0

    def advance(completed: int, total: int) -> None:
        nonlocal sent
        if time.monotonic() > sent + _RELAY_SECONDS:
            sent = time.monotonic()
            send(("advance", completed, total))

    send(("open", description, done))
    try:
        yield advance
    finally:
        send(("close",))


def in_parallel(description: str, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Do the work in threads and yield the results in order, with a progress bar."""
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool, bar(description) as advance:
        # In chunks, since a future for each of 200,000 images would take more memory than their labels.
        for start in range(0, len(items), _CHUNK):
            for done, result in enumerate(pool.map(work, items[start : start + _CHUNK]), start + 1):
                advance(done, len(items))
                yield result


def read_ahead(work: Callable[[Item], Result], items: Iterable[Item], depth: int) -> Iterator[Result]:
    """Do the work in threads and yield the results in order, at most `depth` ahead of the caller."""
    with ThreadPoolExecutor(min(depth, os.cpu_count() or 1)) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def duration(seconds: float) -> str:
    """Write seconds as hours, minutes and seconds."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"
