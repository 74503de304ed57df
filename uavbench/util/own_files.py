"""Replacing our earlier output safely. A file is ours only while it has the digest that we noted for it."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from uavbench.util.files import file_digest


def has_digest(path: Path, digest: str | None) -> bool:
    """Say whether the path is a file with this digest."""
    return bool(digest) and path.is_file() and file_digest(path) == digest


def move_files(names: Iterable[str], source: Path, target: Path) -> None:
    """Move files from one folder to the same places in another."""
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source / name, target / name)
