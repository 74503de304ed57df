"""Where weights and checkpoints are kept. They can cost weeks of training, so never in a cache folder."""

import filecmp
import functools
import os
import shutil
from pathlib import Path

import platformdirs
from filelock import FileLock

from uavbench.util.files import atomic_write
from uavbench.util.progress import say


def weights_folder(key: str, attempt: str) -> Path:
    """The folder of one attempt at a run. Each has its own, since results folders may share the weights."""
    lasting, cached = weights_root() / key / attempt, _cached_root()
    if cached and not lasting.is_dir() and (cached / key / attempt).is_dir():
        return cached / key / attempt  # it could not be moved
    return lasting


def move_out_of_cache() -> None:
    """Move what 0.1.0 and 0.2.0 kept in the cache. A link stays for each file, since suites may name it."""
    if cached := _cached_root():
        _move_all(cached, weights_root())


@functools.cache  # once in each process, since an older release may have written there since the last one
def _move_all(cached: Path, lasting: Path) -> None:
    if not any(map(_stored_files, cached.glob("*/*"))):
        return
    say(f"Moving weights and checkpoints from {cached} to {lasting}, where cleaning tools leave them alone")
    try:
        lasting.mkdir(parents=True, exist_ok=True)
        with FileLock(lasting / ".lock"):
            for folder in cached.glob("*/*"):
                _move_attempt(folder, lasting / folder.relative_to(cached))
    except OSError as error:
        failure = f"{error.filename}: {error.strerror}"
        say(f"{failure}. The weights that are left are used where they are.", "yellow")


def weights_root() -> Path:
    """The folder of all runs' weights."""
    root = os.environ.get("UAVBENCH_HOME") or platformdirs.user_data_dir("uavbench")
    return Path(root).expanduser() / "weights"


def _cached_root() -> Path | None:
    """None where the weights never were in a cache."""
    cached = Path(platformdirs.user_cache_dir("uavbench")) / "weights"
    if os.environ.get("UAVBENCH_HOME") or cached.resolve() == weights_root().resolve():
        return None
    return cached


def _stored_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*") if path.is_file() and not path.is_symlink()]


def _move_attempt(source: Path, target: Path) -> None:
    """The target appears only when it is whole, and an original goes only when its copy is there."""
    files = _stored_files(source)
    if files and not target.is_dir():
        staging = target.with_name(f".{target.name}.moving")
        for path in files:
            _copy(path, staging / path.name)
        staging.rename(target)
    for path in files:
        copy = target / path.name
        if not copy.is_file():
            _copy(path, copy)
        elif not filecmp.cmp(path, copy, shallow=False):
            # An older release has gone on training since the move. The newer file counts.
            older = min(copy, path, key=lambda file: file.stat().st_mtime_ns)
            _copy(older, copy.with_stem(f"{copy.stem}-earlier-{older.stat().st_mtime_ns}"))
            if older == copy:
                _copy(path, copy)
        path.unlink()
        path.symlink_to(copy)


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, atomic_write(target) as copy:
        shutil.copyfileobj(original, copy)
