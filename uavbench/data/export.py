"""A prepared dataset as COCO or YOLO files, so that other frameworks train on the same splits and pixels."""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import yaml

from uavbench.config.schema import IGNORED_REGION, UNSCORED_OBJECT, Split
from uavbench.data.coco_file import COPY_OF_REGION, ROLES
from uavbench.data.dataset import Dataset, Sample
from uavbench.data.images import encode, is_plain_jpeg
from uavbench.data.importing.checking import DECIMALS
from uavbench.errors import InputError
from uavbench.util.files import require_room
from uavbench.util.progress import in_parallel

_ROLE_NAMES = {label: name for name, label in ROLES.items()}


def export(dataset: Dataset, kind: Literal["coco", "yolo"], out: Path) -> Path:
    """Returns the file to give to a framework. The folder appears only once it is whole."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"--out {out}: exists and is not an empty folder; name a new one")
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    splits = {split: dataset.samples(split) for split in dataset.manifest.splits}
    for split in splits:
        dataset.verify(split)
    size = sum(sample.path.stat().st_size for samples in splits.values() for sample in samples)
    require_room(target.parent, size, "the export")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}-") as scratch:
        folder = Path(scratch, "export")
        for split, samples in splits.items():
            names = _write_images(samples, folder / "images" / split)
            if kind == "coco":
                content = _coco(dataset, split, samples, names)
                _write(folder / "annotations" / f"{split}.json", json.dumps(content))
            else:
                _write_yolo_labels(samples, names, folder, split)
        if kind == "yolo":
            _write(folder / "data.yaml", _data_yaml(dataset))
        target.mkdir(exist_ok=True)
        # Into the folder rather than over it, which may be a shell's working folder. Labels come last.
        for part in sorted(folder.iterdir(), key=lambda part: part.name in ("annotations", "data.yaml")):
            part.rename(target / part.name)
    return out / ("data.yaml" if kind == "yolo" else f"annotations/{next(iter(splits))}.json")


def _write_images(samples: Sequence[Sample], folder: Path) -> list[str]:
    """As we decode them: other libraries may not turn an image, and crush one of 16 bits."""

    def write(sample: Sample) -> str:
        is_plain = is_plain_jpeg(sample.path) and not (sample.decoding and sample.decoding.bands)
        # An id can be a path from a user's file, which must not lead out of the folder.
        name = "/".join(re.sub(r"^\.|^$|:", "_", part) for part in sample.id.split("/"))
        name += ".jpg" if is_plain else ".png"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with (folder / name).open("xb") as file:
                file.write(sample.path.read_bytes() if is_plain else encode(sample.read(), ".png"))
        except FileExistsError as error:
            raise InputError(f"two images would both be exported as {name}; rename one") from error
        return name

    return list(in_parallel(f"Writing {folder.name} images", write, samples))


def _coco(dataset: Dataset, split: Split, samples: Sequence[Sample], names: Sequence[str]) -> dict[str, Any]:
    ids, classes = dataset.class_ids(split), dataset.manifest.classes
    boxes = [box for sample in samples for box in _coco_boxes(sample, ids)]
    for number, box in enumerate(boxes, 1):  # pycocotools takes the id 0 for "unmatched"
        box["id"] = number
    return {
        "info": {"description": ". ".join(filter(None, [dataset.card.title, dataset.card.facts.credit]))},
        "images": [
            {"id": s.coco_id, "file_name": name, "width": s.width, "height": s.height}
            | {key: value for key, value in (("attributes", s.tags), ("capture_group", s.group)) if value}
            for s, name in zip(samples, names, strict=True)
        ],
        "categories": [{"id": n, "name": name} for n, name in zip(ids, classes, strict=True)],
        "annotations": [box for box in boxes if "category_id" in box],
        "unscored_objects": [box for box in boxes if "category_id" not in box],
    }


def _coco_boxes(sample: Sample, class_ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    for row, label in enumerate(sample.labels.tolist()):
        x1, y1, x2, y2 = sample.xyxy[row].tolist()
        width, height = round(x2 - x1, DECIMALS), round(y2 - y1, DECIMALS)
        box = {"image_id": sample.coco_id, "bbox": [x1, y1, width, height], "area": width * height}
        box["iscrowd"] = int(sample.ignored[row])
        if sample.attributes:
            box["attributes"] = {key: values[row] for key, values in sample.attributes.items()}
        if label == UNSCORED_OBJECT:
            yield box | {"role": _ROLE_NAMES[label]}
        elif label == IGNORED_REGION:  # COCO's crowd boxes excuse only detections of their own category
            for n, class_id in enumerate(class_ids):
                yield box | {"category_id": class_id, "role": COPY_OF_REGION if n else _ROLE_NAMES[label]}
        else:
            yield box | {"category_id": class_ids[label]}


def _write_yolo_labels(samples: Sequence[Sample], names: Sequence[str], folder: Path, split: Split) -> None:
    for sample, name in zip(samples, names, strict=True):
        near, far = sample.xyxy[:, :2], sample.xyxy[:, 2:]
        centres, sizes = (part / (sample.width, sample.height) for part in ((near + far) / 2, far - near))
        rows: dict[bool, list[str]] = {False: [], True: []}
        for label, ignored, centre, size in zip(sample.labels, sample.ignored, centres, sizes, strict=True):
            fractions = " ".join(f"{value:.12f}" for value in (*centre, *size))
            rows[bool(ignored)].append(f"{label} {fractions}\n")
        file = Path(split, name).with_suffix(".txt")
        _write(folder / "labels" / file, "".join(rows[False]))
        if rows[True]:
            _write(folder / "ignored" / file, "".join(rows[True]))


def _data_yaml(dataset: Dataset) -> str:
    manifest = dataset.manifest
    content: dict[str, Any] = {split: f"images/{split}" for split in manifest.splits}
    content["names"] = dict(enumerate(manifest.classes))
    if any(split.ignored_boxes for split in manifest.splits.values()):
        content["ignored"] = "ignored"
    if dataset.card.facts.credit:
        content["credit"] = dataset.card.facts.credit
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
