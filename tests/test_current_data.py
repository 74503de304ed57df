"""A prepared copy follows its source, and is missed only where the data is absent."""

import shutil
from pathlib import Path

import pytest
from conftest import edit, jpeg, write
from test_own_data import coco, yolo
from test_prepare import XML

from uavbench.data.cards import load_card
from uavbench.data.importing.download import download_path
from uavbench.data.importing.prepare import current_dataset
from uavbench.errors import InputError

pytestmark = pytest.mark.usefixtures("project")


def current(name):
    return current_dataset(load_card(name))


def make(kind, splits=("train", "val")):
    if kind == "coco":
        return coco("{}/labels.json", splits=splits)
    if kind == "yolo":
        yolo(splits=splits)
        write(
            "data.yaml", "path: set\ntrain: images/train\nval: images/val\ntest: images/test\nnames: [a, b]"
        )
        return "data.yaml"
    for split in splits:
        write(f"set/images/{split}/a.jpg", jpeg(len(split)))
        write(f"set/xml/{split}/a.xml", XML)
    write("card.yaml", "format: voc\nclasses: [car, bus]\npath: set")
    return "card.yaml"


@pytest.mark.parametrize("kind", ["yolo", "coco", "voc"])
def test_a_source_that_is_here_is_prepared_and_a_later_split_is_noticed(kind):
    name = make(kind)
    Path("set/test").mkdir()
    assert list(current(name).manifest.splits) == ["train", "val"]
    if kind == "coco":
        make(kind, ["test"])
    else:
        add_test_split(kind)
    assert list(current(name).manifest.splits) == ["train", "val", "test"]


def add_test_split(kind):
    for part in ("images", "labels" if kind == "yolo" else "xml"):
        shutil.copytree(f"set/{part}/val", f"set/{part}/test")


@pytest.mark.parametrize("kind", ["yolo", "coco", "voc"])
def test_labels_without_any_image_are_absent_but_with_some_are_broken(kind, capsys, home):
    name = make(kind)
    Path("set/images").rename("away")
    assert current(name) is None
    assert not capsys.readouterr().err
    assert not list(home.rglob("*"))
    shutil.copytree("away/val", "set/images/val")
    with pytest.raises(InputError):
        current(name)


def test_a_data_yaml_that_points_elsewhere_loses_its_copy():
    name = make("yolo")
    before = current(name).digest("val")
    edit(name, "path: set", "path: other")
    assert current(name) is None
    shutil.copytree("set", "other")
    write("other/images/val/a.jpg", jpeg(200))
    assert current(name).digest("val") != before


def test_a_card_with_other_downloads_loses_its_copy():
    def fetched():
        target = download_path(load_card("card.yaml").facts.downloads[0])
        return Path(shutil.make_archive(target.with_suffix(""), "zip", "set"))

    make("voc")
    edit("card.yaml", "path: set", "downloads: [{file: a.zip, urls: ['http://localhost/v1']}]")
    assert current("card.yaml") is None
    archive = fetched()
    before = current("card.yaml").digest("val")
    archive.unlink()
    assert current("card.yaml").digest("val") == before
    edit("card.yaml", "v1", "v2")
    assert current("card.yaml") is None
    write("set/images/val/a.jpg", jpeg(200))
    fetched()
    assert current("card.yaml").digest("val") != before
