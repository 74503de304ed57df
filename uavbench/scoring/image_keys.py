"""Which image a prediction is for. A number can be one image's id and another image's file stem."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from uavbench.data.names import listed, without_image_suffix
from uavbench.errors import InputError
from uavbench.metrics.detections import Array, Scenes, Truth
from uavbench.scoring.evidence import best_overlaps, most_confident
from uavbench.scoring.rows import Rows

Reading = Literal["id", "stem"]
_UNKNOWN = -1
_CHANCE_LEAD = 0.05  # as a share of the detections that could fit an object


def images_named(path: Path, names: Sequence[str], scenes: Scenes) -> Array:
    """The index of each image, for keys that are known to be file names or stems."""
    return _checked(path, names, _by_stem(names, scenes), scenes)


def images_of(
    path: Path, rows: Rows, truth: Truth, stated: Reading | None, tell: Callable[[str], None]
) -> Array:
    """The index of each row's image. All keys of a file are read in the same way."""
    keys, scenes, is_json = rows.image_keys, truth.scenes, bool(rows.file_names)
    if any(rows.file_names) and stated != "id":
        names = [name or key for name, key in zip(rows.file_names, keys, strict=True)]
        named = _by_stem(names, scenes)
        if _UNKNOWN not in named or not _ids_stand_alone(rows, truth):
            return _checked(path, names, named, scenes)[rows.images]
        tell(f"{path}: its file_names are not those of the labels, so its image_ids are used.")
        stated = "id"
    readings: dict[Reading, Array] = {"stem": _by_stem(keys, scenes), "id": _by_id(keys, scenes)}
    if stated:
        return _checked(path, keys, readings[stated], scenes)[rows.images]
    # COCO's rule needs the very value of the labels' id, so the text "7" is a stem where ids are numbers.
    order: list[Reading] = ["id", "stem"] if is_json and set(keys) <= set(scenes.coco_ids) else ["stem", "id"]
    chosen, other = sorted(order, key=lambda reading: int((readings[reading] == _UNKNOWN).sum()))
    differs = (readings[other] != readings[chosen]) & (readings[other] != _UNKNOWN)
    if is_json and differs.any() and _UNKNOWN not in readings[chosen]:
        chosen = _by_evidence(path, rows, truth, readings, chosen, tell)
    return _checked(path, keys, readings[chosen], scenes)[rows.images]


def _ids_stand_alone(rows: Rows, truth: Truth) -> bool:
    """Whether the image_ids are the labels' own, were not made up from the names, and fit the objects."""
    stems = [_without_suffix(name or "").rpartition("/")[2].lstrip("0") for name in rows.file_names]
    images = _by_id(rows.image_keys, truth.scenes)
    if _UNKNOWN in images or stems == [str(key).lstrip("0") for key in rows.image_keys]:
        return False
    sample = most_confident(rows.scores)
    on_objects = np.count_nonzero(best_overlaps(rows.xywh[sample], images[rows.images[sample]], truth))
    return bool(on_objects > min(len(sample), len(truth.labels)) / 4)


def _by_id(keys: Sequence[int | str], scenes: Scenes) -> Array:
    by_id = {str(coco_id): index for index, coco_id in enumerate(scenes.coco_ids)}
    return np.array([by_id.get(str(key), _UNKNOWN) for key in keys], np.int64)


def _by_stem(keys: Sequence[int | str], scenes: Scenes) -> Array:
    by_name = {name: index for index, name in enumerate(scenes.ids)}
    numbers = [name.lstrip("0") or "0" if name.isdecimal() else "" for name in scenes.ids]
    uses = Counter(numbers)  # 7 names no image if there are both 07.jpg and 007.jpg
    by_number = {number: index for index, number in enumerate(numbers) if number and uses[number] == 1}

    def index_of(key: int | str) -> int:
        if isinstance(key, str):
            parts = _without_suffix(key).split("/")
            for name in (key, *("/".join(parts[start:]) for start in range(len(parts)))):
                if name in by_name:
                    return by_name[name]
        return by_number.get(str(key), _UNKNOWN)

    return np.array([index_of(key) for key in keys], np.int64)


def _without_suffix(name: str) -> str:
    return without_image_suffix(name.replace("\\", "/"))


def _by_evidence(
    path: Path,
    rows: Rows,
    truth: Truth,
    readings: dict[Reading, Array],
    usual: Reading,
    tell: Callable[[str], None],
) -> Reading:
    """The usual reading, unless the boxes fit the other better. Then it must fit far better."""
    other: Reading = "stem" if usual == "id" else "id"
    sample = most_confident(rows.scores)
    sample = sample[readings[other][rows.images[sample]] != _UNKNOWN]
    fits = {
        reading: best_overlaps(rows.xywh[sample], images[rows.images[sample]], truth)
        for reading, images in readings.items()
    }
    wins = {usual: int((fits[usual] > fits[other]).sum()), other: int((fits[other] > fits[usual]).sum())}
    lead = wins[other] - wins[usual]
    # Twice the wins, and three standard deviations of a sign test.
    is_overwhelming = lead > 0 and lead >= max(wins[usual], 3 * np.sqrt(sum(wins.values())))
    if _UNKNOWN in readings[other] and not is_overwhelming:
        return usual
    key = int(((readings[other] != readings[usual]) & (readings[other] != _UNKNOWN)).argmax())
    by_id, by_stem = (truth.scenes.ids[images[key]] for images in (readings["id"], readings["stem"]))
    cause = (
        f"{path}: its image_ids can be read in two ways that disagree: {rows.image_keys[key]} is the id of "
        f"the image '{by_id}' and the stem of '{by_stem}'. Among the most confident detections, "
        f"{wins['id']:,} fit an object better by id, and {wins['stem']:,} by stem."
    )
    # A poor detector, or a camera that hardly moves, gives either reading a small lead by chance.
    if lead > _CHANCE_LEAD * min(len(sample), len(truth.labels)) and not is_overwhelming:
        raise InputError(
            f"{cause} That does not settle it. Give --image-ids id or --image-ids stem, or add the image's "
            "file_name to each detection, which also works in a suite."
        )
    chosen = other if is_overwhelming else usual
    tell(f"{cause} They are read as {chosen}s.")
    return chosen


def _checked(path: Path, keys: Sequence[int | str], images: Array, scenes: Scenes) -> Array:
    if strays := [str(key) for key, index in zip(keys, images, strict=True) if index == _UNKNOWN]:
        text = (
            f"{path}: {len(strays):,} of its {len(keys):,} images are not among the labels: "
            f"{listed(strays)}. An image goes by its id or by its file's stem, such as "
            f"{scenes.coco_ids[0]} or '{scenes.ids[0]}'. "
            "A file_name comes first, unless you give --image-ids id."
        )
        if len(strays) > len(keys) / 2:
            text += " Are these detections for another split (--split) or dataset?"
        raise InputError(text)
    paths: dict[int, str] = {}
    for key, index in zip(keys, images.tolist(), strict=True):
        name = _without_suffix(str(key))
        if "/" in name and paths.setdefault(index, name) != name:
            raise InputError(
                f"{path}: both {paths[index]} and {name} would be the image '{scenes.ids[index]}'; "
                "keep the detections of only one"
            )
    return images
