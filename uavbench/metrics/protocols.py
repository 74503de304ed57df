"""The protocols in use, as settings. docs/scoring.md says what each setting does to a score."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from uavbench.config.object_sizes import AI_TOD_SIZES
from uavbench.config.schema import COCO_CAP
from uavbench.metrics.ceiling import object_counts
from uavbench.metrics.detections import Array, Truth
from uavbench.metrics.integration import ALL_POINT, ELEVEN_POINT, SAMPLED, TRAPEZOID, WITH_TAIL, Integration


@dataclass(frozen=True)
class GrowingCap:
    """A cap that is `factor` times the most objects that it applies to, and at least `least`."""

    least: int
    factor: int


@dataclass(frozen=True)
class Rules:
    """Everything in which the protocols differ."""

    thresholds: Array
    integration: Integration
    cap: int | GrowingCap | None  # on the detections of an image
    cap_per_class: bool = False
    cap_by_file_order: bool = False  # in place of by score
    second_choice: bool = True  # a detection whose best object is taken may have the next best
    tie_to_later: bool = False  # between objects that overlap it equally
    # crowd: excuses the detections inside it; toolkit: too, but counts as missed, and regions delete boxes;
    # difficult: excuses those that overlap it best; dropped: is background;
    # enclosing: is background too, but a region deletes the detections that lie strictly inside it.
    ignored: Literal["crowd", "toolkit", "difficult", "dropped", "enclosing"] = "dropped"
    inclusive_pixels: bool = False
    yolo_labels: bool = False  # 32-bit floats, and no repeated rows
    clips_detections: bool = False
    classes_weighted: bool = False  # by the images that hold them
    classes_pooled: bool = False  # into one, so that a detection's class plays no part
    recall_caps: tuple[int, ...] = ()
    own_sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # in place of the usual ranges
    stated_areas: bool = False  # an object's size follows from the area in its COCO file, and not its box

    @property
    def least_iou(self) -> float:
        """The lowest threshold, at which precision, recall and errors are counted."""
        return float(self.thresholds[0])

    def areas_of(self, truth: Truth) -> Array:
        """The areas that put the objects into ranges of size."""
        if self.stated_areas and truth.stated_areas is not None:
            return truth.stated_areas
        return truth.xywh[:, 2] * truth.xywh[:, 3]

    def cap_for(self, truth: Truth) -> int | None:
        """The cap that applies to this split."""
        if not isinstance(self.cap, GrowingCap):
            return self.cap
        most = int(object_counts(truth, per_class=self.cap_per_class).max(initial=0))
        return max(self.cap.least, self.cap.factor * most)


_TEN = np.linspace(0.5, 0.95, 10)
_VOC = Rules(_TEN[:1], ALL_POINT, None, second_choice=False, ignored="difficult", inclusive_pixels=True)
_ULTRALYTICS = Rules(_TEN.astype(np.float32), TRAPEZOID, GrowingCap(300, 1), yolo_labels=True)
_COCO = Rules(_TEN, SAMPLED, GrowingCap(COCO_CAP, 2), cap_per_class=True, tie_to_later=True, ignored="crowd")
_RULES = {
    "coco": _COCO,
    "visdrone": Rules(
        0.5 + 0.05 * np.arange(10),
        ALL_POINT,
        500,
        tie_to_later=True,
        ignored="toolkit",
        classes_weighted=True,
        recall_caps=(1, 10, 100, 500),
    ),
    "voc07": replace(_VOC, integration=ELEVEN_POINT),
    "voc12": _VOC,
    "ultralytics": _ULTRALYTICS,
    "ultralytics-8.3": replace(
        _ULTRALYTICS, integration=WITH_TAIL, cap=300, second_choice=False, clips_detections=True
    ),
    "uavdt": Rules(
        np.array([0.7]), ALL_POINT, None, tie_to_later=True, ignored="enclosing", classes_pooled=True
    ),
    # An IoU of exactly 0.5 is not enough for DOTA's scorer.
    "dota": replace(_VOC, thresholds=np.nextafter([0.5], 1), integration=ELEVEN_POINT),
    "ai-tod": replace(_COCO, cap=1500, own_sizes=AI_TOD_SIZES, stated_areas=True),
}


def rules_of(protocol: str) -> Rules:
    """Give a protocol's rules. A name such as `coco-100` fixes the cap."""
    return _RULES.get(protocol) or replace(_COCO, cap=int(protocol.removeprefix("coco-")))
