"""`data list`, `check`, `show` and `export`."""

import io
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import edit, jpeg, samples_of, write
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from uavbench.config.schema import Augmentation, Recipe
from uavbench.data import similar
from uavbench.data.images import GREY, read_image
from uavbench.data.training_set import TrainingSet
from uavbench.tools.contact_sheet import class_colour

ROWS = """\
10,20,20.5,20,1,1,0,1
0,0,50,50,0,0,0,0
60,10,6,6,1,2,1,2
60,40,10,10,0,3,0,0
70,60,9,9,0,1,0,0
80,5,0,7,1,1,0,0
"""


@pytest.fixture(autouse=True)
def card(project):
    """Every kind of box, on a plain, a turned and a 16-bit image."""
    noise = np.random.default_rng(0).integers(0, 256, (80, 100), np.uint8)
    turned, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(noise)).save(turned, "JPEG", exif=exif, quality=95)
    images = {
        "train/images/seq_1.jpg": jpeg(30),
        "train/images/seq_2.jpg": turned.getvalue(),
        "val/images/other_1.jpg": jpeg(60),
        "test/images/seq_3.png": cv2.imencode(".png", 7000 + noise.astype(np.uint16))[1].tobytes(),
    }
    for name, content in images.items():
        write(f"src/{name}", content)
        write(Path("src", name.replace("images", "annotations")).with_suffix(".txt"), ROWS)
    write("card.yaml", "format: visdrone\nclasses: [car, 'no']\npath: src\nname_fields: [sequence]\n")


def rows(sample):
    return sorted(np.column_stack([sample.xyxy, sample.labels, sample.ignored]).tolist())


def test_list(cli):
    cli("data", "prepare", "synthetic")
    states = {item["name"]: item["state"] for item in cli("data", "list", "--json").json}
    assert (states["synthetic"], states["hit-uav-grouped"]) == ("ready", "not prepared")
    assert cli("data", "list").row("visdrone")[2:] == ["10", "6,471 / 548 / 1,610", "1.94 GB"]


def test_check(cli):
    found = cli("data", "check", "card.yaml", "--json").json
    train = found["splits"]["train"]
    assert (train["boxes"], train["per_class"], train["ignored_boxes"]) == (6, {"car": 4, "no": 2}, 6)
    assert list(train["sizes"].values()) == [4, 0, 2, 0, 0]
    assert (train["density"]["mean"], train["density"]["most"]) == (3, 3)
    assert {"name": "no", "split": "test", "boxes": 1, "images": 1} in found["rare_classes"]
    assert [pair["images"] for pair in found["near_duplicates"]] == [["seq_2", "seq_3"]]
    assert cli("data", "check", "card.yaml").row("test") == [
        "test",
        "train",
        "1 of 1 (100%)",
        "1 of 1 (100%)",
    ]


def test_near_duplicates_are_found_among_many_without_comparing_all(monkeypatch):
    monkeypatch.setattr(similar, "LEAF", 32)
    rng = np.random.default_rng(0)
    scenes = np.array([cv2.resize(rng.normal(128, 30, (8, 8)), (32, 32)) for _ in range(2000)])
    thumbs = np.concatenate([scenes, scenes[:200] + rng.normal(0, 4, (200, 32, 32))]).astype(np.uint8)
    found = similar.nearest_earlier(thumbs, np.repeat([0, 1], [2000, 200]))
    assert set(found) == {(2000 + n, n) for n in range(200)}


def test_show_draws_boxes_and_replaces_no_earlier_sheet(cli):
    first, second = (cli("data", "show", "card.yaml").out.strip() for _ in range(2))
    assert (first, second) == ("card-train.jpg", "card-train-2.jpg")
    cli("data", "show", "card.yaml", "--image", "other_1.jpg", "--out", "one.png")
    ys, xs = np.nonzero((read_image(Path("one.png"))[50:] == class_colour(1)).all(axis=2))
    assert (xs.min(), np.ptp(xs), np.ptp(ys)) == (288, 29, 29)  # 60, 6 and 6, at 4.8 times the size
    assert "did you mean 'car'" in cli("data", "show", "card.yaml", "--class", "cars", status=2).err


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_an_export_reads_back_the_same_and_trains(cli, kind):
    exported = cli("data", "export", "card.yaml", "--format", kind, "--out", "out").out.strip()
    for split in ("train", "val", "test"):
        for ours, theirs in zip(samples_of("card.yaml", split), samples_of(exported, split), strict=True):
            assert (theirs.id, rows(theirs)) == (ours.id, rows(ours))
            (file,) = Path("out/images", split).glob(f"{ours.id}.*")
            assert (np.array(Image.open(file).convert("RGB")) == ours.read()).all()  # as others decode it
            if kind == "coco":
                assert sorted(theirs.attributes["occlusion"]) == sorted(ours.attributes["occlusion"])
    edit("suite.yaml", "tiny.yaml", exported)
    assert 0 <= float(cli("run", "suite.yaml", "--set", "epochs=1").row("narrow")[2]) <= 100
    assert "not an empty folder" in cli("data", "export", "card.yaml", "--out", "src", status=2).err


def test_pycocotools_scores_an_export_as_we_do(cli):
    cli("data", "export", "card.yaml", "--out", "out")
    # In the ignored region, on the unscored object, and two hits.
    xyxy = np.array([[35, 2, 45, 12], [60, 40, 70, 50], [10, 20, 30, 40], [60, 10, 66, 16.5]])
    labels, scores = np.array([1, 0, 0, 1]), np.array([0.9, 0.8, 0.7, 0.6])
    truth = COCO("out/annotations/val.json")
    results = [
        {
            "image_id": 20_000_001,
            "category_id": int(label) + 1,
            "bbox": [*box[:2], *(box[2:] - box[:2])],
            "score": value,
        }
        for box, label, value in zip(xyxy, labels, scores, strict=True)
    ]
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    write("found.json", json.dumps(results))
    for dataset in ("card.yaml", "out/annotations/train.json"):
        ours = cli("score", dataset, "found.json", "--split", "val", "--json").json["coco"]["ap"]
        assert 0 < ours < 1
        assert ours == pytest.approx(theirs.stats[0], abs=1e-9)


@pytest.mark.parametrize(("setting", "shade"), [("background", 30), ("mask", GREY)])
def test_how_training_treats_ignored_regions(setting, shade):
    still = Augmentation(mosaic=0, scale=0, translate=0, hue=0, saturation=0, brightness=0, flip_horizontal=0)
    recipe = Recipe(image_size=160, resize="stretch", ignored_regions=setting, augment=still)
    example = TrainingSet(samples_of("card.yaml")[:1], recipe, 0)[0, 0]
    region, car_in_it, unscored = example.image[10, 10], example.image[60, 30], example.image[90, 104]
    assert (region[0], car_in_it[0], unscored[0]) == (shade, 30, 30)
    assert len(example.labels) == 2
