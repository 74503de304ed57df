"""Large images: read by window, and trained on in tiles."""

import cv2
import numpy as np
import pytest
import rasterio
from conftest import edit, samples_of, write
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
from uavbench.store.records import RunRecord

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
