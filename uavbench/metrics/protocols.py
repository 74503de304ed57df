"""The protocols in use, as settings. docs/scoring.md says what each setting does to a score."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from uavbench.metrics.detections import Array
from uavbench.metrics.integration import ALL_POINT, ELEVEN_POINT, SAMPLED, TRAPEZOID, WITH_TAIL, Integration
from uavbench.schema import COCO_CAP


@dataclass(frozen=True)
class Rules:
    thresholds: Array
    integration: Integration
    cap: int | None
    cap_per: Literal["image", "image and class"] = "image"
    cap_grows: bool = False  # to the most objects that any image holds
    cap_by_file_order: bool = False  # in place of by score
    second_choice: bool = True  # a detection whose best object is taken may have the next best
    tie_to_later: bool = False  # between objects that overlap it equally
    # crowd: excuses the detections inside it; toolkit: too, but counts as missed, and regions delete boxes;
    # difficult: excuses those that overlap it best; dropped: is background.
    ignored: Literal["crowd", "toolkit", "difficult", "dropped"] = "dropped"
    inclusive_pixels: bool = False
    yolo_labels: bool = False  # 32-bit floats, and no repeated rows
    clips_detections: bool = False
    classes_weighted: bool = False  # by the images that hold them
    recall_caps: tuple[int, ...] = ()


_TEN = np.linspace(0.5, 0.95, 10)
_VOC = Rules(_TEN[:1], ALL_POINT, None, second_choice=False, ignored="difficult", inclusive_pixels=True)
_ULTRALYTICS = Rules(_TEN.astype(np.float32), TRAPEZOID, 300, cap_grows=True, yolo_labels=True)
_RULES = {
    "coco": Rules(_TEN, SAMPLED, COCO_CAP, "image and class", tie_to_later=True, ignored="crowd"),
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
        _ULTRALYTICS, integration=WITH_TAIL, cap_grows=False, second_choice=False, clips_detections=True
    ),
}


def rules_of(protocol: str) -> Rules:
    """Also of `coco-100` and the like, which name another cap."""
    return _RULES.get(protocol) or replace(_RULES["coco"], cap=int(protocol.removeprefix("coco-")))
