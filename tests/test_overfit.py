"""Each family can learn real images: it fits a few of NWPU VHR-10's, through `uavbench run`."""

import json
import zipfile

import pytest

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
