import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from test_contract import batch, build

from uavbench.config.catalog import resolve_model
from uavbench.config.sizes import Size
from uavbench.engine.count import count
from uavbench.engine.weights import Weights
from uavbench.models.factory import build_model

CLASSES = ["car", "bus", "boat"]


def write_suite(project, **variants):
    suite = {"variants": variants, "tables": {"main": {"datasets": ["tiny.yaml"]}}}
    if any("recipe" in variant for variant in variants.values()):
        suite["recipes"] = {"r": {"epochs": 1, "image_size": 128, "batch_size": 6}}
    (project / "suite.yaml").write_text(json.dumps(suite))


def save_ultralytics(path, classes):
    """As its trainer saves one: the pickled network in half precision."""
    network = build_model(resolve_model("ultralytics:yolo11n", {}), len(classes)).network
    network.names = dict(enumerate(classes))
    torch.save({"model": None, "ema": network.half(), "train_args": {"imgsz": 96}}, path)
    return network.float()


@pytest.mark.parametrize(
    ("name", "parameters", "fused", "gflops"),
    [
        ("yolov5nu", 2_510_414, 2_504_894, 7.07),
        ("yolov10n", 2_710_940, 2_267_118, 6.60),
        ("yolo12s", 9_257_006, 9_234_750, 23.19),
    ],
)
def test_ultralytics_counts_are_those_it_prints(name, parameters, fused, gflops):
    counts = count(build_model(resolve_model(f"ultralytics:{name}", {}), 10), Size.square(640))
    assert (counts.params, counts.params_fused) == (parameters, fused)
    assert counts.gflops == pytest.approx(gflops, rel=0.01)
    assert not counts.uncounted_operators


def test_ultralytics_is_imported_offline_and_leaves_no_settings_behind(home):
    script = """
import os, cv2, torch
from uavbench.models.adapters.ultralytics import build
state = lambda: (torch.get_num_threads(), cv2.getNumThreads(), torch.save, os.environ.get("OMP_NUM_THREADS"))
before = state()
build(num_classes=2, source="yolov8n")
from ultralytics import utils
assert state() == before and not utils.ONLINE and not utils.AUTOINSTALL
print(utils.SETTINGS_FILE)
"""
    clean = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=clean, capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith(str(home))


def test_a_two_headed_loss_follows_the_epoch():
    model = build("ultralytics:yolo26n", {})
    model.start_epoch(9, 10)
    model.loss(*batch())
    assert model._criterion.o2m == pytest.approx(0.1)


def test_an_ultralytics_checkpoint_is_scored_fine_tuned_and_watched(project, cli):
    saved = save_ultralytics(project / "best.pt", CLASSES)
    loaded = build_model(resolve_model("ultralytics:./best.pt", {}), 3).network.state_dict()
    assert all(torch.equal(tensor, loaded[name]) for name, tensor in saved.state_dict().items())
    write_suite(
        project, kept={"model": "ultralytics:best.pt"}, tuned={"model": "ultralytics:best.pt", "recipe": "r"}
    )
    assert [item["trained"] for item in json.loads(cli("profile", "suite.yaml", "--json").out)] == [
        True,
        False,
    ]
    shown = cli("run", "suite.yaml").out
    assert "kept: not trained here; weights from best.pt, at 96 px" in shown
    assert "tuned: trained from best.pt" in shown
    assert "missing" not in shown
    (found,) = json.loads(cli("profile", "ultralytics:best.pt", "--counts-only", "--json").out)
    assert (found["classes"], found["image_size"], found["trained"]) == (3, 96, True)

    save_ultralytics(project / "best.pt", CLASSES[::-1])
    assert cli("report", "suite.yaml").row("kept")[1] == "stale"
    assert "was trained on the classes ['boat', 'bus', 'car']" in cli("run", "suite.yaml", status=2).err


def test_an_ultralytics_checkpoint_serves_as_weights(project):
    saved, spec = save_ultralytics(project / "best.pt", CLASSES), resolve_model("ultralytics:yolo11n", {})
    model = build_model(spec, 3)
    Weights.read(project / "best.pt").load_exactly(model, spec, CLASSES)
    torch.testing.assert_close(model.network.state_dict(), saved.state_dict(), rtol=0, atol=0)


class Intruder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_checkpoints_code_is_never_run(project, cli):
    torch.save({"model": Intruder()}, project / "best.pt")
    assert "without running its code" in cli("profile", "ultralytics:best.pt", status=2).err
    assert not (project / "ran").exists()


@pytest.mark.parametrize("name", ["dfine-s", "deformable-detr"])
def test_an_untrained_transformers_model_has_no_frozen_backbone(name):
    backbone = build(f"transformers:{name}", {}).network.model.backbone
    assert all(parameter.requires_grad for parameter in backbone.parameters())
    assert not [module for module in backbone.modules() if "Frozen" in type(module).__name__]


@pytest.mark.parametrize("name", ["dfine-s", "deformable-detr"])
def test_a_transformers_checkpoint_gives_the_boxes_of_its_own_pipeline(project, name):
    import transformers

    original = build(f"transformers:{name}", {"config": {"num_queries": 50}})
    original.loss(*batch(size=(128, 128)))  # gives the norms statistics
    original.network.config.id2label = dict(enumerate(CLASSES))
    original.network.eval().save_pretrained(project / "saved")
    kind = (
        transformers.RTDetrImageProcessor if name == "dfine-s" else transformers.DeformableDetrImageProcessor
    )
    processor = kind(size={"height": 128, "width": 128})
    processor.save_pretrained(project / "saved")
    image = torch.randint(256, (3, 128, 128), dtype=torch.uint8)
    model = build_model(resolve_model("transformers:./saved", {}), 3).eval()
    with torch.no_grad():
        output = original.network(**processor(image, return_tensors="pt"))
        (ours,) = model.decode(model(image[None] / 255), conf=0, iou=0.6, max_det=5)
    (theirs,) = processor.post_process_object_detection(output, threshold=0, target_sizes=[(128, 128)])
    assert (model.checkpoint.classes, model.checkpoint.image_size) == (CLASSES, (128, 128))
    torch.testing.assert_close(ours.scores, theirs["scores"][:5], rtol=1e-3, atol=0)
    assert (ours.xyxy[:, None] - theirs["boxes"]).abs().amax(-1).amin(-1).max() < 0.05
    assert build_model(resolve_model("transformers:./saved", {}), 7).network.config.num_labels == 7


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("ultralytics:yolo99s", "Ultralytics has no model 'yolo99s'"),
        ("ultralytics:yolo11", "must carry one of the scales"),
        ("ultralytics:yolo11n-seg", "only YOLO detection models"),
        ("ultralytics:yolo11n.pt", "yolo11n.pt: no such file"),
        ("transformers:./absent", "absent: no such file or folder"),
        ("transformers:dfine", "not one of dfine-s, deformable-detr"),
    ],
)
def test_bad_names(project, cli, model, message):
    assert message in cli("profile", model, "--counts-only", status=2).err


def test_a_missing_extra_is_reported_before_anything_trains(project, cli, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if name == "ultralytics" else find_spec(name, *a)
    )
    write_suite(
        project, a={"model": "net.py:build", "recipe": "r"}, b={"model": "ultralytics:yolo11n", "recipe": "r"}
    )
    assert "pip install 'ultralytics-opencv-headless" in cli("run", "suite.yaml", status=2).err
    assert not (project / "results").exists()


def test_dfine_names_the_size_that_its_queries_need(project, cli):
    assert (
        "fewer than its 300 queries"
        in cli("profile", "transformers:dfine-s", "--image-size", 96, status=2).err
    )


def test_a_stock_name_ignores_the_current_folder_and_a_users_file_is_named_by_its_path(project, cli):
    stock = Path(importlib.util.find_spec("ultralytics").origin).parent / "cfg/models/11/yolo11.yaml"
    for name in ("yolo11.yaml", "yolo11n.yaml"):
        (project / name).write_text(stock.read_text().replace("n: [0.50, 0.25,", "n: [0.50, 0.125,"))
    names = ["ultralytics:yolo11n", "ultralytics:./yolo11n.yaml"]
    found = json.loads(cli("profile", *names, "--counts-only", "--image-size", 64, "--json").out)
    assert found[0]["params"] == 2_591_790 > 2 * found[1]["params"]
    assert "describes no model" in cli("profile", "ultralytics:./tiny.yaml", status=2).err
