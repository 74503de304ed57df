"""A download as users have it: a folder or an archive, however it is nested. Never written to."""

import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from uavbench.errors import InputError

MAX_MEMBERS = 2_000_000
MAX_UNPACKED_BYTES = 200 * 2**30
MAX_EXPANSION = 200  # unpacked over packed size; labels alone reach about 50
MAX_DEPTH = 16

Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # name, size and how to open it


@dataclass(frozen=True)
class SourceObject:
    place: str  # file and line, for messages
    xyxy: tuple[float, float, float, float]
    label: int
    ignored: bool = False
    attributes: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class SourceImage:
    """What a reader found for one image, before the image is opened."""

    id: str
    path: Path
    objects: list[SourceObject] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None  # the width and height that the labels were drawn on


@contextmanager
def opened(source: Path, scratch: Path) -> Iterator[Path]:
    """`source` as a folder. An archive is unpacked under `scratch` for the time being."""
    if source.is_dir():
        yield source
        return
    if not source.is_file():
        raise InputError(f"{source}: no such file or folder")
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".unpacked-") as folder:
        try:
            _unpack(source, Path(folder))
        except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{source}: the archive is damaged or incomplete; fetch it again") from error
        except (RuntimeError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
            raise InputError(f"{source}: cannot be unpacked ({error}); pass the unpacked folder") from error
        try:
            yield Path(folder)
        except InputError as error:
            raise InputError(str(error).replace(folder, str(source))) from error


def _members(archive: Path) -> Iterator[Member]:
    """The plain files of an archive. Links and devices are left out."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, partial(zipped.open, info)
    elif tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile():
                    yield member.name, member.size, partial(tar.extractfile, member)
    else:
        raise InputError(
            f"{archive}: not a whole zip or tar archive. If the download broke off, fetch it again; "
            "if it is a rar or 7z file, unpack it and pass the folder"
        )


def _unpack(archive: Path, folder: Path) -> None:
    room = min(MAX_UNPACKED_BYTES, MAX_EXPANSION * archive.stat().st_size + 2**26)
    for count, (name, size, open_member) in enumerate(_members(archive), 1):
        room -= size
        if room < 0 or count > MAX_MEMBERS:
            raise InputError(
                f"{archive}: unpacks past the limit of {MAX_MEMBERS:,} files, "
                f"{MAX_UNPACKED_BYTES // 2**30} GiB or {MAX_EXPANSION} times its size"
            )
        relative = PurePosixPath(name.replace("\\", "/"))
        if relative.is_absolute() or ".." in relative.parts or re.match(r"[A-Za-z]:", name):
            raise InputError(f"{archive}: the member '{name}' points outside the archive")
        if len(relative.parts) > MAX_DEPTH:
            raise InputError(f"{archive}: folders are nested deeper than the limit of {MAX_DEPTH}")
        if relative.parts and not any(map(_is_clutter, relative.parts)) and (member := open_member()):
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            with member, (folder / relative).open("wb") as file:
                shutil.copyfileobj(member, file)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not _is_clutter(path.name))


def find_folders(root: Path, name: str) -> list[Path]:
    """The shallowest folders called `name`, whatever their case, spaces and underscores."""
    level, seen = [root], {root.resolve()}
    for _ in range(MAX_DEPTH):
        if found := [
            folder
            for folder in level
            if _plain(folder.resolve().name) == _plain(name) or _plain(folder.name) == _plain(name)
        ]:
            return found
        below = {path.resolve(): path for folder in level for path in entries(folder) if path.is_dir()}
        level = [path for real, path in below.items() if real not in seen]
        seen |= below.keys()
    return []


def find_folder(root: Path, name: str) -> Path:
    found = find_folders(root, name)
    if not found:
        raise InputError(f"{root}: holds no '{name}' folder. Is it the right dataset, and complete?")
    if len(found) > 1:
        raise InputError(f"{root}: holds several '{name}' folders; pass one: {', '.join(map(str, found))}")
    # Unpacking an archive into a folder of its own name doubles the folder.
    doubled = found[0] / found[0].name
    return doubled if doubled.is_dir() else found[0]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


class Files:
    """Some folders' files of some kinds, by stem, whatever the case of their extension."""

    def __init__(self, folders: list[Path], suffixes: frozenset[str] | set[str], kind: str) -> None:
        self.folder, self.kind = " or ".join(map(str, folders)), kind
        self.by_stem: dict[str, list[Path]] = {}
        for path in (path for folder in folders for path in entries(folder)):
            if path.suffix.lower() in suffixes:
                self.by_stem.setdefault(path.stem, []).append(path)

    def __getitem__(self, stem: str) -> Path:
        found = self.by_stem.get(stem, [])
        if not found:
            raise InputError(f"{self.folder}: no {self.kind} for '{stem}'")
        if len(found) > 1:
            raise InputError(f"{self.folder}: both {found[0].name} and {found[1].name} exist; keep one")
        return found[0]
