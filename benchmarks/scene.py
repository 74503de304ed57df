"""Time and peak memory for a 16-bit GeoTIFF of 20,000 by 20,000 pixels, and the error of its map coordinates.

The scene is generated: three bands of noisy ground, with a few bright rectangles at known places. It takes
2.4 GB in the temporary folder. The detector only outlines what is bright, so the figures are those of
reading, slicing and writing, and a real network adds its own time for each tile.

    python benchmarks/scene.py results/benchmarks/scene.json
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
import rasterio.warp
from measure import UAVBENCH, save, timed
from safetensors.numpy import save_file

SIDE = 20_000
TILE = 640
BLOCK = 512
CRS = "EPSG:32633"  # UTM zone 33 north
PIXEL_METRES = 0.5
WEST, NORTH = 391_000, 5_820_000
TO_MAP = rasterio.Affine(PIXEL_METRES, 0, WEST, 0, -PIXEL_METRES, NORTH)
# Left, top, right and bottom. The last lies at the far corner, where an error of scale would be largest.
BOXES = [(1003, 707, 1027, 719), (12_345, 6789, 12_361, 6829), (19_961, 19_975, 19_990, 19_991)]
TRAINING_BATCHES = 10
MOST_MB = 2000
DETECTOR = Path(__file__).absolute().with_name("outline.py")

# The real trainer and the example network, for a few batches. An epoch would have 1,521 tiles.
TRAINING = f"""
import runpy, sys, torch
from uavbench.config.schema import Recipe
from uavbench.data.cards import load_card
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.data.training_set import TrainingSet
from uavbench.engine.train import Trainer

def stop_early(batches):
    if batches == {TRAINING_BATCHES}:
        sys.exit(0)

samples = ensure_prepared(load_card(sys.argv[1])).samples("train")
examples = TrainingSet(samples, Recipe(slice_size={TILE}, image_size={TILE}, crop_size=320, batch_size=4), 0)
model = runpy.run_path(sys.argv[2])["build"](num_classes=1, width=8)
Trainer(model, examples, torch.device("cpu")).train_epoch(None, stop_early)
sys.exit("the epoch ended early")
"""


def write_scene(path: Path) -> None:
    ground = np.random.default_rng(0).integers(500, 3000, (3, BLOCK, SIDE), np.uint16)
    layout = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "photometric": "RGB"}
    path.parent.mkdir(parents=True)
    for top in range(0, SIDE, BLOCK):
        rows = ground[:, : SIDE - top].copy()
        for x1, y1, x2, y2 in BOXES:
            rows[:, max(0, y1 - top) : max(0, y2 - top), x1:x2] = 9000
        # Opened for each part, so that GDAL's cache stays small. A child starts with this process's peak.
        if top:
            scene = rasterio.open(path, "r+")
        else:
            scene = rasterio.open(
                path, "w", "GTiff", SIDE, SIDE, 3, CRS, TO_MAP, "uint16", **layout, sparse_ok=True
            )
        with scene:
            scene.write(rows, window=((top, top + rows.shape[1]), (0, SIDE)))


def write_labels(folder: Path) -> None:
    rows = [np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]) / SIDE for x1, y1, x2, y2 in BOXES]
    (folder / "labels/train").mkdir(parents=True)
    (folder / "labels/train/scene.txt").write_text("".join(f"0 {' '.join(map(str, row))}\n" for row in rows))
    (folder / "data.yaml").write_text("train: images/train\nnames: [roof]\n")


def errors_in_pixels(geojson: Path) -> list[float]:
    """For each known box, how far the corners of the nearest feature are from its own on the map."""
    outlines = []
    for feature in json.loads(geojson.read_text())["features"]:
        longitudes, latitudes = zip(*feature["geometry"]["coordinates"][0], strict=True)
        east, north = rasterio.warp.transform("EPSG:4326", CRS, longitudes, latitudes)
        outlines.append((min(east), max(north), max(east), min(north)))
    known = np.multiply(BOXES, (1, -1, 1, -1)) * PIXEL_METRES + (WEST, NORTH, WEST, NORTH)
    errors = [np.abs(np.subtract(outlines, box)).max(axis=1).min() / PIXEL_METRES for box in known]
    return [round(float(error), 4) for error in errors]


def main(out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, home = Path(scratch), {"UAVBENCH_HOME": f"{scratch}/home"}
        scene = folder / "images/train/scene.tif"
        write_scene(scene)
        write_labels(folder)
        save_file({"threshold": np.full(1, 0.8, np.float32)}, folder / "outline.safetensors")

        model = [f"{DETECTOR}:build", "--weights", f"{folder}/outline.safetensors", "--classes", "1"]
        options = [
            "--image-size",
            str(TILE),
            "--slice-size",
            str(TILE),
            "--backend",
            "eager",
            "--device",
            "cpu",
        ]
        command = [*UAVBENCH, "predict", *model, str(scene), *options, "--out", f"{folder}/out", "--json"]
        predict, printed = timed(command, **home)
        errors = errors_in_pixels(folder / "out/predictions.geojson")
        prepare, _ = timed([*UAVBENCH, "data", "prepare", f"{folder}/data.yaml"], **home)
        network = Path(__file__).parents[1] / "docs/examples/net.py"
        train, _ = timed([sys.executable, "-c", TRAINING, f"{folder}/data.yaml", str(network)], **home)
        figures = {
            "scene": {"side": SIDE, "bands": 3, "bits": 16, "file_mb": round(scene.stat().st_size / 2**20)},
            "slice_size": TILE,
            "predict": predict,
            "boxes_planted": len(BOXES),
            "boxes_found": sum(json.loads(printed)["models"][0]["per_class"].values()),
            "map_errors_in_pixels": errors,
            "prepare": prepare,
            "train": {"batches": TRAINING_BATCHES, **train},
        }
    save(out, figures)
    print(json.dumps(figures, indent=1))
    if (
        max(errors) > 1
        or max(cost["peak_mb"] for cost in (predict, prepare, train)) * 2**20 > MOST_MB * 10**6
    ):
        sys.exit("a box is more than a pixel from its place, or a step took more than 2 GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    main(parser.parse_args().out)
