import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, edit, samples_of, write

from uavbench.config.catalog import FAMILIES, Family, named_models, resolve_model
from uavbench.config.schema import Inference, Recipe
from uavbench.config.sizes import Size
from uavbench.config.suite import load_suite
from uavbench.contract import ContractError, check_detector
from uavbench.data.synthetic import scene
from uavbench.data.training_set import TrainingSet
from uavbench.detector import Target
from uavbench.engine.devices import CPU
from uavbench.engine.predict import Predictor
from uavbench.engine.train import Trainer
from uavbench.models.factory import Factory, build_model
from uavbench.store.records import Scores

ULTRALYTICS = ["yolov5nu", "yolov8n", "yolov9t", "yolov10n", "yolo11n", "yolo12n", "yolo26n"]
EVERY_MODEL = [
    *((name, {}) for name in named_models()),
    ("waveuav-yolo-n", {"wavelet": "db4", "amsb_square": False, "ffm_norm": "softmax", "nwd": True}),
    ("rtdetr-r18", {"wtf": True, "cgd": True, "wavelet": "db3"}),
    *((f"ultralytics:{name}", {}) for name in ULTRALYTICS),
    ("transformers:dfine-s", {}),
    ("transformers:deformable-detr", {}),
    ("net.py:build", {}),
    ("blocks.py:build_yolo", {}),
    ("blocks.py:build_detr", {}),
]
SMALL_DETR = ("rtdetr-r18", {"wtf": True, "cgd": True, "width": 64, "queries": 30, "decoder_layers": 2})
REVISIONS = Path(__file__).with_name("revisions.json")


def build(name, args):
    torch.manual_seed(0)
    with Factory(resolve_model(name, args), ROOT / "docs/examples") as factory:
        return factory.build(3)


def batch(device="cpu", size=(64, 96)):
    images = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0)).to(device)
    xyxy = torch.tensor([[4.0, 6, 30, 28], [40, 10, 90, 60]], device=device)
    return images, [Target(xyxy, torch.tensor([0, 2], device=device))] * 2


@pytest.mark.parametrize(("name", "args"), EVERY_MODEL, ids=str)
def test_every_model_keeps_the_contract(name, args):
    check_detector(build(name, args), num_classes=3)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("waveuav-yolo-n", {}),
        SMALL_DETR,
        ("ultralytics:yolo11n", {}),
        ("ultralytics:yolo26n", {}),
        ("transformers:dfine-s", {}),
        ("transformers:deformable-detr", {"config": {"encoder_layers": 1, "decoder_layers": 2}}),
    ],
    ids=str,
)
def test_every_family_trains_a_step_and_predicts_at_16_to_9(project, name, args):
    samples, recipe = samples_of("tiny.yaml")[:2], Recipe(image_size="224x128", epochs=1, batch_size=2)
    trainer = Trainer(build(name, args), TrainingSet(samples, recipe, 0), CPU)
    trainer.train_epoch(lambda _: Scores(ap=0, ap50=0, ap75=0, per_class={}))
    assert trainer.optimisation.steps == 1
    frame = scene(448, 256, np.random.default_rng(0)).image
    ((xyxy, _, _),) = Predictor(trainer.average, recipe.size, Inference(conf=0), CPU)([frame])
    # With width and height swapped, no box would reach the right part of the frame.
    assert xyxy[:, 2].max() > 300
    assert (xyxy <= [448, 256, 448, 256]).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "objects = max(1, sum(map(len, box_errors)))",
            "objects = sum(map(len, box_errors))",
            "without targets must be",
        ),
        (
            "        self.head =",
            "        self.spare = nn.Linear(1, 1)\n        self.head =",
            "no gradient to spare.weight",
        ),
        ("boxes.flatten(1, 2)", "boxes.flatten(1, 2) / 160", "corners in input pixels"),
        ("self.body(images)", "self.body(images - images.mean())", "rest of its batch"),
        (
            "    def candidates",
            "    def deploy(self):\n        self.body[1] = nn.Identity()\n\n    def candidates",
            "after deploy",
        ),
    ],
)
def test_the_check_catches_a_broken_model(project, old, new, message):
    edit("net.py", old, new)
    with pytest.raises(ContractError, match=message):
        check_detector(build_model(resolve_model("net.py:build", {}), 3), num_classes=3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
@pytest.mark.parametrize(
    ("name", "args"),
    [("waveuav-yolo-n", {}), SMALL_DETR, ("ultralytics:yolo26n", {}), ("transformers:dfine-s", {})],
    ids=str,
)
def test_mixed_precision_stays_finite(name, args, precision, dtype, device):
    model = build(name, args).to(device)
    with torch.autocast(device, dtype):
        loss = sum(model.loss(*batch(device, (128, 128))).values())
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    image = torch.zeros(50, 70, 3, dtype=torch.uint8).numpy()
    ((xyxy, _, scores),) = Predictor(
        model, Size.square(128), Inference(precision=precision, conf=0), torch.device(device)
    )([image])
    assert len(scores)
    assert torch.from_numpy(xyxy).isfinite().all()


def fingerprint(name):
    """A loss of the seeded model, which depends on its initialisation, network, assigner and loss."""
    model = build(name, {})
    terms = model.loss(*batch())
    return {"revision": resolve_model(name, {}).revision, **{key: term.item() for key, term in terms.items()}}


@pytest.mark.parametrize("name", named_models())
def test_a_models_output_is_tied_to_its_revision(name):
    """If this fails on purpose, raise the family's revision in catalog.py and store the new values."""
    assert fingerprint(name) == pytest.approx(json.loads(REVISIONS.read_text())[name], rel=2e-3)


def test_the_documented_suite_runs_and_swapped_models_follow_their_family(project, cli, monkeypatch):
    shutil.copytree(ROOT / "docs/examples", project, dirs_exist_ok=True)
    edit("suite.yaml", "[synthetic]", "[tiny.yaml]")
    shown = cli("run", "suite.yaml", "--set", "epochs=1", "--set", "image_size=64")
    assert "missing" not in shown.out
    assert shown.row("With my block")[3] == "2.47 (+0.01)"
    monkeypatch.setitem(FAMILIES, "yolov13", replace(FAMILIES["yolov13"], revision=99))
    revised = cli("report", "suite.yaml", "--set", "epochs=1", "--set", "image_size=64")
    assert [revised.row(label)[1] == "stale" for label in ("With my block", "My network")] == [True, False]


TOY_ARGS = """\
from uavbench.config.catalog import ModelArgs

class ToyArgs(ModelArgs):
    width: int = 16
"""


def test_a_family_is_one_package_and_one_row(project, cli, monkeypatch):
    write("packages/toy_family/args.py", TOY_ARGS)
    Path("net.py").rename("packages/toy_family/network.py")
    monkeypatch.syspath_prepend(project / "packages")
    row = Family(
        "toy_family.network:build",
        "toy_family.args:ToyArgs",
        revision=4,
        models={"toy-n": {"width": 8}},
        recipe={"clip_norm": 0.5, "optimizer": {"weight_decay": 0.25}},
    )
    monkeypatch.setitem(FAMILIES, "toy", row)
    edit("suite.yaml", '"./net.py:build", args: {width: 8}', "toy-n")
    edit("suite.yaml", '"./net.py:build", args: {width: 16}', "toy-n, args: {width: 16}")
    edit("suite.yaml", "kind: adamw, ", "")
    narrow, wide = load_suite("suite.yaml").variants.values()
    assert narrow.model.model_dump() == {"family": "toy", "revision": 4, "args": {"width": 8}}
    assert (wide.model.args, wide.recipe.clip_norm, wide.recipe.optimizer.weight_decay) == ({}, 0.5, 0.25)
    assert cli("profile", "toy-n", "--counts-only", "--image-size", 64, "--json").json[0]["gflops"] > 0
    check_detector(build_model(narrow.model, 3), num_classes=3)


def test_every_familys_arguments_are_checked_without_torch():
    script = """
import sys
from uavbench.config.catalog import FAMILIES
assert all(family.args for family in FAMILIES.values()) and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_factory_in_a_package_is_found_beside_the_suite(project):
    (project / "my_pkg").mkdir()
    (project / "net.py").rename(project / "my_pkg/nets.py")
    with Factory(resolve_model("my_pkg.nets:build", {}), project) as factory:
        factory.build(3)
        assert list(factory.sources()) == ["my_pkg/nets.py"]
