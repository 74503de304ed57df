import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from conftest import ROOT, edit

from uavbench.config.catalog import FAMILIES, MODELS, resolve_model
from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.contract import ContractError, check_detector
from uavbench.detector import Target
from uavbench.engine.predict import Predictor
from uavbench.models.factory import Factory, build_model

ULTRALYTICS = ["yolov5nu", "yolov8n", "yolov9t", "yolov10n", "yolo11n", "yolo12n", "yolo26n"]
EVERY_MODEL = [
    *((name, {}) for name in MODELS),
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


@pytest.mark.parametrize("name", MODELS)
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


def test_a_factory_in_a_package_is_found_beside_the_suite(project):
    (project / "my_pkg").mkdir()
    (project / "net.py").rename(project / "my_pkg/nets.py")
    with Factory(resolve_model("my_pkg.nets:build", {}), project) as factory:
        factory.build(3)
        assert list(factory.sources()) == ["my_pkg/nets.py"]
