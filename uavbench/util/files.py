"""Small file helpers: atomic writes, digests, text and the files that ship with the package."""

import hashlib
import importlib
import itertools
import json
import os
import shlex
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

from rich.filesize import decimal

from uavbench.errors import InputError, unknown

DIGEST_LENGTH = 16
MAX_TEXT_BYTES = 16 * 2**20


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that replaces `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except Exception as error:
        # A failed write names no file, and torch.save raises an error of its own on top of it.
        cause = error if isinstance(error, OSError) else error.__context__
        if isinstance(cause, OSError) and cause.filename in (None, str(temporary)):
            raise OSError(cause.errno, cause.strerror, path) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def remove_partial_writes(folder: Path) -> None:
    """Delete the temporary files of writes that were cut short."""
    for path in folder.glob(".*.tmp"):
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a text file, replacing it only when it is whole."""
    with atomic_write(path) as file:
        file.write(text.encode())


def move_files(names: Iterable[str], source: Path, target: Path) -> None:
    """Move files from one folder to the same places in another."""
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source / name, target / name)


def unused_path(wanted: Path) -> Path:
    """Return `wanted`, with a number added if that name is taken."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([wanted], numbered) if not path.exists())


def require_room(folder: Path, size: int, purpose: str) -> None:
    """Raise `InputError` unless the folder's disk has so many bytes free."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{folder}: {purpose} needs {decimal(size)}, which is {decimal(size - free)} more than is free. "
            "Make room or use another disk; UAVBENCH_HOME says where datasets are kept"
        )


def read_small_file(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Read a settings or label file, refusing one too large to be that."""
    try:
        with path.open("rb") as file:
            # Asking for `limit` bytes at once would allocate that many for every small file.
            content = file.read(min(limit, os.fstat(file.fileno()).st_size or limit) + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(content) > limit:
        raise InputError(f"{path}: larger than the limit of {limit // 2**20} MiB for this kind of file")
    return content


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The stripped, non-blank lines of a text file with their numbers."""
    try:
        text = read_small_file(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]


def file_digest(path: Path) -> str:
    """Hash a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def content_digest(path: Path) -> str | None:
    """Hash a file, or a folder's own text files. Returns None if it is not there."""
    if path.is_dir():
        return value_digest({file.name: file_digest(file) for file in path.glob("*.[tT][xX][tT]")})
    return file_digest(path) if path.is_file() else None


def value_digest(value: object) -> str:
    """Hash a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def bundled(kind: Literal["suite", "dataset"]) -> dict[str, Path]:
    """The YAML files that ship with the package, by name."""
    # importlib.resources cannot read a namespace package from an editable install.
    folder = Path(importlib.import_module(f"uavbench_{kind}s").__path__[0])
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda path: path.stem)}


def locate(kind: Literal["suite", "dataset"], name: str, relative_to: Path = Path()) -> Path:
    """The file meant by a bundled name or a path."""
    known = bundled(kind)
    if name in known:
        return known[name]
    path = relative_to / Path(name).expanduser()
    if path.is_file() or (kind == "dataset" and path.is_dir()):
        return path
    if path.is_dir() and name not in bundled("dataset"):
        hint = "To train on a folder of labelled images, start with `uavbench data split`"
        raise InputError(f"{path}: is a folder, not a suite's YAML file. {hint}")
    if kind == "suite" and name in bundled("dataset"):
        raise InputError(dataset_as_suite(name))
    if path.suffix or len(Path(name).parts) > 1:
        raise InputError(f"{path}: no such {kind} file")
    raise InputError(unknown(kind, name, known))


def dataset_as_suite(name: str) -> str:
    """Say what to do to a user who has named a dataset where a suite belongs."""
    return (
        f"{name}: is a dataset, not a suite. Name it under `datasets` in a suite's table, or train one "
        f"model on it with: uavbench train {shlex.quote(name)} --out DIR"
    )


def relative_name(path: Path, folder: Path) -> str:
    """`path` as seen from `folder`, so that records hold no machine's own paths. Links stay links."""
    return Path(os.path.relpath(path, folder)).as_posix()


def relative_to_folder(path: Path, folder: Path) -> str:
    """`path` as a file in `folder` must name it. Folders are resolved, since `..` follows links."""
    return relative_name(
        path.resolve() if path.is_dir() else path.parent.resolve() / path.name, folder.resolve()
    )
