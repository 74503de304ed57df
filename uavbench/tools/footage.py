"""What `predict` and `explain` look at: images, folders, videos, or a dataset's split with its labels."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from uavbench.config.schema import Split
from uavbench.data.cards import load_card
from uavbench.data.dataset import Dataset, Sample
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.data.importing.sources import YAML_SUFFIXES
from uavbench.data.names import IMAGE_SUFFIXES, VIDEO_SUFFIXES, image_ids, is_clutter, listed
from uavbench.errors import InputError
from uavbench.util.files import bundled
from uavbench.util.progress import say

MARKER = ".uavbench-output"
_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True)
class MediaFile:
    """An image or a video, with its labels if it comes from a dataset."""

    name: str  # no other file has it
    path: Path
    sample: Sample | None = None

    @property
    def is_video(self) -> bool:
        """Whether the file is a video, by its suffix."""
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    def output(self, folder: Path, ending: str) -> Path:
        """Return the path of a result, which lies inside the folder whatever the name is."""
        parts = ["_" if part in (".", "..") else part for part in self.name.split("/") if part]
        return folder / f"{'/'.join(parts)}{ending}"


@dataclass(frozen=True)
class Footage:
    """The files to look at."""

    items: list[MediaFile]
    dataset: Dataset | None = None
    split: Split = "test"
    faults: Sequence[str] = ()  # folders that could not be read

    @classmethod
    def of(cls, sources: Sequence[str], split: Split | None) -> "Footage":
        """Find the files of the sources, and say what else the folders hold."""
        if any(map(_names_a_dataset, sources)):
            if len(sources) > 1:
                raise InputError("give either one dataset, or images, videos and folders")
            dataset = ensure_prepared(load_card(sources[0]))
            split = split or usual_split(dataset)
            return cls([MediaFile(s.id, s.path, s) for s in dataset.samples(split)], dataset, split)
        if split:
            raise InputError("--split has no effect without a dataset")
        search = _Search()
        paths = list(dict.fromkeys(path for source in sources for path in search.files(Path(source))))
        for sentence in search.sentences(set(paths)):
            say(sentence, "yellow")
        # Names that differ only in their suffix, or in case, keep their suffix.
        twins = Counter(str(path.with_suffix("")).casefold() for path in paths)
        has_twins = max(twins.values()) > 1
        stems = image_ids([f"{path if has_twins else path.with_suffix('')}.jpg" for path in paths])
        return cls(list(map(MediaFile, stems, paths)), faults=search.faults)

    @property
    def classes(self) -> list[str] | None:
        """The classes of the labels, if there are any."""
        return self.dataset.manifest.classes if self.dataset else None

    def most_objects(self) -> int | None:
        """Return the most scored objects in one image, or None without labels."""
        counts = [int((~item.sample.ignored).sum()) for item in self.items if item.sample]
        return max(counts, default=None)

    def without_videos(self) -> "Footage":
        """Keep the images alone, and say which videos are left out."""
        videos = [item.path.name for item in self.items if item.is_video]
        if len(videos) == len(self.items):
            raise InputError("explain takes images, not video")
        if videos:
            say(f"Left out videos: {listed(videos)}", "yellow")
        return replace(self, items=[item for item in self.items if not item.is_video])


def usual_split(dataset: Dataset) -> Split:
    """Return the split to look at when none is named."""
    return "test" if "test" in dataset.manifest.splits else "val"


def _names_a_dataset(source: str) -> bool:
    is_built_in = source in bundled("dataset") and not Path(source).exists()
    return is_built_in or (
        Path(source).suffix.lower() in YAML_SUFFIXES | {".json"} and not Path(source).is_dir()
    )


@dataclass
class _Search:
    """Finds the images and videos in sources, and remembers what else it meets."""

    faults: list[str] = field(default_factory=list)
    passed_over: dict[Path, str] = field(default_factory=dict)  # with its kind

    def files(self, source: Path) -> Iterator[Path]:
        kinds = ", ".join(sorted(_SUFFIXES))
        if not source.exists():
            raise InputError(f"{source}: no such image, video, folder or dataset")
        source = Path(os.path.abspath(source))  # noqa: PTH100 - without .., but a link keeps its own name
        if source.is_dir():
            if not (found := list(self._walk(source, set()))):
                raise InputError(f"{source}: holds none of {kinds}", *self.faults, *self.sentences(set()))
            yield from found
        elif source.suffix.lower() in _SUFFIXES:
            yield source
        else:
            raise InputError(f"{source}: expected a folder, a dataset or one of {kinds}")

    def sentences(self, taken: set[Path]) -> list[str]:
        """What was passed over, unless another source named it."""
        by_kind: dict[str, list[str]] = {}
        for path, kind in self.passed_over.items():
            if path not in taken:
                by_kind.setdefault(kind, []).append(path.name)
        return [f"Left out {kind}: {listed(names)}" for kind, names in by_kind.items()]

    def _walk(self, folder: Path, seen: set[Path]) -> Iterator[Path]:
        seen.add(folder.resolve())
        for path in sorted(folder.iterdir()):
            suffix = path.suffix.lower()
            if is_clutter(path.name):
                is_from_macos = path.name.startswith(("._", "__MACOSX"))
                if not is_from_macos and (suffix in _SUFFIXES or path.is_dir()):
                    self.passed_over[path] = "hidden files and folders"
            elif not path.is_dir():
                if suffix in _SUFFIXES:
                    yield path
                else:
                    self.passed_over[path] = f"{suffix} files" if suffix else "files without a suffix"
            elif not os.access(path, os.R_OK | os.X_OK):
                self.faults.append(f"{path}: permission denied")
            elif (path / MARKER).exists():
                self.passed_over[path] = "folders that uavbench wrote"
            elif path.resolve() in seen:
                self.passed_over[path] = "second paths to one folder"
            else:
                yield from self._walk(path, seen)
