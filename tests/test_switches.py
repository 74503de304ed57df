"""`p2`, `attention` and `box_loss`, and a recipe's `freeze`."""

import copy
import math

import pytest
import torch
import torchvision.ops
from conftest import edit, samples_of, write
from pydantic import ValidationError
from test_contract import batch, build

import uavbench
from uavbench.config.catalog import resolve_model
from uavbench.config.schema import Recipe
from uavbench.contract import check_detector
from uavbench.engine.devices import CPU
from uavbench.engine.freezing import frozen_modules
from uavbench.engine.trial import trial_epochs
from uavbench.engine.weights import TrainedAs, Weights
from uavbench.errors import InputError
from uavbench.models.attention_blocks import BLOCKS
from uavbench.models.box_losses import FUNCTIONS, WiseIoU, build_box_loss
from uavbench.models.factory import build_model
from uavbench.util.yamlfile import Unquoted

# Centres 2 and 1 apart, an overlap of 3 x 2 in a union of 26, and a hull of 7 x 4.
PREDICTED, WANTED = torch.tensor([[0.0, 0, 4, 2]]), torch.tensor([[1.0, 0, 7, 4]])
IOU_LOSS = 1 - 6 / 26


@pytest.mark.parametrize("kind", ["se", "cbam", "eca", "ca"])
def test_an_attention_block_starts_as_the_identity_and_learns(kind):
    torch.manual_seed(0)
    block, x = BLOCKS[kind](32), torch.randn(2, 32, 5, 7)
    assert torch.equal(block(x), x)
    before, optimizer = copy.deepcopy(block), torch.optim.SGD(block.parameters(), 0.1)
    for _ in range(2):  # the first step opens the way to the layers behind the zeros
        optimizer.zero_grad()
        block(x).square().mean().backward()
        optimizer.step()
    assert not any(map(torch.equal, before.parameters(), block.parameters()))
    assert block(x).square().mean() < x.square().mean()


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("giou", torchvision.ops.generalized_box_iou_loss), ("diou", torchvision.ops.distance_box_iou_loss)],
)
def test_losses_equal_torchvisions(name, theirs):
    near, size = 30 * torch.rand(2, 2, 50, 2, generator=torch.Generator().manual_seed(0))
    boxes = torch.cat([near, near + size], dim=-1)
    torch.testing.assert_close(FUNCTIONS[name](*boxes), theirs(*boxes))


def test_losses_equal_their_papers_equations():
    efficient = IOU_LOSS + 5 / 65 + (2 / 7) ** 2 + (2 / 4) ** 2
    assert FUNCTIONS["eiou"](PREDICTED, WANTED).item() == pytest.approx(efficient)

    gamma = 2 - (1 - 2 * math.sin(math.asin(1 / 5**0.5) - math.pi / 4) ** 2)
    distance = sum(1 - math.exp(-gamma * share**2) for share in (2 / 7, 1 / 4))
    shape = sum((1 - math.exp(-share)) ** 4 for share in (2 / 6, 2 / 4))
    assert FUNCTIONS["siou"](PREDICTED, WANTED).item() == pytest.approx(IOU_LOSS + (distance + shape) / 2)

    # The second row only pads the list, and must not move the mean.
    wise, mean = WiseIoU(), 0.99 + 0.01 * IOU_LOSS
    losses = wise(torch.cat([PREDICTED, WANTED]), torch.cat([WANTED, WANTED]), torch.tensor([0.5, 0]))
    beta = IOU_LOSS / mean
    assert losses[0].item() == pytest.approx(beta / (3 * 1.9 ** (beta - 3)) * math.exp(5 / 65) * IOU_LOSS)
    wise(PREDICTED[:0], WANTED[:0], torch.zeros(0))
    assert wise.running_iou_loss.item() == pytest.approx(mean)


@pytest.mark.parametrize("name", [*FUNCTIONS, "wiou"])
def test_a_loss_has_finite_gradients_for_equal_and_for_empty_boxes(name):
    predicted = torch.tensor([[1.0, 0, 7, 4], [4, 2, 4, 2], [50, 50, 60, 50]], requires_grad=True)
    losses = build_box_loss(name)(predicted, WANTED.expand(3, 4), torch.ones(3))
    losses.sum().backward()
    assert losses[0].item() == pytest.approx(0, abs=1e-6)
    assert predicted.grad.isfinite().all()


@pytest.mark.parametrize("name", ["yolov13n", "kestrel-n"])
def test_the_box_loss_changes_its_own_term_alone(name):
    with torch.no_grad():
        plain, other = (build(name, args).loss(*batch()) for args in ({}, {"box_loss": "EIoU"}))
    assert other["box"] > plain["box"]
    assert (other["class"], other["dfl"]) == (plain["class"], plain["dfl"])


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("waveuav-yolo-n", {"p2": True, "attention": "cbam", "box_loss": "siou"}),
        ("kestrel-n", {"p2": True, "attention": "ca", "box_loss": "wiou"}),
    ],
    ids=str,
)
def test_switched_models_keep_the_contract(name, args):
    check_detector(build(name, args), num_classes=3, height=64, width=96)


def weights_of(name, args, num_classes=3):
    spec = resolve_model(name, args)
    model = build_model(spec, num_classes)
    header = TrainedAs(model=spec, classes=list("abcde"[:num_classes]), image_size=64)
    return model, Weights("file", model.state_dict(), header)


@torch.no_grad()
def test_a_switched_yolov13_starts_with_the_plain_models_output():
    plain, weights = weights_of("yolov13n", {})
    switched, images = build("yolov13n", {"p2": True, "attention": "eca"}), batch()[0]
    tensors = weights.matching(switched)
    assert tensors.keys() == weights.tensors.keys()
    switched.load_state_dict(tensors, strict=False)
    finest, *others = switched(images)
    assert finest[1].shape == (2, 3, 16, 24)
    torch.testing.assert_close(others, plain(images), rtol=0, atol=0)


def test_kestrels_levels_keep_their_weights_when_p2_comes_or_goes():
    _, plain = weights_of("kestrel-n", {}, num_classes=5)
    switched, with_p2 = weights_of("kestrel-n", {"p2": True, "attention": "se"})
    tensors = plain.matching(switched)
    assert len(tensors) == len(plain.tensors) - 6  # three class layers have another shape
    assert tensors["head.classes.1.0.conv.weight"] is plain.tensors["head.classes.0.0.conv.weight"]
    back = with_p2.matching(model := build("kestrel-n", {}))
    assert back.keys() == model.state_dict().keys()
    assert back["neck.down.0.conv.weight"] is with_p2.tensors["neck.down.1.conv.weight"]


@pytest.mark.parametrize(("trained", "used"), [("wiou", "ciou"), ("ciou", "wiou")])
def test_weights_are_scored_under_any_box_loss(trained, used):
    _, weights = weights_of("kestrel-n", {"box_loss": trained})
    model, other = weights_of("kestrel-n", {"box_loss": used})
    weights.load_exactly(model, other.trained_as.model)
    assert torch.equal(model.backbone.stem.conv.weight, weights.tensors["backbone.stem.conv.weight"])


def test_equal_networks_share_a_key():
    off = {"p2": False, "attention": Unquoted("false"), "box_loss": "CIoU"}
    assert resolve_model("yolov13n", off) == resolve_model("yolov13n", {})
    assert Recipe(freeze=["neck", "backbone"]) == Recipe(freeze="[backbone, neck,neck]")


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("yolov13n", {"box_loss": "wiou3"}, "did you mean 'wiou'"),
        ("yolov13n", {"attention": "sam"}, "'se', 'cbam', 'eca' or 'ca'"),
        ("yolov13n", {"box_loss": "giou", "nwd": True, "nwd_weight": 1}, "no effect"),
        ("kestrel-n", {"p2": True, "strides": [4, 8]}, "must start at 8"),
    ],
)
def test_bad_switches(name, args, message):
    with pytest.raises(ValidationError, match=message):
        resolve_model(name, args)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda predicted, wanted: (predicted - wanted).abs().mean(), "one loss for each pair"),
        (lambda predicted, wanted: (predicted - wanted).abs().sum(1).detach(), "has no gradient"),
        (lambda predicted, wanted: 1 - FUNCTIONS["giou"](predicted, wanted), "1 - similarity"),
    ],
)
def test_mistakes_in_a_users_loss_are_named(function, message):
    with pytest.raises(InputError, match=message):
        build_box_loss(function)


SUITE = """\
recipes:
  r: {epochs: 1, batch_size: 12, image_size: 64, crop_size: null, freeze: backbone}
variants:
  own: {model: kestrel-n, args: {box_loss: "./losses.py:l1"}, recipe: r}
tables:
  main: {datasets: [tiny.yaml], columns: [args.box_loss, recipe.freeze, ap]}
"""


def test_a_users_loss_is_trained_with_and_watched_but_a_weights_file_never_runs_it(project, cli, home):
    write("suite.yaml", SUITE.replace("backbone", "bakbone"))
    write("factor.py", "FACTOR = 1000\n")
    write(
        "losses.py",
        "from factor import FACTOR\n\ndef l1(ours, true):\n    return FACTOR + (ours - true).abs().sum(1)\n",
    )
    assert "did you mean 'backbone'" in cli("run", "suite.yaml", "--in-process", status=2).err
    assert not (project / "results").exists()
    write("suite.yaml", SUITE)
    shown = cli("run", "suite.yaml", "--in-process")
    assert shown.row("own")[1:3] == ["losses.py:l1", "backbone"]
    assert "frozen without pretrained weights: backbone\n" in shown.err
    assert uavbench.history("suite.yaml").box_loss[0] > 1000
    edit("factor.py", "1000", "2000")
    assert cli("status", "suite.yaml", "--json").json[0]["state"] == "stale"
    write("losses.py", "raise SystemExit('imported')")
    (best,) = home.rglob("best.safetensors")
    assert uavbench.load(best).names == ["car", "bus", "boat"]


def test_frozen_modules_keep_their_weights_and_statistics(project):
    model = build("kestrel-n", {})
    before = copy.deepcopy(model.state_dict())
    recipe = Recipe(image_size=64, epochs=1, batch_size=2, warmup_epochs=0, freeze=["backbone", "lateral.*"])
    list(trial_epochs(model, samples_of("tiny.yaml")[:2], recipe, CPU, epochs=2))
    changed = {name for name, tensor in model.state_dict().items() if not torch.equal(tensor, before[name])}
    assert not [name for name in changed if name.startswith(("backbone.", "neck.lateral."))]
    assert {"neck.top_down.0.conv.weight", "neck.top_down.0.norm.running_mean"} <= changed
    assert all(parameter.grad is None for parameter in model.backbone.parameters())


def test_a_freeze_without_effect_is_refused():
    model = build("kestrel-n", {})
    for names, message in [(["attention"], "unknown module"), (["*"], "leaves nothing to train")]:
        with pytest.raises(InputError, match=message):
            frozen_modules(model, names)
    with pytest.raises(ValidationError, match="names of modules"):
        Recipe(freeze=10)
