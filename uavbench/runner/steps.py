"""The steps of one run: getting its weights or its predictions, and scoring them."""

import uuid
from datetime import UTC, datetime
from pathlib import Path

import torch

from uavbench.data.dataset import Dataset
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.engine.devices import description, environment
from uavbench.engine.weights import save_weights
from uavbench.experiment.grid import Grid, Run, Scoring
from uavbench.experiment.plan import scoring_step, work_left
from uavbench.experiment.snapshot import Snapshot
from uavbench.experiment.stored_scores import WantedScores, complete
from uavbench.models.factory import Factory
from uavbench.runner import evaluate
from uavbench.runner.backbones import load_pretrained
from uavbench.runner.loading import frozen_at_random, initial_model, note_new_sources
from uavbench.runner.options import Options
from uavbench.runner.training import TRAINING_SPLITS, Training, trained_as
from uavbench.scoring.class_names import class_list_beside
from uavbench.store.records import TRAINER_REVISION, RunRecord
from uavbench.util.files import file_digest, relative_name
from uavbench.util.progress import say


def train_and_score(grid: Grid, run: Run, device: torch.device, options: Options, position: str) -> None:
    """Do what is left of the run, short of profiling it. The caller holds its lock."""
    snapshot = Snapshot(grid)
    work = work_left(snapshot, run)
    if not work.is_pending:
        return
    dataset, state = ensure_prepared(run.card), work.state
    say(position + run.title + (f" ({state.status}: {state.reason})" if state.reason else ""), "bold")
    unscored = []
    for scoring in grid.scorings_of(run):
        own, step = scoring.run, scoring_step(snapshot, scoring)
        if step == "rescore" and (evaluation := snapshot.state(own).evaluation):
            truth = evaluate.truth_for(own, ensure_prepared(own.scored_card) if own.transfer else dataset)
            complete(evaluation, WantedScores.of(scoring.tables), truth, own.store)
        elif step:
            unscored.append(scoring)
    if not unscored:
        return
    say(f"  device: {description(device)}")
    record = run.store.record() if state.record else None
    if path := run.variant.predictions:
        detections = evaluate.given_predictions(run, path, run.evaluation, dataset)
        record = record or _new_record(run, dataset, grid.suite.folder, device)
        if names := class_list_beside(path):
            record.sources = {grid.relative(names): file_digest(names)}
        record.state, record.weights = "done", run.settings.weights
        run.store.save_record(record)
        needs = WantedScores.of(grid.tables_of(run))
        evaluate.score_anew(run, record, detections, dataset, needs, device, None)
        return
    with Factory(run.settings.model, grid.suite.folder) as factory:
        if not record or record.state != "done":
            record = _obtain_weights(run, record, dataset, factory, device, options)
        if record.state == "done":
            _score(unscored, record, dataset, factory, device, options.backend)


def _score(
    scorings: list[Scoring],
    record: RunRecord,
    own_dataset: Dataset,
    factory: Factory,
    device: torch.device,
    backend: str,
) -> None:
    """Run the model for each way of scoring. Those that differ only in the condition share its set-up."""
    groups: dict[object, list[Scoring]] = {}
    for scoring in scorings:
        groups.setdefault((scoring.run.evaluation, scoring.run.scored_card.identity), []).append(scoring)
    for group in groups.values():
        first = group[0].run
        dataset = ensure_prepared(first.scored_card) if first.transfer else own_dataset
        predictor = evaluate.new_predictor(first, record, dataset, factory, device, backend)
        for scoring in group:
            run, needs = scoring.run, WantedScores.of(scoring.tables)
            detections = evaluate.predict(run, predictor, dataset)
            note_new_sources(run, record, factory)  # decoding may import files that training did not
            evaluate.score_anew(run, record, detections, dataset, needs, device, predictor)


def _new_record(run: Run, dataset: Dataset, suite_folder: Path, device: torch.device) -> RunRecord:
    now = datetime.now(UTC).replace(microsecond=0)
    return RunRecord(
        settings=run.settings,
        state="training",
        started=now,
        attempt=f"{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}",
        data={split: dataset.digest(split) for split in TRAINING_SPLITS if run.settings.recipe},
        partial_data=dataset.manifest.partial if run.settings.recipe else None,
        initial_weights=relative_name(given, suite_folder) if (given := run.variant.given_file) else None,
        environment=environment(device),
        trainer=TRAINER_REVISION if run.settings.recipe else None,
    )


def _obtain_weights(
    run: Run,
    earlier: RunRecord | None,
    dataset: Dataset,
    factory: Factory,
    device: torch.device,
    options: Options,
) -> RunRecord:
    """Train, going on from `earlier` where its checkpoint is here. Returns the finished record."""
    start = initial_model(run, factory)
    if run.settings.recipe:
        load_pretrained(start.model, run)
    record = _new_record(run, dataset, factory.folder, device)
    record.initial_weights = run.variant.published_start or record.initial_weights
    record.image_size, record.resize, record.initial_share = start.image_size, start.resize, start.share
    record.random_modules, record.class_order_assumed = list(start.random_modules), start.class_order_assumed
    record.sources = factory.sources()
    if earlier and run.store.checkpoint(earlier).is_file():
        # The run keeps the revision and the initial weights that it was started with.
        earlier.trainer, earlier.environment = earlier.trainer_revision, record.environment
        earlier.state, earlier.message, earlier.sources = "training", None, earlier.sources | record.sources
        record = earlier
    elif earlier and not earlier.history:
        record.started, record.attempt = earlier.started, earlier.attempt
    elif superseded := run.store.record():
        if earlier and (message := run.lost_checkpoint(run.store.summary())):
            say(f"  {message}", "yellow")
        run.store.set_aside(superseded)

    if run.settings.recipe:
        if start.share is not None and start.share < 1:
            say(f"  {record.initial_weights} gives {start.share:.1%} of the parameters")
        if record.random_modules:
            say(f"  these start at random: {', '.join(record.random_modules)}")
        if stuck := frozen_at_random(run, start):
            say(f"  these are frozen without pretrained weights: {', '.join(stuck)}", "yellow")
        Training(run, record, start, dataset, factory, device, options).finish()
    else:
        if not run.variant.weights:  # an adapter's checkpoint
            save_weights(start.model, trained_as(run, start, dataset), run.store.best_weights(record))
        record.state, record.weights = "done", file_digest(run.weights_file(record))
    run.store.save_record(record)
    run.store.checkpoint(record).unlink(missing_ok=True)
    return record
