"""Scoring outside a suite: what `score` and `compare` are given, and one set of predictions' figures."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from uavbench.data.cards import load_card
from uavbench.memory import reuse_freed_memory
from uavbench.metrics.analysis import analyse
from uavbench.metrics.detections import Detections, Truth
from uavbench.metrics.evaluation import Evaluation
from uavbench.metrics.protocols import rules_of
from uavbench.metrics.scores import SIZES, TINY_SIZES, score
from uavbench.metrics.statistics import interval
from uavbench.records import Scores
from uavbench.schema import Split
from uavbench.scoring.compare import observe
from uavbench.scoring.predictions import read_predictions
from uavbench.scoring.truth import load_truth


@dataclass
class Inputs:
    truth: Truth
    title: str
    notes: list[str]  # for the reader of the scores
    predictions: list[Detections]
    is_disputed: bool = False  # by pycocotools


def load_inputs(dataset: str, split: Split | None, given: Sequence[tuple[Path, int | None]]) -> Inputs:
    """Each set of predictions comes with the id of its first class, if the user has stated one."""
    reuse_freed_memory()
    gc.disable()  # parsing makes millions of objects and no cycles, which the collector would keep walking
    try:
        card = load_card(dataset)
        truth, title, notes = load_truth(card, split)
        predictions = [read_predictions(path, truth, card, first_class_id) for path, first_class_id in given]
    finally:
        gc.enable()
    count = len(truth.scenes.ids)
    for (path, _), found in zip(given, predictions, strict=True):
        if silent := count - found.image_count():
            notes.append(f"{path} has no detection for {silent:,} of the {count:,} images.")
    return Inputs(truth, title, notes, predictions)


def score_under(
    protocol: str, inputs: Inputs, *, intervals: bool, analysis: bool, verify: bool, file_order: bool
) -> Scores:
    truth, (detections,) = inputs.truth, inputs.predictions
    rules = replace(rules_of(protocol), cap_by_file_order=file_order and protocol == "visdrone")
    evaluation = Evaluation(detections, truth, rules)
    scores = score(evaluation, SIZES | TINY_SIZES if analysis else SIZES)
    if len(detections) and scores.ap50 is not None and scores.ap50 < 0.005:
        inputs.notes.append("Hardly a detection is on an object. Are they for these images, in their pixels?")
    if analysis:
        scores.analysis = analyse(evaluation, scores.confidence or 0)
    if intervals:
        found = {
            name: interval([run], truth.scenes.group_count)
            for name, run in observe(evaluation, scores).items()
        }
        scores.intervals = {name: (both.low, both.high) if both else None for name, both in found.items()}
    if verify and protocol.startswith("coco") and scores.cap:
        from uavbench.scoring.verify import TOLERANCE, largest_difference, with_pycocotools  # slow to import

        gap = scores.pycocotools_difference = largest_difference(
            scores, with_pycocotools(detections, truth, scores.cap)
        )
        inputs.is_disputed |= gap > TOLERANCE
        inputs.notes.append(
            f"pycocotools {'DISAGREES' if gap > TOLERANCE else 'agrees'} on {protocol}: gap {gap:.1g}."
        )
    return scores
