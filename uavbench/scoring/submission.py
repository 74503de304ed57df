"""Detections as the folder of text files that VisDrone's toolkit reads."""

from pathlib import Path

import numpy as np

from uavbench.metrics.detections import Detections
from uavbench.util.files import write_text


def write_submission(predictions: Path, folder: Path) -> None:
    """A file for every image, by falling score: the toolkit keeps the first 500 rows as they come."""
    found, ids, _ = Detections.load(predictions)
    found = found[found.labels >= 0]
    found = found[np.lexsort((-found.scores, found.images))]
    starts = np.searchsorted(found.images, np.arange(len(ids) + 1))
    for number, name in enumerate(ids):
        own = found[np.arange(starts[number], starts[number + 1])]
        rows = zip(own.xywh.tolist(), own.scores.tolist(), own.labels.tolist(), strict=True)
        lines = [
            f"{x:.4f},{y:.4f},{w:.4f},{h:.4f},{score:.9g},{label + 1},-1,-1\n"
            for (x, y, w, h), score, label in rows
        ]
        write_text(folder / f"{name.replace('/', '_')}.txt", "".join(lines))
