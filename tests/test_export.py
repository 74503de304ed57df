import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, edit, samples_of, write

import uavbench
from uavbench.config.catalog import named_models, resolve_model
from uavbench.config.sizes import Size
from uavbench.data.images import write_image
from uavbench.detector import Target
from uavbench.engine.devices import CPU
from uavbench.engine.graph_nms import GraphNms, add_nms
from uavbench.engine.predict import example_batch
from uavbench.engine.runtimes import library
from uavbench.engine.weights import TrainedAs, save_weights
from uavbench.models.factory import build_model
from uavbench.util.decoding import select

SUITE = """\
variants:
  torch: {model: "net.py:build", args: {width: 16}, weights: best.safetensors}
  fp32: {model: wide-fp32.onnx}
  fp16: {model: wide-fp16.onnx}
  int8: {model: wide-int8.onnx}
tables:
  main: {datasets: [tiny.yaml], columns: [ap50, gflops, fps, fps@auto, fps@fp16, fps@int8]}
"""
NONE = "\N{EN DASH}"


def widest_weights(home):
    return max(home.glob("weights/*/*/best.safetensors"), key=lambda path: path.stat().st_size)


def test_an_exported_file_is_scored_and_timed_as_a_variant(trained, cli, home):
    shutil.copy(widest_weights(home), ".")
    cli("export", "suite.yaml:wide")
    cli("export", "suite.yaml:wide", "--precision", "fp16")
    cli("export", "suite.yaml:wide", "--precision", "int8", "--calibration", "tiny.yaml")
    sizes = [Path(f"wide-{precision}.onnx").stat().st_size for precision in ("fp32", "fp16", "int8")]
    assert sizes == sorted(sizes, reverse=True)
    assert str(trained).encode() not in Path("wide-fp32.onnx").read_bytes()

    write("files.yaml", SUITE)
    table = cli("run", "files.yaml", "--device", "cpu")
    rows = {name: table.row(name)[1:] for name in ("torch", "fp32", "fp16", "int8")}
    assert float(rows["torch"][0]) > 30
    assert rows["fp32"][:2] == rows["torch"][:2]
    assert [float(rows[name][0]) for name in ("fp16", "int8")] == pytest.approx(
        [float(rows["torch"][0])] * 2, abs=5
    )
    timed = [[cell != NONE for cell in row[2:]] for row in rows.values()]
    assert timed == [[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    assert "missing" not in table.out
    assert "int8: the exported file wide-int8.onnx, in int8 and scored under openvino" in table.out

    (found,) = cli("profile", "wide-int8.onnx", "--json").json
    assert [found[key] for key in ("precision", "classes", "image_size", "trained")] == ["int8", 3, 96, True]
    assert "takes 96 px only" in cli("profile", "wide-int8.onnx", "--image-size", 64, status=2).err
    counts_only = cli("profile", "wide-int8.onnx", "--image-size", 64, "--counts-only", status=2)
    assert "takes 96 px only" in counts_only.err
    assert "not under eager" in cli("profile", "wide-int8.onnx", "--backend", "eager", status=2).err
    shutil.copy("wide-fp16.onnx", "wide-int8.onnx")
    assert cli("report", "files.yaml").row("int8")[1] == "stale"
    edit("files.yaml", "wide-fp32.onnx", "wide-fp32.onnx, image_size: 64")
    assert "no effect on an exported file" in cli("report", "files.yaml", status=2).err


def test_a_file_with_nms_and_any_batch_size_works_with_and_without_uavbench(trained, cli):
    frame = np.hstack([sample.read() for sample in samples_of("tiny.yaml")[:2]])[:, :171]
    write_image(frame, Path("frame.png"))
    cli(
        "export",
        "suite.yaml:wide",
        "--image-size",
        "160x128",
        "--nms",
        "--conf",
        0.05,
        "--any-batch",
        "--out",
        "m.onnx",
    )
    wanted = uavbench.load("suite.yaml:wide", image_size="160x128").predict(frame, 0.05)
    assert len(wanted) > 1

    script = ROOT / "docs/examples/run_onnx.py"
    assert "uavbench" not in " ".join(line for line in script.read_text().splitlines() if "import " in line)
    printed = subprocess.check_output([sys.executable, script, "m.onnx", "frame.png"])
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [row["name"] for row in rows] == wanted.names
    assert np.array([row["xyxy"] for row in rows]) == pytest.approx(wanted.xyxy, abs=0.01)
    assert [row["score"] for row in rows] == pytest.approx(wanted.scores, abs=1e-4)

    for backend in ("openvino", "onnxruntime"):
        loaded = uavbench.load("m.onnx", backend=backend)
        found = loaded.predict(frame, 0.05)
        assert (found.names, found.xyxy) == (wanted.names, pytest.approx(wanted.xyxy, abs=0.01))
    for thresholds in ({"conf": 0.01}, {"iou": 0.5}):
        with pytest.raises(uavbench.InputError, match=r"has NMS inside, with conf 0\.05 and iou 0\.6"):
            loaded.predict(frame, **thresholds)

    session = library("onnxruntime").InferenceSession("m.onnx", providers=["CPUExecutionProvider"])
    image = example_batch(Size(160, 128), CPU).contiguous().numpy()
    batch = np.concatenate([image, 0 * image, image[..., ::-1], 1 - image, image])
    boxes, scores, labels = session.run(None, {"images": batch})
    assert (boxes.shape, scores.shape, labels.shape) == ((5, 300, 4), (5, 300), (5, 300))
    for index in range(5):
        assert scores[index] == pytest.approx(session.run(None, {"images": batch[[index]]})[1][0], abs=1e-5)


@pytest.mark.parametrize("conf", [0.5, 0.99999])
@pytest.mark.parametrize("rule", ["nms", "best-class", "best-pairs"])
def test_the_graph_chooses_as_decoding_does(rule, conf):
    onnx, random = library("onnx"), torch.Generator().manual_seed(0)
    graph = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]>
        g (float[2, 50, 4] b, float[2, 50, 3] s) => (float[2, 50, 4] boxes, float[2, 50, 3] scores)
        { boxes = Identity(b) scores = Identity(s) }
    """)
    add_nms(graph, rule, GraphNms(conf=conf, iou=0.3, max_det=45))
    onnx.checker.check_model(graph, full_check=True)
    corners, scores = 40 * torch.rand(2, 50, 2, generator=random) - 9, torch.rand(2, 50, 3, generator=random)
    boxes = torch.cat([corners, corners + 20], dim=2)
    session = library("onnxruntime").InferenceSession(graph.SerializeToString())
    found = session.run(None, {"b": boxes.numpy(), "s": scores.numpy()})
    for index, (xyxy, kept_scores, labels) in enumerate(zip(*found, strict=True)):
        wanted, kept = (
            select(boxes[index], scores[index], rule, conf=conf, iou=0.3, max_det=45),
            kept_scores > 0,
        )
        assert xyxy[kept].tolist() == wanted.xyxy.tolist()
        assert (kept_scores[kept].tolist(), labels[kept].tolist()) == (
            wanted.scores.tolist(),
            wanted.labels.tolist(),
        )


def test_a_model_that_fixes_its_batch_size_is_refused_with_the_remedy(project, cli):
    edit("net.py", "boxes.flatten(1, 2)", "torch.stack([one.flatten(0, 1) for one in boxes])")
    assert (
        "leave out --any-batch"
        in cli("export", "net.py:build", "--any-batch", "--image-size", 64, status=2).err
    )


def test_a_file_of_an_earlier_release_still_runs(project, cli):
    cli("export", "net.py:build", "--image-size", 64, "--out", "m.onnx")
    onnx = library("onnx")
    graph = onnx.load("m.onnx")
    header = json.loads(graph.metadata_props[0].value)
    del header["any_batch"], header["nms"]
    onnx.helper.set_model_props(graph, {"uavbench": json.dumps(header)})
    onnx.save(graph, "m.onnx")
    assert cli("profile", "m.onnx", "--device", "cpu", "--json").json[0]["fps"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "yolov13n", "--precision", "int8"], "INT8 needs --calibration"),
        (["export", "yolov13n", "--calibration", "tiny.yaml"], "has no effect without"),
        (["export", "yolov13n", "--conf", 0.5], "--conf has no effect without --nms"),
        (["export", "yolov13n", "--nms", "--iou", 2], "iou"),
        (["export", "yolov13n", "--out", "net.py"], "ends in .onnx"),
        (["export", "suite.yaml:wide"], "has no finished, current run"),
        (["export", "suite.yaml:wid"], "did you mean 'wide'"),
        (["profile", "cut.onnx"], "not a whole ONNX file"),
        (["profile", "foreign.onnx"], "was not written by `uavbench export`"),
        (["profile", "absent.onnx"], "no such file"),
    ],
)
def test_bad_input(project, cli, arguments, message):
    write("cut.onnx", b"\x08\x0a\x3a\xff\xff")
    write("foreign.onnx", library("onnx").ModelProto(ir_version=10).SerializeToString())
    assert message in cli(*arguments, status=2).err


def test_a_weights_file_cannot_choose_code_to_run(trained, cli, home):
    refused = cli("export", widest_weights(home), status=2)
    assert "name it yourself: net.py:build --arg width=16 --weights" in refused.err


def settled_weights(name):
    torch.manual_seed(0)
    spec, path = resolve_model(name, {}), Path("settled.safetensors")
    model = build_model(spec, 3).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            # Around zero, each activation of a random network magnifies any error, until half a grey level
            # changes the scores entirely. No two runtimes could then agree in INT8.
            torch.nn.init.constant_(module.weight, 0.5)
            torch.nn.init.ones_(module.bias)
    images = torch.cat([example_batch(Size.square(160), CPU), torch.rand(3, 3, 160, 160)])
    model.loss(images, [Target(torch.tensor([[10.0, 10, 60, 60]]), torch.tensor([0]))] * 4)
    save_weights(model, TrainedAs(model=spec, classes=["a", "b", "c"], image_size=160), path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("name", ["waveuav-yolo-n", "cgwt-detr", "ultralytics:yolo11n"])
def test_every_family_exports_for_any_batch_size_with_nms(project, cli, name):
    cli("export", name, "--weights", settled_weights(name), "--any-batch", "--nms", "--out", "m.onnx")
    (found,) = cli("profile", "m.onnx", "--conf", 0.25, "--device", "cpu", "--json").json
    assert found["fps_by_backend"].keys() == {"openvino", "onnxruntime"}


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize(
    "name", [*named_models(), "ultralytics:yolo11n", "ultralytics:yolov10n", "transformers:dfine-s"]
)
def test_every_model_exports_and_runs(project, cli, name, precision):
    calibration = ["--calibration", "tiny.yaml"] if precision == "int8" else []
    options = ["--image-size", 160, "--precision", precision, *calibration]
    # Untrained, the adapters' models score all places alike, and runtimes break the ties differently.
    if name not in named_models():
        options += ["--weights", settled_weights(name)]
    cli("export", name, *options, "--out", "m.onnx")
    (found,) = cli("profile", "m.onnx", "--device", "cpu", "--json").json
    assert (found["precision"], found["fps_by_backend"].keys()) == (precision, {"openvino", "onnxruntime"})
