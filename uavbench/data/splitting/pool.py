"""All the labelled images of a folder or a dataset, whatever splits they are in."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from uavbench.data.cards import Card, CardFile, Format, load_card
from uavbench.data.coco_file import looks_like_coco, read_coco
from uavbench.data.data_yaml import DataYaml, is_data_yaml
from uavbench.data.dataset import LabelledImage
from uavbench.data.importing.archives import ARCHIVE_SUFFIXES
from uavbench.data.importing.based_on import base_card, pooled_images
from uavbench.data.importing.checking import Known, check_all
from uavbench.data.importing.formats.base import Reader
from uavbench.data.importing.formats.choose import open_reader
from uavbench.data.importing.formats.voc import VocReader
from uavbench.data.importing.formats.yolo import YoloReader
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.data.importing.sources import YAML_SUFFIXES, Source
from uavbench.data.names import IMAGE_SUFFIXES, plain, stem_and_suffix
from uavbench.errors import InputError, raise_faults
from uavbench.util.files import bundled, locate, relative_name, relative_to_folder
from uavbench.util.yamlfile import YamlFile, explain

MAX_IMAGES = 1_000_000
_NUMBERS = [str(number) for number in range(10_000)]  # the classes of YOLO labels that name none


@dataclass(frozen=True)
class Pool:
    """The images to split, and what a card has to say to find them again."""

    images: list[LabelledImage]
    files: list[Path]
    places: list[str]  # each image's name, after its folders where those are known
    card_keys: dict[str, Any]
    known: Known = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def open_pool(name: str, card_folder: Path) -> Pool:
    """Read a folder or a dataset, for a card that will be in `card_folder`."""
    path = locate("dataset", name)
    if path.is_dir():
        return _of_folder(path, card_folder)
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        raise InputError(f"{path}: is an archive. Unpack it, and name its folder")
    if _validates_on_training_images(path):  # as labelling tools write it, and so it cannot be prepared
        return _of_folder(path.parent, card_folder)
    return _of_dataset(load_card(name), card_folder)


def _validates_on_training_images(path: Path) -> bool:
    if path.suffix.lower() not in YAML_SUFFIXES or not is_data_yaml(file := YamlFile(path)):
        return False
    stated = file.parse(DataYaml)
    return not set(stated.train).isdisjoint(stated.val)


def _of_dataset(card: Card, card_folder: Path) -> Pool:
    base = base_card(card) if card.facts.based_on else card
    dataset = ensure_prepared(base)
    images = pooled_images(dataset)
    if card is not base:
        listed = {name for names in card.splits.values() for name in names}
        images = [image for image in images if image.id in listed]
    is_built_in = base.path in bundled("dataset").values()
    keys = {
        "format": base.facts.format,
        "based_on": base.name if is_built_in else relative_to_folder(base.path, card_folder),
        "classes": base.facts.classes,
    }
    keys |= base.facts.model_dump(include={"source", "credit"}, exclude_none=True)
    files = [dataset.folder / "images" / image.file for image in images]
    return Pool(images, files, [image.id for image in images], keys)


def _of_folder(folder: Path, card_folder: Path) -> Pool:
    source = Source([folder])
    kind, notes = _format_of(source)
    if kind == "coco":
        files = [file for file in source.find({".json"}) if looks_like_coco(file)]
        classes = list(dict.fromkeys(name for file in files for name in read_coco(file).categories.values()))
        if len(files) == 1:
            source = Source([files[0].parent], files[0])
    elif kind == "voc":
        classes = sorted(_VocNames(source, _pooling_card(folder, kind, _NUMBERS)).names_in_labels())
    else:
        classes = _YoloNames(source, _pooling_card(folder, kind, _NUMBERS)).classes()
        if classes == _NUMBERS[: len(classes)]:
            notes.append("No classes.txt names the classes. Replace their numbers with names in the card.")
    if not classes:
        raise InputError(f"{folder}: its label files hold no objects")
    reader = open_reader(source, _pooling_card(folder, kind, classes))
    names = [name for part in reader.splits.values() for name in part]
    if len(names) > MAX_IMAGES:
        raise InputError(f"{folder}: holds more than the limit of {MAX_IMAGES:,} images")
    reader.card = replace(reader.card, splits={"train": names})
    known: Known = {}
    checked = check_all(reader, known)["train"]
    return Pool(
        images=[item.image for item in checked],
        files=[Path(item.source) for item in checked],
        places=[relative_name(Path(item.source).with_suffix(""), folder) for item in checked],
        card_keys={
            "format": kind,
            "path": relative_to_folder(source.named_file or folder, card_folder),
            "classes": classes,
        },
        known=known,
        notes=notes,
    )


def _format_of(source: Source) -> tuple[Format, list[str]]:
    """Choose the format that has labels for the most images, and note the others."""
    stems = {stem_and_suffix(path.name)[0] for path in source.find(IMAGE_SUFFIXES)}
    if not stems:
        raise InputError(f"{source}: holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")

    def labelled_by(suffix: str) -> int:
        return len(stems & {stem_and_suffix(path.name)[0] for path in source.find({suffix})})

    counts: dict[Format, int] = {"voc": labelled_by(".xml"), "yolo": labelled_by(".txt")}
    found = sorted((kind for kind in counts if counts[kind]), key=lambda kind: -counts[kind])
    if any(map(looks_like_coco, source.find({".json"}))):
        found.append("coco")
    if not found:
        raise InputError(
            f"{source}: holds {len(stems):,} images but no labels. uavbench looks for a YOLO .txt file or a "
            "VOC .xml file with each image's name, or for a COCO .json file"
        )
    if len(found) == 1:
        return found[0], []
    others = " and ".join(found[1:]).upper()
    return found[0], [f"The {found[0].upper()} labels were read, and the {others} labels were not."]


def _pooling_card(folder: Path, kind: Format, classes: list[str]) -> Card:
    """Readers list all images, in whatever folder, for a card that has split lists."""
    try:
        facts = CardFile(format=kind, classes=classes)
    except ValidationError as error:
        raise InputError(*(f"{folder}: {text}" for _, text in explain(error))) from error
    return Card(folder.name, folder, str(folder), facts, {"train": []}, digest="")


class _NotingNames(Reader):
    """Accepts any class, and notes its name."""

    _noted: dict[str, str]

    def label(self, class_name: str) -> int:
        if not class_name:
            raise ValueError("has no class name")
        self._noted.setdefault(plain(class_name), class_name)
        return 0

    def names_in_labels(self) -> list[str]:
        """Read every label file. Names that differ only in case, spaces or dashes are one class."""
        self._noted, faults = {}, []
        for split, names in self.splits.items():
            for name in names:
                try:
                    faults += self.labels(split, name).faults
                except InputError as error:
                    faults += error.faults
        raise_faults(faults)
        return list(self._noted.values())


class _VocNames(_NotingNames, VocReader):
    pass


class _YoloNames(_NotingNames, YoloReader):
    def classes(self) -> list[str]:
        """Give the names that the folder states, or else the numbers up to the highest in its labels."""
        if self._classes != _NUMBERS:
            return self._classes
        return _NUMBERS[: max(map(int, self.names_in_labels()), default=-1) + 1]
