"""Boxes are decoded in float32, whatever the network computes in."""

import pytest
import torch
from test_contract import SMALL_DETR, batch, build

from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.engine import runtimes
from uavbench.engine.backends.base import Flat
from uavbench.engine.devices import CPU, DTYPES, place
from uavbench.engine.export import _after_the_convolutions, _convolutions
from uavbench.engine.predict import Predictor, deployed

ULTRALYTICS = [(f"ultralytics:{name}", {}) for name in ("yolov8n", "yolov10n", "yolo26n")]
SMALL_DEFORMABLE = {"config": {"encoder_layers": 1, "decoder_layers": 2}}


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *ULTRALYTICS,
        SMALL_DETR,
        ("yolov13n", {}),
        ("net.py:build", {}),
        ("transformers:dfine-s", {}),
        ("transformers:deformable-detr", SMALL_DEFORMABLE),
    ],
    ids=str,
)
def test_positions_are_finer_than_16_bits(name, args):
    model = build(name, args)
    for module in model.modules():  # off the starting values, which are round numbers
        if getattr(module, "bias", None) is not None:
            module.bias.data += 0.1 * torch.randn_like(module.bias)
    predictor = Predictor(model, Size.square(128), Inference(precision="bf16"), CPU)
    boxes, _ = predictor.model.candidates(
        predictor.runnable.run(batch(size=(128, 128))[0][:1].to(predictor.dtype))
    )
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    for positions in (boxes, centres):
        assert ((positions - positions.bfloat16()).abs() > 1e-3).float().mean() > 0.3  # in 16 bits, none is


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_ultralytics_anchors_kept_from_an_earlier_pass_are_not_rounded(precision):
    model, images = deployed(build("ultralytics:yolov8n", {})), torch.rand(1, 3, 32, 1280)
    expected, _ = model.candidates(model(images))
    found, _ = model.candidates(place(model, CPU, DTYPES[precision])(images.to(DTYPES[precision])))
    assert (found - expected).abs().max() < 0.05


def test_an_ultralytics_loss_sees_float32():
    model, seen = build("ultralytics:yolov8n", {}), []
    criterion = model.network.init_criterion()

    def watched(output, labels):
        seen.append((output["boxes"].dtype, output["feats"][0].dtype, torch.is_autocast_enabled("cpu")))
        return criterion(output, labels)

    model._criterion = watched
    with torch.autocast("cpu", torch.bfloat16):
        model.loss(*batch())
    assert seen == [(torch.float32, torch.float32, False)]


@pytest.mark.slow
def test_an_export_lowers_no_part_of_ultralytics_decoding():
    graph = runtimes.to_onnx(Flat(deployed(build("ultralytics:yolov8n", {}))), torch.rand(1, 3, 64, 64))
    *features, expectation = (node.name for node in graph.graph.node if node.op_type == "Conv")
    assert [node.name for node in _convolutions(graph)] == features
    assert expectation in _after_the_convolutions(graph)
