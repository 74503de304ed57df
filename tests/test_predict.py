"""`predict`, `explain` and sliced inference."""

import json
import shutil
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from conftest import edit, samples_of, write
from pycocotools.coco import COCO

from uavbench.config.catalog import resolve_model
from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.data.images import read_image, write_image
from uavbench.detector import Target
from uavbench.engine import slices
from uavbench.engine.devices import CPU
from uavbench.engine.explain import METHODS, Explainer
from uavbench.models.factory import build_model
from uavbench.tools.model_request import ModelRequest
from uavbench.tools.named import open_model
from uavbench.tools.video import Video, VideoWriter

WIDE = "suite.yaml:wide"


def found(path="out/predictions.json"):
    by_image = {}
    for row in json.loads(Path(path).read_text()):
        by_image.setdefault(row["image_id"], []).append(row)
    return by_image


def film(path, frames):
    writer = VideoWriter(Path(path), 12.5)
    for frame in frames:
        writer.write(frame)
    writer.close()


def covered(boxes, shape, scale=1):
    mask = np.zeros(shape, bool)
    for x1, y1, x2, y2 in (np.asarray(boxes) * scale).round().astype(int):
        mask[y1:y2, x1:x2] = True
    return mask


def test_predictions_on_a_dataset_score_as_the_run_did(trained, cli):
    cli("predict", WIDE, "tiny.yaml", "--conf", 0.001, "--no-draw", "--out", "out")
    scored = cli("score", "tiny.yaml", "out/predictions.json", "--json").json["coco"]["ap"]
    assert scored == pytest.approx(cli("status", "suite.yaml", "--json").json[1]["ap"], abs=1e-3)
    assert COCO("out/images.json").loadRes("out/predictions.json").getAnnIds()
    assert not Path("out/drawn").exists()


def test_two_models_are_judged_side_by_side(trained, cli):
    shown = cli(
        "predict", WIDE, "tiny.yaml", "--vs", "suite.yaml:narrow", "--conf", 0.1, "--out", "out", "--json"
    )
    objects = sum(len(sample.labels) for sample in samples_of("tiny.yaml", "test"))
    for model in shown.json["models"]:
        assert 0 < model["hits"] == objects - model["misses"]
        assert model["hits"] + model["false_alarms"] == sum(map(len, found(model["file"]).values()))
    assert [read_image(path).shape[1] for path in Path("out/drawn").iterdir()] == [2 * 96 + 4] * 4
    assert Path("out/worst.jpg").is_file()


def test_folders_are_walked_and_a_bad_file_costs_no_other(trained, cli):
    image = samples_of("tiny.yaml")[0].path
    for name in ("in/a.png", "in/a.PNG.png", f"in/{'n' * 240}.png", "in/deep/é =%d.png"):
        write(name, image.read_bytes())
    write_image(read_image(image), Path("in/a.bmp"))
    for name in ("in/broken.jpg", "in/broken.mp4", "in/.hidden.png", "in/notes.txt"):
        write(name, "no picture")
    for _ in range(2):  # the second time, its own output lies in the folder
        failed = cli("predict", WIDE, "in", "--conf", 0.05, "--out", "in/out", status=2)
    assert (failed.err.count("cannot be decoded"), len(list(Path("in/out/drawn").rglob("*.jpg")))) == (2, 5)
    boxes = [[row["bbox"] for row in rows] for rows in found("in/out/predictions.json").values()]
    assert boxes == [boxes[0]] * 5


def test_nan_output_keeps_the_frames_before_it(trained, cli, monkeypatch):
    looks = iter([False, True])
    monkeypatch.setattr("uavbench.engine.predict._has_nan", lambda raw: next(looks))
    assert "is NaN" in cli("predict", WIDE, "tiny.yaml", "--split", "train", "--out", "out", status=2).err
    assert len(COCO("out/images.json").imgs) == 16


def test_users_files_are_never_overwritten(trained, cli):
    write("in/a.png", samples_of("tiny.yaml")[0].path.read_bytes())
    assert "holds other files" in cli("predict", WIDE, "in", "--out", "in", status=2).err
    cli("predict", WIDE, "in", "--out", "out")
    assert "holds the input" in cli("predict", WIDE, "out/drawn", "--out", "out", status=2).err
    assert "no finished, current run" in cli("predict", WIDE, "in", "--seed", 1, status=2).err
    assert "has no trained weights" in cli("predict", "yolov13n", "in", status=2).err
    assert not Path("predictions").exists()


def test_video_keeps_its_frames_and_streams_in_constant_memory(trained, cli):
    frames, peaks = [cv2.resize(sample.read(), (320, 320)) for sample in samples_of("tiny.yaml", "test")], []
    for repeats in (2, 25, 100):
        film("clip.mp4", frames * repeats)
        tracemalloc.start()
        cli("predict", WIDE, "clip.mp4", "--conf", 0.1, "--out", "out", "--backend", "eager")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
    drawn = Video(Path("out/drawn/clip.mp4"))
    assert (drawn.fps, [frame.shape for frame, _ in drawn]) == (12.5, [(320, 320, 3)] * 400)
    listed = json.loads(Path("out/images.json").read_text())["images"]
    assert (listed[25]["id"], listed[25]["seconds"]) == ("clip/000025", 2)
    assert found().keys() <= {image["id"] for image in listed}


def test_a_video_that_is_cut_short_says_so(trained, cli):
    film("whole.avi", [sample.read() for sample in samples_of("tiny.yaml")])
    content = Path("whole.avi").read_bytes()
    write("clip.avi", content[: len(content) * 2 // 3])
    assert "of 24 frames were read" in cli("predict", WIDE, "clip.avi", "--out", "out", status=2).err
    assert Video(Path("out/drawn/clip.mp4")).frames > 0


@pytest.mark.parametrize("size", [(100, 100), (1000, 333), (65, 2000)])
def test_tiles_cover_the_frame_with_their_overlap(size):
    _, *tiles = slices.windows(*size, Inference(slice_size=64, slice_overlap=0.25))
    assert covered(tiles, size[::-1]).all()
    assert max(np.diff(sorted({left for left, *_ in tiles}))) <= 48


def test_slicing_finds_what_is_too_small_in_the_whole_frame(trained, cli):
    samples = samples_of("tiny.yaml")[:16]
    rows = [np.hstack([sample.read() for sample in samples[start : start + 4]]) for start in range(0, 16, 4)]
    write_image(np.vstack(rows), Path("large/a.png"))
    boxes = [
        {
            "id": 99 * n + k,
            "image_id": 1,
            "category_id": int(label),
            "bbox": [x1 + n % 4 * 96, y1 + n // 4 * 96, x2 - x1, y2 - y1],
        }
        for n, sample in enumerate(samples)
        for k, ((x1, y1, x2, y2), label) in enumerate(zip(sample.xyxy.tolist(), sample.labels, strict=True))
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(["car", "bus", "boat"])]
    images = [{"id": 1, "file_name": "a.png", "width": 384, "height": 384}]
    write("large/test.json", json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    shutil.copy(cli("status", "suite.yaml", "--json").json[1]["weights"], "w.safetensors")
    variant = "{model: 'net.py:build', args: {width: 16}, weights: w.safetensors}"
    write(
        "large.yaml",
        f"variants: {{v: {variant}}}\ntables: {{t: {{datasets: [large/test.json]}}}}",
    )
    whole, sliced = (cli("run", "large.yaml", *["--set", "evaluation.slice_size=96"] * n) for n in (0, 1))
    assert float(sliced.row("v")[1]) > 30 + float(whole.row("v")[1])
    assert "seen whole and in tiles of 96 px" in sliced.out


def test_every_tile_is_within_the_stopwatch(project, cli, monkeypatch):
    clock = iter(range(10**6))  # a second passes at each look, which is once for each stage of each pass
    monkeypatch.setattr("uavbench.engine.latency.time", type("", (), {"perf_counter": lambda: next(clock)}))
    options = ["--image-size", 64, "--backend", "eager", "--slice-size", 720, "--json"]
    assert cli("profile", "net.py:build", *options).json[0]["latency_ms"]["network"] == 3000


def test_explain_draws_each_image(trained, cli):
    cli("explain", WIDE, "tiny.yaml", "--count", 2, "--conf", 0.1, "--class", "car", "--out", "out")
    assert [read_image(path).shape[1] for path in Path("out").glob("*-cam.png")] == [2 * 800 + 4] * 2
    for options, message in {
        ("--layer", "bodi"): "did you mean 'body'",
        ("--class", "cars"): "did you mean 'car'",
        ("--method", "whfd"): "has no WHFD block",
    }.items():
        assert message in cli("explain", WIDE, "tiny.yaml", *options, status=2).err


def test_grad_cam_before_a_linear_head_is_the_class_map(trained):
    sample = samples_of("tiny.yaml")[0]
    with open_model(ModelRequest(WIDE, Path("results"))) as named:
        explainer = Explainer(named.loaded.model, Size.square(96), "letterbox", CPU)
        heat = explainer.explain(sample.read(), Inference(conf=0.01), ["grad-cam"], ["body"], [0]).heat[
            "grad-cam"
        ]
        logits = explainer.outputs(sample.read(), ["head"])[0]["head"][4] - explainer.model.head.bias[4]
    expected = cv2.resize(logits.relu().numpy(), (96, 96))
    assert heat == pytest.approx((expected - expected.min()) / np.ptp(expected), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("waveuav-yolo-n", {}),
        ("rtdetr-r18", {"width": 64}),
        ("ultralytics:yolo11n", {}),
        ("ultralytics:yolov10n", {}),
    ],
)
def test_every_family_has_heat_maps(name, args):
    torch.manual_seed(0)
    model, image = (
        build_model(resolve_model(name, args), 2),
        np.random.default_rng(0).integers(0, 255, (124, 128, 3), np.uint8),
    )
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    nothing = Target(torch.zeros(0, 4), torch.zeros(0, dtype=torch.long))
    model.train().loss(torch.rand(8, 3, 128, 128), [nothing] * 8)
    found = Explainer(model, Size.square(128), "letterbox", CPU).explain(
        image, Inference(conf=0, max_det=5), METHODS, model.feature_layers(), [0, 1]
    )
    assert [(heat.shape, 0 < heat.max() <= 1) for heat in found.heat.values()] == [((124, 128), True)] * 3


def test_whfd_has_three_rows_for_each_block(project, cli, home):
    write(
        "w.yaml",
        "variants: {v: {model: waveuav-yolo-n}}\ntables: {t: {datasets: [tiny.yaml]}}",
    )
    edit("tiny.yaml", "images: 12", "images: 2")
    cli("run", "w.yaml", "--set", "image_size=64", "--set", "epochs=1")
    cli(
        "explain",
        next(home.rglob("best.safetensors")),
        "tiny.yaml",
        "--count",
        1,
        "--method",
        "whfd",
        "--out",
        "out",
    )
    (picture,) = Path("out").glob("*.png")
    assert [side // 560 for side in read_image(picture).shape[:2]] == [3, 1 + 3]


def peaks_on_objects(request, samples, conf):
    """For each image with a detection and each method, whether the hottest pixel lies on an object."""
    peaks = []
    with open_model(request) as named:
        model, labels = named.loaded.model, range(len(named.classes))
        explainer = Explainer(model, named.loaded.image_size, "letterbox", CPU)
        for sample in samples:
            found = explainer.explain(
                sample.read(), Inference(conf=conf), METHODS, model.feature_layers(), labels
            )
            for heat in found.heat.values() if len(found.boxes[0]) else ():
                peaks.append(
                    covered(sample.xyxy, heat.shape, heat.shape[1] / sample.width).flat[heat.argmax()]
                )
    return peaks


def test_heat_sits_on_the_objects_with_the_official_weights(shared, cli):
    cli("data", "prepare", "nwpu-vhr10", "--from", shared / "data/nwpu-vhr10.zip")
    weights = shared / "reference/yolov13n-nwpu.safetensors"
    request = ModelRequest("yolov13n", Path(), weights=weights, image_size=Size.square(320))
    peaks = peaks_on_objects(request, samples_of("nwpu-vhr10", "test")[::10], 0.5)
    assert len(peaks) >= 16
    assert np.mean(peaks) >= 0.8


@pytest.mark.parametrize("size", [Size(96, 96), Size(192, 96)])  # the second has padding to take away
def test_heat_sits_on_the_objects_with_weights_of_our_own(trained, size):
    samples = samples_of("tiny.yaml")
    peaks = peaks_on_objects(ModelRequest(WIDE, Path("results"), image_size=size), samples, 0.1)
    assert np.mean([covered(sample.xyxy, (96, 96)).mean() for sample in samples]) < 0.3  # what chance gives
    assert len(peaks) >= 16
    assert np.mean(peaks) >= 0.8
