"""Time and memory of `data prepare` and `data check`, from DIOR's size to ten times that.

The data is generated, in VOC's format, with DIOR's images and boxes in each split. The images are distinct
but only 64 pixels wide, so that the work that might grow too fast is not hidden behind decoding. One in a
hundred is a noisy copy of another, which `check` has to find.

    python benchmarks/data_scaling.py results/benchmarks/data-scaling.json
"""

import json
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from measure import UAVBENCH, save, timed

from uavbench.data.cards import load_card

SCALES = (1, 3, 10)
SIDE = 64
COPY_EVERY = 100
CORNERS = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
OBJECT = f"<object><name>{{}}</name><bndbox>{CORNERS}</bndbox></object>"


def add_one_dior(root: Path, part: int) -> None:
    facts, rng = load_card("dior").facts, np.random.default_rng(part)
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for split, counts in facts.counts.items():
        names = [f"{split}-{part}-{index}" for index in range(counts.images)]
        boxes = rng.multinomial(sum(counts.per_class or []), np.full(counts.images, 1 / counts.images))
        scene = np.zeros((SIDE, SIDE))
        for index, (name, count) in enumerate(zip(names, boxes, strict=True)):
            if index % COPY_EVERY == 1:
                scene = scene + rng.normal(0, 6, scene.shape)
            else:
                scene = cv2.resize(rng.normal(128, 30, (8, 8)), (SIDE, SIDE))
            cv2.imwrite(root / f"JPEGImages/{name}.jpg", scene.clip(0, 255).astype(np.uint8))
            near = rng.integers(0, SIDE // 2, (count, 2))
            rows = np.hstack([near, near + rng.integers(1, SIDE // 2, (count, 2))]).tolist()
            objects = "".join(OBJECT.format(facts.classes[row[0] % 20], *row) for row in rows)
            (root / f"Annotations/{name}.xml").write_text(f"<annotation>{objects}</annotation>")
        with (root / f"ImageSets/Main/{split}.txt").open("a") as file:
            file.write("\n".join(names) + "\n")
    (root / "card.yaml").write_text(json.dumps({"format": "voc", "classes": facts.classes, "path": "."}))


def main(out: Path) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "source")
        for scale in range(1, max(SCALES) + 1):
            add_one_dior(root, scale)
            if scale not in SCALES:
                continue
            with tempfile.TemporaryDirectory() as home:
                arguments = [str(root / "card.yaml"), "--json"]
                prepare, _ = timed([*UAVBENCH, "data", "prepare", *arguments], UAVBENCH_HOME=home)
                check, printed = timed([*UAVBENCH, "data", "check", *arguments], UAVBENCH_HOME=home)
            found = json.loads(printed)
            sizes = [split["images"] for split in found["splits"].values()]
            rows.append(
                {
                    "times_dior": scale,
                    "images": sum(sizes),
                    "boxes": sum(split["boxes"] for split in found["splits"].values()),
                    "prepare": prepare,
                    "check": check,
                    "copies_planted": scale * sum(len(range(1, size // scale, COPY_EVERY)) for size in sizes),
                    "copies_found": len(found["near_duplicates"]),
                }
            )
            print(rows[-1], file=sys.stderr)
    save(out, {"rows": rows})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
