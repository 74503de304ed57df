"""A run's predictions on the scored split: made by its model, or read from a file, and then scored."""

import torch

from uavbench.data.dataset import Dataset
from uavbench.engine.devices import environment
from uavbench.engine.predict import Predictor
from uavbench.engine.slices import windows
from uavbench.errors import InputError
from uavbench.files import content_digest, file_digest
from uavbench.grid import Run
from uavbench.metrics.detections import Detections
from uavbench.models.factory import Factory
from uavbench.progress import bar
from uavbench.records import EvaluationRecord, RunRecord
from uavbench.runner.loading import final_model, note_new_sources
from uavbench.schema import RUNTIMES, Evaluation
from uavbench.scoring.predictions import read_predictions
from uavbench.scoring.runs import Needs, complete
from uavbench.scoring.truth import truth_of_split


def predict(
    run: Run,
    record: RunRecord,
    settings: Evaluation,
    dataset: Dataset,
    factory: Factory,
    device: torch.device,
    backend: str,
) -> tuple[Detections, Predictor]:
    dataset.verify(settings.split)
    samples = dataset.samples(settings.split)
    passes = sum(len(windows(sample.width, sample.height, settings)) for sample in samples)
    backend = "auto" if run.variant.is_exported and backend not in RUNTIMES else backend
    predictor = final_model(run, record, factory).predictor(settings.inference, device, backend, passes)
    with bar(f"  {settings.split} images") as advance:
        detections = predictor.detect(samples, lambda done: advance(done, len(samples)))
    note_new_sources(run, record, factory)  # decoding may import files that training did not
    return detections, predictor


def given_predictions(run: Run, settings: Evaluation, dataset: Dataset) -> Detections:
    path, first = run.variant.weights, run.settings.model.args.get("first_class_id")
    assert path is not None
    found = read_predictions(
        path, truth_of_split(dataset, settings.split), run.card, first if isinstance(first, int) else None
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
    needs: Needs,
    device: torch.device,
    predictor: Predictor | None,
) -> None:
    assert record.weights is not None
    truth = truth_of_split(dataset, settings.split)
    detections.save(run.store.predictions_path(settings), truth.scenes.ids, truth.classes)
    evaluation = EvaluationRecord(
        settings=settings,
        weights=record.weights,
        data=dataset.digest(settings.split),
        partial_data=dataset.manifest.partial,
        data_caveats=dataset.manifest.remarks,
        images=len(truth.scenes.ids),
        predictions=file_digest(run.store.predictions_path(settings)),
        backend=predictor.backend if predictor else "eager",
        exported_as=predictor.exported_as if predictor else None,
        environment=environment(device),
        scores={},
    )
    complete(evaluation, needs, truth, run.store)


def rescore(run: Run, evaluation: EvaluationRecord, dataset: Dataset, needs: Needs) -> None:
    complete(evaluation, needs, truth_of_split(dataset, evaluation.settings.split), run.store)
