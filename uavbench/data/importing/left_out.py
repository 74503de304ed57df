"""Name the files of a user's source that are in no split of the prepared dataset."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from uavbench.data.importing.archives import ARCHIVE_SUFFIXES
from uavbench.data.importing.sources import Source, entries
from uavbench.data.names import (
    IMAGE_SUFFIXES,
    NOT_LABELS,
    OTHER_IMAGE_SUFFIXES,
    SPLIT_WORD,
    listed,
    stem_and_suffix,
)


def left_out_notes(source: Source, images: Collection[str]) -> Iterator[str]:
    """`images` are the paths that were read. For a named file, only the folders that it leads to count."""
    used = {os.path.realpath(path) for path in images}
    stems = {stem_and_suffix(Path(path).name)[0] for path in images}
    folders = [*source.read_folders, *([] if source.named_file else source.folders)]
    found: dict[str, list[str]] = {}
    for folder in {folder.resolve(): folder for folder in folders if folder.is_dir()}.values():
        for entry in entries(folder):
            stem, suffix = stem_and_suffix(entry.name)
            if suffix in IMAGE_SUFFIXES and os.path.realpath(entry.path) not in used:
                kind = "images that are in no split"
            elif suffix in OTHER_IMAGE_SUFFIXES and stem not in stems:
                kind = "images of a type that is not read"
            elif suffix in source.read_folders.get(folder, ()) and _is_unused_label(stem, suffix, stems):
                kind = "label files that are in no split"
            elif _is_packed_split(Path(entry.path), source):
                kind = "archives that are still packed"
            else:
                continue
            found.setdefault(kind, []).append(f"{folder.absolute().name}/{entry.name}")
    for kind, names in found.items():
        yield f"Left out are {kind}, {len(names):,} in all: {listed(names)}."


def _is_unused_label(stem: str, suffix: str, stems: Collection[str]) -> bool:
    is_list = stem.lower() in NOT_LABELS or SPLIT_WORD.fullmatch(stem)
    return suffix not in IMAGE_SUFFIXES and not is_list and stem not in stems


def _is_packed_split(path: Path, source: Source) -> bool:
    if not path.name.lower().endswith(ARCHIVE_SUFFIXES) or not SPLIT_WORD.search(path.name):
        return False
    return path not in source.stamps and not path.with_name(path.name.split(".")[0]).is_dir()
