"""Data as users have it: folders and archives, however they are nested. Never written to."""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from uavbench.config.schema import Split
from uavbench.data.importing.archives import ARCHIVE_SUFFIXES, MAX_DEPTH, unpack
from uavbench.data.names import (
    COMMON_IMAGE_SUFFIXES,
    IMAGE_SUFFIXES,
    OTHER_IMAGE_SUFFIXES,
    is_clutter,
    plain,
    split_named_by,
    stem_and_suffix,
)
from uavbench.errors import InputError
from uavbench.util.files import DIGEST_LENGTH

YAML_SUFFIXES = frozenset({".yaml", ".yml"})
_DATA_SUFFIXES = IMAGE_SUFFIXES | OTHER_IMAGE_SUFFIXES | {".txt", ".xml"}


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """List a folder by name, without hidden files."""
    return sorted((entry for entry in os.scandir(folder) if not is_clutter(entry.name)), key=lambda e: e.name)


def stamp(path: Path) -> str:
    """Give a digest that changes with a file, or with a folder's own images, labels and subfolders."""
    digest = hashlib.sha256()
    for item in entries(path) if path.is_dir() else [path]:
        if item.is_dir() or (item is not path and item.name.lower().endswith(".json")):
            digest.update(os.fsencode(item.name))
        elif item.is_file() and (item is path or stem_and_suffix(item.name)[1] in _DATA_SUFFIXES):
            status = item.stat()
            digest.update(ascii((item.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()[:DIGEST_LENGTH]


class Files:
    """Some folders' files of some kinds, by stem, whatever the case of their extension."""

    def __init__(self, folders: Sequence[Path], suffixes: Collection[str], kind: str) -> None:
        self.place, self.kind = " or ".join(map(str, folders[:3])), kind
        self.by_stem: dict[str, list[str]] = {}
        for entry in (entry for folder in folders if folder.is_dir() for entry in entries(folder)):
            stem, suffix = stem_and_suffix(entry.name)
            if suffix in suffixes:
                self.by_stem.setdefault(stem, []).append(entry.path)

    def __contains__(self, stem: str) -> bool:
        return stem in self.by_stem

    def exactly(self, name: str) -> Path:
        """By its stem, unless several files have that and one has the whole name."""
        stem = stem_and_suffix(name)[0]
        whole = [path for path in map(Path, self.by_stem.get(stem, [])) if path.name == name]
        return whole[0] if whole else self[stem]

    def __getitem__(self, stem: str) -> Path:
        found = self.by_stem.get(stem, [])
        if len(found) > 1:  # a GIF beside a photo of the same name is a preview or a mask
            found = [path for path in found if stem_and_suffix(path)[1] in COMMON_IMAGE_SUFFIXES] or found
        if not found:
            raise InputError(f"{self.place}: no {self.kind} for '{stem}'")
        if len(found) > 1:
            raise InputError(f"both {found[0]} and {found[1]} are the {self.kind} for '{stem}'; keep one")
        return Path(found[0])


@dataclass(frozen=True)
class Source:
    """The folders that a dataset is somewhere in, and the data.yaml or JSON file, if one was named."""

    roots: list[Path]
    named_file: Path | None = None
    stamps: dict[Path, str] = field(default_factory=dict)  # of all that readers have looked at
    read_folders: dict[Path, set[str]] = field(default_factory=dict)  # with the suffixes that were wanted

    def __str__(self) -> str:
        return str(self.named_file or ", ".join(map(str, self.roots)))

    @cached_property
    def folders(self) -> dict[Path, set[str]]:
        """Every folder, shallowest first, with the suffixes of its files."""
        found: dict[Path, set[str]] = {}
        level, seen = self.roots, {root.resolve() for root in self.roots}
        for _ in range(MAX_DEPTH + 1):
            below: dict[Path, Path] = {}
            for folder in level:
                listing = entries(folder)
                found[folder] = {stem_and_suffix(entry.name)[1] for entry in listing if not entry.is_dir()}
                below |= {Path(e.path).resolve(): Path(e.path) for e in listing if e.is_dir()}
            level = [path for real, path in below.items() if real not in seen]
            seen |= below.keys()
        return found

    def within(self, *folders: Path) -> "Source":
        return replace(self, roots=list(folders))

    def holding(self, suffixes: Collection[str]) -> list[Path]:
        return [folder for folder, found in self.folders.items() if not found.isdisjoint(suffixes)]

    def called(self, name: str) -> list[Path]:
        """The outermost folders of that name, whatever their case, spaces and underscores."""
        found = {f for f in self.folders if plain(f.absolute().name) == plain(name)}
        return sorted(folder for folder in found if found.isdisjoint(folder.parents))

    def folder(self, name: str) -> Path:
        found = self.called(name)
        if not found:
            raise InputError(f"{self}: holds no '{name}' folder. Is it the right dataset, and complete?")
        if len(found) > 1:
            raise InputError(
                f"{self}: holds several '{name}' folders; pass one: {', '.join(map(str, found))}"
            )
        # Unpacking an archive into a folder of its own name doubles the folder.
        doubled = found[0] / found[0].name
        return doubled if doubled.is_dir() else found[0]

    def split_of(self, path: Path) -> Split | None:
        """Tell a path's split by its names from the root down. The folders above are not the dataset's."""
        root = next(root for root in self.roots if path.is_relative_to(root))
        return split_named_by(root.name / path.relative_to(root))

    def watch(self, path: Path) -> Path:
        """Stamp a path, so that a later edit shows. Call it before reading."""
        if path not in self.stamps:
            self.stamps[path] = stamp(path)
        return path

    def watch_for_new_splits(self) -> None:
        """Watch the folders in which another split would show. Others may hold results, which change."""
        if self.named_file:
            return  # its reader knows where to look
        above = {parent for path in self.stamps for parent in path.parents}
        for folder in self.folders:
            if folder in above or self.split_of(folder):
                self.watch(folder)

    def files(self, folders: Sequence[Path], suffixes: Collection[str], kind: str) -> Files:
        """Index some folders' files, and remember that they were read."""
        for folder in folders:
            self.read_folders.setdefault(self.watch(folder), set()).update(suffixes)
        return Files(folders, suffixes, kind)

    def find(self, suffixes: Collection[str]) -> list[Path]:
        """Files anywhere, shallowest first."""
        listed = (entry for folder in self.holding(suffixes) for entry in entries(folder))
        return [Path(entry.path) for entry in listed if stem_and_suffix(entry.name)[1] in suffixes]


@contextmanager
def opened(paths: Sequence[Path], scratch: Path, download_names: Collection[str]) -> Iterator[Source]:
    """Unpack what is packed under `scratch`. Messages go on naming the archives."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    if len(paths) == 1 and paths[0].is_file() and paths[0].suffix.lower() in {*YAML_SUFFIXES, ".json"}:
        yield Source([paths[0].parent], paths[0])
        return
    source = Source([])
    origins: dict[Path, Path] = {}

    def add(path: Path, room: int | None = None, *, is_given: bool) -> int | None:
        folder = source.watch(path)
        if not path.is_dir():
            folder = scratch / str(len(origins)) / path.name
            origins[folder] = path
            room = unpack(path, folder, room)
        source.roots.append(folder)
        for archive in _archives_in(folder, download_names) if is_given else []:
            left = add(archive, room, is_given=False)
            room = None if room is None else left
        return room

    try:
        for path in paths:
            add(path, is_given=True)
        yield source
    except InputError as error:
        faults = error.faults
        for folder, archive in reversed(origins.items()):
            faults = tuple(fault.replace(str(folder), str(archive)) for fault in faults)
        raise InputError(*faults) from error


def _archives_in(folder: Path, download_names: Collection[str]) -> list[Path]:
    """The dataset's own downloads that are still packed or, in a folder of nothing but archives, them all."""
    listing = [Path(entry.path) for entry in entries(folder)]
    subfolders = [path for path in listing if path.is_dir()]
    archives = [path for path in listing if path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()]
    if len(subfolders) == 1 and not archives and len(listing) == 1:
        return _archives_in(subfolders[0], download_names) if not subfolders[0].is_symlink() else []
    own = [path for path in archives if path.name in download_names]
    if own:
        return [path for path in own if not path.with_suffix("").is_dir()]
    return [] if subfolders else archives
