"""The `coco` and `ai-tod` figures once more, by pycocotools itself."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from uavbench.config.schema import IGNORED_REGION
from uavbench.metrics.detections import Detections, Truth
from uavbench.metrics.protocols import rules_of
from uavbench.store.records import Scores

TOLERANCE = 1e-9


def can_verify(protocol: str) -> bool:
    """Say whether pycocotools has the settings for this protocol."""
    return protocol.startswith("coco") or protocol == "ai-tod"


def with_pycocotools(
    detections: Detections, truth: Truth, cap: int, protocol: str = "coco"
) -> dict[str, float | None]:
    """Score with pycocotools. It gets the boxes in our order and numbered from 1, since both matter to it."""
    from pycocotools.coco import COCO  # slow to import, and seldom needed
    from pycocotools.cocoeval import COCOeval

    rules, classes = rules_of(protocol), range(len(truth.classes))
    columns = (truth.images, truth.labels, truth.xywh, truth.ignored, rules.areas_of(truth))
    objects = [
        {"image_id": image, "category_id": own, "bbox": box, "iscrowd": int(ignored), "area": area}
        for image, label, box, ignored, area in zip(*(array.tolist() for array in columns), strict=True)
        for own in (classes if label == IGNORED_REGION else [label])
    ]
    ordered = detections[np.lexsort(detections.xywh.T[::-1])]
    found = [
        {"image_id": image, "category_id": label, "bbox": box, "score": score, "iscrowd": 0}
        for image, box, label, score in zip(
            *(array.tolist() for array in vars(ordered).values()), strict=True
        )
    ]
    sides = COCO(), COCO()
    with redirect_stdout(io.StringIO()):
        for side, rows in zip(sides, (objects, found), strict=True):
            side.dataset = _as_coco(rows, truth)
            side.createIndex()
        evaluator = COCOeval(*sides, "bbox")
        evaluator.params.maxDets = [cap]
        if rules.own_sizes:
            ranges = [[low**2, high**2] for low, high in rules.own_sizes.values()]
            evaluator.params.areaRng = [evaluator.params.areaRng[0], *ranges]
        evaluator.evaluate()
        evaluator.accumulate()
    # Its summary is fixed at a cap of 100, so the means are taken here.
    precision = np.asarray(evaluator.eval["precision"])[..., 0]
    parts = {"ap": precision[..., 0], "ap50": precision[0, ..., 0], "ap75": precision[5, ..., 0]}
    sizes = list(rules.own_sizes) or ["ap_small", "ap_medium", "ap_large"]
    parts |= {name: precision[..., n] for n, name in enumerate(sizes, 1)}
    return {
        name: float(part[part > -1].mean()) if (part > -1).any() else None for name, part in parts.items()
    }


def largest_difference(ours: Scores, theirs: dict[str, float | None]) -> float:
    """Give the largest gap between two sets of figures. It is 1 if only one defines a figure."""
    pairs = [(getattr(ours, name), value) for name, value in theirs.items()]
    return max(float(a is not b) if a is None or b is None else abs(a - b) for a, b in pairs)


def _as_coco(rows: list[dict[str, Any]], truth: Truth) -> Any:
    return {
        "images": [{"id": number} for number in range(len(truth.scenes.ids))],
        "categories": [{"id": label} for label in range(len(truth.classes))],
        "annotations": [
            {"id": n, "area": row["bbox"][2] * row["bbox"][3]} | row for n, row in enumerate(rows, 1)
        ],
    }
