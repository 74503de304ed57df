"""The `coco` figures once more, by pycocotools itself."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from uavbench.config.schema import IGNORED_REGION
from uavbench.metrics.detections import Detections, Truth
from uavbench.store.records import Scores

TOLERANCE = 1e-9


def with_pycocotools(detections: Detections, truth: Truth, cap: int) -> dict[str, float | None]:
    """Score with pycocotools. It gets the boxes in our order and numbered from 1, since both matter to it."""
    from pycocotools.coco import COCO  # slow to import, and seldom needed
    from pycocotools.cocoeval import COCOeval

    classes = range(len(truth.classes))
    objects = [
        {"image_id": image, "category_id": own, "bbox": box, "iscrowd": int(ignored)}
        for image, label, box, ignored in zip(
            truth.images.tolist(), truth.labels.tolist(), truth.xywh.tolist(), truth.ignored, strict=True
        )
        for own in (classes if label == IGNORED_REGION else [label])
    ]
    ordered = detections[np.lexsort(detections.xywh.T[::-1])]
    columns = (array.tolist() for array in vars(ordered).values())
    found = [
        {"image_id": image, "category_id": label, "bbox": box, "score": score, "iscrowd": 0}
        for image, box, label, score in zip(*columns, strict=True)
    ]
    sides = COCO(), COCO()
    with redirect_stdout(io.StringIO()):
        for side, rows in zip(sides, (objects, found), strict=True):
            side.dataset = _as_coco(rows, truth)
            side.createIndex()
        evaluator = COCOeval(*sides, "bbox")
        evaluator.params.maxDets = [cap]
        evaluator.evaluate()
        evaluator.accumulate()
    # Its summary is fixed at a cap of 100, so the means are taken here.
    precision = np.asarray(evaluator.eval["precision"])[..., 0]
    parts = {"ap": precision[..., 0], "ap50": precision[0, ..., 0], "ap75": precision[5, ..., 0]}
    parts |= {f"ap_{size}": precision[..., n] for n, size in enumerate(("small", "medium", "large"), 1)}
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
            row | {"id": n, "area": row["bbox"][2] * row["bbox"][3]} for n, row in enumerate(rows, 1)
        ],
    }
