"""Messages for a folder or a file that was given where a dataset belongs."""

import shlex
from pathlib import Path

from uavbench.data.names import split_named_by
from uavbench.errors import InputError
from uavbench.util.yamlfile import YamlFile


def folder_as_dataset(folder: Path) -> str:
    """Say what to name in place of a folder, judging by what it holds."""
    for pattern in ("data.y*ml", "dataset.y*ml"):
        for file in sorted(folder.glob(pattern)):
            return f"{folder}: is a folder. Name its {file.name} instead: {file}"
    for pattern in ("*.json", "*/*.json"):
        for file in sorted(folder.glob(pattern)):
            if split_named_by(file.relative_to(folder)):
                return f"{folder}: is a folder. Name one of its COCO files instead, such as {file}"
    for pattern in ("images/train*", "train*/images"):
        for images in sorted(folder.glob(pattern)):
            return (
                f"{folder}: is a YOLO folder without a data.yaml, which names the classes and the splits. "
                f"Save one like this as {folder / 'data.yaml'}, and name that file instead:\n"
                f"  train: {images.relative_to(folder)}\n"
                f"  val: {pattern.replace('train*', 'val')}\n"
                "  names: [first, second]"
            )
    card = shlex.quote(f"{folder.resolve().name}.yaml")
    return (
        f"{folder}: is a folder, and holds no data.yaml. If its images are not split yet, this command "
        f"splits them and writes a card to name instead:\n"
        f"  uavbench data split {shlex.quote(str(folder))} --out {card}\n"
        "If they are split, name their data.yaml or COCO file or, for VOC XML, a card such as:\n"
        f"  format: voc\n  path: {folder}\n  classes: [first, second]"
    )


def refuse_other_yaml(file: YamlFile) -> None:
    """Refuse a suite or a list of folds, which a card's checks would answer with unknown keys."""
    keys = file.content if isinstance(file.content, dict) else {}
    if "variants" in keys:
        run = f"uavbench run {shlex.quote(str(file.path))}"
        raise InputError(f"{file.path}: is a suite, not a dataset. To run it, use: {run}")
    if isinstance(folds := keys.get("folds"), list) and folds:
        raise InputError(
            f"{file.path}: lists {len(folds)} folds, which only a suite's table can pool. "
            f"Name one fold instead, such as {file.path.parent / str(folds[0])}"
        )
