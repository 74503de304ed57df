"""By default, no limit on the number of detections costs a run any recall."""

import cv2
import numpy as np
import pytest
import torch
from conftest import write
from safetensors.torch import save_file

PERFECT = """
import torch
from uavbench.detector import Detector

class Grid(Detector):
    def __init__(self, queries):
        super().__init__()
        self.layer, self.max_detections = torch.nn.Conv2d(3, 1, 1), queries
    def forward(self, images):
        return self.layer(images)
    def loss(self, images, targets):
        raise NotImplementedError
    def candidates(self, raw):
        near = torch.cartesian_prod(*[torch.arange(30.0) * 16] * 2)[: self.max_detections]
        return torch.cat([near, near + 10], 1).expand(len(raw), -1, -1), torch.ones(len(raw), len(near), 1)

def build(*, num_classes, queries=None):
    return Grid(queries)
"""


@pytest.fixture
def crowded(project):
    """One image of 900 objects, and a model that finds them all."""

    write("lot/images/test/a.png", cv2.imencode(".png", np.zeros((480, 480), np.uint8))[1].tobytes())
    centres = (np.arange(30) * 16 + 5) / 480
    write(
        "lot/labels/test/a.txt", "\n".join(f"0 {x} {y} {1 / 48} {1 / 48}" for x in centres for y in centres)
    )
    write("lot/data.yaml", "test: images/test\nnames: [car]")
    write("grid.py", PERFECT)
    save_file({"layer.weight": torch.zeros(1, 3, 1, 1), "layer.bias": torch.zeros(1)}, "grid.safetensors")
    model = 'model: "./grid.py:build", weights: grid.safetensors, image_size: 480'
    write(
        "suite.yaml",
        f"variants: {{all: {{{model}}}, few: {{{model}, args: {{queries: 450}}}}}}\n"
        "tables: {main: {datasets: [lot/data.yaml], columns: [ap50, ap]}}",
    )


def test_a_perfect_detector_scores_100_on_a_crowded_image(crowded, cli):
    shown = cli("run", "suite.yaml")
    assert shown.row("all")[1:] == ["100.0", "100.0"]
    (note,) = (line for line in shown.out.splitlines() if "recall cannot pass" in line)
    assert all(part in note for part in ("few", "450 queries", "cannot pass 50"))


def test_a_stated_cap_holds_and_its_ceiling_is_under_the_table(crowded, cli):
    shown = cli("run", "suite.yaml", "--set", "evaluation.max_det=300")
    assert shown.row("all")[1] == "33.7"  # 34 of COCO's 101 recalls
    assert "max_det 300" in shown.out
    assert "33.3%" in shown.out
