"""Store a dataset's images. An image that another prepared dataset holds becomes a hard link to that file."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from uavbench.store.layout import dataset_folders
from uavbench.util.files import file_digest, require_room
from uavbench.util.progress import in_parallel


def store_images(sources: Mapping[str, Path], dataset_folder: Path, scratch: Path) -> None:
    """Store each source under its key, which is its digest with a suffix. Sources in `scratch` are moved."""
    folder = dataset_folder / "images"
    folder.mkdir(exist_ok=True)
    stored = _stored_anywhere(sources)
    new = [path for file, path in sources.items() if file not in stored and not path.is_relative_to(scratch)]
    require_room(folder, sum(path.stat().st_size for path in new), "copying the images")

    def store(file: str) -> None:
        if _is_sound(folder / file):
            return
        # Not flushed one by one: an image is checked against its name before every use.
        whole = sources[file]
        if file in stored and _is_sound(stored[file]) and _link(stored[file], scratch / file):
            whole = scratch / file
        elif not whole.is_relative_to(scratch):
            whole = shutil.copyfile(whole, scratch / file)
        whole.replace(folder / file)

    for _ in in_parallel("Storing images", store, list(sources)):
        pass


def _stored_anywhere(wanted: Mapping[str, Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for dataset in dataset_folders():
        with suppress(OSError):  # it may have no images yet, or be another user's
            found |= {e.name: Path(e.path) for e in os.scandir(dataset / "images") if e.name in wanted}
    return found


def _is_sound(path: Path) -> bool:
    try:
        return file_digest(path) == path.stem
    except OSError:
        return False


def _link(original: Path, link: Path) -> bool:
    """Some file systems have no hard links."""
    try:
        link.hardlink_to(original)
    except OSError:
        return False
    return True
