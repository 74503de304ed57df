"""Notes on what a score leaves out: of the predictions, of the labels, and by a protocol's cap."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from uavbench.metrics.ceiling import recall_ceiling
from uavbench.metrics.detections import Detections, Truth
from uavbench.metrics.protocols import rules_of

_LISTED = 10


def listing(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    text = ", ".join(names[:_LISTED])
    return f"{text} and {len(names) - _LISTED:,} more" if len(names) > _LISTED else text


def prediction_notes(path: Path, found: Detections, truth: Truth) -> Iterator[str]:
    """Name the images without detections, the unscored detections, and a cut that costs recall."""
    ids = truth.scenes.ids
    counts = np.bincount(found.images, minlength=len(ids))
    if silent := [ids[index] for index in np.flatnonzero(counts == 0)]:
        yield f"{path} has no detection for {len(silent):,} of the {len(ids):,} images: {listing(silent)}."
    if len(unscored := found.images[found.labels < 0]):
        yield (
            f"{path}: VisDrone's categories 0 (ignored region) and 11 (others) are not scored. That leaves "
            f"out {len(unscored):,} of the detections, in: {listing([ids[n] for n in np.unique(unscored)])}."
        )
    most = int(counts.max(initial=0))
    if most and (ceiling := recall_ceiling(truth, most)):
        is_full = counts == most
        is_common_limit = (
            most >= 10 and is_full.sum() >= 3 and is_full[truth.objects_per_image() > most].all()
        )
        if most % 50 == 0 or is_common_limit:
            yield (
                f"{path} seems to have been cut at {most:,} detections an image, so {_reach(ceiling)}. "
                f"An image has up to {truth.objects_per_image().max():,} objects; raise the detector's limit."
            )


def ceiling_note(protocol: str, cap: int | None, ceiling: float) -> str:
    """Say how far a protocol's cap limits recall."""
    scope = "for each image and class" if rules_of(protocol).cap_per_class else "an image"
    return f"{protocol} keeps {cap:,} detections {scope}, so {_reach(ceiling)}. coco has no such ceiling."


def ignored_notes(truth: Truth) -> Iterator[str]:
    """Name the classes whose boxes the labels mark as crowds or as ignored."""
    totals, ignored = (
        np.bincount(truth.labels[rows & (truth.labels >= 0)], minlength=len(truth.classes))
        for rows in (True, truth.ignored)
    )
    if not totals.any():
        yield "The labels hold no object, so every figure is undefined."
    counts = zip(truth.classes, ignored, totals, strict=True)
    if parts := [f"{name} ({count:,} of {total:,})" for name, count, total in counts if count]:
        yield f"Boxes that are marked iscrowd or ignored cannot be hits: {listing(parts)}."


def _reach(ceiling: float) -> str:
    # Rounded down, so that a ceiling never reads as 100%.
    return f"recall cannot pass {math.floor(1000 * ceiling + 1e-9) / 10:.1f}% of the objects"
