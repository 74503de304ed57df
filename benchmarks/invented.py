"""Fills a suite's results folder with copies of a committed run, to time commands on. No figure is real."""

from datetime import timedelta
from pathlib import Path

import numpy as np

from uavbench.experiment.grid import Grid
from uavbench.experiment.stored_scores import WantedScores
from uavbench.store.profile_records import ProfileRecord
from uavbench.store.records import EvaluationRecord, RunRecord

COMMITTED = Path(__file__).parents[1] / "results/runs/nwpu-vhr10"


def _timed_run() -> tuple[Path, ProfileRecord]:
    for path in sorted(COMMITTED.glob("*/profile-*")):
        profile = ProfileRecord.read(path)
        if profile.timing and any(path.parent.glob("evaluation-*")):
            return path.parent, profile
    raise FileNotFoundError(f"{COMMITTED} has no run that is scored and timed")


def fill(grid: Grid) -> None:
    folder, profile = _timed_run()
    record = RunRecord.read(folder / "record.json")
    evaluation = EvaluationRecord.read(next(folder.glob("evaluation-*")))
    rng, original = np.random.default_rng(0), evaluation.scores["coco"]
    for number, run in enumerate(grid.runs()):
        epochs, classes = run.settings.recipe.epochs, run.card.facts.classes
        history = [
            record.history[index * len(record.history) // epochs].model_copy(update={"epoch": index + 1})
            for index in range(epochs)
        ]
        run.store.save_record(record.model_copy(update={"settings": run.settings, "history": history}))
        scores = original.model_copy(deep=True)
        scores.ap, scores.ap50 = scores.ap + rng.normal(0, 0.02), scores.ap50 + rng.normal(0, 0.02)
        scores.per_class = dict(zip(classes, list(original.per_class.values()) * 2, strict=False))
        scores.analysis.pr_curves = dict(
            zip(classes, list(original.analysis.pr_curves.values()) * 2, strict=False)
        )
        scores.analysis.confusion = rng.poisson(1 + 60 * np.eye(len(classes) + 1)).tolist()
        needs = WantedScores.of(grid.tables_of(run)).protocols
        keys = [key for figures in needs.values() for key in figures]
        changes = {
            "settings": grid.suite.evaluation,
            "scores": dict.fromkeys(needs, scores),
            "resampled": keys,
        }
        run.store.save_evaluation(evaluation.model_copy(update=changes))
        values = rng.normal(scores.ap, 0.01, (len(keys), 1000)).astype(np.float32)
        np.savez_compressed(
            run.store.resamples_path(grid.suite.evaluation), keys=np.array(keys), values=values
        )
        timing = profile.timing.model_copy(update={"inference": grid.suite.evaluation.inference})
        measured = profile.measured + timedelta(seconds=number)
        run.store.save_profile(profile.model_copy(update={"timing": timing, "measured": measured}))
