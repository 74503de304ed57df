"""AI-TOD's COCO files. Copies mix up its two versions, whose labels differ but whose images are the same."""

from dataclasses import replace
from pathlib import Path

from uavbench.config.schema import Split
from uavbench.data.cards import Card, load_card
from uavbench.data.coco_file import looks_like_coco, read_coco
from uavbench.data.importing.formats.base import Labels
from uavbench.data.importing.formats.coco import CocoReader
from uavbench.data.importing.sources import Files, Source
from uavbench.data.names import IMAGE_SUFFIXES, listed, split_named_by
from uavbench.errors import InputError

VERSIONS = ("ai-tod", "ai-tod-v2")
# A copy that the publisher's script made has a few boxes more. The versions are 6% or more apart.
COUNT_TOLERANCE = 0.001


def label_files(source: Source) -> dict[Split, list[Path]]:
    """Find the JSON files by split. Those for trainval repeat two splits, and are left out."""
    found: dict[Split, list[Path]] = {}
    for path in source.find({".json"}):
        split = source.split_of(path)
        if split and "trainval" not in path.name.lower() and looks_like_coco(path):
            found.setdefault(split, []).append(path)
    return found


class AiTodReader(CocoReader):
    """Reads the card's version from a finished copy, with the class ids and the areas in its files."""

    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        for split in self.splits:
            self.class_ids[split] = self._coco[split].class_ids(self.label, len(card.facts.classes))

    def labels(self, split: Split, name: str) -> Labels:
        found = super().labels(split, name)
        stated = self._coco[split].objects(self._images[split][name], self.label, faults=[])
        found.objects = [
            replace(own, area=item.area) for own, item in zip(found.objects, stated, strict=True)
        ]
        return found

    def _files(self) -> dict[Split, Path]:
        files = label_files(self.source)
        if not files:
            raise InputError(
                f"{self.source}: holds no JSON file named after a split, such as aitod_val.json. "
                "The labels are a download of their own, so pass that too"
            )
        return {split: self._of_this_version(split, paths) for split, paths in files.items()}

    def _of_this_version(self, split: Split, paths: list[Path]) -> Path:
        """Files are renamed freely, so a name counts only where the number of boxes tells nothing."""
        wanted = "ai-tod-v2" if "v2" in self.card.name else "ai-tod"
        versions = {path: _version_by_count(split, path) for path in paths}
        if counted := [path for path in paths if versions[path] == wanted]:
            return counted[0]
        unknown = [path for path in paths if not versions[path]]
        if not unknown:
            other = versions[paths[0]]
            raise InputError(
                f"{paths[0]}: by its number of boxes, this is the {split} split of {other}. "
                f"Prepare it as {other}, or add the labels of {wanted}"
            )
        named = [path for path in unknown if _version_by_name(path) == wanted] or unknown
        if len(named) > 1:
            raise InputError(f"both {named[0]} and {named[1]} could be the {split} split; keep one")
        return named[0]

    def _image_folder(self, split: Split) -> Path:
        """The images have unique names, so they may lie anywhere, as in another download than the labels."""
        names = set(self._images[split])
        held = {
            folder: names.intersection(Files([folder], IMAGE_SUFFIXES, "image").by_stem)
            for folder in self.source.holding(IMAGE_SUFFIXES)
        }
        best = max(
            held, key=lambda folder: (len(held[folder]), split_named_by(folder) == split), default=None
        )
        missing = sorted(names - held[best] if best else names)
        if missing or not best:
            raise InputError(
                f"{best or self.source}: lacks {len(missing):,} of the {len(names):,} {split} images "
                f"({listed(missing, 3)}). The publisher's download leaves out the images from xView. "
                "Finish the copy with the publisher's script, which puts each split into one folder"
            )
        return best


def _version_by_count(split: Split, path: Path) -> str | None:
    boxes = sum(len(image.annotations) for image in read_coco(path).images.values())
    for name in VERSIONS:
        expected = load_card(name).facts.counts[split].boxes
        if expected and abs(boxes / expected - 1) <= COUNT_TOLERANCE:
            return name
    return None


def _version_by_name(path: Path) -> str:
    """The file's name counts before its folder's."""
    text = path.name.lower() if "v1" in path.name.lower() else f"{path.parent.name}/{path.name}".lower()
    return "ai-tod-v2" if "v2" in text else "ai-tod"
