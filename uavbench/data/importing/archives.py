"""Unpacking, inside one folder and within limits."""

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from uavbench.data.names import is_clutter
from uavbench.errors import InputError
from uavbench.util.files import require_room

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
MAX_MEMBERS = 2_000_000
MAX_UNPACKED_BYTES = 200 * 2**30
MAX_EXPANSION = 200  # unpacked over packed size; labels alone reach about 50
MAX_DEPTH = 16
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)
_UTF8_FLAG = 0x800

Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # name, size and how to open it


def unpack(archive: Path, folder: Path, room: int | None = None) -> int:
    """Unpack an archive, and give the bytes that archives within it may still unpack to."""
    room = min(MAX_UNPACKED_BYTES, MAX_EXPANSION * archive.stat().st_size + 2**26) if room is None else room
    folder.mkdir(parents=True)
    require_room(folder, archive.stat().st_size, f"unpacking {archive.name}")
    try:
        for count, (name, size, open_member) in enumerate(_members(archive), 1):
            room -= size
            if room < 0 or count > MAX_MEMBERS:
                raise InputError(
                    f"{archive}: unpacks past the limit of {MAX_MEMBERS:,} files, "
                    f"{MAX_UNPACKED_BYTES // 2**30} GiB or {MAX_EXPANSION} times its size"
                )
            relative = _relative_path(archive, name)
            if relative.parts and not any(map(is_clutter, relative.parts)) and (member := open_member()):
                (folder / relative).parent.mkdir(parents=True, exist_ok=True)
                with member, (folder / relative).open("wb") as file:
                    shutil.copyfileobj(member, file)
    except DAMAGE as error:
        raise InputError(f"{archive}: the archive is damaged or incomplete; fetch it again") from error
    except (RuntimeError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        raise InputError(f"{archive}: cannot be unpacked ({error}); pass the unpacked folder") from error
    return room


def is_whole(archive: Path) -> bool:
    """Whether every member can be read, which for a zip includes its checksum."""
    try:
        for _, _, open_member in _members(archive):
            if member := open_member():
                with member:
                    while member.read(2**20):
                        pass
    except (InputError, *DAMAGE):
        return False
    return True


def _members(archive: Path) -> Iterator[Member]:
    """The plain files of an archive. Links and devices are left out."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield _zip_name(info), info.file_size, partial(zipped.open, info)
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


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without saying so, and zipfile then takes them for code page 437."""
    if not info.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _relative_path(archive: Path, name: str) -> PurePosixPath:
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or re.match(r"[A-Za-z]:", name):
        raise InputError(f"{archive}: the member '{name}' points outside the archive")
    if len(relative.parts) > MAX_DEPTH:
        raise InputError(f"{archive}: folders are nested deeper than the limit of {MAX_DEPTH}")
    return relative
