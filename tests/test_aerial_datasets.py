"""UAVDT, DOTA and AI-TOD, on made-up files in their layouts and on the real labels that are at hand."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, edit, jpeg, samples_of, write
from scenes import detections_from, scored

from uavbench.config.schema import IGNORED_REGION
from uavbench.config.suite import load_suite
from uavbench.data.cards import ExpectedCounts, load_card
from uavbench.data.dataset import open_dataset
from uavbench.scoring.truth import truth_of_split

GT = "src/UAV-benchmark-MOTD_v1.0/GT"
SEQUENCES = {"M0201": "train", "M0202": "train", "M0101": "val", "M0203": "test", "M0701": "test"}
PLANE = "20 10 40 20 30 40 10 30 plane"


@pytest.fixture
def prepare(cli, project):
    def call(name, *sources, status=0):
        options = [part for source in sources or ["src"] for part in ("--from", source)]
        outcome = cli("data", "prepare", name, *options, "--json", status=status)
        return outcome.err if status else outcome.json

    return call


def column(found, key):
    return [split[key] for split in found["splits"].values()]


def truth(name, split):
    return truth_of_split(open_dataset(load_card(name)), split)


def uavdt_files():
    """Three frames of each sequence. The last has no objects."""
    for number, sequence in enumerate(SEQUENCES):
        for frame in (1, 2, 3):
            write(f"src/UAV-benchmark-M/{sequence}/img{frame:06}.jpg", jpeg(40 * number + 10 * frame))
        rows = ["1,1,10,10,20,10,1,1,1", "2,1,12,10,20,10,3,2,1", "1,2,40,30,30,20,2,4,3"]
        write(f"{GT}/{sequence}_gt_whole.txt", "\r\n".join(rows))
        write(f"{GT}/{sequence}_gt_ignore.txt", "2,9,60,0,30,20,1,-1,-1" if number else "")
        write(f"{GT}/{sequence}_gt.txt", "never read")
    write("src/M_attr/test/M0701 _attr.txt", "0,0,1,0,0,1,0,1,1,0")
    write("src/M_attr/test/M0203_attr.txt", "1,0,0,1,0,0,1,0,0,1\n")


def test_uavdts_frames_get_their_boxes_regions_and_attributes(prepare):
    uavdt_files()
    found = prepare("uavdt")
    assert (column(found, "images"), column(found, "ignored_boxes")) == ([6, 3, 6], [1, 1, 2])
    assert found["splits"]["test"]["per_class"] == {"car": 4, "truck": 0, "bus": 2}
    assert "no weather, altitude or view: M0101, M0201, M0202" in found["notes"][0]
    first, second, empty = samples_of("uavdt", "test")[3:]
    assert (first.id, first.xyxy.tolist()) == ("M0701_img000001", [[10, 10, 30, 20], [40, 30, 70, 50]])
    assert first.attributes == {"out_of_view": [0, 2], "occlusion": [0, 1]}
    assert (second.labels.tolist(), second.attributes["occlusion"][0]) == ([0, IGNORED_REGION], 3)
    conditions = {"weather": "fog", "altitude": "high", "view": "side and bird", "duration": "short"}
    assert (len(empty.labels), empty.tags) == (0, conditions | {"sequence": "M0701"})
    test = truth("uavdt", "test")
    assert (test.scenes.groups.tolist(), test.class_ids) == ([0, 0, 0, 1, 1, 1], [1, 2, 3])


def test_uavdts_intervals_draw_whole_sequences(prepare, cli):
    uavdt_files()
    prepare("uavdt")
    write(
        "found.json", '[{"image_id": "M0203_img000001", "category_id": 1, "bbox": [10,10,20,10], "score": 1}]'
    )
    shown = cli("score", "uavdt", "found.json", "--protocol", "uavdt", "--intervals", "--json")
    assert shown.json["uavdt"]["ap"] == pytest.approx(1 / 6)
    assert "resamples of the 2 capture groups" in shown.err


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        (f"{GT}/M0203_gt_whole.txt", "1,1,1,1,9,9,1,1,4", "M0203_gt_whole.txt:1: unknown class 4"),
        (f"{GT}/M0203_gt_whole.txt", "1,1,1,1,9,9,1,1,-1,-1", "M0203_gt_whole.txt:1: expected 'frame,"),
        (f"{GT}/M0203_gt_whole.txt", "frame,track", "M0203_gt_whole.txt:1: expected 'frame,"),
        (f"{GT}/M0203_gt_whole.txt", "1,1,1,1,9,9,1,0,1", "occlusion 1 to 4"),
        (f"{GT}/M0203_gt_whole.txt", "4,1,1,1,9,9,1,1,1", "has no image for 1 of the frames"),
        (f"{GT}/M0203_gt_ignore.txt", None, "but no M0203_gt_ignore.txt"),
        ("src/copy/M0203_gt_whole.txt", "1,1,1,1,9,9,1,1,1", "these files differ"),
        ("src/M_attr/test/M0203_attr.txt", "1,0", "expected 10 flags"),
        ("src/UAV-benchmark-MOTD_v1.0", None, "They come in the toolkit"),
        ("src/UAV-benchmark-M", None, "They come in UAV-benchmark-M"),
    ],
)
def test_a_broken_copy_of_uavdt_is_told_its_fault(prepare, path, content, message):
    uavdt_files()
    if content:
        write(path, content)
    else:
        Path(path).rename("elsewhere")
    assert message in prepare("uavdt", status=2)


def test_uavdts_lists_keep_each_of_its_sequences_in_one_split():
    splits = load_card("uavdt").splits
    assert [len(names) for names in splits.values()] == [25, 5, 20]
    assert len(set().union(*splits.values())) == 50


def test_a_list_names_capture_groups_and_single_images(prepare):
    for shade, name in enumerate(["east_1", "east_2", "west_1", "west_2"]):
        write(f"src/{name}.jpg", jpeg(shade * 50))
        write(f"src/{name}.txt", PLANE)
    lists = "split_lists: {train: train.txt, val: val.txt}"
    write("card.yaml", f"format: dota\nclasses: [plane]\nname_fields: [site]\n{lists}")
    write("train.txt", "east\nwest_1.jpg")
    write("val.txt", "west_2")
    assert column(prepare("card.yaml"), "images") == [3, 1]
    write("val.txt", "west")
    assert "'west_1' is listed in more than one split" in prepare("card.yaml", status=2)


def objects_in_regions(sequence):
    """Count them straight from the files."""
    objects, regions = (
        [
            list(map(int, line.split(",")))
            for line in Path(f"{GT}/{sequence}_gt_{kind}.txt").read_text().split()
        ]
        for kind in ("whole", "ignore")
    )
    by_frame = {}
    for frame, _, x, y, width, height, *_ in regions:
        by_frame.setdefault(frame, []).append((x, y, x + width, y + height))
    return sum(
        any(
            x1 < x and y1 < y and x + width < x2 and y + height < y2
            for x1, y1, x2, y2 in by_frame.get(frame, [])
        )
        for frame, _, x, y, width, height, *_ in objects
    )


@pytest.mark.slow
def test_uavdts_real_labels_give_the_published_counts(shared, prepare):
    Path("src").mkdir()
    subprocess.run(["tar", "xf", shared / "data/uavdt-labels.tar.xz", "-C", "src"], check=True)
    write("frame.jpg", jpeg(128, 1024, 540))
    for path in Path(GT).glob("*_gt_whole.txt"):
        folder = Path("src/UAV-benchmark-M") / path.name[:5]
        folder.mkdir(parents=True)
        frames = max(int(line.partition(",")[0]) for line in path.read_text().split())
        if folder.name == "M0207":  # the 314 training frames without labels have to go somewhere
            frames += 314
        for frame in range(1, frames + 1):
            (folder / f"img{frame:06}.jpg").hardlink_to("frame.jpg")
    found = prepare("uavdt")
    train, val, test = (np.array(list(counts.values())) for counts in column(found, "per_class"))
    assert ((train + val).tolist(), (train + val).sum()) == ([394_633, 17_491, 10_787], 422_911)
    assert (test.tolist(), test.sum()) == ([361_055, 7_595, 7_234], 375_884)
    images, regions = column(found, "images"), column(found, "ignored_boxes")
    assert (sum(images[:2]), images[2], sum(regions[:2]), regions[2]) == (24_143, 16_592, 49_397, 40_990)
    assert found["partial"] is None
    labels = truth("uavdt", "test")
    assert labels.scenes.group_count == 20
    # A perfect detector loses only the objects that lie inside a region.
    objects = labels[~labels.ignored]
    perfect = detections_from(objects.xywh, objects.labels, objects.images)
    lost = sum(map(objects_in_regions, load_card("uavdt").splits["test"]))
    assert lost > 0
    assert scored(perfect, labels, "uavdt").ap == pytest.approx(1 - lost / 375_884, abs=1e-9)


def dota_files(side=100):
    """As the official download, with its other sets of labels."""
    for number, split in enumerate(["train", "train", "val", "test"]):
        write(f"src/{split}/images/P{number:04}.jpg", jpeg(50 * number, side, side))
        if split != "test":
            rows = f"imagesource:GF\r\ngsd:null\r\n{PLANE} 0\r\n50 50 70 50 70 60 50 60 small-vehicle 1\r\n"
            write(f"src/{split}/labelTxt-v1.0/labelTxt/P{number:04}.txt", rows)
            write(f"src/{split}/labelTxt-v1.0/{split}set_reclabelTxt/P{number:04}.txt", f"{PLANE} 1")
            write(f"src/{split}/labelTxt-v1.5/DOTA-v1.5_{split}/P{number:04}.txt", f"{PLANE} 1")


def test_dotas_rotated_labels_become_upright_boxes(prepare, cli):
    dota_files()
    found = prepare("dota")
    assert (list(found["splits"]), column(found, "ignored_boxes")) == (["train", "val"], [2, 1])
    (scene,) = samples_of("dota", "val")
    assert scene.xyxy.tolist() == [[10, 10, 40, 40], [50, 50, 70, 60]]
    assert (scene.labels.tolist(), scene.ignored.tolist(), scene.tags) == (
        [0, 4],
        [False, True],
        {"source": "GF"},
    )
    write("found.json", '[{"image_id": "P0002", "category_id": 0, "bbox": [10, 10, 30, 30], "score": 1}]')
    shown = cli("score", "dota", "found.json", "--protocol", "dota", "--json")
    assert shown.json["dota"]["ap"] == pytest.approx(1)
    assert "scored on val" in shown.err
    assert cli("data", "list").row("dota")[3] == "1,411 / 458 / 0"


def test_dota_without_headers_or_flags_beside_yolo_labels(prepare):
    write("src/images/val/P0001.jpg", jpeg(0))
    write("src/labels/val/P0001.txt", "0 .1 .1 .2 .1 .2 .2 .1 .2")
    write("src/labels/val_original/P0001.txt", PLANE)
    assert prepare("dota")["splits"]["val"]["area"] == 900


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("20 10 40 20 plane 0", "P0002.txt:2: expected 'x1 y1"),
        (f"{PLANE} 0.93", "difficult should be 0, 1 or 2"),
        (PLANE.replace("plane", "container-crane"), "unknown class 'container-crane'"),
    ],
)
def test_a_broken_dota_row_is_named(prepare, row, message):
    dota_files()
    write("src/val/labelTxt-v1.0/labelTxt/P0002.txt", f"gsd:1\n{row}")
    assert message in prepare("dota", status=2)


def test_the_dota_sample_has_984_boxes(shared, prepare):
    with zipfile.ZipFile(shared / "data/dota-sample.zip") as zipped:
        zipped.extractall("src")
    assert "no image for 'P0770'" in prepare("dota", status=2)
    placeholder = jpeg(128, 4000, 4000)
    for name in ("P0770", "P1088", "P1234", "P2598", "P2709"):
        write(f"src/example/images/{name}.jpg", placeholder)
    (found,) = prepare("dota")["splits"].values()
    assert (found["images"], found["boxes"] + found["ignored_boxes"], found["ignored_boxes"]) == (7, 984, 67)
    assert (found["per_class"]["ship"], found["per_class"]["storage-tank"]) == (555, 194)


def ai_tod_labels(path, splits, boxes):
    """One image of each split, with so many ships."""
    images = [
        {"id": n, "file_name": f"{s}_tile.jpg", "width": 100, "height": 80} for n, s in enumerate(splits)
    ]
    ship = {"image_id": 0, "category_id": 4, "bbox": [10, 10, 10, 10], "area": 60, "iscrowd": 0}
    categories = [{"id": n, "name": name} for n, name in enumerate(load_card("ai-tod").facts.classes, 1)]
    write(path, json.dumps({"images": images, "categories": categories, "annotations": [ship] * boxes}))


def ai_tod_files():
    """Version 1 has one box in each split, and version 2 has two."""
    for shade, split in enumerate(["train", "val", "test"]):
        write(f"src/images/{'test' if split == 'test' else 'trainval'}/{split}_tile.jpg", jpeg(50 * shade))
        ai_tod_labels(f"src/annotations/aitod_{split}.json", [split], 1)
        ai_tod_labels(f"more/aitodv2_{split}.json", [split], 2)
    ai_tod_labels("src/annotations/aitod_trainval_v1_1.0.json", ["train", "val"], 2)


def test_ai_tods_versions_are_read_from_one_copy_with_their_ids_and_areas(prepare):
    ai_tod_files()
    assert column(prepare("ai-tod", "src", "more"), "boxes") == [1, 1, 1]
    assert column(prepare("ai-tod-v2", "src", "more"), "boxes") == [2, 2, 2]
    test = truth("ai-tod-v2", "test")
    assert (test.labels.tolist(), test.class_ids[3], test.stated_areas.tolist()) == ([3, 3], 4, [60, 60])


def test_ai_tods_version_is_told_by_its_boxes_whatever_the_file_is_called(prepare):
    ai_tod_files()
    ai_tod_labels("src/annotations/aitod_val.json", ["val"], 75_091)
    assert "this is the val split of ai-tod-v2" in prepare("ai-tod", status=2)


def test_an_unfinished_copy_of_ai_tod_is_refused_with_the_cause(prepare):
    ai_tod_files()
    Path("src/images/test/test_tile.jpg").unlink()
    refusal = prepare("ai-tod", status=2)
    assert "lacks 1 of the 1 test images" in refusal
    assert "xView" in refusal


def test_a_total_of_boxes_is_compared_and_leaves_older_cards_digests_alone(prepare):
    write("src/val/a.jpg", jpeg(0))
    write("src/val/a.txt", PLANE)
    write("card.yaml", "format: dota\nclasses: [plane]\ncounts: {val: {images: 1, boxes: 2}}")
    assert prepare("card.yaml")["partial"] == "val has 1 boxes in place of 2"
    assert list(ExpectedCounts(images=1).model_dump()) == ["images", "per_class", "ignored", "area"]


def with_small_network(suite):
    """Copy a built-in suite, with a network that trains in a moment in place of each model."""
    text = (ROOT / f"suites/{suite}.yaml").read_text()
    variants = text[text.index("variants:") : text.index("tables:")]
    write("suite.yaml", text.replace(variants, 'variants:\n  net: {model: "./net.py:build", recipe: yolo}\n'))


def test_a_short_run_trains_and_scores_on_uavdt_and_ai_tod(prepare, cli):
    uavdt_files()
    prepare("uavdt")
    shutil.rmtree("src")
    ai_tod_files()
    prepare("ai-tod")
    edit("suite.yaml", "  wide:", "  #")
    tables = {
        "main": "{datasets: [uavdt], columns: [ap50, ap@uavdt], intervals: true}",
        "tiny": "{datasets: [ai-tod], protocol: ai-tod, columns: [ap, ap_under_8, ap_over_32]}",
    }
    text = Path("suite.yaml").read_text().partition("  main:")[0]
    write("suite.yaml", text + "".join(f"  {name}: {table}\n" for name, table in tables.items()))
    shown = cli("run", "suite.yaml", "--set", "epochs=1", "--set", "ignored_regions=mask").out
    assert "resamples of the 2 capture groups" in shown
    assert "ai-tod protocol (cap 1500 for each class)" in shown
    evaluations = [json.loads(path.read_text()) for path in Path("results").glob("runs/*/*/eval*.json")]
    scores = {name: own for evaluation in evaluations for name, own in evaluation["scores"].items()}
    assert 0 <= scores["uavdt"]["ap"] <= 1
    assert 0 <= scores["ai-tod"]["ap_under_8"] <= 1


def test_the_dota_suite_trains_and_predicts_at_the_scenes_own_scale():
    suite = load_suite("dota")
    for recipe in (variant.recipe for variant in suite.variants.values()):
        assert recipe.size == (recipe.slice_size, recipe.slice_size)
        assert recipe.slice_size == suite.evaluation.slice_size
        assert recipe.validate_every == recipe.epochs  # since val is the scored split


def test_a_short_run_of_the_dota_suite_trains_on_crops_and_scores_whole_images(prepare, cli):
    dota_files(side=160)
    prepare("dota")
    with_small_network("dota")
    short = ["epochs=1", "image_size=96", "slice_size=96", "evaluation.slice_size=96", "crop_size=64"]
    shown = cli("run", "suite.yaml", "--seed", 0, *(part for change in short for part in ("--set", change)))
    assert 0 <= float(shown.row("net")[1]) <= 100
    assert "val split, dota protocol" in shown.out
    assert "best epoch was chosen" not in shown.out
    (path,) = Path("results").glob("runs/*/*/predictions-*.npz")
    with np.load(path) as found:
        assert found["image_ids"].tolist() == ["P0002"]
        assert found["xywh"][:, :2].max() > 96
