"""The ranking of a matrix's rows. It uses the val split, so that no choice is made on the test split."""

import statistics
from collections.abc import Iterator

from uavbench.config.columns import COLUMNS
from uavbench.report.measurements import Measurements
from uavbench.report.timings import RowKey


class Sweeps:
    """The rows of a table that compete with other rows of the same matrix."""

    def __init__(self, measured: Measurements) -> None:
        self.measured = measured
        groups: dict[tuple[str, str], list[RowKey]] = {}
        for key in measured.runs:
            variant = measured.variant(key)
            if variant.matrix:
                groups.setdefault((variant.matrix.variant, key[1]), []).append(key)
        self._groups = [keys for keys in groups.values() if len(keys) > 1]
        self._val_ap = {
            key: statistics.fmean(values)
            for keys in self._groups
            for key in keys
            if (values := measured.values(key, COLUMNS["val_ap"]))
        }
        self.ranks: dict[RowKey, int | None] = {}  # from 1; None without a score on val
        for keys in self._groups:
            scores = [self._val_ap[key] for key in keys if key in self._val_ap]
            self.ranks |= dict.fromkeys(keys)
            for key in self._val_ap.keys() & keys:
                self.ranks[key] = 1 + sum(score > self._val_ap[key] for score in scores)

    def passed_over(self) -> list[RowKey]:
        """Return the rows whose scores must not be marked as the best, since val did not choose them."""
        if self.measured.suite.evaluation.split == "val":
            return []
        return [key for key, rank in self.ranks.items() if rank != 1]

    def notes(self) -> Iterator[str]:
        """Yield a note that names the best row of each matrix."""
        measured = self.measured
        for keys in self._groups:
            ranked = [key for key in keys if self.ranks[key]]
            if not (best := [key for key in ranked if self.ranks[key] == 1]):
                continue
            where = f" on {measured.grid.cards[keys[0][1]].title}" if len(measured.spec.datasets) > 1 else ""
            labels = " and ".join(measured.variant(key).label for key in best)
            text = f"Ranked on val, the best of {len(ranked)} combinations{where} is {labels}"
            if len(ranked) < len(keys):
                text += " so far"
            text += f", with a val AP of {self._val_ap[best[0]]:.1f}."
            yield f"{text} The scores of the others are never bold." if self.passed_over() else text
