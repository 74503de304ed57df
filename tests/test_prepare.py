import errno
import io
import itertools
import json
import shutil
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import edit, jpeg, write

from uavbench.data.cards import load_card
from uavbench.data.dataset import open_dataset

ROWS = "(10,20),(30,40),1\n( 5, 6),(50,60),2 \n"
BOXES = [[10, 20, 30, 40], [5, 6, 50, 60]]
XML = """<annotation><size><width>100</width><height>80</height></size>
<object><name>car</name><difficult>0</difficult>
<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>30</xmax><ymax>40</ymax></bndbox></object>
<object><name>bus</name><difficult>1</difficult>
<bndbox><xmin>5</xmin><ymin>6</ymin><xmax>50</xmax><ymax>60</ymax></bndbox></object></annotation>
"""


@pytest.fixture
def nwpu(project):
    for number, split in enumerate(["train", "val", "test"], 1):
        write(project / f"src/positive image set/00{number}.jpg", jpeg(number * 50))
        write(project / f"src/negative image set/00{number}.jpg", b"never read")
        write(project / f"src/ground truth/00{number}.txt", ROWS)
        write(project / f"{split}.txt", f"00{number}\n")
    lists = "{train: train.txt, val: val.txt, test: test.txt}"
    write(project / "card.yaml", f"format: nwpu\nclasses: [car, bus]\nsplit_lists: {lists}\n")
    return project / "src"


@pytest.fixture
def voc(project):
    for number, split in enumerate(["train", "val", "test"]):
        write(project / f"src/JPEGImages/{split}-1.jpg", jpeg(number * 50))
        write(project / f"src/Annotations/{split}-1.xml", XML)
        write(project / f"src/ImageSets/Main/{split}.txt", f"{split}-1\r\n")
    write(project / "card.yaml", "format: voc\nclasses: [car, bus]\n")
    return project / "src"


@pytest.fixture
def prepare(cli):
    return lambda source, status=0: cli(
        "data", "prepare", "card.yaml", "--from", source, "--json", status=status
    )


def first_sample():
    return open_dataset(load_card("card.yaml")).samples("train")[0]


@pytest.mark.parametrize(
    "text",
    [
        ROWS.replace("\n", "\r\n"),
        ROWS.replace("\n", "\r"),
        "\ufeff" + ROWS,
        f"\n{ROWS}\n \n",
        ROWS.strip(),
        "(10.0, 20.0), (30, 40), 1,\n(5,6),(50,60),\t2",
    ],
)
def test_nwpu_rows_as_people_save_them(nwpu, prepare, text):
    write(nwpu / "ground truth/001.txt", text)
    prepare(nwpu)
    assert (first_sample().xyxy.tolist(), first_sample().labels.tolist()) == (BOXES, [0, 1])


@pytest.mark.parametrize(
    "content",
    [
        XML,
        "\ufeff" + XML,
        '\n<?xml version="1.0"?>' + XML,
        XML.encode("utf-16"),
        XML.replace(">10<", "> 10.0 <"),
        XML.replace(">car<", "> Car\n<"),
        XML.replace("<difficult>0</difficult>", ""),
        XML.replace(">100<", ">0<"),
    ],
)
def test_voc_files_as_people_save_them(voc, prepare, content):
    write(voc / "Annotations/train-1.xml", content)
    assert json.loads(prepare(voc).out)["splits"]["train"]["per_class"] == {"car": 1, "bus": 0}
    assert (first_sample().xyxy.tolist(), first_sample().ignored.tolist()) == (BOXES, [False, True])


@pytest.mark.parametrize("packing", ["zip", "gztar", None])
def test_renamed_nested_and_cluttered_copies_give_the_same_data(nwpu, prepare, project, packing):
    prepare(nwpu)
    clean = open_dataset(load_card("card.yaml")).digest("train")
    inner = project / "mine/Daten ü/inner"
    shutil.copytree(nwpu / "ground truth", inner / "Ground_Truth")
    shutil.copytree(nwpu / "positive image set", inner / "positive_image_set/positive_image_set")
    image = inner / "positive_image_set/positive_image_set/001.jpg"
    image.rename(image.with_suffix(".JPG"))
    write(inner / "Ground_Truth/._001.txt", b"\0\5")
    write(project / "mine/__MACOSX/ground truth/001.txt", b"\0\5")
    before = sorted((project / "mine").rglob("*"))
    prepare(shutil.make_archive("packed", packing, project / "mine") if packing else project / "mine")
    assert open_dataset(load_card("card.yaml")).digest("train") == clean
    assert sorted((project / "mine").rglob("*")) == before


def test_all_faults_are_listed_at_once_and_the_prepared_copy_stays(nwpu, prepare):
    prepare(nwpu)
    write(nwpu / "ground truth/001.txt", "(1,2),(3,4),1\n(1,2),(3,nan),1\n(1,2),(3,4),3\n")
    write(nwpu / "positive image set/002.jpg", jpeg(0)[:300])
    (nwpu / "ground truth/003.txt").unlink()
    message = prepare(shutil.make_archive("broken", "zip", nwpu), status=2).err
    assert "broken.zip/ground truth/001.txt:2: expected '(x1,y1),(x2,y2),class'" in message
    assert "001.txt:3: unknown class 3" in message
    assert "002.jpg: cannot be decoded" in message
    assert "no label file for '003'" in message
    assert first_sample().xyxy.tolist() == BOXES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (">car<", ">cars<", "object 1: unknown class 'cars'; did you mean 'car'?"),
        (">10<", ">10,5<", "object 1: <bndbox/xmin> should be a number, not '10,5'"),
        (">10<", ">NaN<", "should be a number"),
        ("<ymax>60</ymax>", "", "object 2: has no <bndbox/ymax>"),
        (">30<", ">3<", "the far corner comes before the near one"),
        (">100<", ">80<", "is 100 x 80, but its labels were drawn on 80 x 80"),
        ("</annotation>", "", "not valid XML"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>', "not valid XML"),
    ],
)
def test_broken_voc_labels(voc, prepare, old, new, message):
    edit(voc / "Annotations/val-1.xml", old, new)
    assert message in prepare(voc, status=2).err
    assert open_dataset(load_card("card.yaml")) is None


def test_overhanging_and_empty_boxes_are_kept_and_counted(nwpu, prepare):
    write(nwpu / "ground truth/001.txt", "(-1,20),(102,40),1\n(5,6),(5,60),2\n")
    train = json.loads(prepare(nwpu).out)["splits"]["train"]
    assert (train["boxes"], train["clipped_boxes"], train["empty_boxes"]) == (2, 1, 1)
    assert first_sample().xyxy[0].tolist() == [0, 20, 100, 40]


def test_an_image_in_two_splits_is_refused(voc, prepare):
    write(voc / "ImageSets/Main/test.txt", "test-1\ntrain-1\n")
    assert "'train-1' is listed in more than one split" in prepare(voc, status=2).err


@pytest.mark.parametrize("name", ["../outside.txt", "/outside.txt", "a\\..\\..\\outside.txt"])
def test_an_archive_cannot_write_outside_its_folder(nwpu, prepare, tmp_path, name):
    with tarfile.open("bad.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    assert "points outside the archive" in prepare("bad.tar", status=2).err
    assert not list(tmp_path.rglob("outside.txt"))


def test_an_archive_cannot_unpack_without_bound(nwpu, prepare):
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("zeros", bytes(70 * 2**20))
    assert "unpacks past the limit" in prepare("bomb.zip", status=2).err


def test_sources_that_are_not_the_dataset(nwpu, prepare, project, cli):
    write(project / "page.zip", "<html>Quota exceeded</html>")
    assert "not a whole zip or tar archive" in prepare("page.zip", status=2).err
    assert "no such file or folder" in prepare("absent.zip", status=2).err
    assert "holds no 'positive image set' folder" in prepare(nwpu / "ground truth", status=2).err
    assert "uavbench data prepare hit-uav --from" in cli("data", "prepare", "hit-uav", status=2).err


def test_cards_that_read_the_same_keep_their_own_data_and_runs(voc, prepare, project, cli):
    prepare(voc)
    write(project / "night/card.yaml", (project / "card.yaml").read_text())
    assert open_dataset(load_card("night/card.yaml")) is None
    edit(voc / "Annotations/train-1.xml", ">10<", ">11<")
    cli("data", "prepare", "night/card.yaml", "--from", voc)
    assert first_sample().xyxy.tolist() == BOXES
    edit("suite.yaml", "[tiny.yaml]", "[card.yaml, night/card.yaml]")
    runs = cli("status", "suite.yaml", "--json").json
    assert {run["dataset"] for run in runs} == {"project-card", "night-card"}
    assert len({run["key"] for run in runs}) == 4


def test_a_long_list_of_faults_is_kept_whole(nwpu, prepare, home):
    write(nwpu / "ground truth/001.txt", "broken\n" * 80)
    assert "and 30 more; all are listed in" in prepare(nwpu, status=2).err
    (log,) = home.rglob("faults.txt")
    assert len(log.read_text().splitlines()) == 80


def test_a_stop_at_any_write_leaves_the_earlier_copy(nwpu, prepare, monkeypatch):
    prepare(nwpu)
    write(nwpu / "ground truth/001.txt", "(1,2),(30,40),2")
    write(nwpu / "positive image set/001.jpg", jpeg(7))
    rename = Path.replace
    for allowed in itertools.count():
        left = iter(range(allowed))

        def replace(path, target, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return rename(path, target)

        monkeypatch.setattr(Path, "replace", replace)
        try:
            prepare(nwpu, status=2)
        except AssertionError:
            break
        open_dataset(load_card("card.yaml")).verify("train")
        assert first_sample().xyxy.tolist() == BOXES
    assert allowed >= 4
    assert first_sample().labels.tolist() == [1]


def test_free_space_is_checked_before_copying(nwpu, prepare, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
    assert "copying the images needs" in prepare(nwpu, status=2).err
    assert "unpacking a.zip needs" in prepare(shutil.make_archive("a", "zip", nwpu), status=2).err


def test_a_lost_image_is_mended_by_preparing_again(voc, prepare, project, cli):
    write(project / "card.yaml", "format: voc\nclasses: [car, bus]\npath: src\n")
    cli("data", "prepare", "card.yaml")
    first_sample().path.unlink()
    cli("data", "prepare", "card.yaml")
    assert first_sample().read().shape == (80, 100, 3)


def test_voc_in_a_folder_for_each_split(project, prepare):
    for number, folder in enumerate(["train", "valid"]):
        write(project / f"src/{folder}/1.jpg", jpeg(number))
        write(project / f"src/{folder}/1.xml", XML)
    write(project / "card.yaml", "format: voc\nclasses: [car, bus]\n")
    write(project / "src/train/empty.jpg", jpeg(9))
    found = prepare("src").json
    assert [split["images"] for split in found["splits"].values()] == [2, 1]
    assert found["notes"] == ["1 of the train images: no label file, so taken to hold no objects (empty)."]
    write(project / "src/more/2.xml", XML)
    assert "more: nothing says which split" in prepare("src", status=2).err


def test_accents_as_macos_stores_them(voc, prepare):
    write(voc / "ImageSets/Main/train.txt", "caf\u00e9.jpg")
    for folder, suffix in [("JPEGImages", "jpg"), ("Annotations", "xml")]:
        (voc / f"{folder}/train-1.{suffix}").rename(voc / f"{folder}/cafe\u0301.{suffix}")
    prepare(voc)
    assert first_sample().id == "caf\u00e9"
