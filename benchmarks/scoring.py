"""`uavbench score` beside pycocotools and hotcoco, as whole commands on the same two files.

The labels are VisDrone test-dev's, without its ignored regions, which COCO's format cannot hold. Each image
has 400 generated detections: jittered labels and noise.

    python benchmarks/scoring.py VisDrone2019-DET-test-dev/annotations results/benchmarks/scoring.json

pycocotools takes two minutes. With --keep-pycocotools, its row in that file is kept, with its date.
"""

import argparse
import json
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
from measure import UAVBENCH, save, timed

from uavbench.config.schema import PROTOCOLS

DETECTIONS = 400
REPEATS = 7
PEER = """
import contextlib, sys
{imports}
with contextlib.redirect_stdout(sys.stderr):
    labels = COCO(sys.argv[1])
    evaluator = COCOeval(labels, labels.loadRes(sys.argv[2]), "bbox")
    parameters = evaluator.params
    parameters.maxDets = [1, 10, 500]
    evaluator.params = parameters
    evaluator.evaluate()
    evaluator.accumulate()
import numpy
precision = numpy.asarray(evaluator.eval["precision"]).reshape(10, 101, -1, 4, 3)[..., 0, 2]
print(precision[precision > -1].mean())
"""
IMPORTS = {
    "hotcoco": "from hotcoco import COCO, COCOeval",
    "pycocotools": "from pycocotools.coco import COCO; from pycocotools.cocoeval import COCOeval",
}


def write_files(annotations: Path, folder: Path, copies: int) -> list[str]:
    rng = np.random.default_rng(0)
    images, objects, results = [], [], []
    for number, path in enumerate(sorted(annotations.glob("*.txt")) * copies, 1):
        rows = np.loadtxt(path, delimiter=",", usecols=range(6), ndmin=2)
        rows = rows[rows[:, 4] == 1]
        images.append({"id": number, "file_name": f"{number:06}.jpg", "width": 2000, "height": 1500})
        for *box, _, label in rows.astype(int).tolist():
            common = {"id": len(objects) + 1, "image_id": number, "category_id": label}
            objects.append(common | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
        source = rows[rng.integers(len(rows), size=DETECTIONS)]
        noise = np.where(rng.random(DETECTIONS) < 3 * len(rows) / DETECTIONS, 0.12, 1.5)[:, None]
        corners = source[:, :2] + rng.normal(0, noise, (DETECTIONS, 2)) * source[:, 2:4]
        sizes = source[:, 2:4] * np.exp(rng.normal(0, noise.clip(max=0.4), (DETECTIONS, 2)))
        labels = np.where(rng.random(DETECTIONS) < 0.6, source[:, 5], rng.integers(1, 11, DETECTIONS))
        scores = rng.random(DETECTIONS) ** np.where((noise[:, 0] < 1) & (labels == source[:, 5]), 1, 8)
        boxes = np.hstack([corners, sizes]).round(3).tolist()
        results += [
            json.dumps({"image_id": number, "category_id": int(label), "bbox": box, "score": score})
            for label, box, score in zip(labels, boxes, scores.round(6).tolist(), strict=True)
        ]
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, 11)]
    paths = folder / f"labels-{copies}.json", folder / f"results-{copies}.json"
    paths[0].write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    paths[1].write_text(f"[{','.join(results)}]")
    return list(map(str, paths))


def main(annotations: Path, out: Path, keep_pycocotools: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # In another process, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor() as pool:
            files, tenfold = pool.map(write_files, [annotations] * 2, [Path(scratch)] * 2, (1, 10))
        commands = {name: [*UAVBENCH, "score", *files, "--protocol", name, "--json"] for name in PROTOCOLS}
        commands |= {
            name: [sys.executable, "-c", PEER.format(imports=IMPORTS[name]), *files] for name in IMPORTS
        }
        commands["coco, ten times the input"] = [*UAVBENCH, "score", *tenfold, "--json"]
        commands["coco, with analysis and intervals"] = [*commands["coco"], "--analyse", "--intervals"]
        if keep_pycocotools:
            del commands["pycocotools"]
        once = {"pycocotools", "coco, ten times the input", "coco, with analysis and intervals"}
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
        ap = {}
        for repeat in range(REPEATS):  # in turns, so that a slow spell of the machine hits all alike
            for name in (name for name in commands if not repeat or name not in once):
                cost, printed = timed(commands[name])
                runs[name].append(cost)
                found = json.loads(printed)
                ap[name] = next(iter(found.values()))["ap"] if isinstance(found, dict) else found
    rows = {
        name: {key: statistics.median(cost[key] for cost in costs) for key in costs[0]} | {"ap": ap[name]}
        for name, costs in runs.items()
    }
    if keep_pycocotools:
        earlier = json.loads(out.read_text())
        rows["pycocotools"] = {"measured": earlier["measured"]} | earlier["commands"]["pycocotools"]
    save(out, {"versions": {name: version(name) for name in IMPORTS}, "repeats": REPEATS, "commands": rows})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--keep-pycocotools", action="store_true")
    main(**vars(parser.parse_args()))
