"""TIFFs as GDAL writes them, and the stretch of 16-bit images."""

import json
import shutil
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from conftest import edit, samples_of, write
from PIL import Image, ImageOps
from rasterio.enums import ColorInterp

from uavbench.data.cards import load_card
from uavbench.data.dataset import MANIFEST, SplitLabels
from uavbench.data.images import Decoding, read_image
from uavbench.data.importing.prepare import current_dataset
from uavbench.errors import InputError

pytestmark = pytest.mark.usefixtures("project")

SCENE = np.tile(np.arange(48, dtype=np.uint8)[:, None] + 1, (32, 1, 3))
SCENE[4:12, 4:12, 0] = SCENE[4:12, 16:24, 1] = SCENE[4:12, 28:36, 2] = 255
SCENE[-1, 0] = 0
DEEP = 800 + 4 * SCENE.astype(np.uint16)


def tiff(values, path="a.tif", *, after=None, **options):
    values = np.atleast_3d(values)
    height, width, count = values.shape
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 500, 0, -2, 900)}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=values.dtype, **place, **options
    ) as file:
        file.write(values.transpose(2, 0, 1))
        if after:
            after(file)
    return Path(path)


def with_band(values, value):
    return np.dstack([values, np.full(values.shape[:2], value, values.dtype)])


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (DEEP, {"interleave": "band", "photometric": "rgb"}),
        (DEEP.astype(np.float32) / 4000, {"interleave": "band"}),
        (DEEP.astype(np.int16), {}),
        (with_band(DEEP, 9000), {}),
        (DEEP, {"nbits": 11}),
        (with_band(SCENE, 127), {"photometric": "minisblack"}),
        (with_band(SCENE, 127), {"bigtiff": "yes", "endianness": "big"}),
        (with_band(SCENE, 0), {}),
        (SCENE, {"compress": "zstd", "tiled": True}),
        (SCENE, {"compress": "lerc"}),
        (SCENE, {"nodata": 255}),
    ],
)
def test_geotiffs_keep_their_colours_and_print_nothing(values, options, capfd):
    assert (read_image(tiff(values, **options)) == SCENE).all()
    assert capfd.readouterr() == ("", "")


def test_colour_tags_palettes_and_few_bits():
    def as_bgr(file):
        file.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red]

    assert (read_image(tiff(DEEP[..., ::-1], after=as_bgr)) == SCENE).all()
    row = np.array([[0, 1, 3]], np.uint8)
    colours = {0: (9, 8, 7), 1: (0, 200, 0), 3: (1, 2, 3)}
    palette = tiff(row, photometric="palette", after=lambda file: file.write_colormap(1, colours))
    assert read_image(palette)[0].tolist() == [[9, 8, 7], [0, 200, 0], [1, 2, 3]]
    assert read_image(tiff(row, nbits=2))[0, :, 0].tolist() == [0, 85, 255]
    assert read_image(tiff(row, photometric="miniswhite"))[0, :, 0].tolist() == [255, 254, 252]
    assert read_image(tiff(row + np.uint16(700), photometric="miniswhite"))[0, :, 0].tolist() == [255, 170, 0]


@pytest.mark.parametrize("way", ["value", "nan", "mask", "alpha"])
def test_no_data_is_black_and_does_not_set_the_range(way):
    values, expected, mask = DEEP.astype(np.float32), SCENE.copy(), np.full((32, 48), 255, np.uint8)
    values[16:24], expected[16:24], mask[16:24] = np.nan if way == "nan" else 2000, 0, 0
    options = {"value": {"nodata": 2000}, "mask": {"after": lambda file: file.write_mask(mask)}}.get(way, {})
    if way == "alpha":
        values, options = np.dstack([values, mask]).astype(np.uint16), {"photometric": "rgb", "alpha": "yes"}
    assert (read_image(tiff(values, **options)) == expected).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("big", [False, True])
def test_every_orientation(orientation, big, recwarn):
    image = Image.fromarray(SCENE)
    image.getexif()[0x0112] = orientation
    image.save("a.tif", tiffinfo={0x0112: orientation}, big_tiff=big)
    assert np.array_equal(read_image(Path("a.tif")), ImageOps.exif_transpose(image))
    assert not recwarn


def frame(target=7600, side=10, ground=7000, fire=None):
    rows, columns = np.mgrid[:128, :160]
    values = ground + 200 * np.sin(columns / 20) * np.cos(rows / 15)
    values[50 : 50 + side, 70 : 70 + side] = target
    if fire:
        values[:10, :10] = fire
    return values.astype(np.uint16)


def dataset(images, keys=""):
    for name, values in images.items():
        path = Path(f"set/images/{name}")
        if path.suffix == ".tif":
            tiff(values, path)
        else:
            write(path, cv2.imencode(".png", values)[1].tobytes())
        write(Path(f"set/labels/{name}").with_suffix(".txt"), "0 0.5 0.5 0.1 0.1")
    write("card.yaml", f"format: yolo\npath: set\nclasses: [hot]\n{keys}")
    write("set/classes.txt", "hot")
    return current_dataset(load_card("card.yaml"))


def greys(split):
    return {sample.id: sample.read()[..., 0].astype(int) for sample in samples_of("card.yaml", split)}


@pytest.mark.parametrize(("target", "side"), [(9000, 1), (9000, 2), (30_000, 1), (65535, 20)])
def test_a_hot_target_stays_apart_from_the_ground(target, side):
    cv2.imwrite("a.png", frame(target, side))
    image = read_image(Path("a.png"))
    assert image[50, 70, 0] == 255
    assert 40 < image[80:].max() < 192


def test_frames_share_a_range_that_is_said_and_fits_loose_frames(cli):
    frames = {"train/tiny.png": frame(9000, 2), "train/glare.png": frame(65535, 20), "train/a.png": frame()}
    prepared = dataset(
        frames | {"val/fire.png": frame(fire=40_000), "val/noon.png": frame(20_600, ground=20_000)}
    )
    train, val = greys("train"), greys("val")
    assert train["a"][50, 70] == val["fire"][50, 70] > val["fire"][80:].max() + 30
    assert train["a"][50, 70] < train["tiny"][50, 70] < train["glare"][50, 70]
    assert val["noon"][50, 70] > val["noon"][80:].max() + 100
    loose = read_image(Path("set/images/val/fire.png"), prepared.manifest.decoding)
    assert (loose[..., 0] == val["fire"]).all()
    notes = cli("data", "check", "card.yaml", "--json").json["notes"]
    assert notes[0].startswith("3 of the train images: 16-bit values from 6800 to 97")
    assert notes[2].endswith("by its own range (noon).")


def test_a_card_fixes_the_range_and_chooses_the_bands_even_without_the_source():
    before = dataset({"train/a.tif": with_band(DEEP, 1200)})
    assert "4 bands, of which only 1, 2, 3 are read" in before.manifest.notes[-1]
    shutil.rmtree("set")
    edit("card.yaml", "[hot]", "[hot]\nbands: [4, 2, 1]\npixel_range: [800, 1310]")
    after = current_dataset(load_card("card.yaml"))
    assert after.samples("train")[0].read()[5, 5].tolist() == [200, 12, 255]
    assert (after.card.digest, after.folder) == (before.card.digest, before.folder)
    assert after.digest("train") != before.digest("train")
    assert after.manifest.notes == [
        "1 of the train images: 16-bit values from 800 to 1310, stretched over 0 to 255."
    ]
    with pytest.raises(InputError, match="has no band 5; it has 4"):
        read_image(after.samples("train")[0].path, Decoding(bands=[5]))


@pytest.mark.parametrize("source_is_gone", [False, True])
def test_an_old_copy_is_renewed_and_only_its_deep_splits_change(source_is_gone):
    new = dataset({"train/a.tif": DEEP, "val/a.png": SCENE, "test/a.png": SCENE})
    old = json.loads((new.folder / MANIFEST).read_text()) | {"notes": [], "caveats": []}
    for key in ("decoding", "decoding_notes", "made_with", "downloads"):
        del old[key]
    old["label_files"]["train"] = "old.json"
    write(new.folder / "old.json", SplitLabels(images=new.labels("train").images).text())
    write(new.folder / MANIFEST, json.dumps(old))
    if source_is_gone:
        shutil.rmtree("set")
    renewed = current_dataset(new.card)
    assert renewed.manifest.label_files == new.manifest.label_files
    assert renewed.manifest.notes == new.manifest.notes != []
    assert renewed.manifest.caveats == [
        "1 of the test images are exact copies of val images, on which checkpoints are chosen."
    ]
    assert "decoding" not in (new.folder / new.manifest.label_files["val"]).read_text()


def test_a_large_scene_is_never_copied_as_floats():
    values = np.tile(frame(), (40, 32))
    path = tiff(values)
    tracemalloc.start()
    read_image(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3.2 * values.nbytes  # the values, the grey image and the RGB image make 3


def test_an_image_that_does_not_fit_in_memory_is_named(monkeypatch):
    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr("uavbench.data.images.stretch", refuse)
    with pytest.raises(InputError, match=r"a\.tif: is too large for this machine's memory"):
        read_image(tiff(DEEP))


def test_an_exported_jpeg_has_the_chosen_bands(cli):
    dataset({"train/a.png": SCENE}, "bands: [1]")
    Path("set/images/train/a.png").unlink()
    Image.fromarray(SCENE).save("set/images/train/a.jpg")
    cli("data", "export", "card.yaml", "--out", "out")
    red = read_image(Path("set/images/train/a.jpg"))[..., :1]
    assert (read_image(Path("out/images/train/a.png")) == red).all()
