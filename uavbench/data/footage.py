"""What `predict` and `explain` look at: images, folders, videos, or a dataset's split with its labels."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from uavbench.data.cards import load_card
from uavbench.data.dataset import Dataset, Sample
from uavbench.data.names import IMAGE_SUFFIXES, image_ids, is_clutter
from uavbench.data.prepare import ensure_prepared
from uavbench.data.sources import YAML_SUFFIXES
from uavbench.data.video import VIDEO_SUFFIXES
from uavbench.errors import InputError
from uavbench.files import bundled, unused_path, write_text
from uavbench.schema import Split

MARKER = ".uavbench-output"
_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True)
class Item:
    """An image or a video."""

    name: str  # no other item's
    path: Path
    sample: Sample | None = None

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    def output(self, folder: Path, ending: str) -> Path:
        """Inside the folder, whatever the name."""
        parts = ["_" if part in (".", "..") else part for part in self.name.split("/") if part]
        return folder / f"{'/'.join(parts)}{ending}"


@dataclass(frozen=True)
class Footage:
    items: list[Item]
    dataset: Dataset | None = None
    split: Split = "test"
    faults: Sequence[str] = ()  # folders that could not be read

    @classmethod
    def of(cls, sources: Sequence[str], split: Split | None) -> "Footage":
        if any(map(_names_a_dataset, sources)):
            if len(sources) > 1:
                raise InputError("give either one dataset, or images, videos and folders")
            dataset = ensure_prepared(load_card(sources[0]))
            split = split or ("test" if "test" in dataset.manifest.splits else "val")
            return cls(
                [Item(sample.id, sample.path, sample) for sample in dataset.samples(split)], dataset, split
            )
        if split:
            raise InputError("--split has no effect without a dataset")
        faults: list[str] = []
        paths = list(dict.fromkeys(path for source in sources for path in _files(Path(source), faults)))
        stems = image_ids([str(path.with_suffix(".jpg")) for path in paths])
        # Names that differ only in their suffix, or in case, keep their suffix.
        twins = Counter(str(path.with_suffix("")).casefold() for path in paths)
        if max(twins.values()) > 1:
            stems = image_ids([f"{path}.jpg" for path in paths])
        return cls([Item(stem, path) for stem, path in zip(stems, paths, strict=True)], faults=faults)

    def output_folder(self, out: Path | None, default: str) -> Path:
        """One in which we can overwrite nothing but our own earlier output."""
        folder = out or unused_path(Path(default))
        if folder.exists() and not (folder.is_dir() and ((folder / MARKER).is_file() or _is_empty(folder))):
            raise InputError(f"--out {folder}: holds other files already; name a new or empty folder")
        inside = folder.resolve()
        if any(item.path.resolve().is_relative_to(inside) for item in self.items):
            raise InputError(
                f"--out {folder}: holds the input, which would be overwritten; name another folder"
            )
        write_text(folder / MARKER, "uavbench may replace the files in this folder.\n")
        return folder


def _is_empty(folder: Path) -> bool:
    return all(is_clutter(entry.name) for entry in folder.iterdir())


def _names_a_dataset(source: str) -> bool:
    is_built_in = source in bundled("dataset") and not Path(source).exists()
    return is_built_in or (
        Path(source).suffix.lower() in YAML_SUFFIXES | {".json"} and not Path(source).is_dir()
    )


def _files(source: Path, faults: list[str]) -> Iterator[Path]:
    kinds = ", ".join(sorted(_SUFFIXES))
    if not source.exists():
        raise InputError(f"{source}: no such image, video, folder or dataset")
    source = Path(os.path.abspath(source))  # noqa: PTH100 - without .., but a link keeps its own name
    if source.is_dir():
        if not (found := list(_walk(source, set(), faults))):
            raise InputError(f"{source}: holds none of {kinds}")
        yield from found
    elif source.suffix.lower() in _SUFFIXES:
        yield source
    else:
        raise InputError(f"{source}: expected a folder, a dataset or one of {kinds}")


def _walk(folder: Path, seen: set[Path], faults: list[str]) -> Iterator[Path]:
    seen.add(folder.resolve())
    for path in sorted(path for path in folder.iterdir() if not is_clutter(path.name)):
        if not path.is_dir():
            yield from [path] * (path.suffix.lower() in _SUFFIXES)
        elif not os.access(path, os.R_OK | os.X_OK):
            faults.append(f"{path}: permission denied")
        elif path.resolve() not in seen and not (path / MARKER).exists():
            yield from _walk(path, seen, faults)
