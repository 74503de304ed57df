"""`data split`, and the one stored copy that all splits of the same images share."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import edit, samples_of, squares, write

from uavbench.data.cards import load_card
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.data.splitting.groups import flight_of
from uavbench.data.splitting.shares import share_out

SPLITS = ("train", "val", "test")
CLASSES = ["boat", "car"]


def noise(seed):
    return np.random.default_rng(seed).integers(0, 200, (32, 32, 3), np.uint8)


def save(path, image):
    write(path, cv2.imencode(".png", image)[1].tobytes())


def photos(names, kind="yolo", pixels=noise):
    """A folder in which every fourth image holds a boat, and the others a car."""
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 3, "name": "boat"}, {"id": 7, "name": "car"}],
    }
    for number, name in enumerate(names):
        label = min(1, number % 4)
        save(f"photos/{'images/' if kind == 'nested' else ''}{name}.png", pixels(number))
        coco["images"].append({"id": number, "file_name": f"{name}.png"})
        coco["annotations"].append({"image_id": number, "category_id": [3, 7][label], "bbox": [8, 8, 16, 16]})
        box = "<bndbox><xmin>8</xmin><ymin>8</ymin><xmax>24</xmax><ymax>24</ymax></bndbox>"
        if kind == "voc":
            spelt = CLASSES[label].upper() if number == 5 else CLASSES[label]
            write(
                f"photos/{name}.xml", f"<annotation><object><name>{spelt}</name>{box}</object></annotation>"
            )
        elif kind != "coco":
            write(f"photos/{'labels/' if kind == 'nested' else ''}{name}.txt", f"{label} .5 .5 .5 .5\n")
    others = {
        "yolo": ("classes.txt", "boat\r\ncar\r\n"),
        "darknet": ("obj.names", "boat\ncar\n"),
        "nested": ("data.yaml", "train: images\nval: images\nnames: [boat, car]"),
        "coco": ("result.json", json.dumps(coco)),
    }
    if kind in others:
        write(f"photos/{others[kind][0]}", others[kind][1])


def numbered(count):
    return [f"{number:03}" for number in range(count)]


def ids(card):
    return {split: {sample.id for sample in samples_of(card, split)} for split in SPLITS}


def split_of(card):
    return {name: split for split, names in ids(card).items() for name in names}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", ["yolo", "darknet", "nested", "voc", "coco"])
def test_each_format_gives_a_balanced_card(cli, kind):
    photos(numbered(40), kind)
    cli("data", "split", "photos/data.yaml" if kind == "nested" else "photos", "--out", "cards/mine.yaml")
    dataset = ensure_prepared(load_card("cards/mine.yaml"))
    assert dataset.manifest.classes == CLASSES
    found = {split: summary.per_class for split, summary in dataset.manifest.splits.items()}
    assert found == {
        "train": {"boat": 7, "car": 21},
        "val": {"boat": 1, "car": 3},
        "test": {"boat": 2, "car": 6},
    }
    assert dataset.samples("val")[0].xyxy.tolist() == [[8, 8, 24, 24]]


def test_a_seed_repeats_and_no_card_is_replaced(cli):
    photos(numbered(20), "unnamed")
    assert "Replace their numbers" in cli("data", "split", "photos", "--out", "photos/a.yaml").out
    first = ids("photos/a.yaml")
    cli("data", "split", "photos", "--out", "photos/a.yaml")
    assert (
        "would change" in cli("data", "split", "photos", "--out", "photos/a.yaml", "--seed", 1, status=2).err
    )
    cli("data", "split", "photos", "--out", "b.yaml", "--seed", 1)
    assert ids("photos/a.yaml") == first != ids("b.yaml")
    assert load_card("b.yaml").facts.classes == ["0", "1"]


def test_near_duplicates_stay_together(cli):
    photos(numbered(40), pixels=lambda number: noise(number % 20) + np.uint8(number))
    cli("data", "split", "photos", "--out", "mine.yaml")
    places = split_of("mine.yaml")
    assert all(places[f"{number:03}"] == places[f"{number + 20:03}"] for number in range(20))


@pytest.mark.parametrize(
    ("form", "options"),
    [("site{0}_{1:04}", []), ("site{0}/{0}{1}", []), ("{1}-at-{0}-{1}9", ["--flights", r"at-(\d+)"])],
)
def test_the_frames_of_a_flight_stay_together(cli, form, options):
    names = [form.format(flight, frame) for flight in range(10) for frame in range(4)]
    photos(names)
    cli("data", "split", "photos", "--out", "mine.yaml", *options)
    places = split_of("mine.yaml")
    in_order = [places[name.rpartition("/")[2]] for name in names]
    assert all(len(set(in_order[start : start + 4])) == 1 for start in range(0, 40, 4))
    assert [in_order.count(split) for split in SPLITS] == [28, 4, 8]


def test_names_that_tell_the_class_are_not_taken_for_flights(cli):
    photos([f"{CLASSES[min(1, number % 4)]}_{number}" for number in range(40)])
    assert cli("data", "split", "photos", "--out", "mine.yaml").row("boat")[1:] == [
        "7 (70%)",
        "1 (10%)",
        "2 (20%)",
    ]


def test_one_slow_video_is_cut_into_stretches(cli):
    ground = cv2.resize(noise(0)[:4], (1024, 32), interpolation=cv2.INTER_CUBIC)
    photos([f"frame{number}" for number in range(120)], pixels=lambda number: ground[:, number : number + 32])
    assert (
        "too long for one split"
        in cli("data", "split", "photos", "--out", "m.yaml", "--fractions", "34,33,33").out
    )
    places = split_of("m.yaml")
    assert sum(places[f"frame{number}"] != places[f"frame{number + 1}"] for number in range(119)) < 20


def test_classes_that_a_split_lacks_are_named(cli):
    photos(numbered(20))
    write("photos/classes.txt", "boat\ncar\nkite\nwhale")
    write("photos/003.txt", "2 .5 .5 .5 .5")
    shown = cli("data", "split", "photos", "--out", "mine.yaml")
    assert shown.row("kite")[1] == "1 (100%)"
    assert "No image holds whale." in shown.out
    assert "Too few groups hold kite, so the test split has none." in shown.out


def test_a_flight_is_named_without_its_frame_or_its_split():
    assert flight_of("images/train/1_60_30_0_00587") == flight_of("images/val/1_60_30_0_00001")
    assert flight_of("clip_mp4-0012_jpg.rf.0123456789abcdef0123") == "clip_mp4-"


def test_many_uneven_groups_are_shared_out_closely():
    rng = np.random.default_rng(0)
    counts = np.column_stack([rng.integers(1, 9, 300), rng.poisson([20, 2, 0.2], (300, 3))])
    parts = share_out(counts, [70, 10, 20], rng)
    shares = np.array([counts[parts == part].sum(axis=0) for part in range(3)]) / counts.sum(axis=0)
    assert np.abs(shares - [[0.7], [0.1], [0.2]]).max() < 0.02


def test_folds_test_each_image_once_and_share_one_copy(cli, home):
    photos(numbered(24))
    shown = cli("data", "split", "photos", "--out", "cv.yaml", "--folds", 3)
    assert shown.row("boat")[1:] == ["2 (33%)"] * 3
    folds = [ids(f"cv-fold-{number}.yaml") for number in (1, 2, 3)]
    assert sorted(name for fold in folds for name in fold["test"]) == numbered(24)
    assert all(sorted(name for names in fold.values() for name in names) == numbered(24) for fold in folds)
    stored = list(home.glob("datasets/*/images/*"))
    assert (len(stored), len({path.stat().st_ino for path in stored})) == (72, 24)
    assert all(path.stat().st_nlink == 1 for path in Path("photos").iterdir())
    assert "such as cv-fold-1.yaml" in cli("data", "check", "cv.yaml", status=2).err


def test_a_damaged_image_is_not_shared_and_a_disk_without_links_gets_copies(cli, monkeypatch):
    photos(numbered(20))
    cli("data", "split", "photos", "--out", "a.yaml")
    samples_of("a.yaml")[0].path.write_bytes(b"damaged")
    cli("data", "split", "photos", "--out", "b.yaml")
    ensure_prepared(load_card("b.yaml")).verify("train")

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    cli("data", "split", "photos", "--out", "c.yaml")
    assert {sample.path.stat().st_nlink for sample in samples_of("c.yaml")} == {1}


def test_a_dataset_is_split_anew_and_follows_its_files(cli):
    squares("set", counts=(10, 5, 5))
    for path in [*Path("set").glob("*/*/*.*")]:  # so that every split has an image called 0
        path.rename(path.with_stem(path.stem.removeprefix(path.parent.name)))
    cli("data", "split", "set/data.yaml", "--out", "new.yaml", "--fractions", "0.5,0.25,0.25")
    places = split_of("new.yaml")
    assert len(places) == 20
    assert {"train/0", "val/0"} <= places.keys()
    write("set/labels/val/0.txt", "1 .5 .5 .5 .5")
    edited = next(sample for sample in samples_of("new.yaml", places["val/0"]) if sample.id == "val/0")
    assert (edited.labels.tolist(), edited.path.stat().st_nlink) == ([1], 2)

    cli("data", "split", "new.yaml", "--out", "again.yaml", "--fractions", "80,20")
    assert load_card("again.yaml").facts.based_on == "set/data.yaml"
    edit("again.yaml", "[red, green]", "[green, red]")
    assert "should be those of" in cli("data", "prepare", "again.yaml", status=2).err
    shutil.rmtree("set")
    assert split_of("new.yaml") == places


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fractions", "70,20,20"], "add up to 100"),
        (["--fractions", "nan,10"], "add up to 100"),
        (["--fractions", "70,10,20", "--folds", "5"], "Give two numbers"),
        (["--folds", "1"], "from 2 to 20"),
        (["--folds", "9"], "too few"),
        (["--flights", "("], "not a regular expression"),
        (["--flights", "site"], "matches none"),
    ],
)
def test_bad_options_write_nothing(cli, options, message):
    photos(numbered(8))
    assert message in cli("data", "split", "photos", "--out", "mine.yaml", *options, status=2).err
    assert not list(Path().glob("mine*"))


def test_a_folder_without_labels_or_with_a_bad_one_is_explained(cli):
    save("photos/a.png", noise(0))
    assert "but no labels" in cli("data", "split", "photos", "--out", "mine.yaml", status=2).err
    photos(numbered(8))
    write("photos/003.txt", "5 .5 .5 .5 .5")
    assert "003.txt:1: unknown class 5" in cli("data", "split", "photos", "--out", "mine.yaml", status=2).err


def test_a_folder_given_as_a_dataset_is_answered_by_what_it_holds(cli):
    photos(numbered(1))
    assert "uavbench data split photos --out photos.yaml" in cli("data", "check", "photos", status=2).err
    squares("set", counts=(1, 1, 1))
    assert "instead: set/data.yaml" in cli("data", "check", "set", status=2).err
    Path("set/data.yaml").unlink()
    assert "YOLO folder without a data.yaml" in cli("data", "check", "set", status=2).err
    write("s.yaml", "variants: {}")
    assert "is a suite, not a dataset" in cli("data", "check", "s.yaml", status=2).err
