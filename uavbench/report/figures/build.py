"""The figures that go with a table, from the same records."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from uavbench.config.columns import COLUMNS
from uavbench.config.object_sizes import SIZE_BINS, bin_labels
from uavbench.experiment.dataset_counts import SIZE_EDGES, dataset_counts
from uavbench.experiment.grid import Grid
from uavbench.metrics.integration import RECALLS
from uavbench.report.figures.charts import Chart, Matrix, Panel, Plot, Series
from uavbench.report.figures.fonts import legible
from uavbench.report.measurements import Measurements
from uavbench.report.timings import RowKey
from uavbench.store.records import Analysis

MAX_CURVES, MAX_POINTS, MAX_MATRICES = 8, 24, 3  # variants in a figure, and matrices for a table
MAX_SEEDS, MAX_CLASS_PANELS, MAX_CLASSES = 5, 24, 60


def charts_of(measured: Measurements) -> Iterator[Chart]:
    """Yield those of a table's charts for which there is something to show."""
    for dataset in measured.spec.datasets:
        keys = measured.keys_on(dataset)
        charts: list[Chart] = []
        if measured.spec.kind not in ("dataset", "settings"):
            charts += _RunCharts(measured, dataset).all()
        if measured.spec.kind == "dataset" or measured.evaluations(*keys):
            charts += _objects(measured.grid, dataset)
        classes = measured.grid.cards[dataset].facts.classes
        stand_ins = {measured.variant(key).label: f"variant {number}" for number, key in enumerate(keys, 1)}
        stand_ins |= {name: f"class {number}" for number, name in enumerate(classes)}
        yield from (legible(chart, stand_ins) for chart in charts)


class _RunCharts:
    """The charts of a table's runs on one dataset."""

    def __init__(self, measured: Measurements, dataset: str) -> None:
        self.measured, self.card = measured, measured.grid.cards[dataset]
        self.keys = measured.keys_on(dataset)
        self.scored = [key for key in self.keys if measured.values(key, COLUMNS["ap"])]
        self.where = f"{self.card.title}, {measured.suite.evaluation.split} split"
        if reason := measured.why_incomparable(*self.scored):
            self.where += f"; the runs used {reason}, so they are not comparable"
        self.bars = ""
        is_repeated = [len(measured.evaluations(key)) > 1 for key in self.scored]
        if any(is_repeated):
            self.bars = f" Bars are the standard deviation over {measured.repeats}"
            self.bars += "." if all(is_repeated) else ", where a variant has several."

    def all(self) -> Iterator[Chart]:
        for make in (self._training, self._costs, self._precision_and_recall, self._sizes, self._confusions):
            yield from make()

    def _analyses(self, key: RowKey) -> list[Analysis]:
        scores = (own.scores.get("coco") for own in self.measured.evaluations(key))
        return [own.analysis for own in scores if own and own.analysis]

    def _choose(
        self, keys: list[RowKey], most: int, first: Sequence[RowKey] = ()
    ) -> tuple[list[RowKey], str]:
        """Return the baseline, `first` and the best, in the table's order, with a remark for a caption."""
        is_sweep = any(self.measured.variant(key).matrix for key in keys)  # which is never ranked on test
        column = COLUMNS["val_ap" if is_sweep else "ap"]

        def merit(key: RowKey) -> tuple[bool, bool, float]:
            ap = _mean(self.measured.values(key, column) or [0])
            return key[0] == self.measured.spec.baseline, key in first, ap

        if len(keys) <= most:
            return keys, ""
        kept = sorted(keys, key=merit, reverse=True)[:most]
        remark = f" Only the best {most} of the {len(keys)} variants by {column.header} are shown."
        return [key for key in keys if key in kept], remark

    def _chart(self, kind: str, caption: str, keys: list[RowKey], *panels: Panel) -> Iterator[Chart]:
        if filled := [panel for panel in panels if panel.series]:
            labels = [self.measured.variant(key).label for key in keys]
            yield Chart(f"{kind}-{self.card.name}", caption, Plot(labels, filled))

    def _training(self) -> Iterator[Chart]:
        runs = {
            key: [
                (run, state.status == "diverged")
                for run, state in self.measured.runs[key]
                if state.record and (state.record.recent or state.status == "diverged")
            ]
            for key in self.keys
        }
        diverged = [key for key, own in runs.items() if any(has_diverged for _, has_diverged in own)]
        keys, remark = self._choose([key for key, own in runs.items() if own], MAX_CURVES, diverged)
        losses, scores = [], []
        for style, key in enumerate(keys):
            for run, has_diverged in sorted(runs[key], key=lambda pair: not pair[1])[:MAX_SEEDS]:
                history = record.history if (record := run.store.record()) else []
                end = len(history) + 1 if has_diverged else None
                # `sum` rounds differently from Python 3.12 on, which would change the figure's digest.
                totals = [math.fsum(epoch.losses.values()) for epoch in history]
                losses.append(Series(style, [epoch.epoch for epoch in history], totals, diverges_at=end))
                valid = {epoch.epoch: 100 * epoch.val_ap for epoch in history if epoch.val_ap is not None}
                scores.append(Series(style, list(valid), list(valid.values()), diverges_at=end))
        each = self.measured.repeats.removesuffix("s")
        trained_on = self.measured.spec.trained_on
        card = self.measured.grid.cards[trained_on] if trained_on else self.card
        caption = f"Training loss and validation AP on {card.title}, with a line for each {each}."
        if any(len(runs[key]) > MAX_SEEDS for key in keys):
            caption += f" Only {MAX_SEEDS} {self.measured.repeats} of a variant are shown."
        if diverged:
            caption += " A cross marks the epoch in which a run diverged."
        left = Panel("lines", "Epoch", "Total loss", losses)
        right = Panel("lines", "Epoch", "Validation AP (%)", scores)
        return self._chart("training", caption + remark, keys, left, right)

    def _costs(self) -> Iterator[Chart]:
        measured, protocol = self.measured, self.measured.spec.protocol
        keys, remark = self._choose(self.scored, MAX_POINTS)
        speed = next(iter(measured.spec.measured("timing")), COLUMNS["latency_ms"])
        latencies, flops, hardware = [], [], ""
        for style, key in enumerate(keys):
            if scores := measured.values(key, replace(COLUMNS["ap"], protocol=protocol)):
                height, spread = [_mean(scores)], [_spread(scores)]
                if timings := measured.timings.of_row(speed, key):
                    latency = _mean([timing.latency_ms.median for timing in timings])
                    latencies.append(Series(style, [latency], height, spread))
                    how = timings[0].environment.hardware, timings[0].backend, timings[0].precision
                    hardware = f" Latency is at batch 1 on {', '.join(how)}."
                if gflops := measured.values(key, COLUMNS["gflops"]):
                    flops.append(Series(style, gflops, height, spread))
        caption = f"AP against cost ({self.where}; {protocol} protocol).{hardware}{self.bars}{remark}"
        left = Panel("points", "Latency (ms)", "AP (%)", latencies)
        right = Panel("points", "GFLOPs", "AP (%)", flops)
        return self._chart("cost", caption, keys, left, right)

    def _precision_and_recall(self) -> Iterator[Chart]:
        keys, remark = self._choose(self.scored, MAX_CURVES)

        def panel(only_class: str = "") -> Panel:
            series = []
            for style, key in enumerate(keys):
                pairs = (pair for own in self._analyses(key) for pair in own.pr_curves.items())
                if curves := [curve for name, curve in pairs if only_class in ("", name)]:
                    precisions = np.mean(curves, axis=0).round(4).tolist()
                    series.append(Series(style, RECALLS.round(2).tolist(), precisions))
            return Panel("lines", "Recall", "Precision", series, only_class, limits=(0, 1.02))

        start, end = "Precision against recall at IoU 0.5", f"({self.where}; coco protocol).{remark}"
        yield from self._chart(
            "pr", f"{start}, as a mean over classes and {self.measured.repeats} {end}", keys, panel()
        )
        classes = self.card.facts.classes
        if self.measured.spec.kind == "per-class" and len(classes) <= MAX_CLASS_PANELS:
            yield from self._chart("pr-by-class", f"{start}, by class {end}", keys, *map(panel, classes))

    def _sizes(self) -> Iterator[Chart]:
        keys, remark = self._choose(self.scored, MAX_CURVES)
        sizes = [size for size in SIZE_BINS if any(self.measured.values(key, COLUMNS[size]) for key in keys)]
        series = []
        for style, key in enumerate(keys):
            if scores := [self.measured.values(key, COLUMNS[size]) for size in sizes]:
                means, spreads = list(map(_mean, scores)), list(map(_spread, scores))
                series.append(Series(style, range(len(sizes)), means, spreads))
        label, names = "Object size (pixels of the original image)", [SIZE_BINS[size] for size in sizes]
        caption = f"AP by object size ({self.where}; coco protocol).{self.bars}{remark}"
        return self._chart("size", caption, keys, Panel("steps", label, "AP (%)", series, categories=names))

    def _confusions(self) -> Iterator[Chart]:
        classes = self.card.facts.classes
        keys, _ = self._choose(self.scored, MAX_MATRICES)
        for key in keys:
            if len(classes) <= MAX_CLASSES and (analyses := self._analyses(key)):
                matrix = Matrix([*classes, "background"], np.sum([a.confusion for a in analyses], 0).tolist())
                caption = (
                    f"Confusion matrix of {self.measured.variant(key).label} ({self.where}), at IoU 0.5 and "
                    "the confidence with the best F1. The last column holds the misses, and the last row the "
                    "false alarms."
                )
                if len(analyses) > 1:
                    caption += f" Summed over {len(analyses)} {self.measured.repeats}."
                yield Chart(f"confusion-{self.card.name}-{key[0]}", caption, matrix)


def _objects(grid: Grid, dataset: str) -> Iterator[Chart]:
    card = grid.cards[dataset]
    if not (counts := dataset_counts(card, grid.results)):
        return
    splits = [split.per_class for split in counts.splits.values()]
    classes = sorted(counts.classes, key=lambda name: -sum(split[name] for split in splits))[:MAX_CLASSES]
    by_class = [Series(n, range(len(classes)), [own[c] for c in classes]) for n, own in enumerate(splits)]
    panels = [Panel("bars", "Objects", "", by_class, categories=classes)]
    if counts.sizes:
        spans = bin_labels(SIZE_EDGES)
        by_size = [Series(n, range(len(spans)), counts.sizes[split]) for n, split in enumerate(counts.splits)]
        panels.append(Panel("bars", "Objects", "Size (pixels)", by_size, categories=spans))
    caption = f"The scored objects of {card.title} by class"
    caption += ", and by the square root of their area." if counts.sizes else "."
    if len(counts.classes) > MAX_CLASSES:
        caption += f" The {MAX_CLASSES} commonest classes are shown."
    if counts.partial:
        caption += " This is a partial or altered copy."
    yield Chart(f"objects-{card.name}", caption, Plot(list(counts.splits), panels))


def _mean(values: Sequence[float]) -> float:
    return round(statistics.fmean(values), 4) if values else math.nan


def _spread(values: Sequence[float]) -> float:
    return round(statistics.stdev(values), 4) if len(values) > 1 else 0
