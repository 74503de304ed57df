"""Train nwpu-quick's YOLOv13n with mosaic partners drawn from the last 63 training images alone.

The official trainer's loss curve for this recipe is that of such a run (docs/waveuav-yolo.md), so this is
the like-for-like check of our trainer against it. Prepare nwpu-vhr10 first.

    python benchmarks/fixed_mosaic_pool.py results/benchmarks/fixed-mosaic-pool.json
"""

import json
import sys
from pathlib import Path

import torch
from numpy.random import Generator

from uavbench.config.catalog import resolve_model
from uavbench.config.schema import Inference, Optimizer, Recipe, Split
from uavbench.data.cards import load_card
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.data.training_set import TrainingSet
from uavbench.detector import Detector
from uavbench.engine.devices import environment
from uavbench.engine.predict import Predictor
from uavbench.engine.train import Trainer
from uavbench.metrics.scores import headline_scores
from uavbench.models.factory import build_model
from uavbench.scoring.truth import truth_of
from uavbench.store.records import Scores
from uavbench.util.files import write_text
from uavbench.util.processes import reuse_freed_memory

POOL = 63
SEED = 0


class FixedPool(TrainingSet):
    def mosaic_partners(self, rng: Generator) -> list[int]:
        return rng.integers(len(self) - POOL, len(self), size=3).tolist()


def main(out: Path) -> None:
    reuse_freed_memory()
    device = torch.device("cpu")
    dataset = ensure_prepared(load_card("nwpu-vhr10"))
    classes = dataset.manifest.classes
    recipe = Recipe(
        image_size=320,
        epochs=50,
        batch_size=8,
        effective_batch_size=8,
        optimizer=Optimizer(kind="adamw", lr=0.002),
        validate_every=10,
    )

    def scores(model: Detector, split: Split = "val") -> Scores:
        samples = dataset.samples(split)
        detections = Predictor(model, recipe.size, Inference(), device).detect(samples)
        return headline_scores(detections, truth_of(samples, classes))

    torch.manual_seed(SEED)
    model = build_model(resolve_model("yolov13n", {}), len(classes))
    trainer = Trainer(model, FixedPool(dataset.samples("train"), recipe, SEED), device)
    for _ in range(recipe.epochs):
        print(trainer.train_epoch(scores), file=sys.stderr)
    record = {
        "pool": POOL,
        "seed": SEED,
        "recipe": recipe.model_dump(),
        "environment": environment(device).model_dump(),
        "history": [epoch.model_dump() for epoch in trainer.history],
        "test": scores(trainer.average, "test").model_dump(),
    }
    write_text(out, json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
