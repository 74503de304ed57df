"""Graphs that took long to make, kept in the cache folder. A missing or damaged one is only made again."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from uavbench.store.layout import library_folder
from uavbench.util.files import atomic_write

MAX_BYTES = 2 * 2**30
ABANDONED_SECONDS = 3600  # after so long, a partly written file is that of a process that was killed
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def fetch(key: str) -> bytes | None:
    """Return what is kept under the key, or None."""
    path = _folder() / f"{key}.graph"
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, graph = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, graph):
        return None
    with suppress(OSError):
        os.utime(path)  # the files that were used longest ago go first
    return graph


def keep(key: str, graph: bytes) -> None:
    """Store a graph, and make room for it. A full or read-only disk costs only the next start's time."""
    size = _CHECKSUM_BYTES + len(graph)
    if size > MAX_BYTES:
        return
    with suppress(OSError):
        _shrink_to(MAX_BYTES - size)
        with atomic_write(_folder() / f"{key}.graph") as file:
            file.writelines([_checksum(key, graph), graph])


def _folder() -> Path:
    return library_folder("graphs")


def _checksum(key: str, graph: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(graph)
    return digest.digest()


def _shrink_to(limit: int) -> None:
    files = {}
    for path in _folder().glob("*"):
        with suppress(FileNotFoundError):  # another process may be clearing up too
            files[path] = path.stat()
    total = 0
    for path, status in sorted(files.items(), key=lambda item: item[1].st_mtime_ns, reverse=True):
        if path.suffix == ".graph":
            total += status.st_size
            if total > limit:
                path.unlink(missing_ok=True)
        elif path.suffix == ".tmp" and status.st_mtime < time.time() - ABANDONED_SECONDS:
            path.unlink(missing_ok=True)
