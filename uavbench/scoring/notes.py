"""What the reader of a score should know: what it leaves out, and what its intervals cover."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from uavbench.data.names import listed
from uavbench.metrics.analysis import MAX_VALUES, unsliced
from uavbench.metrics.ceiling import percent_down, recall_ceiling
from uavbench.metrics.detections import Detections, Scenes, Truth
from uavbench.metrics.protocols import rules_of
from uavbench.metrics.statistics import RESAMPLES
from uavbench.scoring.compare import Difference
from uavbench.scoring.verify import TOLERANCE
from uavbench.store.records import Scores

_FEW_GROUPS = 20
_HARDLY_ANY = 0.005  # AP50
_OFF_THE_OBJECTS = "If the model is trained, check the images, the units and the order of the columns."
_PROTOCOL_NOTES = {
    "uavdt": "uavdt treats all classes as one, and its AP, precision and recall are at IoU 0.7.",
    "dota": "dota has one AP, at an IoU above 0.5, from 11 points of the curve.",
    "ai-tod": "ai-tod's four ranges, from under 8 px to over 32 px, are very tiny, tiny, small and medium.",
}


def prediction_notes(path: Path, found: Detections, truth: Truth) -> Iterator[str]:
    """Name the images without detections, the unscored detections, and a cut that costs recall."""
    ids = truth.scenes.ids
    counts = np.bincount(found.images, minlength=len(ids))
    if silent := [ids[index] for index in np.flatnonzero(counts == 0)]:
        yield f"{path} has no detection for {len(silent):,} of the {len(ids):,} images: {listed(silent)}."
    if len(unscored := found.images[found.labels < 0]):
        yield (
            f"{path}: VisDrone's categories 0 (ignored region) and 11 (others) are not scored. That leaves "
            f"out {len(unscored):,} of the detections, in: {listed([ids[n] for n in np.unique(unscored)])}."
        )
    most = int(counts.max(initial=0))
    if most and (ceiling := recall_ceiling(truth, most)):
        is_full, objects = counts == most, truth.objects_per_image()
        is_common_limit = most >= 10 and is_full.sum() >= 3 and is_full[objects > most].all()
        if most % 50 == 0 or is_common_limit:
            yield (
                f"{path} seems to have been cut at {most:,} detections an image, so {_reach(ceiling)}. "
                f"An image has up to {objects.max():,} objects; raise the detector's limit."
            )


def protocol_notes(protocols: Iterable[str]) -> list[str]:
    """Say what AP means under those protocols that have other thresholds or sizes than COCO's."""
    return [_PROTOCOL_NOTES[name] for name in protocols if name in _PROTOCOL_NOTES]


def score_notes(protocol: str, scores: Scores, detections: Detections, truth: Truth) -> Iterator[str]:
    """Say what limits the scores under one protocol. `truth` holds the objects that the protocol keeps."""
    loosest = scores.ap if scores.ap50 is None else scores.ap50
    if len(detections) and loosest is not None and loosest < _HARDLY_ANY:
        yield f"Almost no detection is on an object. {_OFF_THE_OBJECTS}"
    if scores.recall_ceiling:
        yield _cap_note(protocol, scores.cap, scores.recall_ceiling)
    if rules_of(protocol).ignored == "toolkit" and (count := int(truth.ignored.sum())):
        yield f"{protocol} counts the {count:,} ignored boxes as missed, so no detector can score 100."
    if scores.analysis and (left_out := unsliced(truth)):
        yield f"There is no AP by these, which have over {MAX_VALUES} values: {listed(left_out, 10)}."
    if (gap := scores.pycocotools_difference) is not None:
        yield f"pycocotools {'DISAGREES' if gap > TOLERANCE else 'agrees'} on {protocol}: gap {gap:.1g}."


def comparison_notes(
    protocol: str, ap50: Difference, a: Sequence[Detections], b: Sequence[Detections]
) -> Iterator[str]:
    """Say what limits the scores of either side."""
    if ap50.recall_ceiling:
        yield _cap_note(protocol, ap50.cap, ap50.recall_ceiling)
    for name, side, seeds in (("A", ap50.a, a), ("B", ap50.b, b)):
        if side.mean < _HARDLY_ANY and any(map(len, seeds)):
            yield f"Almost no detection of {name} is on an object. {_OFF_THE_OBJECTS}"


def resampling_note(images: int, groups: int) -> str:
    """Say how the intervals were made."""
    units = f"{images:,} images" if groups == images else f"{groups:,} capture groups"
    return f"Intervals are at 95%, from {RESAMPLES:,} resamples of the {units}."


def coverage_note(scenes: Scenes, *, covers_seeds: bool) -> str:
    """Say how the intervals were made, and which noise they cover."""
    text = resampling_note(len(scenes.ids), scenes.group_count)
    if covers_seeds:
        text += " They cover the choice of images and the spread between seeds."
    else:
        text += " They cover only the choice of images, and not what another training seed would change."
    if scenes.group_count < _FEW_GROUPS:
        text += " That is few, so the intervals may be too narrow."
    return text


def _cap_note(protocol: str, cap: int | None, ceiling: float) -> str:
    scope = "for each image and class" if rules_of(protocol).cap_per_class else "an image"
    return f"{protocol} keeps {cap:,} detections {scope}, so {_reach(ceiling)}. coco has no such ceiling."


def _reach(ceiling: float) -> str:
    return f"recall cannot pass {percent_down(ceiling)} of the objects"
