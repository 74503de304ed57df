"""Keeps timing and other work apart on a device, among all commands that share a machine and a home."""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock

from uavbench.store.layout import device_locks, is_held
from uavbench.util.progress import say

CPU = "cpu"
POLL_SECONDS = 0.2


@contextmanager
def using(device: str) -> Iterator[None]:
    """Share the device with other work, but not with a timing. Work on a GPU needs the CPU too."""
    with ExitStack() as held:
        for name in dict.fromkeys([device, CPU]):
            folder = device_locks(name)
            mark = folder / f"user-{uuid.uuid4().hex}"
            with _gate(folder):
                held.callback(mark.unlink, missing_ok=True)
                held.enter_context(FileLock(mark))
        yield


@contextmanager
def alone_on(device: str) -> Iterator[None]:
    """Wait until nothing of ours uses the device, and keep all else off it."""
    folder, has_said = device_locks(device), False
    while True:
        with _gate(folder), ExitStack() as held:
            if not _has_users(folder):
                if device != CPU:
                    held.enter_context(using(CPU))
                yield
                return
        if not has_said:
            has_said = True
            say("  waiting to time: another uavbench command is using this device")
        time.sleep(POLL_SECONDS)


def _gate(folder: Path) -> BaseFileLock:
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / "gate")


def _has_users(folder: Path) -> bool:
    for mark in folder.glob("user-*"):
        if is_held(mark):
            return True
        mark.unlink(missing_ok=True)  # of a process that was killed
    return False
