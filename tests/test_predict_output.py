"""What `predict`, `explain` and `export` write, keep, leave out and say."""

import json
import resource
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from conftest import edit, jpeg, samples_of, squares, write
from safetensors.torch import load_file, save_file

from uavbench.data.images import write_image
from uavbench.tools.canvas import drawable_names
from uavbench.tools.footage import MARKER
from uavbench.tools.video import VideoWriter

WIDE = "suite.yaml:wide"

# A perfect detector of a grid of 20 by 20 objects that fills its input.
GRID_MODEL = """
import torch
from uavbench.detector import Detector

class Grid(Detector):
    max_detections = {queries}

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, images):
        near = 32.0 * torch.cartesian_prod(torch.arange(20), torch.arange(20)) + 8
        zeros = 0 * torch.conv2d(images[:, :1, :1, :1], self.weight.view(1, 1, 1, 1))[:, 0]
        return zeros + torch.cat([near, near + 16], dim=1)[: self.max_detections]

    def candidates(self, raw):
        return raw, torch.full((*raw.shape[:2], 1), 0.9)

    def loss(self, images, targets):
        return dict()

def build(*, num_classes):
    return Grid()
"""


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("[!.]*")
        if path.is_file()
    }


def film(path, count):
    writer = VideoWriter(Path(path), 10)
    for seed in range(count):
        writer.write(np.random.default_rng(seed).integers(0, 255, (96, 96, 3), np.uint8))
    writer.close()


@pytest.fixture
def crowd(project):
    """Makes a dataset with 400 objects in an image, and returns the arguments that name its detector."""

    def make(name="car", queries=None):
        write("grid.py", GRID_MODEL.format(queries=queries))
        save_file({"weight": torch.ones(1)}, "grid.safetensors")
        write("d/images/test/a.jpg", jpeg(9, 640, 640))
        rows = [f"0 {(x + 0.5) / 20} {(y + 0.5) / 20} 0.025 0.025\n" for x in range(20) for y in range(20)]
        write("d/labels/test/a.txt", "".join(rows))
        write("d/data.yaml", f"test: images/test\nnames: [{name}]")
        return ["grid.py:build", "--weights", "grid.safetensors", "--classes", 1, "--image-size", 640]

    return make


def test_by_default_a_crowd_is_not_cut_off(crowd, cli):
    model = crowd()
    (labelled,) = cli("predict", *model, "d/data.yaml", "--json").json["models"]
    assert (labelled["hits"], labelled["frames_at_limit"], labelled["recall_ceiling"]) == (400, 0, None)
    assert cli("predict", *model, "d/images", "--json").json["models"][0]["per_class"] == {"0": 400}


def test_the_cap_of_a_sliced_scene_grows_with_its_tiles(crowd, cli):
    write("scene.jpg", jpeg(9, 1280, 1280))
    options = [*crowd(), "scene.jpg", "--slice-size", 640, "--slice-overlap", 0, "--no-draw", "--json"]
    assert cli("predict", *options).json["models"][0]["per_class"] == {"0": 4 * 400 + 400}
    assert "reached --max-det 500 in 1 of 1 frames" in cli("predict", *options, "--max-det", 500).err


@pytest.mark.parametrize(
    ("queries", "options", "limit"),
    [(None, ["--max-det", 100], "--max-det 100"), (100, [], "its 100 queries")],
)
def test_a_limit_that_is_reached_is_given_with_its_ceiling(crowd, cli, queries, options, limit):
    shown = " ".join(cli("predict", *crowd(queries=queries), "d/data.yaml", *options).out.split())
    assert f"reached {limit} in 1 of 1 frames" in shown
    assert "cannot pass 25.0%" in shown


def test_names_that_the_font_lacks_are_drawn_as_numbers(crowd, cli):
    assert drawable_names(["car?", "车辆", "машина é", "a 船"]) == ["car?", "class 1", "машина é", "class 3"]
    pictures = []
    for name, warnings in {"车辆": 1, "class 0": 0}.items():
        model = crowd(name, queries=1)
        shown = cli("predict", *model, "d/data.yaml", "--out", "out")
        assert shown.err.count("in pictures class 0 is 车辆") == warnings
        assert json.loads(Path("out/images.json").read_text())["categories"][0]["name"] == name
        pictures.append(Path("out/drawn/a.jpg").read_bytes())
    assert pictures[0] == pictures[1]


def test_earlier_output_goes_but_the_users_work_stays(trained, cli):
    cli("explain", WIDE, "tiny.yaml", "--count", 1, "--out", "out")
    explained = files_in("out")
    cli("predict", WIDE, "tiny.yaml", "--vs", "suite.yaml:narrow", "--out", "out")
    edited = min(name for name in files_in("out") if name.startswith("drawn/"))
    for name in (edited, "predictions.json", "notes.txt", "drawn/mine.jpg"):
        write(f"out/{name}", "mine")
    shown = cli("predict", WIDE, "tiny.yaml", "--no-draw", "--worst", 0, "--out", "out")
    users = dict.fromkeys([f"kept/{edited}", "kept/predictions.json", "notes.txt", "drawn/mine.jpg"], b"mine")
    left = files_in("out")
    assert left.items() >= (users | explained).items()
    assert left.keys() - users.keys() - explained.keys() == {"predictions.json", "images.json"}
    assert "to out/kept" in shown.err


def test_explain_replaces_its_earlier_pictures(trained, cli):
    for count in (3, 1):
        cli("explain", WIDE, "tiny.yaml", "--count", count, "--method", "grad-cam", "--out", "out")
    earlier = files_in("out")
    assert len(earlier) == 1
    cli("explain", WIDE, "tiny.yaml", "--layer", "bodi", "--out", "out", status=2)
    assert files_in("out") == earlier


def test_a_command_that_has_nothing_keeps_the_earlier_output(trained, cli):
    cli("predict", WIDE, "tiny.yaml", "--out", "out")
    earlier = files_in("out")
    write("broken.jpg", "no picture")
    for options in (["--out", "out"], []):
        cli("predict", WIDE, "broken.jpg", *options, status=2)
    assert files_in("out") == earlier
    assert not Path("predictions").exists()


def test_output_without_a_list_of_its_files_is_set_aside(trained, cli):
    write(f"out/{MARKER}", "uavbench may replace the files in this folder.\n")
    for name in ("drawn/old.jpg", "predictions-vs.json", "notes.txt"):
        write(f"out/{name}", "old")
    cli("predict", WIDE, "tiny.yaml", "--no-draw", "--worst", 0, "--out", "out")
    old = {name for name, content in files_in("out").items() if content == b"old"}
    assert old == {"kept/drawn/old.jpg", "kept/predictions-vs.json", "notes.txt"}
    assert not Path("out/drawn").exists()


def test_export_replaces_no_file_but_an_export(project, cli):
    write("theirs.onnx", "a model from elsewhere")
    options = ["export", "net.py:build", "--image-size", 64, "--out"]
    assert "not a file that `uavbench export` wrote" in cli(*options, "theirs.onnx", status=2).err
    assert Path("theirs.onnx").read_text() == "a model from elsewhere"
    cli(*options, "ours.onnx")
    first = Path("ours.onnx").read_bytes()
    cli(*options, "ours.onnx", "--arg", "width=8")
    assert len(Path("ours.onnx").read_bytes()) < len(first)


def test_what_is_left_out_of_a_folder_is_named(trained, cli):
    for name in ("a.jpg", ".b.jpg", "._a.jpg", "old/c.jpg", f"old/{MARKER}", *(f"{n}.DNG" for n in range(7))):
        write(f"in/{name}", jpeg(9))
    film("in/clip.mp4", 2)
    expected = {
        "Left out hidden files and folders: .b.jpg",
        "Left out .dng files: 0.DNG, 1.DNG, 2.DNG, 3.DNG, 4.DNG and 2 more",
        "Left out folders that uavbench wrote: old",
    }
    for command, more in {"predict": set(), "explain": {"Left out videos: clip.mp4"}}.items():
        lines = cli(command, WIDE, "in").err.splitlines()
        assert {line for line in lines if line.startswith("Left out")} == expected | more


def test_a_video_that_does_not_fit_on_the_disk_is_an_error(trained, cli):
    film("clip.mp4", 60)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("clip.mp4").stat().st_size // 2, limits[1]))
    try:
        failed = cli("predict", WIDE, "clip.mp4", "--conf", 0.99, "--out", "out", status=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "out/drawn/clip.mp4: could not be written whole" in failed.err
    assert files_in("out").keys() == {"predictions.json", "images.json"}


def test_each_model_has_the_class_ids_of_its_own_dataset(trained, cli, monkeypatch):
    monkeypatch.setattr("uavbench.tools.coco_output.class_ids", lambda classes: [7, 8, 9])  # the guess
    write_image(samples_of("tiny.yaml")[0].read(), Path("a.png"))
    weights = cli("status", "suite.yaml", "--json").json[1]["weights"]
    cli("predict", WIDE, "a.png", "--vs", "suite.yaml:narrow", "--out", "out")
    assert not Path("out/images-vs.json").exists()
    save_file(load_file(weights), "plain.safetensors")
    write("other.py", Path("net.py").read_text().replace("width: int = 32", "width: int = 16"))
    second = ["--vs", "other.py:build", "--vs-weights", "plain.safetensors", "--classes", 3]
    cli("predict", WIDE, "a.png", *second, "--out", "out")
    listed = [json.loads(Path("out", name).read_text()) for name in ("images.json", "images-vs.json")]
    assert [[(c["id"], c["name"]) for c in one["categories"]] for one in listed] == [
        [(0, "car"), (1, "bus"), (2, "boat")],
        [(7, "0"), (8, "1"), (9, "2")],
    ]
    assert listed[0]["images"] == listed[1]["images"]


def test_what_weights_do_not_say_is_not_assumed_silently(trained, cli):
    shutil.copy(cli("status", "suite.yaml", "--json").json[1]["weights"], "named.safetensors")
    save_file(load_file("named.safetensors"), "plain.safetensors")
    command = ["predict", "net.py:build", "tiny.yaml", "--arg", "width=16", "--no-draw", "--weights"]
    said = cli(*command, "plain.safetensors").err
    assert "taken in the dataset's order: car, bus, boat" in said
    assert "does not say its image size, so 640 is used" in said
    assert "not " not in cli(*command, "named.safetensors").err
    write("turned.yaml", Path("tiny.yaml").read_text().replace("car, bus", "bus, car"))
    refused = cli(*command, "named.safetensors", "--classes", "turned.yaml", status=2)
    assert "learnt these classes in another order" in refused.err


def test_score_reads_the_predictions_on_a_folder(trained, cli):
    for sample in samples_of("tiny.yaml", "test"):
        write_image(sample.read(), Path(f"in/{sample.id}.png"))
    scores = []
    for source in ("tiny.yaml", "in"):
        cli("predict", WIDE, source, "--conf", 0.001, "--no-draw", "--out", "out")
        scores.append(cli("score", "tiny.yaml", "out/predictions.json", "--json").json["coco"]["ap"])
    assert 0 < scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_deep_images_are_read_as_the_models_dataset_was(crowd, cli):
    model = crowd(queries=1)
    Path("d/images/test/a.jpg").unlink()
    frame = np.full((640, 640), 1200, np.uint16)
    frame[:, 320:] = 1400
    cv2.imwrite("d/images/test/a.png", frame)
    write("card.yaml", "format: yolo\npath: d\nclasses: [car]\npixel_range: [1000, 2000]")
    write(
        "s.yaml",
        "variants: {v: {model: 'grid.py:build', weights: grid.safetensors}}\n"
        "tables: {t: {datasets: [card.yaml], columns: [ap]}}",
    )
    cli("run", "s.yaml")

    def drawn_shades(*arguments):
        shown = cli("predict", *arguments, "--out", "out", "--json")
        halves = np.hsplit(cv2.imread("out/drawn/a.jpg", cv2.IMREAD_GRAYSCALE), 2)
        return [np.median(half) for half in halves], shown.err  # whatever is drawn on them

    shades, said = drawn_shades("s.yaml:v", "d/images")
    assert shades == [51, 102]
    assert "values from 1000 to 2000 are stretched" in said
    assert drawn_shades("s.yaml:v", "card.yaml")[0] == shades
    assert "by its own range" in drawn_shades(*model, "d/images")[1]


def test_trained_weights_keep_the_pixel_range_of_their_data(project, cli):
    squares("deep")
    for path in Path("deep/images").rglob("*.png"):
        cv2.imwrite(str(path), cv2.imread(str(path)).astype(np.uint16) * 4 + 1000)
    write("card.yaml", "format: yolo\npath: deep\nclasses: [red, green]\npixel_range: [1000, 2020]")
    edit("suite.yaml", "tiny.yaml", "card.yaml")
    cli("run", "suite.yaml")
    weights = cli("status", "suite.yaml", "--json").json[0]["weights"]
    model = ["net.py:build", "--arg", "width=8", "--weights", weights]
    assert "values from 1000 to 2020 are stretched" in cli("predict", *model, "deep/images/test").out
