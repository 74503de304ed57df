"""A run's predictions on the scored split: made by its model, or read from a file, and then scored."""

from pathlib import Path

import torch

from uavbench.config.backends import AUTO, EAGER
from uavbench.config.schema import RUNTIMES, Evaluation, Inference
from uavbench.data.dataset import Dataset
from uavbench.detector import Detector
from uavbench.engine.devices import environment
from uavbench.engine.predict import Predictor
from uavbench.engine.slices import windows
from uavbench.errors import InputError
from uavbench.experiment.grid import Run
from uavbench.experiment.stored_scores import WantedScores, complete
from uavbench.metrics.ceiling import recall_ceiling
from uavbench.metrics.detections import Detections, Truth
from uavbench.models.factory import Factory
from uavbench.runner.loading import final_model, note_new_sources
from uavbench.scoring.evidence import refuse_other_class_order
from uavbench.scoring.predictions import read_predictions
from uavbench.scoring.truth import truth_of_split
from uavbench.store.records import SCORER_REVISION, EvaluationRecord, RunRecord
from uavbench.util.files import content_digest, file_digest
from uavbench.util.progress import bar


def predict(
    run: Run,
    record: RunRecord,
    settings: Evaluation,
    dataset: Dataset,
    factory: Factory,
    device: torch.device,
    backend: str,
) -> tuple[Detections, Predictor]:
    """Run the finished model on the scored split."""
    dataset.verify(settings.split)
    samples = dataset.samples(settings.split)
    passes = sum(len(windows(sample.width, sample.height, settings)) for sample in samples)
    backend = AUTO if run.variant.is_exported and backend not in RUNTIMES else backend
    inference = settings.inference.fitted_to(max(int((~sample.ignored).sum()) for sample in samples))
    predictor = final_model(run, record, factory).predictor(inference, device, backend, passes)
    with bar(f"  {settings.split} images") as advance:
        detections = predictor.detect(samples, lambda done: advance(done, len(samples)))
    note_new_sources(run, record, factory)  # decoding may import files that training did not
    return detections, predictor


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
    settings: Evaluation,
    dataset: Dataset,
    needs: WantedScores,
    device: torch.device,
    predictor: Predictor | None,
) -> None:
    """Store the detections and their scores."""
    assert record.weights is not None
    truth = truth_of_split(dataset, settings.split)
    if record.class_order_assumed:
        refuse_other_class_order(detections, truth, run.variant.label)
    detections.save(run.store.predictions_path(settings), truth.scenes.ids, truth.classes)
    evaluation = EvaluationRecord(
        settings=settings,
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
