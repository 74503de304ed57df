"""Official .pt files, and weights by name. A local server stands in for GitHub, and a folder for the Hub."""

import hashlib
import io
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import write
from test_download import server  # noqa: F401 - a fixture
from test_yolo import SEEDED_PROBE, probed, seeded_official_tensors
from torch import nn

import uavbench
from uavbench.config.catalog import resolve_model
from uavbench.config.pretrained import published_weights
from uavbench.contract import check_detector
from uavbench.data.cards import load_card
from uavbench.detector import Checkpoint
from uavbench.engine.predict import deployed
from uavbench.engine.weights import Weights
from uavbench.errors import InputError
from uavbench.models.factory import build_model
from uavbench.models.pretrained import obtain, receipt_of
from uavbench.store.layout import pretrained_path
from uavbench.tools.train_suite import TrainRequest

CLASSES = list("abcdefghij")


def saved(content):
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()


@pytest.fixture(scope="module")
def official():
    """The bytes of a pickled network, whose class belongs to a module that exists only while it is saved."""
    fork = ModuleType("ultralytics.fork")
    fork.Layer = type("Layer", (nn.Module,), {"__module__": fork.__name__})
    network = fork.Layer()
    for name, tensor in seeded_official_tensors().items():
        owner, (*path, last) = network, name.split(".")
        for part in path:
            if not hasattr(owner, part):
                owner.add_module(part, fork.Layer())
            owner = getattr(owner, part)
        setattr(owner, last, nn.Buffer(tensor) if "running" in last else nn.Parameter(tensor))
    network.forward = network.extra_repr  # a method, which is pickled as a call of getattr
    network.names = dict(enumerate(CLASSES))
    network.register_buffer("cache", torch.zeros(1), persistent=False)
    settings = {"imgsz": 90, "project": Path("runs"), "fitness": np.float64(0.5)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "ultralytics", ModuleType("ultralytics"))
        patch.setitem(sys.modules, fork.__name__, fork)
        return saved({"model": network, "ema": None, "train_args": settings})


def test_a_pickled_network_is_read_without_its_classes(official, tmp_path):
    write(tmp_path / "best.pt", official)
    allowed = set(torch.serialization.get_safe_globals())
    weights, spec = Weights.read(tmp_path / "best.pt"), resolve_model("yolov13n", {})
    assert set(torch.serialization.get_safe_globals()) == allowed
    assert weights.checkpoint == Checkpoint(CLASSES, (96, 96))
    model = build_model(spec, 10).eval()
    weights.load_exactly(model, spec, CLASSES)
    assert probed(model) == pytest.approx(json.loads(SEEDED_PROBE.read_text())["output"], abs=1e-3)
    with pytest.raises(InputError, match="was trained on the classes"):
        weights.load_exactly(model, spec, CLASSES[::-1])
    assert uavbench.load(tmp_path / "best.pt").names == CLASSES


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "call", [Calls(os.mkdir, "ran"), Calls(exec, "open('ran', 'w')")], ids=["os", "exec"]
)
def test_a_file_that_would_run_code_is_refused(project, call):
    write("best.pt", saved({"model": nn.Linear(1, 1), "note": call}))
    with pytest.raises(InputError, match="refused, since opening it would run code"):
        Weights.read(Path("best.pt"))
    assert not Path("ran").exists()


def test_a_plain_state_dict_is_read(tmp_path):
    tensors = nn.Linear(2, 1).state_dict()
    for content in (tensors, {"state_dict": tensors, "epoch": 3}):
        write(tmp_path / "w.pth", saved(content))
        torch.testing.assert_close(Weights.read(tmp_path / "w.pth").tensors, dict(tensors))


def test_files_without_sound_weights_are_refused(tmp_path):
    whole, endless, other = saved({"w": torch.ones(99)}), nn.Module(), io.BytesIO()
    endless.inner = endless
    with zipfile.ZipFile(other, "w") as archive:
        archive.writestr("notes.txt", "")
    for content, message in [
        (b"", "damaged"),
        (whole[:-40], "damaged"),
        (whole.replace(b"\x00\x00\x80\x3f", b"\x00\x00\x80\x3e", 1), "damaged"),
        (other.getvalue(), "damaged"),
        (saved({"model": endless}), "damaged"),
        (saved([1, 2]), "holds no weights"),
        (saved({"epoch": 3}), "holds no weights"),
        (saved({"w": torch.ones(1).expand(2**40)}), "larger than the limit"),
    ]:
        write(tmp_path / "w.pt", content)
        with pytest.raises(InputError, match=message):
            Weights.read(tmp_path / "w.pt")


@pytest.mark.parametrize(
    ("given", "model", "name"),
    [
        ("coco", "waveuav-yolo", "coco:yolov13s"),
        ("coco", "ultralytics:yolo11n", "coco:yolo11n"),
        ("coco:yolov13n.pt", "net.py:build", "coco:yolov13n"),
        ("hub:owner/name/runs/best.pt", "yolov13n", "hub:owner/name/runs/best.pt"),
        ("./coco", "yolov13n", None),
    ],
)
def test_names(given, model, name):
    assert published_weights(given, resolve_model(model, {})) == name


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("coco", "no COCO weights are published"),
        ("coco:yolo13n", "did you mean 'coco:yolov13n'"),
        ("hub:owner/name", "hub:OWNER/NAME/FILE"),
        ("hub:owner/name/../../../best.pt", "hub:OWNER/NAME/FILE"),
    ],
)
def test_bad_names_are_faults_of_their_line(project, cli, given, message):
    write("suite.yaml", SUITE.replace("coco:yolov13n", given))
    error = cli("status", "suite.yaml", status=2).err
    assert "suite.yaml:2: variants.tuned.weights" in error
    assert message in error


SUITE = """\
recipes: {r: {epochs: 1, batch_size: 12, image_size: 64}}
variants: {tuned: {model: "./net.py:build", weights: "coco:yolov13n", recipe: r}}
tables: {main: {datasets: [tiny.yaml], columns: [ap]}}
"""


@pytest.fixture
def github(server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("UAVBENCH_GITHUB_MIRROR", f"http://127.0.0.1:{server.server_port}/")
    return server


def test_named_weights_are_downloaded_once_and_trained_from(github, cli):
    official = saved(build_model(resolve_model("net.py:build", {}), 3).state_dict())
    github.script = [{"content": official}]
    write("suite.yaml", SUITE)
    cli("run", "suite.yaml", "--dry-run", "--in-process")
    assert not github.requests
    shown = cli("run", "suite.yaml", "--in-process")
    said = " ".join(shown.err.split())
    assert "Licence: AGPL-3.0" in said
    assert f"SHA-256 {hashlib.sha256(official).hexdigest()}, which is now recorded" in said
    assert "trained from coco:yolov13n" in " ".join(shown.out.split())
    (record,) = (json.loads(path.read_text()) for path in Path("results").rglob("record.json"))
    assert (record["initial_weights"], record["initial_share"]) == ("coco:yolov13n", 1)
    assert len(uavbench.load("net.py:build", weights="coco:yolov13n", classes=3).names) == 3
    assert github.requests == [("/iMoonLab/yolov13/releases/download/yolov13/yolov13n.pt", 0)]
    pretrained_path("coco:yolov13n").unlink()
    assert cli("status", "suite.yaml", "--json").json[0]["state"] == "done"


def test_train_takes_its_model_from_the_name_of_the_weights(project):
    card = load_card("tiny.yaml")
    assert "ultralytics:yolo11n" in TrainRequest("tiny.yaml", project, weights="coco:yolo11n").suite_text(
        card, []
    )
    with pytest.raises(InputError, match="name their model too"):
        TrainRequest("tiny.yaml", project, weights="best.pt").suite_text(card, [])


def test_a_second_download_must_equal_the_first(github, monkeypatch):
    official = saved({"w": torch.zeros(1)})
    github.script = [{"status": 404}, {"content": official}, {"content": saved({"w": torch.ones(1)})}]
    with pytest.raises(InputError, match=r"cannot be had: .* 404"):
        obtain("coco:yolo11n")
    obtain("coco:yolo11n").unlink()
    with pytest.raises(InputError, match=f"but was {hashlib.sha256(official).hexdigest()} at the first"):
        obtain("coco:yolo11n")
    monkeypatch.setenv("UAVBENCH_OFFLINE", "1")
    with pytest.raises(InputError, match="UAVBENCH_OFFLINE forbids"):
        obtain("coco:yolo11n")
    assert len(github.requests) == 3


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts files into a stand-in for the Hub's cache, under the repository owner/name."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub/models--owner--name"

    def add(name, content):
        blob = repository / "blobs" / hashlib.sha256(content).hexdigest()
        write(blob, content)
        write(repository / "refs/main", "0" * 40)
        link = repository / "snapshots" / ("0" * 40) / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(blob)
        return blob

    return add


def test_a_file_from_the_hub_is_checked_against_its_published_checksum(publish):
    name, content = "hub:owner/name/w.safetensors", safetensors.torch.save({"w": torch.ones(1)})
    with pytest.raises(InputError, match="the Hub cannot be reached"):
        obtain(name)
    publish("README.md", b"---\nlicense: 'cc-by-4.0'\n---\n")
    blob = publish("w.safetensors", content)
    blob.write_bytes(content[:-1])
    with pytest.raises(InputError, match=f"not {blob.name}; delete it"):
        obtain(name)
    blob.write_bytes(content)
    assert obtain(name).read_bytes() == content
    assert (receipt_of(name).licence, receipt_of(name).is_confirmed) == ("cc-by-4.0", True)


TINY_RESNET = {
    "model_type": "resnet",
    "embedding_size": 8,
    "hidden_sizes": [8, 16, 16, 32],
    "depths": [1] * 4,
}
TINY = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_queries": 20}
TINY |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
TINY_DETRS = {
    "detr": TINY | {"backbone_config": TINY_RESNET | {"out_indices": [4]}, "init_std": 0.2},
    "rt_detr": TINY
    | {"backbone_config": TINY_RESNET | {"model_type": "rt_detr_resnet", "out_indices": [2, 3, 4]}}
    | {"encoder_hidden_dim": 32, "encoder_in_channels": [16, 16, 32], "decoder_in_channels": [32] * 3},
}


@pytest.mark.parametrize(
    ("kind", "processor_name", "size", "resize"),
    [
        ("detr", "DetrImageProcessor", {"shortest_edge": 64, "longest_edge": 90}, "letterbox"),
        ("rt_detr", "RTDetrImageProcessor", {"height": 64, "width": 96}, "stretch"),
    ],
    ids=["detr", "rt_detr"],
)
def test_a_hub_checkpoint_gives_the_boxes_of_its_own_pipeline(
    project, publish, kind, processor_name, size, resize
):
    import transformers

    write("config.json", json.dumps({"model_type": kind, **TINY_DETRS[kind]}))
    torch.manual_seed(0)
    original = build_model(resolve_model("transformers:./config.json", {}), 3)
    check_detector(original, num_classes=3, height=64, width=96)
    original(torch.rand(2, 3, 64, 96))  # gives the norms statistics
    original.network.eval().save_pretrained("saved")
    processor = getattr(transformers, processor_name)(size=size)
    processor.save_pretrained("saved")
    for path in Path("saved").iterdir():
        publish(path.name, path.read_bytes())
    obtain("transformers:owner/name")
    shutil.rmtree(project.parent / "hub")

    model = build_model(resolve_model("transformers:owner/name", {}), 3)
    assert (model.checkpoint.image_size, model.checkpoint.resize) == ((96, 64), resize)
    image, model = torch.randint(256, (3, 64, 96), dtype=torch.uint8), deployed(model)
    with torch.no_grad():
        output = original.network(**processor(image, do_resize=False, return_tensors="pt"))
        (ours,) = model.decode(model(image[None] / 255), conf=0, iou=0.6, max_det=5)
    (theirs,) = processor.post_process_object_detection(output, threshold=0, target_sizes=[(64, 96)])
    best = theirs["scores"].argsort(descending=True)[:5]
    torch.testing.assert_close(ours.scores, theirs["scores"][best], rtol=1e-3, atol=0)
    distances = (ours.xyxy[:, None] - theirs["boxes"]).abs().amax(-1)
    assert ((distances < 0.05) & (ours.labels[:, None] == theirs["labels"])).any(dim=1).all()
