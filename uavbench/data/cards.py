"""Dataset cards: a dataset's classes, format, splits and credit."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from uavbench.errors import InputError
from uavbench.files import bundled, locate, read_lines, value_digest
from uavbench.schema import Seed, Settings, Split
from uavbench.store import dataset_folder
from uavbench.yamlfile import YamlFile


class Counts(Settings):
    images: int = Field(ge=1, le=1_000_000)
    boxes: int | None = Field(default=None, ge=0)  # scored boxes


class Scenes(Settings):
    seed: Seed = 0
    width: int = Field(ge=96, le=4096)
    height: int = Field(ge=96, le=4096)


class CardFile(Settings):
    title: str | None = None
    format: Literal["nwpu", "visdrone", "voc", "synthetic"]
    classes: list[str] = Field(min_length=1, max_length=10_000)
    folder: str | None = None  # voc: the folder to read, where a download holds several
    split_lists: dict[Split, str] = {}  # files of image names, for datasets that ship none
    scenes: Scenes | None = None  # synthetic
    counts: dict[Split, Counts] = {}  # of the complete dataset
    source: str | None = None  # where to get it
    credit: str | None = None
    caveat: str | None = None  # printed under every table made from it

    @field_validator("classes")
    @classmethod
    def _classes_differ(cls, classes: list[str]) -> list[str]:
        if len({name.casefold() for name in classes}) < len(classes):
            raise ValueError("a class name is repeated")
        return classes

    @model_validator(mode="after")
    def _keys_suit_the_format(self) -> Self:
        needed = {"nwpu": {"split_lists"}, "synthetic": {"scenes", "counts"}}.get(self.format, set())
        allowed = needed | ({"folder", "split_lists"} if self.format == "voc" else set())
        given = set(self.changed())
        if missing := needed - given:
            raise ValueError(f"format '{self.format}' needs {' and '.join(sorted(missing))}")
        if idle := given & {"folder", "split_lists", "scenes"} - allowed:
            raise ValueError(f"{' and '.join(sorted(idle))} has no effect with format '{self.format}'")
        return self


@dataclass(frozen=True)
class Card:
    name: str
    path: Path
    reference: str  # what to type for it: the bundled name or the path
    facts: CardFile
    splits: dict[Split, list[str]]  # from the card's own split lists
    digest: str  # of what decides the data; prose stays out

    @cached_property
    def is_users_data(self) -> bool:
        return self.path not in bundled("dataset").values() and not self.facts.scenes

    @property
    def folder(self) -> Path:
        """Of the prepared copy. Two users' cards can read the same and yet stand for other images."""
        identity = (
            value_digest([self.digest, str(self.path.resolve())]) if self.is_users_data else self.digest
        )
        return dataset_folder(self.name, identity)

    @property
    def title(self) -> str:
        return self.facts.title or self.name


def load_card(name: str, relative_to: Path = Path()) -> Card:
    path = locate("dataset", name, relative_to)
    facts = YamlFile(path).parse(CardFile)
    splits = {split: read_split_list(path.parent / file) for split, file in facts.split_lists.items()}
    deciding = {"format", "classes", "folder", "scenes"} | ({"counts"} if facts.scenes else set())
    content = {key: value for key, value in facts.changed().items() if key in deciding}
    reference = name if name == path.stem else str(path)
    return Card(path.stem, path, reference, facts, splits, value_digest(content | {"splits": splits}))


def read_split_list(path: Path) -> list[str]:
    """Sorted image names, one to a line in the file."""
    names: dict[str, int] = {}
    for number, name in read_lines(path):
        if names.setdefault(name, number) != number:
            raise InputError(f"{path}:{number}: '{name}' is already listed on line {names[name]}")
    return sorted(names)
