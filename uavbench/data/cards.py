"""Dataset cards: classes, format, splits and credit. A data.yaml or a COCO file stands for one."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from uavbench.config.schema import Seed, Settings, Split
from uavbench.data.coco_file import read_coco
from uavbench.data.data_yaml import DataYaml, is_data_yaml
from uavbench.data.mistaken import folder_as_dataset, refuse_other_yaml
from uavbench.data.names import without_image_suffix
from uavbench.data.raster import Range
from uavbench.errors import InputError
from uavbench.store.layout import dataset_folder
from uavbench.util.files import bundled, locate, read_lines, value_digest
from uavbench.util.yamlfile import YamlFile, explain

Format = Literal["ai-tod", "coco", "dota", "nwpu", "synthetic", "uavdt", "visdrone", "voc", "yolo"]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]
_NEEDED_KEYS = {"nwpu": {"split_lists"}, "uavdt": {"split_lists"}, "synthetic": {"scenes", "counts"}}

_SPLIT = r"(train|val|valid|test)[0-9]*"
_USUAL_FILE = re.compile(rf"(?i)data|dataset|labels|_?annotations(\.coco)?|instances.*|coco|{_SPLIT}")
_USUAL_FOLDER = re.compile(rf"(?i)annotations|labels|{_SPLIT}")


class ExpectedCounts(Settings):
    """What one split of the complete dataset holds."""

    images: int = Field(ge=1, le=1_000_000)
    per_class: list[int] | None = None  # scored boxes, in the order of the classes
    boxes: int | None = None  # scored boxes in all, where those of each class are not known
    ignored: int | None = None
    area: int | None = None  # of the scored boxes together, which shows a resized copy

    @model_serializer(mode="wrap")
    def _without_unstated_boxes(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Prepared copies hold a digest of the counts, from before this key existed."""
        return {key: value for key, value in serialize(self).items() if key != "boxes" or value is not None}


class SyntheticScenes(Settings):
    """The seed and the size of generated images."""

    seed: Seed = 0
    width: int = Field(ge=96, le=4096)
    height: int = Field(ge=96, le=4096)


class Mirror(Settings):
    """One address of an archive. Hosts may pack the same files into different bytes."""

    url: str = Field(pattern=r"^https?://\S+$")
    sha256: Sha256 | None = None
    size: int | None = Field(default=None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _from_a_bare_address(cls, given: Any) -> Any:
        return {"url": given} if isinstance(given, str) else given


class Download(Settings):
    """One archive of a dataset, and where to get it."""

    file: str = Field(pattern=r"^\w[\w .+-]{0,99}$")
    urls: list[Mirror] = Field(min_length=1)  # in the order in which they are tried
    sha256: Sha256 | None = None  # this and the size hold for each mirror without a checksum of its own
    size: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _shared_facts_have_an_effect(self) -> Self:
        if (self.sha256 or self.size) and all(mirror.sha256 for mirror in self.urls):
            raise ValueError("the file's sha256 and size have no effect, since every mirror has its own")
        return self

    @property
    def mirrors(self) -> list[Mirror]:
        """Each address, with the checksum and the size that are expected there."""
        return [
            own if own.sha256 else Mirror(url=own.url, sha256=self.sha256, size=own.size or self.size)
            for own in self.urls
        ]

    @property
    def key(self) -> str:
        """Stands for the archive's content, whichever mirror it came from."""
        return value_digest(self.sha256 or self.urls[0].sha256 or self.urls[0].url)


class CardFile(Settings):
    """The keys of a card's YAML file."""

    title: str | None = None
    format: Format
    classes: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1, max_length=10_000)
    class_ids: list[int] | None = None  # the numbers that the dataset's own files give the classes
    path: str | None = None  # where the data is
    based_on: str | None = None  # another dataset, whose images the split lists divide anew
    downloads: list[Download] = []
    folder: str | None = None  # the folder to read, where a download holds several
    annotations: dict[Split, str] = {}  # coco: each split's file
    images: dict[Split, str] = {}  # coco: each split's folder
    split_lists: dict[Split, str] = {}  # files that name images or capture groups, and replace the splits
    name_fields: list[str] = []  # what the leading parts of a name like 1_60_30_0_00587 are
    field_values: dict[str, dict[str, str]] = {}  # what a field's codes stand for
    bands: list[Annotated[int, Field(ge=1)]] | None = None  # to read as grey, or as red, green and blue
    pixel_range: Range | None = None  # the 16-bit or float values that become 0 and 255
    scenes: SyntheticScenes | None = None  # synthetic
    counts: dict[Split, ExpectedCounts] = {}  # of the complete dataset
    source: str | None = None  # where to get it by hand
    credit: str | None = None
    caveat: str | None = None  # printed under every table made from it

    @field_validator("classes")
    @classmethod
    def _classes_differ(cls, classes: list[str]) -> list[str]:
        seen: dict[str, int] = {}
        for index, name in enumerate(classes):
            if seen.setdefault(name, index) != index:
                raise ValueError(f"the class name '{name}' is repeated")
        return classes

    @model_validator(mode="after")
    def _keys_suit_each_other(self) -> Self:
        given = set(self.changed())
        if self.based_on:
            return self._require_only_lists(given)
        if missing := _NEEDED_KEYS.get(self.format, set()) - given:
            raise ValueError(f"format '{self.format}' needs {' and '.join(sorted(missing))}")
        unused = {"scenes"} if self.format == "coco" else {"scenes", "annotations", "images"}
        if self.format == "synthetic":
            unused = {"path", "downloads", "folder", "annotations", "images", "split_lists", "name_fields"}
        if idle := given & unused:
            raise ValueError(f"{' and '.join(sorted(idle))} has no effect with format '{self.format}'")
        if strays := self.field_values.keys() - set(self.name_fields):
            raise ValueError(f"field_values: '{min(strays)}' is not among name_fields")
        if self.bands is not None and len(self.bands) not in (1, 3):
            raise ValueError("bands needs one number for grey, or three for red, green and blue")
        if self.path and self.downloads:
            raise ValueError("downloads has no effect beside path; remove one")
        lists = [self.class_ids, *(counts.per_class for counts in self.counts.values())]
        if any(numbers is not None and len(numbers) != len(self.classes) for numbers in lists):
            raise ValueError("class_ids and per_class need one number for each class")
        if self.class_ids and len(set(self.class_ids)) < len(self.class_ids):
            raise ValueError("a class id is repeated")
        return self

    def _require_only_lists(self, given: set[str]) -> Self:
        """The dataset that this one is based on decides how the files are read."""
        if "split_lists" not in given:
            raise ValueError("based_on needs split_lists")
        own = {"based_on", "split_lists", "format", "classes", "title", "source", "credit", "caveat"}
        if idle := given - own:
            raise ValueError(f"{' and '.join(sorted(idle))} has no effect beside based_on")
        return self


@dataclass(frozen=True)
class Card:
    """A dataset's card, with its name, its place and its split lists."""

    name: str
    path: Path
    reference: str  # what to type for it: the bundled name or the path
    facts: CardFile
    splits: dict[Split, list[str]]  # from the card's own split lists
    digest: str  # of what decides the data; prose stays out
    folds: tuple["Card", ...] = ()  # if it only stands for these in a table, and has no data of its own

    @property
    def parts(self) -> tuple["Card", ...]:
        """The cards that runs are made on: its folds, or else itself."""
        return self.folds or (self,)

    @cached_property
    def is_users_data(self) -> bool:
        return self.path not in bundled("dataset").values() and not self.facts.scenes

    @property
    def data_path(self) -> Path | None:
        return self.path.parent / Path(self.facts.path).expanduser() if self.facts.path else None

    @property
    def folder(self) -> Path:
        """The folder of the prepared copy. Two users' cards can read the same and stand for other images."""
        # A linked file's own folder counts, since its paths start from there.
        places = [str(path.parent.resolve() / path.name) for path in (self.path, self.data_path) if path]
        identity = value_digest([self.digest, *places]) if self.is_users_data else self.digest
        return dataset_folder(self.path.stem, identity)

    @property
    def identity(self) -> tuple[str, str]:
        """Cards with the same one share their runs."""
        return self.name, self.digest

    @property
    def title(self) -> str:
        return self.facts.title or self.name

    @property
    def class_ids(self) -> list[int]:
        first = 1 if self.facts.format in ("nwpu", "uavdt", "visdrone") else 0
        return self.facts.class_ids or list(range(first, len(self.facts.classes) + first))


def load_card(name: str, relative_to: Path = Path()) -> Card:
    """Load the card of a built-in name, a card file, a data.yaml or a COCO file."""
    path = locate("dataset", name, relative_to)
    if path.is_dir():
        raise InputError(folder_as_dataset(path))
    reference = name if name == path.stem else str(path)
    if path.suffix.lower() == ".json":
        return _implied_card(name, path, format="coco", classes=list(read_coco(path).categories.values()))
    file = YamlFile(path)
    if is_data_yaml(file):
        data = file.parse(DataYaml)
        return _implied_card(name, path, data.title, format="yolo", classes=data.classes)
    refuse_other_yaml(file)
    facts = file.parse(CardFile)
    splits = {split: read_split_list(path.parent / file) for split, file in facts.split_lists.items()}
    return Card(path.stem, path, reference, facts, splits, _digest(facts, splits))


def _implied_card(written: str, path: Path, title: str | None = None, **given: Any) -> Card:
    # Most such files are called data.yaml, so the folder is part of the name, as far as it was written.
    parts = [part for part in Path(written).parts[-2:] if part not in ("..", "~", Path(written).anchor)]
    try:
        facts = CardFile(title=title or _implied_title(Path(written)), path=path.name, **given)
    except ValidationError as error:
        key = "names" if given["format"] == "yolo" else "categories"  # where such a file has its classes
        raise InputError(*(f"{path}: {key}: {text}" for _, text in explain(error))) from error
    name = re.sub(r"[^\w.+-]", "-", "-".join([*parts[:-1], path.stem]))
    return Card(name, path, str(path), facts, {}, _digest(facts, {}))


def _implied_title(written: Path) -> str:
    """A name for captions: that of the file or, if most datasets have such a file, that of its folder."""
    if not _USUAL_FILE.fullmatch(written.stem):
        return written.stem
    folders = (folder.name for folder in written.parents if not _USUAL_FOLDER.fullmatch(folder.name))
    return next(folders, "").strip(".~") or written.stem


def _digest(facts: CardFile, splits: dict[Split, list[str]]) -> str:
    deciding = {"format", "classes", "folder", "annotations", "images", "name_fields", "scenes"}
    deciding |= {"class_ids", "field_values"} | ({"counts"} if facts.scenes else set())
    content = {key: value for key, value in facts.changed().items() if key in deciding}
    return value_digest(content | {"splits": splits})


def read_split_list(path: Path) -> list[str]:
    """Sorted image names, one to a line in the file."""
    names: dict[str, int] = {}
    for number, line in read_lines(path):
        name = without_image_suffix(line)
        if names.setdefault(name, number) != number:
            raise InputError(f"{path}:{number}: '{name}' is already listed on line {names[name]}")
    return sorted(names)
