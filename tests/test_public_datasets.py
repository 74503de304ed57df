"""The four public datasets, on their real labels and on a few made-up files in their layouts.

Images that are not at hand are placeholders.
"""

import csv
import functools
import json
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from conftest import edit, jpeg, samples_of, write

from uavbench.config.schema import IGNORED_REGION, UNSCORED_OBJECT
from uavbench.data.cards import load_card

placeholder = functools.cache(lambda width, height: jpeg(128, width, height))
VISDRONE = {
    "train": "VisDrone2019-DET-train",
    "val": "VisDrone2019-DET-val",
    "test": "VisDrone2019-DET-test-dev",
}


def unpacked(shared, factory, name):
    folder = factory.mktemp(name)
    # The program is several times as fast as `tarfile` on so many small files.
    subprocess.run(["tar", "xf", shared / f"data/{name}-labels.tar.xz", "-C", folder], check=True)
    return folder


def fill(path, width, height):
    """Link a placeholder there, which is far quicker than writing tens of thousands of them."""
    if path.exists():
        return
    first = path.parents[1] / f".{width}x{height}"
    if not first.exists():
        write(first, placeholder(width, height))
    path.parent.mkdir(exist_ok=True)
    path.hardlink_to(first)


@pytest.fixture(scope="module")
def visdrone(shared, tmp_path_factory):
    root = unpacked(shared, tmp_path_factory, "visdrone")
    for row in csv.DictReader((root / "image_sizes_derived.csv").read_text().splitlines()):
        folder = VISDRONE[row["split"].removesuffix("-dev")]
        fill(root / folder / f"images/{row['stem']}.jpg", int(row["width"]), int(row["height"]))
    return root


@pytest.fixture(scope="module")
def dior(shared, tmp_path_factory):
    root = unpacked(shared, tmp_path_factory, "dior")
    for number in range(1, 23_464):
        fill(root / f"JPEGImages-{'trainval' if number <= 11_725 else 'test'}/{number:05}.jpg", 800, 800)
    return root


@pytest.fixture(scope="module")
def hit_uav(shared, tmp_path_factory):
    root = unpacked(shared, tmp_path_factory, "hit-uav")
    for label in root.glob("HIT-UAV/normal_xml/Annotations/*.xml"):
        fill(label.parents[1] / f"JPEGImages/{label.stem}.jpg", 640, 512)
    return root


@pytest.fixture
def prepare(cli, project):
    def call(name, *sources):
        return cli("data", "prepare", name, *(part for s in sources for part in ("--from", s)), "--json").json

    return call


def column(found, key):
    return [split[key] for split in found["splits"].values()]


def per_class(found):
    return np.array([list(counts.values()) for counts in column(found, "per_class")])


def voc_labels(width, height, *objects):
    """Each object is its class, its four corners and its `difficult` flag."""
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    template = f"<object><name>{{}}</name><bndbox>{box}</bndbox><difficult>{{}}</difficult></object>"
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>{size}{''.join(template.format(*item) for item in objects)}</annotation>"


def test_made_up_files_in_diors_layout(prepare):
    objects = [("airplane", 10, 10, 30, 40, 0), ("ship", 790, 0, 805, 20, 0), ("ship", 5, 5, 5, 9, 0)]
    for count, split in enumerate(("train", "val", "test"), 1):
        stem = f"{count:05}"
        write(f"src/ImageSets/Main/{split}.txt", f"{stem}\r\n")
        write(f"src/JPEGImages-{'test' if split == 'test' else 'trainval'}/{stem}.jpg", jpeg(count, 800, 800))
        write(f"src/Annotations/Horizontal Bounding Boxes/{stem}.xml", voc_labels(800, 800, *objects[:count]))
        write(f"src/Annotations/Oriented Bounding Boxes/{stem}.xml", "never read")
    found = prepare("dior", "src")
    assert per_class(found)[:, [0, 13]].tolist() == [[1, 0], [1, 1], [1, 2]]
    assert (column(found, "boxes"), column(found, "area")) == ([1, 2, 3], [600, 800, 800])
    assert (column(found, "clipped_boxes"), column(found, "empty_boxes")) == ([0, 1, 1], [0, 0, 1])
    assert found["partial"].startswith("train has 1 of 5,862 images")


def test_made_up_files_in_hit_uavs_layout(prepare):
    objects = [("Person", 10, 10, 20, 30, 0), ("Car", 50, 50, 90, 70, 1), ("DontCare", 0, 0, 5, 5, 0)]
    for count, split in enumerate(("train", "val", "test"), 1):
        stem = f"1_60_80_0_{count:05}"
        write(f"src/normal_xml/ImageSets/Main/{split}.txt", stem)
        write(f"src/normal_xml/JPEGImages/{stem}.jpg", jpeg(count, 640, 512))
        write(f"src/normal_xml/Annotations/{stem}.xml", voc_labels(640, 512, *objects[:count]))
        write(f"src/rotate_xml/Annotations/{stem}.xml", "never read")
    found = prepare("hit-uav", "src")
    assert per_class(found).tolist() == [[1, 0, 0, 0, 0], [1, 0, 0, 0, 0], [1, 0, 0, 0, 1]]
    assert column(found, "ignored_boxes") == [0, 1, 1]
    (frame,) = samples_of("hit-uav")
    assert (frame.group, frame.tags["time"], frame.tags["altitude"]) == ("1_60_80_0", "night", "60")


@pytest.mark.parametrize(
    ("counts", "partial"),
    [
        ("images: 1, per_class: [1, 0], ignored: 1, area: 200", None),
        ("images: 1, per_class: [1, 1]", "test has 1 boxes in place of 2"),
        ("images: 1, per_class: [0, 1]", "test has 1 boxes of car in place of 0"),
        ("images: 1, ignored: 0", "test has 1 ignored boxes in place of 0"),
        ("images: 1, area: 800", "test is resized, with boxes of 25% of their area"),
    ],
)
def test_a_made_up_copy_is_held_against_its_cards_counts(prepare, counts, partial):
    write("src/test/a.jpg", jpeg(0))
    write("src/test/a.xml", voc_labels(100, 80, ("car", 10, 10, 20, 30, 0), ("bus", 0, 0, 9, 9, 1)))
    write("card.yaml", f"format: voc\nclasses: [car, bus]\ncounts: {{test: {{{counts}}}}}")
    assert prepare("card.yaml", "src")["partial"] == partial


def test_a_yolo_copy_without_class_names_is_refused_until_they_are_given(prepare, cli):
    write("copy/images/val/a.jpg", jpeg(0))
    write("copy/labels/val/a.txt", "0 .5 .5 .2 .2\n0 .2 .2 .1 .1\n4 .7 .7 .1 .1")
    archive = shutil.make_archive("copy", "zip", "copy")
    refusal = cli("data", "prepare", "hit-uav", "--from", archive, status=2).err
    assert "Add a classes.txt" in refusal
    assert "own order is: Person, Car, Bicycle, OtherVehicle, DontCare" in refusal
    write("names/classes.txt", "bicycle\ncar\ndont_care\nother vehicle\nperson\n")
    assert per_class(prepare("hit-uav", archive, "names")).tolist() == [[1, 0, 2, 0, 0]]


def test_visdrone(visdrone, prepare):
    found = prepare("visdrone", visdrone)
    assert per_class(found).tolist() == [
        [79337, 27059, 10480, 144867, 24956, 12875, 4812, 3246, 5926, 29647],
        [8844, 5125, 1287, 14064, 1975, 750, 1045, 532, 251, 4886],
        [21006, 6376, 1302, 28074, 5771, 2659, 530, 599, 2940, 5845],
    ]
    assert (column(found, "boxes"), column(found, "empty_boxes")) == ([343_205, 38_759, 75_102], [3, 0, 0])
    assert found["partial"] is None
    val = samples_of("visdrone", "val")
    labels = np.concatenate([sample.labels for sample in val])
    assert ((labels == IGNORED_REGION).sum(), (labels == UNSCORED_OBJECT).sum()) == (1378, 32)
    assert {value for sample in val for value in sample.attributes["occlusion"]} == {0, 1, 2}
    assert {value for sample in val for value in sample.attributes["truncation"]} == {0, 1}


def test_dior(dior, prepare):
    found = prepare("dior", dior)
    assert column(found, "boxes") == [32_634, 35_439, 124_445]
    assert per_class(found)[:, [0, 6, 7, 13]].T.tolist() == [
        [1238, 650, 8212],
        [252, 260, 538],
        [537, 543, 1085],
        [13028, 14323, 35186],
    ]
    assert (sum(column(found, "empty_boxes")), sum(column(found, "clipped_boxes"))) == (6, 1)
    assert found["partial"] is None  # which compares every class with the card


def test_nwpu(shared, prepare, cli):
    found = prepare("nwpu-vhr10", shared / "data/nwpu-vhr10.zip")
    assert (column(found, "images"), column(found, "boxes")) == ([390, 130, 130], [2397, 722, 777])
    assert per_class(found).sum(axis=0).tolist() == [757, 302, 655, 390, 524, 159, 163, 224, 124, 598]
    assert found["partial"] is None
    pairs = cli("data", "check", "nwpu-vhr10", "--json").json["near_duplicates"]
    assert [pair["images"] for pair in pairs] == [["073", "286"], ["288", "297"]]


def test_hit_uav(hit_uav, prepare):
    found = prepare("hit-uav", hit_uav)
    assert per_class(found).tolist() == [
        [8473, 5247, 3618, 102, 110],
        [1152, 719, 554, 12, 7],
        [2602, 1338, 792, 34, 31],
    ]
    assert (sum(column(found, "ignored_boxes")), found["partial"]) == (108, None)
    (frame,) = (sample for sample in samples_of("hit-uav") if sample.id == "1_60_80_0_00655")
    assert frame.tags == {"time": "night", "altitude": "60", "angle": "80", "weather": "0"}
    assert frame.ignored.any()


def test_hit_uav_grouped(hit_uav, prepare):
    found = prepare("hit-uav-grouped", hit_uav)
    assert (sum(column(found, "images")), sum(column(found, "boxes")), found["partial"]) == (
        2898,
        24_791,
        None,
    )
    shares = per_class(found) / per_class(found).sum(axis=0)
    assert np.abs(shares.T - (0.7, 0.1, 0.2)).max() < 0.04


def test_no_capture_group_crosses_the_grouped_split():
    splits = load_card("hit-uav-grouped").splits.values()
    groups = [{name.rpartition("_")[0] for name in names} for names in splits]
    assert sum(map(len, groups)) == len(set().union(*groups)) == 105


def test_the_hit_uav_sample_is_partial_and_leaks_unless_grouped(shared, prepare, cli):
    found = prepare("hit-uav", shared / "data/hit-uav-sample.zip")
    assert (column(found, "images"), column(found, "boxes")) == ([600, 100, 200], [5495, 850, 1702])
    assert "train has 600 of 2,029 images" in found["partial"]
    test = cli("data", "check", "hit-uav", "--json").json["leaks"][1]
    assert (test["split"], test["into"]) == ("test", "train")
    assert test["same_group"] > 190
    assert test["near_duplicates"] > 15
    assert "of 2,008 images" in prepare("hit-uav-grouped", shared / "data/hit-uav-sample.zip")["partial"]
    assert [
        leak["same_group"] for leak in cli("data", "check", "hit-uav-grouped", "--json").json["leaks"]
    ] == [0] * 3


def test_visdrone_one_archive_at_a_time_and_recognised_by_its_counts(visdrone, prepare):
    nameless = shutil.make_archive("download (1)", "zip", visdrone / VISDRONE["test"])
    assert list(prepare("visdrone", nameless)["splits"]) == ["test"]
    found = prepare("visdrone", visdrone / VISDRONE["val"])
    assert (column(found, "boxes"), found["partial"]) == ([38_759, 75_102], "train has 0 of 6,471 images")


def as_yolo(dataset, numbers):
    """A re-packaged copy: six decimals, and without the ignored boxes."""
    for split in ("train", "val", "test"):
        for sample in samples_of(dataset, split):
            write(f"copy/images/{split}/{sample.id}.jpg", sample.path.read_bytes())
            near, far = (sample.xyxy[:, n : n + 2] / (sample.width, sample.height) for n in (0, 2))
            rows = np.column_stack([numbers[sample.labels], (near + far) / 2, far - near])[~sample.ignored]
            text = "".join("{:.0f} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows)
            write(f"copy/labels/{split}/{sample.id}.txt", text)


def test_a_yolo_copy_is_read_by_its_names_and_named_as_altered(hit_uav, prepare, cli):
    native = prepare("hit-uav", hit_uav)
    boxes = samples_of("hit-uav")[0].xyxy
    as_yolo("hit-uav", np.array([4, 1, 0, 3, 2]))
    assert "nothing says which class" in cli("data", "prepare", "hit-uav", "--from", "copy", status=2).err
    write(
        "copy/dataset.yaml",
        "path: /kaggle/x\ntrain: gone\nnames: [bicycle, car, dont_care, other vehicle, person]",
    )
    found = prepare("hit-uav", "copy")
    assert column(found, "per_class") == column(native, "per_class")
    assert found["partial"].startswith("train has 0 ignored boxes in place of 78")
    assert np.allclose(samples_of("hit-uav")[0].xyxy, boxes, atol=1e-3)
    assert (
        "by its counts this is HIT-UAV" in cli("data", "prepare", "visdrone", "--from", "copy", status=2).err
    )


def test_hit_uavs_json_labels_lack_the_difficult_flags(hit_uav, prepare):
    shutil.copytree(hit_uav / "HIT-UAV/normal_json", "json")
    shutil.copytree(hit_uav / "HIT-UAV/normal_xml/JPEGImages", "json/images")
    assert prepare("hit-uav", "json")["partial"].startswith("train has 17,628 boxes in place of 17,550")


def test_a_resized_copy_is_named(shared, prepare):
    prepare("nwpu-vhr10", shared / "data/nwpu-vhr10.zip")
    as_yolo("nwpu-vhr10", np.arange(10))
    write("copy/classes.txt", "\n".join(load_card("nwpu-vhr10").facts.classes))
    for image in Path("copy").rglob("*.jpg"):
        write(image, placeholder(640, 640))
    assert "test is resized" in prepare("nwpu-vhr10", "copy")["partial"]


def few_of_dior(dior):
    """As the four official zips."""
    Path("src").mkdir()
    names = {"train": ["00001", "04137", "05195"], "val": ["07007", "08325"], "test": ["14558", "15504"]}
    for split, stems in names.items():
        with zipfile.ZipFile("src/ImageSets.zip", "a") as zipped:
            zipped.writestr(f"Main/{split}.txt", "\r\n".join(stems))
        images = "JPEGImages-test" if split == "test" else "JPEGImages-trainval"
        for stem in stems:
            for top, name in [
                ("Annotations", f"Horizontal Bounding Boxes/{stem}.xml"),
                (images, f"{stem}.jpg"),
            ]:
                with zipfile.ZipFile(f"src/{top}.zip", "a") as zipped:
                    zipped.write(dior / top / name, f"{top}/{name}")
    return shutil.make_archive("zip of zips", "zip", ".", "src")


def few_of_visdrone(visdrone):
    for folder in VISDRONE.values():
        for label in sorted((visdrone / folder / "annotations").iterdir())[:4]:
            for part in (f"annotations/{label.name}", f"images/{label.stem}.jpg"):
                write(f"src/{folder}/{part}", (visdrone / folder / part).read_bytes())
    return "src"


def few_of_hit_uav(shared):
    with zipfile.ZipFile(shared / "data/hit-uav-sample.zip") as zipped:
        zipped.extractall("src")
    for split in ("train", "val", "test"):
        (listing,) = Path("src").rglob(f"{split}.txt")
        write(listing, "\n".join(listing.read_text().split()[::20]))
    return "src"


@pytest.mark.parametrize("name", ["visdrone", "dior", "nwpu-vhr10", "hit-uav"])
def test_a_short_run_trains_and_scores(shared, request, prepare, cli, name):
    sources = {
        "visdrone": lambda: few_of_visdrone(request.getfixturevalue("visdrone")),
        "dior": lambda: few_of_dior(request.getfixturevalue("dior")),
        "nwpu-vhr10": lambda: shared / "data/nwpu-vhr10.zip",
        "hit-uav": lambda: few_of_hit_uav(shared),
    }
    prepare(name, sources[name]())
    edit("suite.yaml", "datasets: [tiny.yaml]", f"datasets: [{name}]")
    edit("suite.yaml", "  wide:", "  #")
    shown = cli("run", "suite.yaml", "--set", "epochs=1", "--set", "ignored_regions=mask")
    assert 0 <= float(shown.row("narrow")[2]) <= 100
    assert ("partial or altered copy" in shown.out) == (name != "nwpu-vhr10")


def test_the_visdrone_toolkits_seven_figures(shared, visdrone, prepare, cli):
    prepare("visdrone", visdrone / VISDRONE["val"])
    with tarfile.open(shared / "reference/visdrone-val-predictions.tar.xz") as archive:
        archive.extractall("found", filter="data")
    expected = json.loads((shared / "reference/scores.json").read_text())["visdrone_val"]["visdrone"]
    found = cli("score", "visdrone", "found", "--split", "val", "--protocol", "visdrone", "--json").json[
        "visdrone"
    ]
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
