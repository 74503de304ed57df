"""Many frames through OpenVINO: lanes, and box branches that run only where they are needed."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn

from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.data.synthetic import scene
from uavbench.detector import Detector
from uavbench.engine.backends import openvino
from uavbench.engine.devices import CPU
from uavbench.engine.predict import Predictor, example_batch
from uavbench.tools.image_reader import ImageReader, read_frames

SIZE = Size(160, 96)
FRAMES = [scene(200 + 8 * seed, 120, np.random.default_rng(seed)).image for seed in range(7)]


class TwoLevels(Detector):
    """A YOLO's head in small. A `twist` breaks one of the assumptions of the rewritten graph."""

    def __init__(self, twist=None):
        super().__init__()
        torch.manual_seed(0)
        self.twist, self.fine, self.coarse = twist, nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 2, 2)
        self.classes = nn.Conv2d(8, 3, 1)
        self.boxes = nn.Sequential(
            nn.Conv2d(8, 6, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(6, 6, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(6, 4, 1),
        )

    def forward(self, images):
        fine = self.fine(4 * images)
        levels = [fine, self.coarse(fine)]
        if self.twist == "coarse level first":
            levels.reverse()
        boxes, logits = [self.boxes(x) for x in levels], [self.classes(x) for x in levels]
        if self.twist == "boxes need their neighbours":
            boxes = [nn.functional.avg_pool2d(x, 3, 1, 1) for x in boxes]
        return [torch.cat([x.flatten(2) for x in maps], dim=2).transpose(1, 2) for maps in (boxes, logits)]

    def loss(self, images, targets):
        raise NotImplementedError

    def candidates(self, raw):
        corners = 40 + 100 * raw[0][..., :2]
        scores = (4 * raw[1] - 2).sigmoid()
        if self.twist == "scores rise after the sigmoid":
            scores = scores.sqrt()
        return torch.cat([corners, corners + 5 + raw[0][..., 2:].abs()], dim=2), scores


def predictor(model, backend="openvino", **options):
    return Predictor(model, SIZE, Inference(), CPU, backend=backend, **options)


def skips_boxes(tuned):
    """Whether the graph leaves out the boxes of weak anchors."""
    boxes, _ = tuned.runnable.network._infer_above(example_batch(SIZE, CPU), 1)
    return np.isnan(boxes).mean() > 0.9


def assert_as_eager(model, tuned, **settings):
    eager = predictor(model, "eager")
    eager.settings = tuned.settings = Inference(iou=1, max_det=10_000, **settings)
    counts = []
    for (xyxy, labels, scores), found in zip(eager(FRAMES), tuned(FRAMES), strict=True):
        rows, found_rows = (np.column_stack([b, c, 100 * s]) for b, c, s in ((xyxy, labels, scores), found))
        assert rows.shape == found_rows.shape
        assert all(np.abs(found_rows - row).max(axis=1).min() < 0.01 for row in rows)
        counts.append(len(rows))
    return sum(counts)


def test_lanes_and_skipped_boxes_give_eagers_detections(two_threads):
    model = TwoLevels()
    tuned = predictor(model)
    assert (tuned.images_in_flight, skips_boxes(tuned)) == (2, True)
    best = np.concatenate([scores for _, _, scores in tuned(FRAMES)])
    counts = [
        assert_as_eager(model, tuned, conf=conf) for conf in (0, np.quantile(best, 0.9) + 1e-5, 0.99999)
    ]
    assert counts[0] == 7 * 3 * (240 + 60) > 10 * counts[1] > 0 == counts[2]
    assert assert_as_eager(model, tuned, conf=float(np.quantile(best, 0.8)) + 1e-5, slice_size=96) > 0


@pytest.mark.parametrize(
    "twist", ["coarse level first", "boxes need their neighbours", "scores rise after the sigmoid"]
)
def test_a_head_that_does_not_fit_keeps_its_whole_graph(twist):
    model = TwoLevels(twist)
    tuned = predictor(model)
    assert not skips_boxes(tuned)
    assert assert_as_eager(model, tuned, conf=0.2) > 0


def test_latency_is_that_of_the_whole_network_on_every_core(two_threads):
    timed = predictor(TwoLevels(), one_at_a_time=True)
    assert timed.images_in_flight == 1
    boxes, _ = timed.runnable.run(example_batch(SIZE, CPU), 0.99)
    assert (boxes.shape, bool(boxes.isfinite().all())) == ((1, 300, 4), True)


def test_frames_overlap_but_only_a_few_are_held(two_threads, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    tuned, both_are_in, taken = predictor(TwoLevels()), threading.Barrier(2, timeout=20), []
    infer = openvino._Streams._infer
    monkeypatch.setattr(openvino._Streams, "_infer", lambda *given: (both_are_in.wait(), infer(*given))[1])
    frames = (taken.append(number) or FRAMES[0] for number in range(20))
    held = [len(taken) - done for done, _ in enumerate(tuned.stream(frames))]
    assert (len(held), max(held)) == (20, 5)


def test_a_nan_score_is_not_taken_for_a_weak_one(two_threads, monkeypatch):
    tuned, infer = predictor(TwoLevels()), openvino._Streams._infer

    def with_nan(*given):
        boxes, scores = infer(*given)
        scores[0, 5, 1] = np.nan
        return boxes, scores

    monkeypatch.setattr(openvino._Streams, "_infer", with_nan)
    tuned.settings = Inference(conf=0.99999)
    with pytest.raises(FloatingPointError, match="NaN"):
        tuned(FRAMES)


def test_an_iterator_may_fill_one_array_again_and_again():
    def camera(buffer):
        for shade in range(6):
            buffer[:] = shade
            yield buffer

    frames = list(read_frames(camera(np.zeros((4, 4, 3), np.uint8)), ImageReader(None), 3))
    assert [frame.max() for frame in frames] == list(range(6))


SIGNAL_AFTER_TWO_MODELS = """
import gc, signal
from test_streaming import TwoLevels, predictor

signal.signal(signal.SIGINT, lambda *_: print("handled"))
models = [predictor(TwoLevels()), predictor(TwoLevels())]
while models:
    del models[0]
    gc.collect()
signal.raise_signal(signal.SIGINT)
"""


def test_ctrl_c_still_works_after_models_are_freed():
    assert subprocess.check_output([sys.executable, "-c", SIGNAL_AFTER_TWO_MODELS], text=True) == "handled\n"
