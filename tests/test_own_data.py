"""A user's YOLO or COCO dataset, named directly."""

import json
import os
import shutil
from pathlib import Path

import pytest
from conftest import edit, jpeg, samples_of, write

ROWS = "0 0.2 0.375 0.2 0.25\n1 0.5 0.5 1 1\n"
BOXES = [[10, 20, 30, 40], [0, 0, 100, 80]]
SPLITS = ["train", "val", "test"]


def yolo(images="images/{}", labels="labels/{}", splits=SPLITS):
    for number, split in enumerate(splits):
        write(f"set/{images.format(split)}/a.jpg", jpeg(number * 50))
        write(f"set/{labels.format(split)}/a.txt", ROWS)
    write("set/data.yaml", "".join(f"{s}: images/{s}\n" for s in splits) + "names: [car, bus]\n")


def coco_content(file_name="a.jpg"):
    return {
        "images": [{"id": 0, "file_name": file_name, "width": 100, "height": 80}],
        "categories": [{"id": 7, "name": "bus"}, {"id": 3, "name": "car"}],
        "annotations": [
            {"id": 0, "image_id": 0, "category_id": 3, "bbox": [10, 20, 20, 20]},
            {"id": 1, "image_id": 0, "category_id": 7, "bbox": [0, 0, 100, 80], "iscrowd": 1},
        ],
    }


def coco(file="annotations/{}.json", images="images/{}", file_name="a.jpg", splits=SPLITS):
    for number, split in enumerate(splits):
        write(f"set/{images.format(split)}/a.jpg", jpeg(number * 50))
        write(f"set/{file.format(split)}", json.dumps(coco_content(file_name.format(split))))
    return f"set/{file.format(splits[0])}"


def assert_read(dataset):
    for number, split in enumerate(["train", "val"]):
        (sample,) = samples_of(dataset, split)
        assert (sample.id, sample.xyxy.tolist(), sample.labels.tolist()) == ("a", BOXES, [0, 1])
        assert sample.read()[0, 0, 0] == number * 50  # the split's own a.jpg


@pytest.fixture(autouse=True)
def _in_a_project(project):
    pass


@pytest.mark.parametrize(
    ("images", "labels", "text"),
    [
        ("images/{}", "labels/{}", "path: ../datasets/set\ntrain: images/train\nval: images/val"),
        ("images/{}", "labels/{}", "path: /content/gone\ntrain: images/train\nval: [images/val]\ntest:"),
        ("images/{}", "labels/{}", "train: C:\\data\\set\\images\\train\nValidation: .\\images\\val\\"),
        ("{}/images", "{}/labels", "train: ../train/images\nval: ../val/images\nroboflow: {version: 1}"),
        ("{}/images", "{}/labels", "train: train\nval: val\ndownload: |\n  raise SystemExit"),
        ("{}", "{}", "train: train\nval: val"),
        ("images/{}", "labels/{}", "train: train.txt\nval: lists/val.txt"),
    ],
)
def test_yolo_layouts(images, labels, text):
    yolo(images, labels)
    write(f"set/{labels.format('train')}/classes.txt", "car\nbus\n")
    write("set/train.txt", "./images/train/a.jpg\r\n")
    write("set/lists/val.txt", "/home/gone/set/images/val/a.jpg\n")
    write("set/data.yaml", f"\ufeff{text}\nnc: 2\nnames:\n  1: bus\n  0: car\n")
    assert_read("set/data.yaml")


@pytest.mark.parametrize(
    ("file", "images", "file_name"),
    [
        ("annotations/instances_{}2017.json", "{}2017", "a.jpg"),
        ("annotations/{}.json", "images/{}", "a.JPG"),
        ("{}/_annotations.coco.json", "{}", "a.jpg"),
        ("{0}/{0}.json", "{}", "a.jpg"),
        ("{}/labels.json", "{}/data", "a.jpg"),
        ("{}.json", "images/{}", "images\\{}\\a.jpg"),
        ("{}.json", "{}", "/home/gone/upload/a.jpg"),
    ],
)
def test_coco_layouts(file, images, file_name):
    dataset = coco(file, images, file_name)
    assert_read(dataset)
    assert samples_of(dataset)[0].ignored.tolist() == [False, True]


def test_one_coco_file_is_a_test_split_until_a_card_splits_it(cli):
    content = coco_content()
    content["images"].append({"id": 1, "file_name": "b.jpg"})
    write("set/all.json", json.dumps(content))
    for shade, name in enumerate("ab"):
        write(f"set/images/{name}.jpg", jpeg(shade))
        write(f"{name}.txt", name)
    assert list(cli("data", "prepare", "set/all.json", "--json").json["splits"]) == ["test"]
    write(
        "card.yaml",
        "format: coco\nclasses: [car, bus]\npath: set/all.json\nsplit_lists: {train: a.txt, val: b.txt}",
    )
    assert [samples_of("card.yaml", split)[0].id for split in ("train", "val")] == ["a", "b"]


def test_roboflows_project_category_is_no_class_and_its_export_is_named(cli):
    name = "a_jpg.rf." + "0" * 32 + ".jpg"
    content = coco_content(name)
    content["categories"] = [
        {"id": 0, "name": "car", "supercategory": "none"},
        *(category | {"supercategory": "car"} for category in content["categories"]),
    ]
    for shade, split in enumerate(["train", "valid"]):
        write(f"set/{split}/_annotations.coco.json", json.dumps(content))
        write(f"set/{split}/{name}", jpeg(shade))
    assert "Roboflow export" in cli("data", "prepare", "set/valid/_annotations.coco.json").out
    found = cli("data", "check", "set/valid/_annotations.coco.json", "--json").json
    assert found["classes"] == ["car", "bus"]
    assert found["leaks"][0]["same_group"] == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "unknown class 2; they run from 0 to 1"),
        ("0.5 0.5 0.5 0.1 0.1", "unknown class 0.5"),
        ("-1 0.5 0.5 0.1 0.1", "unknown class -1"),
        ("0 nan 0.5 0.1 0.1", "expected 'class x y width height'"),
        ("0 0,5 0,5 0,1 0,1", "expected 'class x y width height' with decimal points"),
        ("0 0.5 0.5 0.1 0.1 0.9", "has 6 columns"),
        ("0 0.5 0.5 0.1 0.1 0.9 1", "has 7 columns"),
        ("0 50 40 10 10", "coordinates should be fractions"),
        ("0 0.5 0.5 -0.1 0.1", "the far corner comes before the near one"),
        ("0 1.5 0.5 0.1 0.1", "the box lies outside"),
    ],
)
def test_broken_yolo_rows(cli, row, message):
    yolo()
    write("set/labels/val/a.txt", ROWS + row)
    assert f"a.txt:3: {message}" in cli("data", "prepare", "set/data.yaml", status=2).err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[10, 20, 20, 20]", "[10, NaN, 20, 20]", "val.json:1: holds a NaN"),
        ("[10, 20, 20, 20]", "null", "annotations[0]: bbox should be four numbers"),
        ('"category_id": 3', '"category_id": 4', "annotations[0]: no category has the id 4"),
        ('1, "image_id": 0', '1, "image_id": 9', "annotations[1]: no image has the id 9"),
        ('"iscrowd": 1', '"iscrowd": 2', "annotations[1]: iscrowd and ignore should be 0 or 1"),
        ('"a.jpg"', '"b.jpg"', "no image 'b.jpg'"),
        ('"bus"', '"boat"', "unknown class 'boat'"),
        ('"width": 100', '"width": 99', "its labels were drawn on 99 x 80"),
        ("}]}", "}]", "val.json:1: not valid JSON"),
        ('"images"', '"pictures"', "missing required field `images`"),
    ],
)
def test_broken_coco_files(cli, old, new, message):
    dataset = coco()
    edit("set/annotations/val.json", old, new)
    assert message in cli("data", "prepare", dataset, status=2).err


@pytest.mark.parametrize(
    ("box", "message"), [([0.1, 0.2, 0.3, 0.3], "fractions"), ([60, 50, 80, 70], "corners")]
)
def test_boxes_in_another_convention(cli, box, message):
    dataset = coco(splits=["train"])
    content = coco_content() | {"annotations": [{"image_id": 0, "category_id": 3, "bbox": box}] * 12}
    write(dataset, json.dumps(content))
    assert message in cli("data", "prepare", dataset, status=2).err


def test_what_yolo_leaves_unsaid_is_told(cli):
    yolo()
    write("set/images/train/night/a.jpg", jpeg(9))
    write("set/labels/val/a.txt", "0 0.1 0.25 0.3 0.25 0.3 0.5 0.2 0.4")
    edit("set/data.yaml", "test: images/test", "test: images/val")
    assert cli("data", "prepare", "set/data.yaml", "--json").json["notes"] == [
        "The test split is left out: it is the val split, on which checkpoints are chosen.",
        "1 of the train images: no label file, so taken to hold no objects (night/a).",
        "1 of the val images: outlines or turned boxes, read as the upright boxes around them (a).",
    ]
    assert [sample.id for sample in samples_of("set/data.yaml")] == ["night/a", "train/a"]
    assert samples_of("set/data.yaml", "val")[0].xyxy.tolist() == BOXES[:1]


def test_missing_parts_of_a_yolo_dataset(cli):
    def said():
        return cli("data", "prepare", "set/data.yaml", status=2).err

    yolo()
    write("set/labels/train/b.txt", ROWS)
    write("set/labels/train/night/c.txt", ROWS)
    shutil.rmtree("set/labels/val")
    assert "no image for 'c'" in said()
    assert "no image for 'b'" in said()
    assert "no label files for the val split" in said()
    edit("set/data.yaml", "val: images/val", "val: [images/train, images/val]")
    assert "'train/a' is listed in more than one split" in said()
    shutil.rmtree("set/images/train")
    assert "'images/train' is not at" in said()


def test_an_edited_label_is_never_answered_with_the_old_result(cli):
    yolo()
    write("set/images/test/a.jpg", jpeg(0))
    edit("suite.yaml", "tiny.yaml", "set/data.yaml")
    assert "1 of the test images are exact copies" in cli("run", "suite.yaml", "--set", "epochs=1").out
    write("set/labels/train/a.txt", ROWS)
    assert "2 of 2 runs are done" in cli("run", "suite.yaml", "--set", "epochs=1").err
    edit("set/labels/train/a.txt", "0.375", "0.475")
    assert cli("report", "suite.yaml", "--set", "epochs=1").row("narrow")[2] == "stale"
    assert "0 of 2 runs are done" in cli("run", "suite.yaml", "--set", "epochs=1").err


def test_two_datasets_called_data_yaml_keep_their_own_runs(cli):
    yolo()
    shutil.copytree("set", "night")
    edit("suite.yaml", "[tiny.yaml]", "[set/data.yaml, night/data.yaml]")
    assert "4 of 4 runs have work left" in cli("run", "suite.yaml", "--dry-run").out


@pytest.mark.parametrize("dataset", ["set/annotations/train.json", "card.yaml"])
def test_predictions_use_the_ids_of_the_scored_splits_own_file(cli, dataset):
    coco()
    write("card.yaml", "format: coco\nclasses: [bus, car]\npath: set")
    write("set/annotations/val.json", json.dumps(coco_content()).replace(": 3", ": 9"))
    write("found.json", json.dumps([{"image_id": 0, "category_id": 9, "bbox": [10, 20, 20, 20], "score": 1}]))
    scores = cli("score", dataset, "found.json", "--split", "val", "--json").json["coco"]
    assert scores["per_class"]["car"]["ap"] == pytest.approx(1)


def test_a_coco_split_that_is_added_later_is_noticed():
    dataset = coco(splits=["train", "val"])
    samples_of(dataset)
    coco(splits=["test"])
    assert len(samples_of(dataset, "test")) == 1


def test_cvats_export_with_a_turned_box_and_a_twin_file():
    content = coco_content()
    content["annotations"][0] |= {"bbox": [10, 30, 40, 10], "attributes": {"rotation": 90.0}}
    write("set/annotations/instances_default.json", json.dumps(content))
    write("set/images/default/a.jpg", jpeg(0))
    write("set/images/default/a.tif", "the raw file")
    assert samples_of("set/annotations/instances_default.json", "test")[0].xyxy[0].tolist() == [
        25,
        15,
        35,
        55,
    ]


def test_a_yolo_folder_is_read_by_its_class_list_and_loses_nothing(cli):
    yolo()
    Path("set/data.yaml").unlink()
    write("set/classes.txt", "bus\ncar\n")
    write("set/images/train/backgrounds/b.jpg", jpeg(9))
    write("card.yaml", "format: yolo\nclasses: [car, bus]\npath: set")
    assert [sample.labels.tolist() for sample in samples_of("card.yaml")] == [[1, 0], []]
    shutil.rmtree("set/images/test")
    assert "no image for 'a'" in cli("data", "prepare", "card.yaml", status=2).err


def test_keypoints_are_not_an_outline():
    yolo()
    write("set/labels/train/a.txt", "0 0.2 0.375 0.2 0.25 0.45 0.45 2 0.55 0.55 2")
    edit("set/data.yaml", "names:", "kpt_shape: [2, 3]\nnames:")
    assert samples_of("set/data.yaml")[0].xyxy.tolist() == BOXES[:1]


@pytest.mark.parametrize("lost", ["images", "labels"])
def test_a_test_split_that_is_absent_or_unlabelled_is_left_out_and_said(cli, lost):
    yolo()
    shutil.rmtree(f"set/{lost}/test")
    write("none.json", "[]")
    assert "The test split is left out" in cli("score", "set/data.yaml", "none.json").out


def test_folds_of_links_keep_their_own_data():
    yolo()
    write("shared.yaml", "train: train\nnames: [car, bus]")
    for fold, split in [("one", "train"), ("two", "val")]:
        Path(fold).mkdir()
        Path(fold, "data.yaml").symlink_to("../shared.yaml")
        Path(fold, "train").symlink_to(f"../set/images/{split}")
    assert [samples_of(f"{fold}/data.yaml")[0].read()[0, 0, 0] for fold in ("one", "two")] == [0, 50]


def test_a_name_that_is_not_utf8(cli):
    yolo()
    write(os.fsdecode(b"set/images/train/caf\xe9.jpg"), jpeg(0))
    assert "is not UTF-8; rename it" in cli("data", "prepare", "set/data.yaml", status=2).err
