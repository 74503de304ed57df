import numpy as np
import pytest

from uavbench.errors import InputError
from uavbench.metrics.detections import Detections, Scenes, Truth
from uavbench.scoring.evidence import refuse_other_class_order


def check(counts, score=0.9):
    """`counts[a][b]` objects of class b have a detection of class a on them."""
    called, real = (np.repeat(index.ravel(), np.ravel(counts)) for index in np.indices((3, 3)))
    images, xywh = np.zeros_like(real), np.array([[20.0 * n, 0, 10, 10] for n in range(len(real))])
    scenes = Scenes(["a"], [1], np.full((1, 2), np.inf), np.zeros(1, int))
    truth = Truth(["car", "van", "bus"], scenes, images, xywh, real, np.zeros(len(real), bool))
    refuse_other_class_order(Detections(images, xywh, called, np.full(len(real), score)), truth, "w")


@pytest.mark.parametrize(
    "counts", [[[1, 30, 0], [40, 2, 0], [0, 0, 50]], [[0, 30, 0], [0, 0, 20], [3, 0, 0]]]
)
def test_classes_that_changed_places_are_named(counts):
    with pytest.raises(InputError, match="what it calls 'car' is 'van' in 30 of 3"):
        check(counts)


@pytest.mark.parametrize(
    ("counts", "score"),
    [
        ([[50, 0, 0], [0, 50, 0], [0, 0, 50]], 0.9),
        ([[20, 30, 0], [30, 20, 0], [0, 0, 50]], 0.9),
        ([[500, 90, 40], [20, 1, 0], [0, 0, 0]], 0.9),
        ([[0, 40, 0], [0, 0, 0], [0, 0, 50]], 0.9),
        ([[0, 3, 0], [3, 0, 0], [0, 0, 50]], 0.9),
        ([[0, 30, 0], [30, 0, 0], [0, 0, 50]], 0.01),
    ],
    ids=["right", "often confused", "one class for all", "one habit", "few", "unsure"],
)
def test_a_weak_model_is_not_refused(counts, score):
    assert check(counts, score) is None
