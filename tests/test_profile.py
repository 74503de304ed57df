import json

import pytest
import torch
from conftest import edit
from torch import nn

from uavbench.config.sizes import Size
from uavbench.detector import Detector
from uavbench.engine.count import count
from uavbench.errors import InputError


class Wrapped(Detector):
    """Runs `function(layer, tokens)` on the image cut into 64 tokens of 192 channels."""

    loss = decode = None

    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, images):
        return self.function(self.layer, images.reshape(1, 64, 192))


def test_attention_is_counted_however_it_is_written():
    products, projections = 2 * 64 * 64 * 192, 4 * 64 * 192 * 192
    fused = Wrapped(lambda _, x: nn.functional.scaled_dot_product_attention(x, x, x))
    spelled_out = Wrapped(lambda _, x: (x @ x.transpose(1, 2)).softmax(-1) @ x)
    stock = Wrapped(
        lambda layer, x: layer(x, x, x, need_weights=False)[0],
        nn.MultiheadAttention(192, 4, batch_first=True),
    )
    assert (
        count(fused, Size.square(64)).gflops
        == count(spelled_out, Size.square(64)).gflops
        == 2 * products / 1e9
    )
    assert count(stock, Size.square(64)).gflops == 2 * (products + projections) / 1e9
    assert count(stock, Size.square(64)).gflops_conv_linear == 2 * projections / 1e9


@pytest.mark.parametrize(
    ("function", "layer", "multiply_adds"),
    [
        (lambda _, x: torch.einsum("bnc,bmc->bnm", x, x), None, 64 * 64 * 192),
        (lambda layer, x: layer(x), nn.Conv1d(64, 8, 3, groups=2), 8 * 190 * 32 * 3),
        (lambda layer, x: layer(x), nn.ConvTranspose1d(64, 8, 2, stride=2), 64 * 192 * 8 * 2),
        (lambda layer, x: layer(x), nn.LayerNorm(192), 5 * 64 * 192),
        (lambda _, x: nn.functional.layer_norm(x, [192]), None, 4 * 64 * 192),
        (lambda layer, x: layer(x), nn.BatchNorm1d(64), 2 * 64 * 192),
        (lambda layer, x: layer(x[None]), nn.Upsample(scale_factor=2, mode="bilinear"), 4 * 128 * 384),
        (lambda layer, x: layer(x[None]), nn.AdaptiveAvgPool2d(1), 64 * 192),
    ],
)
def test_counts_worked_by_hand(function, layer, multiply_adds):
    counts = count(Wrapped(function, layer), Size.square(64))
    assert (counts.gflops, counts.uncounted_operators) == (2 * multiply_adds / 1e9, {})


def test_what_cannot_be_counted_is_never_a_silent_0():
    with pytest.raises(InputError, match=r"no FLOPs could be counted.*cdist"):
        count(Wrapped(lambda _, x: torch.cdist(x, x)), Size.square(64))
    partly = count(
        Wrapped(lambda layer, x: torch.cdist(layer(x), x).sigmoid(), nn.Linear(192, 192)), Size.square(64)
    )
    assert partly.uncounted_operators == {"cdist": 1}


def test_json_of_named_models(project, cli):
    (found,) = json.loads(
        cli(
            "profile",
            "yolov13n",
            "--classes",
            80,
            "--image-size",
            64,
            "--device",
            "cpu",
            "--backend",
            "eager",
            "--json",
        ).out
    )
    assert (found["model"], found["params"], found["params_fused"]) == ("yolov13n", 2_494_135, 2_481_975)
    assert found["fps"] == pytest.approx(1000 / found["latency_ms"]["median"])
    assert list(found["latency_ms"]) == ["median", "p95", "preprocess", "network", "postprocess"]
    medians = [one["median"] for one in found["rounds"]]
    assert found["spread"] == pytest.approx((max(medians) - min(medians)) / sorted(medians)[1])
    conditions = {"backend": "eager", "device": "cpu", "precision": "fp32", "tf32": False, "trained": False}
    assert found.items() >= (conditions | {"threads": torch.get_num_threads()}).items()


def test_counts_only_with_arguments_and_detail(project, cli):
    shown = cli("profile", "net.py:build", "--arg", "width=4", "--classes", 1, "--counts-only", "--detail")
    assert shown.row("net.py:build")[3] == str(3 * 4 * 9 + 3 * 4 * 4 * 9 + 4 * 8 + 4 * 5 + 5)
    assert shown.row("conv")
    assert shown.row("head")
    assert "Latency" not in shown.out


def test_weights_bring_their_classes_and_size(project, cli, home):
    cli("run", "suite.yaml", "--set", "epochs=1")
    weights = max(home.glob("weights/*/*/best.safetensors"), key=lambda path: path.stat().st_size)
    images = next(home.glob("datasets/*/images"))
    shown = cli(
        "profile",
        "net.py:build",
        "--arg",
        "width=16",
        "--weights",
        weights,
        "--images",
        images,
        "--backend",
        "eager",
        "--json",
    )
    (found,) = json.loads(shown.out)
    assert [found[key] for key in ("trained", "classes", "image_size", "images")] == [
        True,
        3,
        96,
        "images from images",
    ]


def test_profiling_a_suite_fills_its_cost_columns_until_trained_weights_are_timed(project, cli):
    cli("profile", "suite.yaml")
    report = cli("report", "suite.yaml")
    assert [cell == "missing" for cell in report.row("narrow")[2:]] == [True, True, False, False, False]
    assert "timed with untrained weights" in report.out
    assert "untrained" not in cli("run", "suite.yaml").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["yolov31n"], "did you mean 'yolov13n'"),
        (["yolov13n", "--image-size", 100], "multiple of 32"),
        (["yolov13n", "--precision", "int8"], "'fp32', 'bf16' or 'fp16'"),
        (["yolov13n", "--device", "cuda:99"], "CUDA devices"),
        (["yolov13n", "--device", "gpu"], "expected auto, cpu"),
        (["yolov13n", "--images", "."], "holds no"),
        (["yolov13n", "smoke"], "either models or one suite"),
        (["smoke", "--classes", 3], "--classes has no effect on a suite"),
    ],
)
def test_bad_input(project, cli, arguments, message):
    assert message in cli("profile", *arguments, status=2).err


def test_each_dataset_of_a_suite_is_profiled(project, cli):
    (project / "twin.yaml").write_text((project / "tiny.yaml").read_text())
    edit("suite.yaml", "[tiny.yaml]", "[tiny.yaml, twin.yaml]")
    found = json.loads(cli("profile", "suite.yaml", "--counts-only", "--json").out)
    assert [item["dataset"] for item in found] == ["tiny", "tiny", "twin", "twin"]
