"""Large images: read by window, trained on in tiles, and placed on the map."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import torch
from conftest import ROOT, edit, samples_of, write
from rasterio.control import GroundControlPoint
from safetensors.torch import save_file
from test_augment import bright_extent

from uavbench.config.schema import Inference, Recipe
from uavbench.data import raster, windowed
from uavbench.data.dataset import Sample
from uavbench.data.fitting import fitted
from uavbench.data.images import Decoding, read_image, read_raster
from uavbench.data.tiles import sliced
from uavbench.data.training_set import TrainingSet, too_small_share
from uavbench.engine import slices
from uavbench.errors import InputError
from uavbench.metrics.detections import Detections
from uavbench.store.records import RunRecord
from uavbench.tools.geojson import NoPlace, georeference_of

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

TILED = {"tiled": True, "blockxsize": 64, "blockysize": 64}
STILL = {"mosaic": 0, "scale": 0, "hue": 0, "saturation": 0, "brightness": 0}


def save_tiff(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = values.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=values.dtype, **options) as file:
        file.write(values.transpose(2, 0, 1))
    return path


@pytest.fixture
def small_limits(monkeypatch):
    """A few hundred pixels then behave as a scene of many thousands does."""
    monkeypatch.setattr(windowed, "MOST_PIXELS_READ_WHOLE", 100 * 100)
    monkeypatch.setattr(windowed, "OVERVIEW_SIDE", 128)
    monkeypatch.setattr(raster, "_STRIP_PIXELS", 1000)


def ramp(dtype, bands=3):
    """Brighter towards the bottom, so that no window has the range of the whole."""
    noise = np.random.default_rng(0).integers(0, 40, (230, 310, bands))
    return ((noise + np.arange(230)[:, None, None] * 0.9) * (1 if dtype == "uint8" else 20)).astype(dtype)


def transparent_top():
    values = ramp("uint8", 4)
    values[:100, :, 3] = 0
    return values


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (ramp("uint8"), TILED),
        (ramp("uint16"), {"compress": "deflate"}),
        (ramp("uint16", 5), {**TILED, "interleave": "band", "nodata": 400}),
        (ramp("int16", 1), {}),
        (ramp("float32", 1), TILED),
        (transparent_top(), {"photometric": "RGB", "alpha": "YES"}),
    ],
)
def test_every_window_has_the_pixels_of_the_whole_image(tmp_path, small_limits, values, options):
    path = save_tiff(tmp_path / "a.tif", values, **options)
    whole, image = read_image(path), windowed.open_image(path, None)
    seen = slices.windows(310, 230, Inference(slice_size=64))
    overview, *tiles = slices.views(image, seen)
    assert len(tiles) == 30
    for tile, (left, top, right, bottom) in zip(tiles, seen[1:], strict=True):
        assert np.array_equal(tile, whole[top:bottom, left:right])
    assert overview.shape == (77, 104, 3)
    assert (
        np.abs(overview - cv2.resize(whole, (104, 77), interpolation=cv2.INTER_AREA).astype(int)).mean() < 4
    )


def test_preparing_by_window_chooses_the_same_range(tmp_path, small_limits):
    path = save_tiff(tmp_path / "images/val/a.tif", ramp("uint16"))
    write(tmp_path / "labels/val/a.txt", "0 .5 .5 .1 .1")
    write(tmp_path / "data.yaml", "val: images/val\nnames: [car]")
    (sample,) = samples_of(tmp_path / "data.yaml", "val")
    assert sample.decoding == Decoding(
        usual_ranges={"uint16": raster.range_of([raster.summarise(read_raster(path))])}
    )


def test_a_scene_past_the_limit_is_refused_from_its_header(tmp_path):
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 100_001, 16, 1, dtype="uint8", sparse_ok=True):
        pass
    with pytest.raises(InputError, match="a side of over 100,000 pixels"):
        windowed.open_image(tmp_path / "a.tif", None)


def scene_with_a_box(path, **options):
    values = np.full((300, 900, 3), 10, np.uint8)
    values[140:152, 500:520] = 255
    if path.suffix == ".tif":
        save_tiff(path, values.astype(np.uint16) * 40, **options)
    else:
        cv2.imwrite(str(path), values)
    return Sample(
        "a", path, 900, 300, np.array([[500.0, 140, 520, 152]]), np.zeros(1, int), np.zeros(1, bool)
    )


@pytest.mark.parametrize(
    ("name", "options", "copies"), [("a.png", {}, 1), ("a.jpg", {}, 1), ("a.tif", {}, 1), ("a.tif", TILED, 0)]
)
def test_training_sees_objects_at_their_own_resolution(tmp_path, home, name, options, copies):
    sample = scene_with_a_box(tmp_path / name, **options)
    recipe = Recipe(slice_size=128, image_size=128, crop_size=64, augment=STILL)
    examples = TrainingSet([sample], recipe, 0)
    assert [tile.window for tile in examples.samples] == slices.windows(900, 300, Inference(slice_size=128))[
        1:
    ]
    found = [examples[epoch, index] for epoch in range(4) for index in range(len(examples))]
    whole = [
        one for one in found if len(one.xyxy) and np.allclose(one.xyxy[0, 2:] - one.xyxy[0, :2], (20, 12))
    ]
    assert whole
    for example in whole:
        assert example.xyxy[0] == pytest.approx(bright_extent(example.image), abs=1)
    assert len(list(home.glob("decoded/*"))) == copies


def test_a_large_png_is_decoded_only_once(tmp_path, monkeypatch):
    sample, recipe = scene_with_a_box(tmp_path / "a.png"), Recipe(slice_size=128, image_size=128)
    first = TrainingSet([sample], recipe, 0)[0, 13]
    monkeypatch.delattr(Sample, "read")
    assert np.array_equal(TrainingSet([sample], recipe, 0)[0, 13].image, first.image)


def test_a_sliver_of_an_object_is_ignored_and_a_small_image_stays_whole():
    xyxy = np.array([[90.0, 10, 110, 30], [98, 40, 118, 60], [150, 0, 160, 10]])
    wide = Sample("wide", None, 180, 100, xyxy, np.arange(3), np.zeros(3, bool))
    small = Sample("small", None, 100, 60, xyxy[:0], np.arange(0), np.zeros(0, bool))
    left, right, whole = sliced([wide, small], 100)
    assert (left.xyxy.tolist(), left.ignored.tolist()) == (
        [[90, 10, 100, 30], [98, 40, 100, 60]],
        [False, True],
    )
    assert (right.xyxy[2].tolist(), right.ignored.any()) == ([70, 0, 80, 10], False)
    assert whole is small


def test_what_follows_the_data_follows_the_tiles():
    scene = Sample("a", None, 20_000, 9000, np.array([[5.0, 5, 15, 15]]), np.zeros(1, int), np.zeros(1, bool))
    recipe = fitted(Recipe(slice_size=1024, image_size="by-objects"), [scene])
    assert (recipe.size, too_small_share([scene], recipe)) == ((1024, 1024), 0)
    assert too_small_share([scene], Recipe(image_size=1024)) == 1


def test_a_run_on_tiles_counts_its_batches_in_tiles_and_warns_of_whole_scoring(cli, project):
    edit("suite.yaml", "image_size: 96, epochs: 3,", "image_size: 64, slice_size: 64, epochs: 2,")
    edit("suite.yaml", "warmup_epochs: 0", "warmup_epochs: 1")
    outcome = cli("run", "suite.yaml", "--variant", "narrow", "--in-process")
    assert "set evaluation.slice_size to 64" in outcome.err
    (path,) = project.glob("results/runs/*/*/record.json")
    record = RunRecord.read(path)
    assert (record.state, record.warmup_batches) == ("done", 12)  # 12 images of 4 tiles, in batches of 4


EARTH_RADIUS = 6_378_137
MERCATOR = {"crs": "EPSG:3857", "transform": rasterio.Affine(0.5, 0, 1_500_000, 0, -0.5, 6_900_000)}


def on_map(x, y):
    return 1_500_000 + x / 2, 6_900_000 - y / 2


def mercator_degrees(x, y):
    """Longitude and latitude of a pixel, by the projection's own formula and not by PROJ."""
    east, north = np.divide(on_map(x, y), EARTH_RADIUS)
    return np.degrees([east, np.arctan(np.sinh(north))])


@pytest.fixture
def outline_model(project):
    write("outline.py", (ROOT / "benchmarks/outline.py").read_text())
    save_file({"threshold": torch.full((1,), 0.8)}, "outline.safetensors")
    return ["outline.py:build", "--weights", "outline.safetensors", "--classes", 1, "--image-size", 128]


def test_a_box_in_a_scene_comes_out_at_its_place_on_the_map(cli, outline_model, small_limits):
    scene_with_a_box(Path("in/scene.tif"), **MERCATOR, **TILED)
    scene_with_a_box(Path("in/nowhere.tif"), transform=MERCATOR["transform"])
    scene_with_a_box(Path("in/photo.png"))
    outcome = cli("predict", *outline_model, "in", "--slice-size", 128, "--out", "out", "--backend", "eager")
    assert [row["bbox"] for row in json.loads(Path("out/predictions.json").read_text())] == [
        [500, 140, 20, 12]
    ] * 3
    collection = json.loads(Path("out/predictions.geojson").read_text())
    (feature,) = collection["features"]
    assert (collection.keys(), feature["properties"]["image_id"]) == ({"type", "features"}, "scene")
    counterclockwise = [(500, 140), (500, 152), (520, 152), (520, 140), (500, 140)]
    expected = np.array([[mercator_degrees(*corner) for corner in counterclockwise]])
    assert np.array(feature["geometry"]["coordinates"]) == pytest.approx(expected, abs=2e-8)
    assert "does not name the coordinate system of its map coordinates (nowhere)" in outcome.out
    assert read_image(Path("out/drawn/scene.jpg")).shape == (38, 113, 3)


def test_a_box_found_in_the_overview_is_in_the_scenes_pixels(cli, outline_model, small_limits):
    values = np.zeros((256, 512, 3), np.uint8)
    values[64:128, 320:480] = 255
    save_tiff(Path("a.tif"), values)
    assert (
        "use --slice-size"
        in cli("predict", *outline_model, "a.tif", "--out", "out", "--backend", "eager").out
    )
    assert json.loads(Path("out/predictions.json").read_text())[0]["bbox"] == [320, 64, 160, 64]
    assert not Path("out/predictions.geojson").exists()


def test_a_scene_that_is_cut_short_costs_no_other_file(cli, outline_model, small_limits):
    scene_with_a_box(Path("in/whole.tif"))
    write("in/cut.tif", save_tiff(Path("a.tif"), ramp("uint8"), **TILED).read_bytes()[:100_000])
    options = ["--slice-size", 128, "--out", "out", "--backend", "eager"]
    assert "cut.tif: cannot be decoded" in cli("predict", *outline_model, "in", *options, status=2).err
    assert [row["image_id"] for row in json.loads(Path("out/predictions.json").read_text())] == ["whole"]


def geometry_on(path):
    found = Detections(np.zeros(1, int), np.array([[10.0, 20, 30, 10]]), np.zeros(1, int), np.ones(1))
    return georeference_of(path).features("a", found, ["car"], [0])[0]["geometry"]


def test_control_points_and_world_files_give_the_same_place_as_tags(tmp_path):
    values = np.zeros((64, 64, 3), np.uint8)
    expected = np.array(geometry_on(save_tiff(tmp_path / "tags.tif", values, **MERCATOR))["coordinates"])
    points = [GroundControlPoint(y, x, *on_map(x, y)) for x, y in [(0, 0), (64, 0), (0, 64), (64, 64)]]
    save_tiff(tmp_path / "points.tif", values, gcps=points, crs="EPSG:3857")
    cv2.imwrite(str(tmp_path / "world.png"), values)
    write(tmp_path / "world.pgw", "0.5\r\n0\r\n0\r\n-0.5\r\n1500000.25\r\n6899999.75\r\n")
    write(tmp_path / "world.prj", rasterio.CRS.from_epsg(3857).to_wkt(version="WKT1_ESRI"))
    for name in ("points.tif", "world.png"):
        assert np.array(geometry_on(tmp_path / name)["coordinates"]) == pytest.approx(expected, abs=2e-8)


def test_rings_run_counterclockwise_and_are_cut_at_the_180th_meridian(tmp_path):
    south_up = rasterio.Affine(1, 0, np.pi * EARTH_RADIUS - 25, 0, 1, 0)
    path = save_tiff(tmp_path / "a.tif", np.zeros((64, 64, 1), np.uint8), crs="EPSG:3857", transform=south_up)
    geometry = geometry_on(path)
    assert (geometry["type"], len(geometry["coordinates"])) == ("MultiPolygon", 2)
    for (ring,) in geometry["coordinates"]:
        in_metres = (np.array(ring) - ring[0]) * np.radians(EARTH_RADIUS)
        assert cv2.contourArea(in_metres.astype(np.float32), oriented=True) == pytest.approx(150, rel=0.01)


def test_a_map_of_another_planet_has_no_place(tmp_path):
    mars = {"crs": "+proj=eqc +R=3396190", "transform": MERCATOR["transform"]}
    with pytest.raises(NoPlace, match="cannot be converted"):
        geometry_on(save_tiff(tmp_path / "a.tif", np.zeros((64, 64, 1), np.uint8), **mars))
