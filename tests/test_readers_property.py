"""The same boxes, written in each format and saved in people's ways, are read back the same."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from conftest import jpeg, samples_of, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from uavbench.errors import InputError

WIDTH, HEIGHT = 100, 80
CLASSES = ["car", "Straßen bahn"]


def span(size):
    return st.lists(st.integers(0, 4 * size).map(lambda n: n / 4), min_size=2, max_size=2).map(sorted)


BOXES = st.lists(st.tuples(span(WIDTH), span(HEIGHT), st.integers(0, 1)), max_size=5).map(
    lambda rows: [(10, 10, 20, 20, 0), *((x1, y1, x2, y2, label) for (x1, x2), (y1, y2), label in rows)]
)
HABITS = st.fixed_dictionaries(
    {
        "start": st.sampled_from(["", "\ufeff", "\n"]),
        "newline": st.sampled_from(["\n", "\r\n", "\n\n", " \n", "\t\r\n"]),
        "ends_row": st.sampled_from(["", ",", " "]),
        "ends_file": st.booleans(),
        "name": st.sampled_from(["a", "with space", "Ünï 名", "v1.2"]),
        "upper": st.booleans(),
    }
)


def nwpu(boxes, habits):
    return (
        "positive image set",
        "ground truth/{}.txt",
        [f"({x1},{y1}),({x2},{y2}),{label + 1}{habits['ends_row']}" for x1, y1, x2, y2, label in boxes],
    )


def visdrone(boxes, habits):
    return (
        "train/images",
        "train/annotations/{}.txt",
        [
            f"{x1},{y1},{x2 - x1},{y2 - y1},1,{label + 1},0,0{habits['ends_row']}"
            for x1, y1, x2, y2, label in boxes
        ],
    )


def yolo(boxes, habits):
    return (
        "images/train",
        "labels/train/{}.txt",
        [
            f"{label} {(x1 + x2) / 200} {(y1 + y2) / 160} {(x2 - x1) / 100} {(y2 - y1) / 80}"
            + habits["ends_row"]
            for x1, y1, x2, y2, label in boxes
        ],
    )


def voc(boxes, habits):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = [
        f"<object><name>{CLASSES[b[4]]}</name><bndbox>{corners.format(*b)}</bndbox></object>" for b in boxes
    ]
    return "JPEGImages", "Annotations/{}.xml", ["<annotation>", *objects, "</annotation>"]


def coco(boxes, habits):
    content = {
        "images": [{"id": 0, "file_name": f"{habits['name']}.jpg"}],
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES)],
        "annotations": [
            {"image_id": 0, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for x1, y1, x2, y2, label in boxes
        ],
    }
    return "images", "train.json", json.dumps(content, indent=1, ensure_ascii=False).splitlines()


def saved(root, writer, boxes, habits):
    """Returns the card and the label file."""
    images, labels, lines = writer(boxes, habits)
    name, case = habits["name"], str.upper if habits["upper"] else str
    label_file = root / "src" / labels.format(name)
    label_file = label_file.with_suffix(case(label_file.suffix))
    write(label_file, habits["start"] + habits["newline"].join(lines + [""] * habits["ends_file"]))
    write(root / "src" / images / f"{name}{case('.jpg')}", jpeg(0))
    for clutter in (root / "src" / images / ".DS_Store", root / "src/__MACOSX" / labels.format(name)):
        write(clutter, b"\0\5")
    write(root / "list.txt", name)
    card = {
        "format": writer.__name__,
        "classes": CLASSES,
        "path": "src",
        "split_lists": {"train": "list.txt"},
    }
    write(root / "card.yaml", json.dumps(card))
    return root / "card.yaml", label_file


each_reader = pytest.mark.parametrize("writer", [nwpu, visdrone, yolo, voc, coco])
quickly = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])


@each_reader
@quickly
@given(boxes=BOXES, habits=HABITS)
def test_boxes_are_read_back(tmp_path, writer, boxes, habits):
    card, _ = saved(Path(tempfile.mkdtemp(dir=tmp_path)), writer, boxes, habits)
    (sample,) = samples_of(card)
    assert sample.id == habits["name"]
    assert np.column_stack([sample.xyxy, sample.labels]).tolist() == list(map(list, boxes))


@each_reader
@quickly
@given(
    boxes=BOXES,
    habits=HABITS,
    where=st.floats(0, 1),
    junk=st.binary(max_size=4) | st.sampled_from([b"nan", b"-", b"1e999", b"[]", b'"', b",", b"9" * 400]),
)
def test_a_damaged_file_gives_sound_boxes_or_a_message(tmp_path, writer, boxes, habits, where, junk):
    card, labels = saved(Path(tempfile.mkdtemp(dir=tmp_path)), writer, boxes, habits)
    content = labels.read_bytes()
    at = int(where * len(content))
    write(labels, content[:at] + junk + content[at + 1 :])
    try:
        (sample,) = samples_of(card)
    except InputError as error:
        assert "src" in str(error)  # noqa: PT017 (either outcome is right)
    else:
        near, far = sample.xyxy[:, :2], sample.xyxy[:, 2:]
        assert ((near >= 0) & (near <= far) & (far <= (WIDTH, HEIGHT))).all()
        assert (sample.labels < len(CLASSES)).all()
