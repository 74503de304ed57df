"""The trainer's and the scorer's revisions are tied to their output.

If one of these fails, the same settings now give other results. Raise the revision in `store/records.py`
and add its figures here. Never change the figures of a revision that was released.
"""

import cv2
import numpy as np
import pytest
import torch
from conftest import samples_of
from scenes import random_scene, scored

from uavbench.config.catalog import resolve_model
from uavbench.config.schema import PROTOCOLS, Inference, Recipe
from uavbench.config.sizes import Size
from uavbench.data.training_set import TrainingSet
from uavbench.engine.predict import Predictor
from uavbench.engine.train import Trainer, seed_everything
from uavbench.models.factory import build_model
from uavbench.store.records import SCORER_REVISION, TRAINER_REVISION, Scores

# Each epoch's loss, then the mean size of the averaged weights.
TRAINED = {
    3: {"sgd": [6.00873, 6.35052, 7.05788, 0.0812079], "adamw": [6.01285, 6.46094, 7.42936, 0.0804606]}
}
# AP, precision and recall under each protocol, and the mean box and score that a network's output becomes.
SCORED = {
    2: {
        "coco": [0.653731, 0.950369, 0.974796],
        "visdrone": [0.419112, 0.961145, 0.702781],
        "voc07": [0.532507, 0.497967, 0.62605],
        "voc12": [0.540126, 0.497967, 0.62605],
        "ultralytics": [0.386524, 0.820003, 0.827027],
        "ultralytics-8.3": [0.318135, 0.64798, 0.426175],
        "uavdt": [0.693996, 0.685533, 0.704672],
        "dota": [0.532507, 0.497967, 0.62605],
        "ai-tod": [0.708332, 0.950037, 0.97577],
        "boxes": [768.0, 39.5958, 29.2806, 55.797, 41.6116, 0.018409],
    }
}


def network():
    seed_everything(0)
    return build_model(resolve_model("./net.py:build", {"width": 8}), 3)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_the_trainer_gives_what_its_revision_gave(project, optimizer, request):
    # With AVX-512, OpenCV rounds some pixels the other way, and then another anchor can win an object.
    request.addfinalizer(lambda: cv2.setUseOptimized(True))
    cv2.setUseOptimized(False)
    augment = {"mixup": 0.5, "erasing": 0.5, "flip_vertical": 0.5, "degrees": 10, "close_mosaic": 1}
    recipe = Recipe(
        image_size=96,
        epochs=3,
        batch_size=3,
        effective_batch_size=6,
        warmup_epochs=0.5,
        optimizer={"kind": optimizer},
        augment=augment,
    )
    trainer = Trainer(network(), TrainingSet(samples_of("tiny.yaml"), recipe, 0), torch.device("cpu"))
    unscored = Scores(ap=0, ap50=0, ap75=0, per_class={})
    found = [sum(trainer.train_epoch(lambda _: unscored).losses.values()) for _ in range(recipe.epochs)]
    found.append(
        torch.cat([weights.flatten() for weights in trainer.average.parameters()]).abs().mean().item()
    )
    # Processors round differently, by far less than any change of the method would make.
    assert found == pytest.approx(TRAINED[TRAINER_REVISION][optimizer], rel=1e-3)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_scorer_gives_what_its_revision_gave(protocol):
    detections, truth = random_scene(0, objects=1800, count=6000)
    # So many ignored regions would cover every object.
    scores = scored(detections, truth[truth.labels >= 0], protocol)
    found = [scores.ap, scores.precision, scores.recall]
    assert found == pytest.approx(SCORED[SCORER_REVISION][protocol], abs=1e-6)


def test_an_image_becomes_the_boxes_that_the_scorers_revision_gave(project):
    image = samples_of("tiny.yaml")[0].read()[:70]
    ((xyxy, _, scores),) = Predictor(
        network(), Size.square(128), Inference(max_det=1000), torch.device("cpu")
    )([image])
    found = [len(scores), *np.mean(xyxy, axis=0).tolist(), scores.mean().item()]
    assert found == pytest.approx(SCORED[SCORER_REVISION]["boxes"], rel=1e-3)
