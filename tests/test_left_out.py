"""What a reader leaves out of a source, it names, and all formats honour the same facts."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import edit, jpeg, samples_of, write
from test_own_data import coco, coco_content, yolo
from test_prepare import BOXES, XML

from uavbench.data.cards import load_card
from uavbench.data.importing.prepare import ensure_prepared

pytestmark = pytest.mark.usefixtures("project")


def prepared(name):
    manifest = ensure_prepared(load_card(name)).manifest
    return list(manifest.splits), "\n".join(manifest.notes)


def voc(text=XML):
    for shade, split in enumerate(["train", "val", "test"]):
        write(f"set/JPEGImages/{split}-1.jpg", jpeg(shade))
        write(f"set/Annotations/{split}-1.xml", text)
        write(f"set/ImageSets/Main/{split}.txt", f"{split}-1")
    write("card.yaml", "format: voc\nclasses: [car, bus]\npath: set")
    return "card.yaml"


@pytest.mark.parametrize("names", [("validate", "test"), ("val", "test_dev"), ("valid", "test-dev")])
@pytest.mark.parametrize("named", [0, 1])
def test_other_words_for_coco_splits(names, named):
    coco("validate/{}.json", "validate/{}", "{}/a.jpg", ["train", *names])
    assert prepared(f"set/validate/{names[named]}.json") == (["train", "val", "test"], "")


def test_coco_files_and_images_that_are_not_read_are_named():
    name = coco()
    for other in ("holdout", "test-dev"):
        write(f"set/annotations/{other}.json", json.dumps(coco_content()))
    write("set/annotations/detections.json", "[]")
    write("set/images/val/unlisted.jpg", jpeg(9))
    _, notes = prepared(name)
    assert "annotations/holdout.json, annotations/test-dev.json." in notes
    assert "detections" not in notes
    assert "in no split, 1 in all: val/unlisted.jpg" in notes


def test_yolo_names_other_splits_other_image_types_and_empty_boxes():
    yolo()
    edit("set/data.yaml", "names:", "test_night: images/night\nnames:")
    write("set/images/train/b.heic", "x")
    write("set/labels/val/a.txt", "0 0.5 0.5 0.2 0.2\n0 0.5 0.5 0.2 0")
    _, notes = prepared("set/data.yaml")
    for name in ("test_night", "train/b.heic", "(a.txt:2)"):
        assert name in notes


def test_voc_names_what_no_list_has():
    name = voc()
    Path("set/ImageSets/Main/val.txt").rename("set/ImageSets/Main/valid.txt")
    Path("set/ImageSets/Main/train.txt").rename("set/ImageSets/Main/trainval.txt")
    write("set/test_night.zip", "x")
    splits, notes = prepared(name)
    assert splits == ["val", "test"]
    for file in ("JPEGImages/train-1.jpg", "Annotations/train-1.xml", "set/test_night.zip"):
        assert file in notes


@pytest.mark.parametrize("fault", ["no labels", "is the val split"])
@pytest.mark.parametrize("kind", ["voc", "coco"])
def test_a_test_split_that_is_none_is_left_out_in_every_format(kind, fault):
    name = voc() if kind == "voc" else coco(images=".", file_name="{}.jpg")
    if kind == "voc" and fault == "no labels":
        Path("set/Annotations/test-1.xml").unlink()
    elif kind == "voc":
        write("set/ImageSets/Main/test.txt", "val-1")
    else:
        for split in ("train", "val"):
            write(f"set/{split}.jpg", jpeg(len(split)))
        shutil.copy("set/annotations/val.json", "set/annotations/test.json")
        if fault == "no labels":
            write("set/annotations/test.json", json.dumps(coco_content() | {"annotations": []}))
    splits, notes = prepared(name)
    assert splits == ["train", "val"]
    assert fault in notes


@pytest.mark.parametrize(
    "text",
    [
        XML.replace("</size>", "</size><objects>").replace("</annotation>", "</objects></annotation>"),
        XML.replace("object>", "Object>"),
        XML.replace("difficult>", "ignore>"),
    ],
)
def test_objects_in_other_shapes_of_xml(text):
    (sample,) = samples_of(voc(text))
    assert (sample.xyxy.tolist(), sample.ignored.tolist()) == (BOXES, [False, True])


def test_outlines_and_turned_boxes_in_xml():
    points = "".join(f"<point>{point}</point>" for point in ("10,10", "40,10", "40,30", "10,30"))
    outline = f"<object><possibleresult><name>car</name></possibleresult><points>{points}</points></object>"
    turn = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    text = XML.replace("<difficult>1</difficult>", turn).replace(
        "</size>", f"</size><objects>{outline}</objects>"
    )
    assert samples_of(voc(text))[0].xyxy.tolist() == [[10, 10, 40, 30], BOXES[0], [0.5, 10.5, 54.5, 55.5]]


def test_a_box_outside_any_object_is_an_error(cli):
    said = cli("data", "prepare", voc(XML.replace("object>", "item>")), status=2).err
    assert "train-1.xml: has a <bndbox> that is not the one box of an <object>" in said


@pytest.mark.parametrize("flag", ['"difficult": 1', '"attributes": {"difficult": true}'])
def test_coco_honours_difficult(flag):
    name = coco()
    edit(name, '"iscrowd": 1', flag)
    assert samples_of(name)[0].ignored.tolist() == [False, True]


def test_a_split_of_ignored_boxes_and_names_without_their_fields_are_said():
    name = voc(XML.replace("<difficult>0", "<difficult>1"))
    edit(name, "path: set", "path: set\nname_fields: [site]")
    _, notes = prepared(name)
    assert "Every val box is marked as a crowd" in notes
    assert "in no capture group (val-1)" in notes


def test_a_cards_folder_must_be_there(cli):
    edit(voc(), "path: set", "path: set\nfolder: night")
    assert "holds no 'night' folder" in cli("data", "prepare", "card.yaml", status=2).err
