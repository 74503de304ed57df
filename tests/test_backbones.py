"""timm's backbones, and their pretrained weights. A folder of our own stands in for the Hub's cache."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from conftest import edit, write
from pydantic import ValidationError
from test_contract import batch, build

from uavbench.config.catalog import resolve_model
from uavbench.contract import check_detector
from uavbench.engine.predict import deployed
from uavbench.errors import InputError
from uavbench.models.timm_backbone import TimmBackbone
from uavbench.store.layout import pretrained_path

NAME = "test_resnet.r160_in1k"
SUITE = f"""\
recipes:
  r: {{epochs: 1, batch_size: 12, ema_window: 1, optimizer: {{lr: 1e-9}}}}
variants:
  warm: {{model: kestrel-n, args: {{backbone: "timm:{NAME}", strides: [8, 16]}}, recipe: r}}
  cold: {{model: kestrel-n, args: {{backbone: "timm:{NAME}", pretrained: false}}, recipe: r}}
tables:
  main: {{datasets: [tiny.yaml], columns: [args.strides, ap]}}
  settings: {{kind: settings, datasets: [tiny.yaml]}}
"""


@pytest.fixture
def hub(project, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(project / "hub"))
    write("suite.yaml", SUITE)
    return project / f"hub/models--timm--{NAME}"


def publish(hub, seed):
    torch.manual_seed(seed)
    tensors = timm.create_model(NAME).state_dict()
    write(hub / "refs/main", "0" * 40)
    write(hub / f"snapshots/{'0' * 40}/model.safetensors", safetensors.torch.save(tensors))
    return tensors


def states(cli):
    return [run["state"] for run in cli("status", "suite.yaml", "--json").json]


def test_a_pretrained_run_from_download_to_prediction_without_the_download(hub, cli, home):
    published = publish(hub, seed=5)
    cli("run", "suite.yaml", "--dry-run")
    assert not pretrained_path(f"timm:{NAME}").exists()
    shown = cli("run", "suite.yaml", "--variant", "warm")
    assert f"trained from the pretrained backbone timm:{NAME}" in " ".join(shown.out.split())
    # The row that has not run yet has the same recipe, though its sizes are still unknown.
    assert "from scratch at a size that follows the data" in " ".join(shown.out.split())
    assert "image_size (" not in shown.out
    (path,) = Path("results").rglob("record.json")
    record = json.loads(path.read_text())
    assert record["initial_weights"] == f"timm:{NAME}"
    assert record["fitted"]["image_size"] == 96
    assert shown.row("crop_size")[1] == str(record["fitted"]["crop_size"])
    (best,) = home.rglob("best.safetensors")
    trained = safetensors.torch.load_file(best)["backbone.body.conv1.0.weight"]
    torch.testing.assert_close(trained, published["conv1.0.weight"])

    # Other weights under the same name make another run.
    tensors = safetensors.torch.load_file(pretrained_path(f"timm:{NAME}"))
    write(
        pretrained_path(f"timm:{NAME}"),
        safetensors.torch.save({name: own + 1 for name, own in tensors.items()}),
    )
    assert states(cli)[0] == "missing"

    shutil.rmtree(hub)
    pretrained_path(f"timm:{NAME}").unlink()
    assert "1 of 1 runs are done already" in cli("run", "suite.yaml", "--variant", "warm").err
    cli("predict", best, "tiny.yaml", "--no-draw", "--out", "seen")
    assert Path("seen/predictions.json").is_file()


def test_without_a_network_a_pretrained_start_is_an_error(hub, cli):
    message = cli("run", "suite.yaml", status=2).err
    assert f"timm:{NAME}: its pretrained weights cannot be had" in message
    assert "pretrained: false" in message
    assert states(cli) == ["missing", "missing"]


def test_a_users_factory_cannot_start_a_pretrained_backbone_at_random(hub, cli):
    write("mine.py", "from uavbench.models.kestrel.network import build\n")
    edit(
        "suite.yaml", "warm: {model: kestrel-n, args: {", 'warm: {model: "./mine.py:build", args: {scale: n, '
    )
    assert "`pretrained: true`" in cli("run", "suite.yaml", "--variant", "warm", status=2).err
    publish(hub, seed=5)
    edit("suite.yaml", "scale: n,", "scale: n, pretrained: true,")
    cli("run", "suite.yaml", "--variant", "warm", "--set", "image_size=64")


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("kestrel-n", {"backbone": "timm:mobilenetv4_conv_small", "strides": [4, 8, 16]}),
        ("cgwt-detr", {"backbone": "timm:test_convnext", "light": True, "width": 64, "queries": 30}),
    ],
    ids=str,
)
def test_a_model_on_a_timm_backbone_keeps_the_contract(name, args):
    check_detector(build(name, args), num_classes=3)


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv4_conv_small", "mobilenetv3_large_100"])
def test_batch_norms_are_folded(name):
    model = deployed(build("kestrel-n", {"backbone": f"timm:{name}"}))
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules())


@torch.no_grad()
def test_a_backbone_whose_norms_come_before_its_convolutions_keeps_its_output():
    backbone, images = TimmBackbone("densenet121", [8, 16, 32], pretrained=False), batch()[0]
    backbone(images)  # so that the norms are no identities
    before = backbone.eval()(images)
    backbone.fold()
    torch.testing.assert_close(backbone(images), before, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"backbone": "resnet18"}, "unknown backbone"),
        ({"backbone": "timm:../up"}, "unknown backbone"),
        ({"backbone": "timm:hf-hub:someone/model"}, "unknown backbone"),
        ({"pretrained": True}, "no effect without 'backbone: timm:NAME'"),
    ],
)
def test_bad_arguments(args, message):
    with pytest.raises(ValidationError, match=message):
        resolve_model("kestrel-n", args)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet81", "did you mean 'timm:resnet18'"),
        ("resnet18.a1_in2k", "did you mean 'timm:resnet18.a1_in1k'"),
        ("test_vit", "gives no map at stride 8"),
    ],
)
def test_backbones_that_cannot_serve(name, message):
    with pytest.raises(InputError, match=message):
        build("kestrel-n", {"backbone": f"timm:{name}"})
