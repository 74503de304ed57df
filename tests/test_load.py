"""`uavbench.load` and `uavbench.score`."""

import json
import os
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from conftest import ROOT, edit, samples_of, write
from safetensors.torch import load_file, save_file

import uavbench
from uavbench.config.catalog import resolve_model
from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.data.images import write_image
from uavbench.models.factory import build_model

WIDE = "suite.yaml:wide"


@pytest.fixture
def frame(trained):
    """A frame that is not square, which is also in frame.png."""
    image = np.hstack([sample.read() for sample in samples_of("tiny.yaml")[:2]])
    write_image(image, Path("frame.png"))
    return image


@pytest.fixture
def weights(trained, cli):
    return cli("status", "suite.yaml", "--json").json[1]["weights"]


def assert_as_the_command(cli, found, *arguments):
    cli("predict", *arguments, "frame.png", "--no-draw", "--out", "out")
    rows = json.loads(Path("out/predictions.json").read_text())
    categories = {
        one["id"]: one["name"] for one in json.loads(Path("out/images.json").read_text())["categories"]
    }
    xywh = np.hstack([found.xyxy[:, :2], found.xyxy[:, 2:] - found.xyxy[:, :2]])
    assert len(found) == len(rows) > 0
    assert xywh == pytest.approx(np.array([row["bbox"] for row in rows]), abs=1e-3)
    assert found.scores == pytest.approx([row["score"] for row in rows], abs=1e-6)
    assert found.names == [categories[row["category_id"]] for row in rows]


@pytest.mark.parametrize("size", [96, "192x96"])
def test_a_frame_gives_the_boxes_of_the_command(frame, weights, cli, size):
    found = uavbench.load(WIDE, image_size=size).predict(frame, conf=0.02)
    assert_as_the_command(cli, found, WIDE, "--image-size", size, "--conf", 0.02)

    found = uavbench.load("net.py:build", args={"width": 16}, weights=weights, image_size=size).predict(
        frame, 0.02
    )
    options = ["--arg", "width=16", "--weights", weights, "--image-size", size, "--conf", 0.02]
    assert_as_the_command(cli, found, "net.py:build", *options)

    cli("export", WIDE, "--image-size", size, "--out", "wide.onnx")
    exported = uavbench.load(Path("wide.onnx"))
    assert (str(exported.image_size), exported.names) == (str(size), ["car", "bus", "boat"])
    assert_as_the_command(cli, exported.predict(frame, conf=0.02), "wide.onnx", "--conf", 0.02)


@pytest.mark.parametrize("backend", ["eager", "onnxruntime"])
def test_other_thresholds_and_tiles_need_no_second_setup(frame, cli, monkeypatch, backend):
    model = uavbench.load(WIDE, backend=backend)
    with monkeypatch.context() as patch:
        patch.setattr("uavbench.engine.predict.Predictor.__init__", None)
        patch.setattr("uavbench.detector.Detector.deploy", None)
        counts = [len(model.predict(frame, conf)) for conf in (0.01, np.float32(0.99), 0.01)]
        sliced = model.predict(frame, 0.05, iou=0.3, slice_size=96, slice_overlap=0.5)
        assert (len(model.predict(frame, 0.01, max_det=2)), counts[1]) == (2, 0)
    assert counts[0] == counts[2] > 2
    assert model.notes == [
        f"{WIDE} reached --max-det 2 in 1 of 5 frames, so weaker detections may be missing."
    ]
    options = ["--conf", 0.05, "--iou", 0.3, "--slice-size", 96, "--slice-overlap", 0.5, "--backend", backend]
    assert_as_the_command(cli, sliced, WIDE, *options)


def test_every_form_of_a_frame_gives_the_same_boxes(frame):
    model, frozen, exif = uavbench.load(WIDE), frame.copy(), PIL.Image.Exif()
    frozen.flags.writeable, exif[274] = False, 6  # the tag that turns a picture to the right
    PIL.Image.fromarray(np.rot90(frame)).save("turned.png", exif=exif)
    with PIL.Image.open("turned.png") as turned:
        forms = ["frame.png", Path("frame.png"), cv2.imread("frame.png")[..., ::-1], frozen, turned]
        forms += [np.asfortranarray(frame), PIL.Image.fromarray(frame).convert("RGBA")]
        boxes = [found.xyxy.tolist() for found in model.predict(forms, 0.02)]
    assert boxes == [model.predict(frame, 0.02).xyxy.tolist()] * len(forms)
    grey = frame[..., 1]
    greys = (np.dstack([grey] * 3), grey, grey[..., None], PIL.Image.fromarray(grey))
    first, *others = (found.xyxy.tolist() for found in model.predict(greys, 0.001))
    assert first
    assert others == [first] * 3
    assert (model.predict([]), len(model.predict(Path().glob("frame.*")))) == ([], 1)
    assert model.predict(frame, 0.999).xyxy.shape == (0, 4)


def test_an_ambiguous_frame_is_refused_with_the_remedy(frame):
    model = uavbench.load(WIDE)
    for source, remedy in [
        (frame / 255, "give uint8"),
        (frame.astype(np.uint16), "the path of its file"),
        (PIL.Image.fromarray(frame[..., 0].astype(np.uint16)), "the path of its file"),
        (frame.transpose(2, 0, 1), "frame.transpose(1, 2, 0)"),
        (np.dstack([frame, frame[..., 0]]), "frame[..., :3]"),
        (frame[None], "list(batch)"),
        (frame[:0], "expected (height, width, 3)"),
        (torch.from_numpy(frame), "not Tensor"),
        (None, "not NoneType"),
        (".", "is a folder"),
        ("clip.MP4", "is a video"),
        ("absent.jpg", "No such file"),
    ]:
        with pytest.raises(uavbench.InputError, match=re.escape(remedy)):
            model.predict(source)
    with pytest.raises(uavbench.InputError, match="conf"):
        model.predict(frame, conf=25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_size": "640x360"}, "multiple of 32"),
        ({"backend": "openvin"}, "did you mean 'openvino'"),
        ({"precision": "half"}, "precision"),
        ({"seed": 1}, "has no effect"),
        ({"args": {"whfdd": True}}, "whfdd"),
        ({}, "has no trained weights"),
    ],
)
def test_bad_keywords_are_input_errors(options, message):
    with pytest.raises(uavbench.InputError, match=message):
        uavbench.load("yolov13n", **options)


def test_models_with_equal_helper_names_work_side_by_side(frame, weights):
    save_file(load_file(weights), "plain.safetensors")
    code = (
        Path("net.py")
        .read_text()
        .replace("logits.flatten(1, 2)", "(logits + __import__('helper').BIAS).flatten(1, 2)")
    )
    models = []
    for folder, bias in {"eager": 99, "shy": -99}.items():
        write(f"{folder}/net.py", code)
        write(f"{folder}/helper.py", f"BIAS = {bias}")
        options = {"args": {"width": 16}, "weights": "plain.safetensors", "classes": ["a", "b", "c"]}
        models.append(uavbench.load(f"{folder}/net.py:build", **options))
    assert [len(model.predict(frame, max_det=5)) for model in models * 2] == [5, 0, 5, 0]
    assert "helper" not in sys.modules
    assert (models[1].names, models[1].image_size) == (["a", "b", "c"], Size(640, 640))
    assert "does not say its image size, so 640 is used" in models[1].notes[1]


def test_nothing_is_printed_and_no_setting_of_the_process_changes(frame, cli, capfd):
    def settings():
        generators = random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002
        flags = torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic, torch.is_grad_enabled()
        threads = torch.get_num_threads(), cv2.getNumThreads()
        return generators, flags, threads, dict(os.environ), list(sys.path), sys.dont_write_bytecode

    save_file(build_model(resolve_model("yolov13n", {}), 3).state_dict(), "plain.safetensors")
    cli("predict", WIDE, "tiny.yaml", "--no-draw", "--out", "out")
    capfd.readouterr()
    before = settings()
    uavbench.load(WIDE).predict(frame)
    uavbench.load("yolov13n", weights="plain.safetensors", classes="tiny.yaml", image_size=64).predict(
        "frame.png"
    )
    uavbench.score("tiny.yaml", "out/predictions.json")
    assert settings() == before
    assert capfd.readouterr() == ("", "")


WITHOUT_TORCH = """
import sys
import uavbench
from uavbench.cli.main import main

print(uavbench.score("tiny.yaml", "out/predictions.json").ap50)
for model in ("yolov13", "yolov13n", "absent.safetensors", "suite.yaml:wife"):
    try:
        main(["predict", model, "tiny.yaml"])
    except SystemExit as stopped:
        assert stopped.code == 2
assert "torch" not in sys.modules
"""


def test_scoring_and_refusing_a_model_need_no_torch(trained, cli):
    cli("predict", WIDE, "tiny.yaml", "--conf", 0.001, "--no-draw", "--out", "out")
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, text=True, check=True)
    assert (
        0
        < float(done.stdout)
        == cli("score", "tiny.yaml", "out/predictions.json", "--json").json["coco"]["ap50"]
    )


def test_the_examples_of_the_manual_run(frame, cli, capsys):
    write_image(frame[:, :96], Path("frame.jpg"))
    cli("predict", WIDE, "tiny.yaml", "--no-draw", "--out", "out")
    edit("suite.yaml", "  wide:", "  base:")
    edit("suite.yaml", "  main:", "  ablation:")
    edit("suite.yaml", ", fps]", "]")
    Path("suite.yaml").rename("mine.yaml")
    Path("out/predictions.json").rename("predictions.json")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec("\n".join(examples).replace('"visdrone"', '"tiny.yaml"'), names)
    assert (len(examples), len(names["found"]) > 0, names["result"].ap50 > 0) == (6, True, True)
    assert "mine.yaml: unknown variant 'bsae'; did you mean 'base'?" in capsys.readouterr().out


def test_a_list_of_frames_goes_through_the_network_as_one_stream(frame, monkeypatch):
    detector, streams = uavbench.load("suite.yaml:wide"), []
    alone = [detector.predict(one, conf=0.05) for one in (frame, frame[::-1])]
    stream = detector.predictor.stream
    monkeypatch.setattr(detector.predictor, "stream", lambda *a, **k: streams.append(1) or stream(*a, **k))
    together = detector.predict([frame, frame[::-1]] * 3, conf=0.05)
    assert len(streams) == 1
    for expected, found in zip(alone * 3, together, strict=True):
        np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.01)


def test_a_list_under_openvino_uses_every_core_and_finds_what_single_frames_do(trained, two_threads):
    detector = uavbench.load("suite.yaml:wide", backend="openvino")
    frames = [sample.read() for sample in samples_of("tiny.yaml", "test")]
    together = detector.predict(frames, conf=0.1)
    assert (detector.predictor.images_in_flight, detector.frames_ahead(Inference())) == (1, 3)
    assert sum(map(len, together))
    for frame, found in zip(frames, together, strict=True):
        assert found.xyxy == pytest.approx(detector.predict(frame, conf=0.1).xyxy, abs=0.01)
