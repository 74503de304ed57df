"""Large inputs are read by two processes and scored in threads. Neither may change a score or a message."""

import json
import multiprocessing
import os
from pathlib import Path

import numpy as np
import pytest
from conftest import write
from scenes import random_scene, scored

from uavbench.config.schema import PROTOCOLS
from uavbench.errors import InputError
from uavbench.metrics.evaluation import MatchedSplit
from uavbench.metrics.overlaps import overlapping
from uavbench.metrics.protocols import rules_of
from uavbench.metrics.selection import select
from uavbench.metrics.statistics import resampling_weights
from uavbench.scoring import coco_results

ROWS = [
    {"image_id": 7 * n % 45, "category_id": n % 3, "bbox": [n, 2, 3, 4], "score": n / 50} for n in range(50)
]


@pytest.fixture
def read_ahead(tmp_path, monkeypatch):
    """Reads a text as `score` reads a large file."""
    monkeypatch.setattr(coco_results, "_AHEAD_BYTES", 1)
    monkeypatch.setattr(coco_results, "_PIECE_BYTES", 100)
    monkeypatch.setattr(coco_results, "usable_cores", lambda: 2)
    monkeypatch.chdir(tmp_path)

    def read(text):
        write("found.json", text)
        with coco_results.reading_ahead(Path("found.json")) as reader:
            return reader(Path("found.json"))

    before = multiprocessing.active_children()
    yield read
    assert multiprocessing.active_children() == before


def assert_holds(found, rows):
    assert found.image_keys == list(dict.fromkeys(row["image_id"] for row in rows))
    assert [found.image_keys[n] for n in found.images] == [row["image_id"] for row in rows]
    for key, column in (("bbox", found.xywh), ("category_id", found.class_ids), ("score", found.scores)):
        assert column.tolist() == [row[key] for row in rows]


@pytest.mark.parametrize("count", [0, 1, 50])
def test_two_processes_read_a_file_between_them(read_ahead, monkeypatch, count):
    monkeypatch.setattr(coco_results, "read_json", None)  # so it is not read again as a whole
    assert_holds(read_ahead(json.dumps(ROWS[:count])), ROWS[:count])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps(ROWS),
        json.dumps({"annotations": ROWS}),
        json.dumps([{"mask": {"counts": "},{"}} | row for row in ROWS]),
    ],
    ids=["byte order mark", "wrapped", "bad cuts"],
)
def test_a_file_that_cannot_be_shared_is_read_whole(read_ahead, text):
    assert_holds(read_ahead(text), ROWS)


def test_a_file_is_read_although_the_other_process_dies(read_ahead, monkeypatch):
    monkeypatch.setattr(coco_results, "_hand_over", lambda *_: os._exit(9))
    assert_holds(read_ahead(json.dumps(ROWS)), ROWS)


@pytest.mark.parametrize("row", [3, 49])
def test_a_fault_in_either_share_is_named_once(read_ahead, capfd, row):
    with pytest.raises(InputError, match=rf"\$\[{row}\]\.score"):
        read_ahead(json.dumps([*ROWS[:row], ROWS[row] | {"score": "high"}, *ROWS[row + 1 :]]))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_threads_change_no_figure(monkeypatch, protocol):
    detections, truth = random_scene(0, 20, 60)

    def figures():
        weights = resampling_weights(truth.scenes.groups, 5)
        resamples = MatchedSplit(detections, truth, rules_of(protocol)).whole.average_precision(weights)
        return scored(detections, truth, protocol), resamples.tobytes()

    alone = figures()
    monkeypatch.setattr("uavbench.metrics.threads.MIN_ROWS", 0)
    monkeypatch.setattr("uavbench.metrics.overlaps._CHUNK", 50)
    assert figures() == alone


@pytest.mark.parametrize("outlier", [0, 1e9, -1e15])
def test_strips_lose_no_pair(outlier):
    rng = np.random.default_rng(0)
    boxes, objects = (rng.integers([-5, 0, 0, 4], [40, 2, 12, 6], (n, 4)).astype(float) for n in (900, 60))
    objects[0, 0] += outlier
    groups, object_groups = rng.integers(4, size=900), rng.integers(3, size=60)
    pairs = overlapping(boxes, groups, objects, object_groups, np.ones(60, bool))
    a, b = boxes[:, None], objects[None]
    sides = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(axis=2)
    is_half = 3 * shared >= a[..., 2:].prod(axis=2) + b[..., 2:].prod(axis=2)
    expected = np.argwhere(is_half & (shared > 0) & (groups[:, None] == object_groups))
    assert len(expected) > 100
    assert sorted(np.column_stack([pairs.detections, pairs.objects]).tolist()) == expected.tolist()


def test_equal_scores_are_ordered_by_image_and_then_by_box():
    detections, truth = random_scene(1, 5, 80)
    detections.scores[:], detections.xywh[:] = detections.scores.round(), (detections.xywh / 40).round()
    chosen = select(detections, truth, rules_of("voc12"))[0]
    order = np.lexsort((*detections.xywh.T[::-1], detections.images, -detections.scores, detections.labels))
    for name, column in vars(detections[order]).items():
        assert np.array_equal(getattr(chosen, name), column)
