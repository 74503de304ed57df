"""YOLO's data.yaml: the class names, and where each split's images are."""

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from uavbench.data.names import SPLIT_WORD, split_named_by
from uavbench.errors import InputError
from uavbench.util.yamlfile import YamlFile

Places = Annotated[
    list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given or [])
]


def _in_order(names: object) -> object:
    if not isinstance(names, dict):
        return names
    numbers = [str(number) for number in range(len(names))]
    if set(names) != set(numbers):
        raise ValueError(f"should be numbered from 0 to {len(names) - 1}, without gaps")
    return [names[number] for number in numbers]


class DataYaml(BaseModel):
    """The keys that we read. Others are left alone, so a `download` script is never run."""

    title: str | None = None  # our own key, for captions
    path: str | None = None
    train: Places = []
    val: Places = []
    test: Places = []
    names: Annotated[list[str], BeforeValidator(_in_order)] = []
    nc: int | None = Field(default=None, ge=1, le=10_000)
    ignored: str | None = None  # `data export` keeps here what YOLO's labels cannot say
    roboflow: object = None
    kpt_shape: object = None  # says that the numbers after a box are keypoints
    other_splits: list[str] = []  # keys such as test_night, which are not read

    @model_validator(mode="before")
    @classmethod
    def _splits_however_spelt(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        found = {}
        for key, value in given.items():
            name = split_named_by(PurePosixPath(key)) if SPLIT_WORD.fullmatch(key) else key
            if name in found:
                raise ValueError(f"names the {name} split twice; keep one")
            found[name] = value
        others = [key for key in given if re.search("train|val|test", key) and not SPLIT_WORD.fullmatch(key)]
        return found | {"other_splits": [key for key in others if isinstance(given[key], str | list)]}

    @model_validator(mode="after")
    def _classes_are_clear(self) -> Self:
        if not self.names and not self.nc:
            raise ValueError("needs `names`, the list of classes")
        if self.names and self.nc not in (None, len(self.names)):
            raise ValueError(f"nc is {self.nc}, but there are {len(self.names)} names")
        return self

    @property
    def classes(self) -> list[str]:
        return self.names or [str(number) for number in range(self.nc or 0)]

    def locate(self, place: str, file: Path, watch: Callable[[Path], object]) -> Path:
        """The folder or list that a split names."""
        root = PurePosixPath((self.path or "").replace("\\", "/"))
        written = place.replace("\\", "/")
        if self.roboflow:  # it writes ../train/images for a folder that is beside the file
            written = written.removeprefix("../")
        if found := moved_path(root / written, file.parent, watch):
            return found
        for project in project_folders(file):
            if (path := project / root / written).exists():
                return path
            watch(path)
        raise InputError(
            f"{file}: '{place}' is not at {file.parent / root / place}, nor beside this file. "
            "Set `path` to the dataset's folder, as seen from this file"
        )


def project_folders(file: Path) -> list[Path]:
    """YOLOv5 keeps the file in a folder such as `data`, and counts its paths from the folder above."""
    folder = file.absolute().parent
    return [folder.parent] if folder.name.lower() in ("data", "cfg", "config", "configs") else []


def is_data_yaml(file: YamlFile) -> bool:
    """Say whether a YAML file is YOLO's data.yaml, and not one of our cards."""
    keys = file.content if isinstance(file.content, dict) else {}
    return "format" not in keys and any(key in keys for key in ("names", "nc", "train"))


def moved_path(written: PurePosixPath, folder: Path, watch: Callable[[Path], object]) -> Path | None:
    """`written` from `folder`, or else as much of its end as is there: it is often another machine's.

    `watch` is given each place that was tried in vain, since the data may arrive there later.
    """
    parts = written.parts
    # The part that names the split is never dropped, or a lost split could turn into another.
    naming = [index for index, part in enumerate(parts) if SPLIT_WORD.search(part)]
    last = naming[-1] if naming else max(0, len(parts) - 2)
    for start in range(last + 1):
        path = folder / Path(*parts[start:]).expanduser()
        if path.exists():
            return path
        watch(path)
    return None
