"""An input of any width and height, from the recipe to the exported file."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import edit, samples_of
from pydantic import ValidationError

from uavbench.config.catalog import resolve_model
from uavbench.config.schema import Augmentation, Recipe
from uavbench.config.sizes import Size, suited_size
from uavbench.data import augment
from uavbench.data.images import to_input_size
from uavbench.data.training_set import TrainingSet
from uavbench.engine.count import count
from uavbench.models.factory import build_model


@pytest.mark.parametrize("written", ["640x384", "640X384", " 640 x 384", "640\N{MULTIPLICATION SIGN}384"])
def test_a_rectangle_is_written_width_first(written):
    recipe = Recipe(image_size=written)
    assert (recipe.size.width, recipe.size.height, recipe.changed()) == (640, 384, {"image_size": "640x384"})


def test_a_square_has_the_key_that_one_number_always_had():
    assert Recipe(image_size="320x320").changed() == Recipe(image_size=320).changed() == {"image_size": 320}
    assert Recipe(image_size="640x640").changed() == {}


@pytest.mark.parametrize(
    "written", ["640x360", "640x", "640x384x3", "32x640", "-640", [640, 384], True, 640.5]
)
def test_other_sizes_are_refused(written):
    with pytest.raises(ValidationError, match=r"multiple of 32|such as 640x384"):
        Recipe(image_size=written)


@pytest.mark.parametrize(
    ("shapes", "size"),
    [
        ([(1920, 1080)] * 9 + [(1000, 1000)], (640, 384)),
        ([(1920, 1080)] * 5 + [(2000, 1500)] * 5, (640, 480)),
        ([(1080, 1920)], (384, 640)),
        ([(1920, 1080), (1080, 1920)], (640, 640)),
        ([(5000, 10)], (640, 64)),
    ],
)
def test_auto_holds_nine_images_in_ten_as_large_as_a_square_would(shapes, size):
    assert suited_size(shapes) == size


@pytest.mark.parametrize("mode", ["letterbox", "stretch"])
@pytest.mark.parametrize("size", [Size(160, 64), Size(64, 160)])
def test_boxes_map_back_from_a_rectangle(size, mode):
    image = np.zeros((200, 300, 3), np.uint8)
    image[50:150, 150:225] = 255
    padded, placement = to_input_size(image, size, mode)
    rows, columns = np.nonzero(padded[..., 0] > 200)
    found = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], float)
    assert padded.shape == (size.height, size.width, 3)
    assert placement.to_original(found)[0] == pytest.approx([150, 50, 225, 150], abs=5)


@pytest.mark.parametrize("size", [Size(192, 96), Size(96, 192)])
@pytest.mark.parametrize("seed", range(5))
def test_a_mosaics_boxes_cover_its_objects_in_a_rectangle(size, seed):
    image, xyxy = np.zeros((size.height, size.width, 3), np.uint8), np.array([[30.0, 40, 70, 80]])
    image[40:80, 30:70] = 255
    rng, tile = np.random.default_rng(seed), augment.Example(image, xyxy, np.array([0]))
    found = augment.affine(augment.mosaic([tile] * 4, size, rng), size, Augmentation(scale=0.2), rng)
    assert found.image.shape == image.shape
    assert (found.xyxy <= np.tile(size, 2)).all()
    for x1, y1, x2, y2 in found.xyxy.round().astype(int):
        assert found.image[y1:y2, x1:x2].mean() > 200


def test_an_unaugmented_example_is_the_input_that_scoring_makes(project):
    still = Augmentation(mosaic=0, scale=0, translate=0, hue=0, saturation=0, brightness=0, flip_horizontal=0)
    samples = samples_of("tiny.yaml")
    example = TrainingSet(samples, Recipe(image_size="160x64", augment=still), 0)[0, 0]
    assert np.array_equal(example.image, to_input_size(samples[0].read(), Size(160, 64))[0])


@pytest.mark.parametrize("name", ["yolov13n", "rtdetr-r18"])
def test_convolutions_cost_the_rectangles_share_of_a_squares_gflops(name):
    model = build_model(resolve_model(name, {}), 10)
    wide, square = (
        count(model, size).gflops_by_operator["conv"] for size in (Size(320, 192), Size(320, 320))
    )
    assert wide / square == pytest.approx(0.6, abs=0.005)


def test_a_rectangle_is_trained_scored_profiled_exported_and_explained(project, cli):
    edit("tiny.yaml", "width: 96", "width: 160")
    edit("suite.yaml", "image_size: 96, epochs: 3,", "image_size: 160x96, epochs: 25, validate_every: 25,")
    edit("suite.yaml", "close_mosaic: 1", "mosaic: 0, scale: 0.1")
    edit("suite.yaml", ", fps]", "]")
    assert "160x96 px" in cli("run", "suite.yaml").out
    scored = cli("status", "suite.yaml", "--json").json[1]["ap"]
    assert scored > 0.1

    cli("export", "suite.yaml:wide", "--out", "wide.onnx")
    for model in ("suite.yaml:wide", "wide.onnx"):
        cli("predict", model, "tiny.yaml", "--conf", 0.001, "--no-draw", "--out", "seen")
        again = cli("score", "tiny.yaml", "seen/predictions.json", "--json").json["coco"]["ap"]
        assert again == pytest.approx(scored, abs=1e-3)
        assert cli("profile", model, "--counts-only", "--json").json[0]["image_size"] == "160x96"
    assert "takes 160x96 px only" in cli("profile", "wide.onnx", "--image-size", "96x160", status=2).err
    cli("explain", "suite.yaml:wide", "tiny.yaml", "--count", 1, "--conf", 0.01, "--out", "heat")
    assert list(Path("heat").glob("*-cam.png"))


def test_auto_is_recorded_and_shown_as_the_size_that_it_chose(project, cli):
    edit("tiny.yaml", "width: 96", "width: 960")
    shown = cli("run", "suite.yaml", "--set", "image_size=auto", "--set", "epochs=1").out
    assert ("640x64 px" in shown, "auto px" in shown, "missing" in shown) == (True, False, False)
    record = json.loads(next(project.glob("results/runs/*/*/record.json")).read_text())
    assert (record["image_size"], record["settings"]["recipe"]["image_size"]) == ("640x64", "auto")
