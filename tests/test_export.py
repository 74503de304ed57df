import shutil
from pathlib import Path

import pytest
import torch
from conftest import edit, write

from uavbench.config.catalog import named_models, resolve_model
from uavbench.config.sizes import Size
from uavbench.detector import Target
from uavbench.engine.devices import CPU
from uavbench.engine.predict import example_batch
from uavbench.engine.runtimes import library
from uavbench.engine.weights import TrainedAs, save_weights
from uavbench.models.factory import build_model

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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "yolov13n", "--precision", "int8"], "INT8 needs --calibration"),
        (["export", "yolov13n", "--calibration", "tiny.yaml"], "has no effect without"),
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
