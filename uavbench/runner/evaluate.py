"""A run's predictions on the scored split: made by its model, or read from a file, and then scored."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchvision.ops import batched_nms

from uavbench.config.backends import AUTO, EAGER
from uavbench.config.schema import RUNTIMES, Evaluation, Inference
from uavbench.data.conditions import read_under
from uavbench.data.dataset import Dataset
from uavbench.detector import Detector
from uavbench.engine.devices import environment
from uavbench.engine.predict import Predictor, as_detections
from uavbench.engine.slices import windows
from uavbench.errors import InputError
from uavbench.experiment.grid import Run
from uavbench.experiment.stored_scores import WantedScores, complete
from uavbench.experiment.transfer import Transfer
from uavbench.metrics.ceiling import recall_ceiling
from uavbench.metrics.detections import Detections, Truth
from uavbench.models.factory import Factory
from uavbench.runner.loading import final_model
from uavbench.scoring.evidence import refuse_other_class_order
from uavbench.scoring.predictions import read_predictions
from uavbench.scoring.truth import truth_of_split
from uavbench.store.records import SCORER_REVISION, EvaluationRecord, RunRecord
from uavbench.util.files import content_digest, file_digest
from uavbench.util.progress import bar, read_ahead, say


def new_predictor(
    run: Run, record: RunRecord, dataset: Dataset, factory: Factory, device: torch.device, backend: str
) -> Predictor:
    """Set up the finished model for the scored split."""
    settings = run.evaluation
    dataset.verify(settings.split)
    samples = dataset.samples(settings.split)
    passes = sum(len(windows(sample.width, sample.height, settings)) for sample in samples)
    backend = AUTO if run.variant.is_exported and backend not in RUNTIMES else backend
    inference = settings.inference.fitted_to(max(int((~sample.ignored).sum()) for sample in samples))
    return final_model(run, record, factory).predictor(inference, device, backend, passes)


def predict(run: Run, predictor: Predictor, dataset: Dataset) -> Detections:
    """Run the model on the scored split, and give the detections the classes of that dataset."""
    split = run.evaluation.split
    samples = dataset.samples(split)
    if run.variant.source or run.transfer or run.condition:
        how = [run.variant.name, f"on {run.scored_card.name}", run.condition and f"under {run.condition}"]
        say(f"  scoring {' '.join(filter(None, how))}")
    with bar(f"  {split} images") as advance:
        if run.condition:
            found, read = [], partial(read_under, run.condition)
            for boxes in predictor.stream(read_ahead(read, samples, predictor.images_in_flight + 1)):
                found.append(boxes)
                advance(len(found), len(samples))
            detections = as_detections(found)
        else:
            detections = predictor.detect(samples, lambda done: advance(done, len(samples)))
    if run.transfer:
        return relabelled(detections, run.card.facts.classes, run.transfer, run.evaluation.iou)
    return detections


def relabelled(detections: Detections, classes: list[str], transfer: Transfer, iou: float) -> Detections:
    """Number the classes as the other dataset does, and drop those that it does not have."""
    wanted = transfer.card.facts.classes
    numbers = np.array(
        [wanted.index(transfer.classes[own]) if own in transfer.classes else -1 for own in classes]
    )
    found = Detections(detections.images, detections.xywh, numbers[detections.labels], detections.scores)
    is_kept = found.labels >= 0
    # Where van and car both become car, an object that was found as both must not count as a false alarm.
    merged = np.flatnonzero(np.bincount(numbers[numbers >= 0]) > 1)
    rows = np.flatnonzero(np.isin(found.labels, merged))
    for own in np.split(rows, np.flatnonzero(np.diff(found.images[rows])) + 1):
        xywh = found.xywh[own]
        xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
        columns = xyxy, found.scores[own].astype(xyxy.dtype), found.labels[own]
        is_kept[own] = False
        is_kept[own[batched_nms(*map(torch.from_numpy, columns), iou_threshold=iou).numpy()]] = True
    return found[is_kept]


def truth_for(run: Run, dataset: Dataset) -> Truth:
    """The labels that the run is scored against."""
    truth = truth_of_split(dataset, run.evaluation.split)
    return run.transfer.shared_part(truth) if run.transfer else truth


def recall_limit(model: Detector, settings: Inference, truth: Truth) -> tuple[float, str] | None:
    """The recall that the model cannot pass on these images, and why. None if it can find every object."""
    cap = settings.fitted_to(truth.objects_per_image().max().item()).max_det
    limits = {}
    # Each tile of a sliced image has queries of its own, and by default a cap of its own.
    if model.max_detections and not settings.slice_size:
        limits[f"{model.max_detections} queries"] = model.max_detections
    if not (settings.slice_size and settings.max_det_grows):
        limits[f"max_det {cap}"] = cap
    cause = min(limits, key=limits.__getitem__, default=None)
    ceiling = recall_ceiling(truth, limits[cause]) if cause else None
    return (ceiling, cause) if cause and ceiling is not None else None


def given_predictions(run: Run, path: Path, settings: Evaluation, dataset: Dataset) -> Detections:
    """Read the file of predictions that stands in place of the run's model."""
    found = read_predictions(
        path, truth_of_split(dataset, settings.split), run.card, run.variant.first_class_id
    )
    if content_digest(path) != run.settings.weights:
        raise InputError(f"{path}: has changed since the command started; give the command again")
    return found


def score_anew(
    run: Run,
    record: RunRecord,
    detections: Detections,
    dataset: Dataset,
    needs: WantedScores,
    device: torch.device,
    predictor: Predictor | None,
) -> None:
    """Store the detections and their scores."""
    assert record.weights is not None
    settings, truth = run.evaluation, truth_for(run, dataset)
    if record.class_order_assumed and not run.transfer and not run.condition:
        refuse_other_class_order(detections, truth, run.variant.label)
    detections.save(run.store.predictions_path(settings), truth.scenes.ids, truth.classes)
    evaluation = EvaluationRecord(
        settings=settings,
        condition=run.condition,
        scored_on=run.transfer.card.name if run.transfer else None,
        class_map=run.transfer.classes if run.transfer else {},
        weights=record.weights,
        data=dataset.digest(settings.split),
        partial_data=dataset.manifest.partial,
        data_caveats=dataset.manifest.remarks,
        images=len(truth.scenes.ids),
        predictions=file_digest(run.store.predictions_path(settings)),
        backend=predictor.backend if predictor else EAGER,
        exported_as=predictor.exported_as if predictor else None,
        environment=environment(predictor.device if predictor else device),
        scores={},
        scorer=SCORER_REVISION,
    )
    if predictor:
        evaluation.max_det = predictor.settings.max_det
        if limit := recall_limit(predictor.model, settings, truth):
            evaluation.recall_ceiling, evaluation.ceiling_cause = limit
    complete(evaluation, needs, truth, run.store)
