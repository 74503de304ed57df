"""What `data check` finds: object sizes, crowding, rare classes, and what leaks between splits."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from uavbench.config.object_sizes import AP_SIZES, SIZE_BINS
from uavbench.config.schema import Split
from uavbench.data.dataset import Dataset, Sample, SplitSummary
from uavbench.data.similar import nearest_earlier, thumbnails

# Where each bin starts, by its key in `data check --json`.
BIN_STARTS = {label.replace("over 96", "96 and over"): AP_SIZES[name][0] for name, label in SIZE_BINS.items()}
# With fewer, one object or one image moves a class's AP by several points.
MIN_BOXES, MIN_IMAGES = 50, 10


class Density(BaseModel):
    """Scored boxes in an image."""

    mean: float
    median: float
    most: int
    empty_images: int
    over_100: int
    over_300: int


class SplitAudit(SplitSummary):
    """A split's counts, with the sizes and the crowding of its objects."""

    images_per_class: dict[str, int]
    sizes: dict[str, int]  # boxes by the square root of their area, in the image's own pixels
    median_size: float | None
    density: Density
    repeated_boxes: int


class RareClass(BaseModel):
    """A class that a split holds too seldom."""

    name: str
    split: Split
    boxes: int
    images: int


class NearDuplicate(BaseModel):
    """Two images that look almost the same."""

    images: tuple[str, str]
    splits: tuple[Split, Split]
    correlation: float


class Leak(BaseModel):
    """How many of a split's images are tied to another split."""

    split: Split
    into: Split
    near_duplicates: int
    same_group: int | None  # None where the images' names tell no capture groups


class Audit(BaseModel):
    """Everything that `data check` reports."""

    dataset: str
    classes: list[str]
    partial: str | None
    notes: list[str]
    splits: dict[Split, SplitAudit]
    rare_classes: list[RareClass]
    near_duplicates: list[NearDuplicate]  # closest first
    leaks: list[Leak]


def audit(dataset: Dataset) -> Audit:
    """Measure a prepared dataset, and look for images that leak between its splits."""
    manifest = dataset.manifest
    splits: dict[Split, SplitAudit] = {}
    groups: dict[Split, list[str | None]] = {}
    members: list[tuple[Split, str]] = []
    paths: list[Path] = []
    for split, summary in manifest.splits.items():
        samples = dataset.samples(split)
        splits[split] = _split_audit(summary, samples, manifest.classes)
        groups[split] = [sample.group for sample in samples]
        members += [(split, sample.id) for sample in samples]
        paths += [sample.path for sample in samples]
        del samples  # one split's labels at a time
    numbers = np.repeat(np.arange(len(splits)), [split.images for split in splits.values()])
    pairs = []
    for (second, first), correlation in nearest_earlier(thumbnails(paths), numbers).items():
        (one_split, one), (other_split, other) = members[first], members[second]
        names, places = (one, other), (one_split, other_split)
        pairs.append(NearDuplicate(images=names, splits=places, correlation=round(correlation, 4)))
    return Audit(
        dataset=dataset.card.name,
        classes=manifest.classes,
        partial=manifest.partial,
        notes=manifest.remarks,
        splits=splits,
        rare_classes=list(_rare_classes(splits)),
        near_duplicates=sorted(pairs, key=lambda pair: -pair.correlation),
        leaks=list(_leaks(groups, pairs)),
    )


def _split_audit(summary: SplitSummary, samples: Sequence[Sample], classes: Sequence[str]) -> SplitAudit:
    scored = np.concatenate([~sample.ignored for sample in samples])
    images = np.repeat(np.arange(len(samples)), [len(sample.labels) for sample in samples])[scored]
    labels = np.concatenate([sample.labels for sample in samples])[scored]
    xyxy = np.concatenate([sample.xyxy for sample in samples])[scored]
    sizes = np.concatenate([sample.box_sizes for sample in samples])
    binned, _ = np.histogram(sizes, [*BIN_STARTS.values(), np.inf])
    holding = np.bincount(np.unique(images * len(classes) + labels) % len(classes), minlength=len(classes))
    crowding = np.bincount(images, minlength=len(samples))
    return SplitAudit(
        **summary.model_dump(),
        images_per_class=dict(zip(classes, holding.tolist(), strict=True)),
        sizes=dict(zip(BIN_STARTS, binned.tolist(), strict=True)),
        median_size=float(np.median(sizes)) if len(sizes) else None,
        density=Density(
            mean=crowding.mean(),
            median=float(np.median(crowding)),
            most=int(crowding.max()),
            empty_images=int((crowding == 0).sum()),
            over_100=int((crowding > 100).sum()),
            over_300=int((crowding > 300).sum()),
        ),
        repeated_boxes=len(labels) - len(np.unique(np.column_stack([images, labels, xyxy]), axis=0)),
    )


def _rare_classes(splits: dict[Split, SplitAudit]) -> Iterator[RareClass]:
    """Too rare to score or, in train, absent."""
    for split, found in splits.items():
        for name, boxes in found.per_class.items():
            images = found.images_per_class[name]
            if not boxes or (split != "train" and (boxes < MIN_BOXES or images < MIN_IMAGES)):
                yield RareClass(name=name, split=split, boxes=boxes, images=images)


def _leaks(groups: dict[Split, list[str | None]], pairs: Sequence[NearDuplicate]) -> Iterator[Leak]:
    for into, split in combinations(groups, 2):
        known = set(groups[into]) - {None}
        copies = sum(pair.splits == (into, split) for pair in pairs)
        same_group = sum(group in known for group in groups[split]) if known else None
        yield Leak(split=split, into=into, near_duplicates=copies, same_group=same_group)
