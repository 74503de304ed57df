"""Files as other tools really write them give the right result, or a message that names the cause."""

import contextlib
import io
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import jpeg, samples_of, write
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from uavbench.data.names import COMMON_IMAGE_SUFFIXES, IMAGE_SUFFIXES
from uavbench.errors import InputError
from uavbench.scoring.standalone import score_predictions

pytestmark = pytest.mark.usefixtures("project")
ROW = "0 .5 .5 .2 .25"
BOX = [[40, 30, 60, 50]]
VOC_BOX = "<bndbox><xmin>40</xmin><ymin>30</ymin><xmax>60</xmax><ymax>50</ymax></bndbox>"


def yolo_image(folder, split, name="a", shade=9, rows=ROW):
    write(f"{folder}/images/{split}/{name}.jpg", jpeg(shade))
    write(f"{folder}/labels/{split}/{name}.txt", rows)


def test_names_that_differ_only_in_case_are_two_classes():
    yolo_image(".", "val", rows=f"{ROW}\n1 .2 .2 .1 .1")
    write("data.yaml", "val: images/val\nnames: [Car, car]")
    assert samples_of("data.yaml", "val")[0].labels.tolist() == [0, 1]
    write("data.yaml", "val: images/val\nnames: [car, car]")
    with pytest.raises(InputError, match="names: the class name 'car' is repeated"):
        samples_of("data.yaml", "val")


def test_a_val_split_that_is_the_train_split_is_read_with_a_warning(cli):
    yolo_image(".", "train")
    write("data.yaml", "train: images/train\nval: images/train\nnames: [car]")
    write(
        "found.json", json.dumps([{"image_id": "a", "category_id": 0, "bbox": [40, 30, 20, 20], "score": 1}])
    )
    scored = score_predictions("data.yaml", "found.json", split="val")
    assert scored.ap == pytest.approx(1)
    assert any("train and val name the same images" in note for note in scored.notes)
    assert "train and val name the same images" in cli("data", "check", "data.yaml").out


@pytest.mark.parametrize(
    "places",
    ["train: set/images/train", "path: ../project/set\ntrain: images/train", "train: lists/train.txt"],
)
def test_paths_may_count_from_the_folder_above_data(places):
    yolo_image("set", "train")
    write("lists/train.txt", "set/images/train/a.jpg")
    write("data/mine.yaml", f"{places}\nnames: [car]")
    assert samples_of("data/mine.yaml")[0].xyxy.tolist() == BOX


def test_another_dataset_is_not_searched_for_above():
    yolo_image(".", "train")
    write("orchard/data.yaml", "train: images/train\nnames: [car]")
    with pytest.raises(InputError, match="Set `path` to the dataset's folder"):
        samples_of("orchard/data.yaml")


def coco_labels(path, name="car"):
    content = {
        "images": [{"id": 0, "file_name": "001.jpg", "width": 100, "height": 80}],
        "categories": [{"id": 1, "name": name}],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [40, 30, 20, 20]}],
    }
    write(path, json.dumps(content))


def test_the_coco_copy_of_nwpu_is_read_without_its_negative_images(cli):
    coco_labels("copy/annotations.json", "airplane")
    write("copy/metadata.json", "{}")
    write("copy/negative image set/001.jpg", jpeg(0))
    write("copy/positive image set/001.jpg", jpeg(200))
    prepared = cli("data", "prepare", "nwpu-vhr10", "--from", "copy", "--json").json
    assert [split["per_class"]["airplane"] for split in prepared["splits"].values()] == [1]
    assert prepared["partial"]
    assert samples_of("copy/annotations.json", "test")[0].read().mean() == 200


@pytest.mark.parametrize("labels", ["labels.json", "annotations/labels.json"])
def test_coco_images_are_found_in_the_one_folder_that_has_them(labels):
    for folder in ("one", "two"):
        coco_labels(f"{folder}/{labels}")
        write(f"{folder}/Flight 3/001.jpg", jpeg(9))
    assert samples_of(f"one/{labels}", "test")[0].xyxy.tolist() == BOX
    write("two/masks/001.png", jpeg(0))
    with pytest.raises(InputError, match=r"could be in .*Flight 3 or in .*masks"):
        samples_of(f"two/{labels}", "test")


@pytest.mark.parametrize(
    ("declared", "saved_as", "is_read"),
    [(None, "gbk", False), ("GB2312", "gbk", False), ("GB2312", "utf-8", True), ("UTF-16", "utf-16", True)],
)
def test_xml_in_a_chinese_code_page_names_the_remedy_which_works(declared, saved_as, is_read):
    head = f'<?xml version="1.0" encoding="{declared}"?>' if declared else ""
    text = f"{head}<annotation><object><name>汽车</name>{VOC_BOX}</object></annotation>"
    write("d/test/a.xml", text.encode(saved_as))
    write("d/test/a.jpg", jpeg(9))
    write("card.yaml", "format: voc\npath: d\nclasses: [汽车]")
    if is_read:
        assert samples_of("card.yaml", "test")[0].xyxy.tolist() == BOX
    else:
        with pytest.raises(InputError, match=r"a\.xml: not UTF-8 text; save it as UTF-8"):
            samples_of("card.yaml", "test")


def test_every_type_of_image_is_read():
    picture = np.full((80, 100, 3), 255, np.uint8)
    picture[:40] = (0, 0, 255)  # red, in OpenCV's order
    written_as = {".jfif": ".jpg", ".mpo": ".jpg", ".j2k": ".jp2"}
    grey = {".pbm", ".pgm"}
    for suffix in IMAGE_SUFFIXES:
        pixels = picture[..., 0] if suffix in grey else picture
        content = cv2.imencode(written_as.get(suffix, suffix), pixels)[1].tobytes()
        write(f"images/val/{suffix[1:]}{suffix.upper()}", content)
        write(f"labels/val/{suffix[1:]}.txt", ROW)
    write("images/val/jpg.gif", "a preview beside a photo")
    write("data.yaml", "val: images/val\nnames: [car]")
    samples = samples_of("data.yaml", "val")
    assert len(samples) == len(IMAGE_SUFFIXES) > len(COMMON_IMAGE_SUFFIXES)
    for sample in samples:
        top = (0, 0, 0) if f".{sample.id}" in grey else (255, 0, 0)
        assert sample.read()[[10, 70], 50] == pytest.approx(np.array([top, [255] * 3]), abs=8), sample.id


def by_pycocotools(labels, results):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(labels)
        evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator.stats[:3].tolist()


def as_mask(row):
    x, y, width, height = row.pop("bbox")
    pixels = np.zeros((200, 200), np.uint8, order="F")
    pixels[y : y + height, x : x + width] = 1
    return row | {"segmentation": {"size": [200, 200], "counts": mask.encode(pixels)["counts"].decode()}}


def as_keypoints(row):
    x, y, width, height = row.pop("bbox")
    return row | {"keypoints": [x, y + height, 2, x + width, y, 2]}


def every_fourth(change):
    return lambda row: row | change(row) if row["bbox"][0] % 4 == 0 else row


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda row: row | {"score": 100 * row["score"]}, "scaled from the range 0 to 9"),
        (lambda row: row | {"score": 8 * row["score"] - 5}, "scaled from the range -4"),
        (every_fourth(lambda row: {"category_id": 77}), "unknown class 77"),
        (every_fourth(lambda row: {"bbox": [*row["bbox"][:3], -3]}), "negative width or height"),
        (every_fourth(lambda row: {"bbox": [*row["bbox"][:2], -20, -20]}), "negative width or height"),
        (lambda row: row | {"category_id": row["category_id"] - 1}, "look off by one"),
        (lambda row: row | {"bbox": [value / 200 for value in row["bbox"]]}, "look normalised"),
        (as_mask, ""),
        (as_keypoints, ""),
    ],
)
def test_what_pycocotools_scores_gets_the_same_scores(change, note):
    rng = np.random.default_rng(0)
    objects = [
        {
            "id": n,
            "image_id": n % 5,
            "category_id": 1 + n % 2,
            "bbox": [*rng.integers(5, 160, 2).tolist(), 20, 30],
        }
        for n in range(1, 41)
    ]
    strays = [objects[0] | {"id": 98, "image_id": 99}, objects[0] | {"id": 99, "category_id": 99}]
    labels = {
        "info": {},
        "images": [{"id": n} for n in range(5)],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "bus"}],
        "annotations": [item | {"area": 600, "iscrowd": 0} for item in objects + strays],
    }
    results = [
        change(item | {"bbox": (item["bbox"] + rng.integers(-4, 5, 4)).tolist(), "score": rng.random()})
        for item in objects * 2
    ]
    write("labels.json", json.dumps(labels))
    write("found.json", json.dumps(results))
    scored = score_predictions("labels.json", Path("found.json"))
    ours = scored.scores["coco"]
    assert [ours.ap, ours.ap50, ours.ap75] == pytest.approx(
        by_pycocotools("labels.json", "found.json"), abs=1e-9
    )
    assert "2 of the labels are left out" in scored.notes[0]
    assert note in " ".join(scored.notes)
