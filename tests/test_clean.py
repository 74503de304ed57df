"""`clean` removes only what can be made again."""

import shutil
from pathlib import Path

import pytest
from conftest import samples_of, squares, write
from filelock import FileLock

from uavbench.data.cards import load_card
from uavbench.data.dataset import open_dataset
from uavbench.data.importing.download import download_path
from uavbench.data.importing.prepare import ensure_prepared, prepare
from uavbench.store.locks import using
from uavbench.tools.clean import bytes_in, holdings


@pytest.fixture
def prepared(tmp_path, monkeypatch, cli):
    """A dataset and a new split of it."""
    monkeypatch.chdir(tmp_path)
    squares("set")
    cli("data", "split", "set/data.yaml", "--out", "new.yaml")
    return [load_card("set/data.yaml"), load_card("new.yaml")]


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_prepared_data_goes_and_comes_back_the_same(cli, prepared, home):
    kept = ["weights/k/a/best.safetensors", "backbones/b", "downloads/d/a.zip", "datasets/mine/a.jpg"]
    for name in [*kept, "libraries/graphs/g.graph", "decoded/d.rgb"]:
        write(home / name, "x")
    digests = [ensure_prepared(card).digest("train") for card in prepared]
    before, source = files_in(home), files_in("set")
    assert cli("clean", "--dry-run").out.count("would be removed") == 4
    assert files_in(home) == before
    cli("clean")
    assert set(files_in(home)) == {home / name for name in kept}
    assert files_in("set") == source
    assert [ensure_prepared(card).digest("train") for card in reversed(prepared)] == digests[::-1]


@pytest.mark.parametrize("lost", ["set", "set/images", "set/images/val/val1.png", "set/data.yaml"])
def test_data_whose_source_is_gone_even_in_part_stays(cli, prepared, lost):
    shutil.move(lost, "elsewhere")
    cli("clean")
    for card in prepared:
        open_dataset(card).verify("val")


def test_a_split_stays_once_its_base_has_lost_images(cli, prepared):
    Path("set/images/val/val1.png").unlink()
    Path("set/labels/val/val1.txt").unlink()
    assert len(samples_of("set/data.yaml", "val")) == 2
    cli("clean")
    assert [bool(open_dataset(card)) for card in prepared] == [False, True]


def test_data_in_use_stays(cli, prepared):
    with using("cpu"):
        assert "at work" in cli("clean").out
    assert all(map(open_dataset, prepared))
    with FileLock(prepared[0].folder / ".lock"):
        assert "in use" in cli("clean").out
    assert open_dataset(prepared[0])


def test_downloaded_data_goes_only_while_its_archive_is_here(cli, prepared, monkeypatch):
    monkeypatch.delenv("UAVBENCH_OFFLINE")
    write(
        "card.yaml",
        "format: yolo\nclasses: [red, green]\ndownloads: [{file: a.zip, urls: ['http://127.0.0.1/a']}]",
    )
    card = load_card("card.yaml")
    archive = download_path(card.facts.downloads[0])
    shutil.make_archive(archive.with_suffix(""), "zip", "set")
    prepare(card)
    archive.rename("a.zip")
    cli("clean")
    assert open_dataset(card)
    Path("a.zip").rename(archive)
    cli("clean")
    assert archive.is_file()
    assert not open_dataset(card)


def test_a_shared_image_is_counted_once_and_is_freed_only_with_its_last_link(prepared):
    first, second = holdings()
    images = sum(path.stat().st_size for path in Path("set/images").rglob("*.png"))
    assert bytes_in([first]) + bytes_in([second]) - bytes_in([first, second]) == images
    assert bytes_in([first]) - bytes_in([first], only_theirs=True) == images
