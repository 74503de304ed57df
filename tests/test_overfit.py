"""Each family can learn real images: it fits a few of NWPU VHR-10's, through `uavbench run`."""

import json
import zipfile

import numpy as np
import pytest
import torch
from test_contract import SMALL_DETR, build
from torchvision.ops import box_iou

from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.detector import Target
from uavbench.engine.devices import CPU, place, to_input
from uavbench.engine.explain import Explainer

IMAGES = ["135", "177", "276"]  # basketball courts, bridges and harbours
NO_AUGMENTATION = dict.fromkeys(
    ["mosaic", "scale", "translate", "hue", "saturation", "brightness", "flip_horizontal"], 0
)
# One step an epoch. Batch-norm statistics need about 250 steps to forget their starting values.
MODELS = {
    # YOLOv13's assigner gives a small object almost no weight until larger ones have taught the network to
    # predict small boxes. Zooming supplies the sizes in between.
    "waveuav-yolo": {
        "epochs": 250,
        "optimizer": {"kind": "adamw", "lr": 2e-3},
        "image_size": 192,
        "augment": NO_AUGMENTATION | {"scale": 0.3},
    },
    "ultralytics:yolo11n": {"epochs": 250, "optimizer": {"kind": "adamw", "lr": 2e-3}},
    "cgwt-detr": {"epochs": 250, "optimizer": {"lr": 3e-4}},
    "transformers:dfine-s": {"epochs": 250, "optimizer": {"lr": 5e-4}},
}


def take_statistics(norm, inputs):
    if norm.training:
        norm.momentum = 0
        norm.running_var, norm.running_mean = torch.var_mean(inputs[0].detach(), (0, 2, 3), correction=0)


@pytest.mark.parametrize(
    ("name", "args", "lr", "steps"),
    [("waveuav-yolo-n", {}, 5e-3, 50), (*SMALL_DETR, 2e-3, 60)],
    ids=["yolo", "detr"],
)
def test_learns_two_squares_and_its_heat_sits_on_them(name, args, lr, steps):
    """The stand-in for the tests on real images, which always runs."""
    xyxy = np.array([[2, 4, 42, 44], [22, 20, 62, 60]])  # large, for the reason given in MODELS
    images = np.full((2, 64, 64, 3), 60, np.uint8)
    for label, (left, top, right, bottom) in enumerate(xyxy):
        images[label, top:bottom, left:right, label] = 255
    targets = [Target(torch.tensor(xyxy[[label]]).float(), torch.tensor([label])) for label in (0, 1)]
    model = place(build(name, args), CPU).train()
    optimizer = torch.optim.Adam(model.parameters(), lr, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        sum(model.loss(to_input(torch.from_numpy(images), CPU), targets).values()).backward()
        optimizer.step()
        schedule.step()
    # Inference gets the statistics that training saw. On maps this small, running averages are far off.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.register_forward_pre_hook(take_statistics)
    model(to_input(torch.from_numpy(images), CPU))

    explainer = Explainer(model, Size.square(64), "letterbox", CPU)
    for label, (left, top, right, bottom) in enumerate(xyxy):
        settings = Inference(max_det=1)
        found = explainer.explain(images[label], settings, ["layer-cam"], model.feature_layers(), [0, 1])
        boxes, labels, _ = found.boxes
        assert labels.tolist() == [label]
        assert box_iou(torch.from_numpy(boxes).float(), targets[label].xyxy) > 0.5
        heat = found.heat["layer-cam"]
        assert heat[top:bottom, left:right].mean() > 1.5 * heat.mean()


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_overfits_a_few_real_images(shared, project, cli, model):
    # A split may not share names with another, so val holds copies of the training images.
    with zipfile.ZipFile(shared / "data/nwpu-vhr10.zip") as source, zipfile.ZipFile("few.zip", "w") as few:
        for split in ("train", "val"):
            (project / f"{split}.txt").write_text("\n".join(f"{split}{name}" for name in IMAGES))
            for folder, suffix in [("positive image set", "jpg"), ("ground truth", "txt")]:
                for name in IMAGES:
                    content = source.read(f"NWPU VHR-10 dataset/{folder}/{name}.{suffix}")
                    few.writestr(f"{folder}/{split}{name}.{suffix}", content)
    card = {
        "format": "nwpu",
        "classes": list("abcdefghij"),
        "split_lists": {"train": "train.txt", "val": "val.txt"},
    }
    (project / "few.yaml").write_text(json.dumps(card))
    recipe = {
        "image_size": 128,
        "resize": "stretch",
        "batch_size": 3,
        "effective_batch_size": 3,
        "warmup_batches": 10,
    }
    recipe |= {"final_lr_fraction": 0.01, "validate_every": 50, "augment": NO_AUGMENTATION, **MODELS[model]}
    suite = {
        "evaluation": {"split": "train"},
        "recipes": {"r": recipe},
        "variants": {model: {"model": model, "recipe": "r"}},
        "tables": {"overfit": {"datasets": ["few.yaml"], "columns": ["ap50", "ap"]}},
    }
    (project / "suite.yaml").write_text(json.dumps(suite))
    counts = json.loads(cli("data", "prepare", "few.yaml", "--from", "few.zip", "--json").out)["splits"][
        "train"
    ]
    shown = cli("run", "suite.yaml")
    print("", *(line for line in shown.err.splitlines() if "val AP50" in line), sep="\n")
    print(f"{counts['images']} images, {counts['boxes']} boxes: AP50 and AP of", *shown.row(model))
    assert float(shown.row(model)[1]) >= 80
