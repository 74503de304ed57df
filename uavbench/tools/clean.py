"""`clean`: what takes the disk, and which of it can be made again from files on this machine."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import filelock

from uavbench.data.cards import load_card
from uavbench.data.dataset import MANIFEST, Manifest
from uavbench.data.importing.based_on import state_of_base
from uavbench.data.importing.download import is_offline
from uavbench.data.importing.presence import has_changed
from uavbench.errors import InputError
from uavbench.store.layout import (
    dataset_folders,
    decoded_folder,
    download_folder,
    home,
    is_at_work,
    library_folder,
)
from uavbench.store.weights_folder import weights_root
from uavbench.util.files import bundled


@dataclass(frozen=True)
class Holding:
    """One folder of uavbench's, and whether it can be made again."""

    name: str
    folder: Path
    is_removable: bool
    reason: str


def holdings() -> list[Holding]:
    """List the prepared datasets one by one, and each other kind of file as a whole."""
    found = []
    for folder in dataset_folders():
        is_removable, reason = _judge_dataset(folder)
        found.append(Holding(f"Prepared data: {folder.name}", folder, is_removable, reason))
    found += [
        Holding("Decoded large images", decoded_folder(), True, "they are made again when needed"),
        Holding("Cached graphs", library_folder("graphs"), True, "they are made again when needed"),
        Holding("Downloaded archives", home() / "downloads", False, "a download may not be there again"),
        Holding("Pretrained backbones", home() / "backbones", False, "runs start from these exact files"),
        Holding("Pretrained weights", home() / "pretrained", False, "runs start from these exact files"),
        Holding("Trained weights and checkpoints", weights_root(), False, "only training makes them again"),
    ]
    if is_at_work():
        found = [_kept(holding, "another uavbench command is at work, and may read it") for holding in found]
    found = [_kept(h, "it is a link to another place") if h.folder.is_symlink() else h for h in found]
    return [holding for holding in found if holding.folder.is_dir()]


def _kept(holding: Holding, reason: str) -> Holding:
    return replace(holding, is_removable=False, reason=reason) if holding.is_removable else holding


def _judge_dataset(folder: Path) -> tuple[bool, str]:
    try:
        manifest = Manifest.read(folder / MANIFEST)
        return _judge_source(folder, manifest)
    except (InputError, OSError):
        return False, f"its {MANIFEST} or its source cannot be read"


def _judge_source(folder: Path, manifest: Manifest) -> tuple[bool, str]:
    if origin := manifest.origin:
        sources = ", ".join(map(str, origin.sources))
        if not all(path.exists() for path in origin.sources):
            return False, f"its source is gone: {sources}"
        if has_changed(origin):
            return False, f"its source has changed since: {sources}"
        if any(path.resolve().is_relative_to(folder.parent.resolve()) for path in origin.stamps):
            return False, "its source is other prepared data"
        return True, f"its source is {sources}"
    if manifest.base:
        base = folder.with_name(manifest.base)
        if _judge_dataset(base)[0] and state_of_base(Manifest.read(base / MANIFEST)) == manifest.made_with:
            return True, f"it is a split of {base.name}"
        return False, f"it is a split of {base.name}, which cannot be made again as it was"
    if manifest.archives and all(download_folder(name).is_file() for name in manifest.archives):
        if is_offline():
            return False, "UAVBENCH_OFFLINE is set"
        return True, "its archives are here"
    if any(card.facts.scenes and card.folder == folder for card in map(load_card, bundled("dataset"))):
        return True, "it is generated"
    return False, "it is not known where its source is"


def remove(holding: Holding) -> bool:
    """Remove a holding. Returns False if another command is preparing it."""
    with suppress(filelock.Timeout), filelock.FileLock(holding.folder / ".lock", timeout=0):
        (holding.folder / MANIFEST).unlink(missing_ok=True)  # first, so that no half dataset is ever opened
        shutil.rmtree(holding.folder)
        return True
    return False


def bytes_in(holdings: Sequence[Holding], *, only_theirs: bool = False) -> int:
    """Add up the files, each once. `only_theirs` leaves out those that have a hard link elsewhere."""
    seen: Counter[tuple[int, int]] = Counter()
    total = 0
    for status in (status for holding in holdings for status in _statuses(holding.folder)):
        file = status.st_dev, status.st_ino
        seen[file] += 1
        if seen[file] == (status.st_nlink if only_theirs else 1):
            total += status.st_size
    return total


def _statuses(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a run may be replacing its checkpoint
                yield Path(parent, name).lstat()
