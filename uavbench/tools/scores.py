"""`uavbench.score`: the result of `uavbench score`, with the main figures one step away."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uavbench.scoring.standalone import ScoreResult, score_predictions


@dataclass(frozen=True)
class HeadlineScores(ScoreResult):
    """A result that also has the first protocol's AP, AP50 and AP75, from 0 to 1."""

    ap: float | None
    ap50: float | None
    ap75: float | None


def score(dataset: str | Path, predictions: str | Path, **options: Any) -> HeadlineScores:
    """Score any framework's saved predictions. The keywords are those of `score_predictions`."""
    result = score_predictions(dataset, predictions, **options)
    first = next(iter(result.scores.values()))
    return HeadlineScores(result.title, result.scores, result.notes, first.ap, first.ap50, first.ap75)
