"""The figures that go with a table, from the same records."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from uavbench.config.columns import Column
from uavbench.experiment.dataset_counts import SIZE_EDGES, dataset_counts
from uavbench.experiment.grid import Grid
from uavbench.metrics.integration import RECALLS
from uavbench.report.charts import Chart, Matrix, Panel, Plot, Series
from uavbench.report.fonts import legible
from uavbench.report.measurements import Measurements
from uavbench.report.timings import timing_of
from uavbench.store.records import Analysis

MAX_CURVES, MAX_POINTS, MAX_MATRICES = 8, 24, 3  # variants in a figure, and matrices for a table
MAX_SEEDS, MAX_CLASS_PANELS, MAX_CLASSES = 5, 24, 60
_SIZES = {
    "ap_under_8": "under 8",
    "ap_8_16": "8 to 16",
    "ap_16_32": "16 to 32",
    "ap_medium": "32 to 96",
    "ap_large": "over 96",
}


def charts_of(measured: Measurements) -> Iterator[Chart]:
    """A table's charts: those for which there is something to show."""
    variants = [measured.grid.suite.variants[name] for name in measured.spec.variants]
    for dataset in measured.spec.datasets:
        charts: list[Chart] = []
        if measured.spec.kind not in ("dataset", "settings"):
            charts += _Charts(measured, dataset).all()
        if measured.spec.kind == "dataset" or any(measured.evaluations((v.name, dataset)) for v in variants):
            charts += _objects(measured.grid, dataset)
        classes = measured.grid.cards[dataset].facts.classes
        stand_ins = {entry.label: f"variant {number}" for number, entry in enumerate(variants, 1)}
        stand_ins |= {name: f"class {number}" for number, name in enumerate(classes)}
        yield from (legible(chart, stand_ins) for chart in charts)


class _Charts:
    def __init__(self, measured: Measurements, dataset: str) -> None:
        self.measured, self.dataset, self.card = measured, dataset, measured.grid.cards[dataset]
        self.where = f"{self.card.title}, {measured.grid.suite.evaluation.split} split"
        self.scored = [name for name in measured.spec.variants if self._scores(name, "ap", "coco")]
        if reason := measured.why_incomparable([(name, dataset) for name in self.scored]):
            self.where += f"; the runs used {reason}, so they are not comparable"

    def all(self) -> Iterator[Chart]:
        yield from self._training()
        if self.scored:
            yield from self._costs()
            yield from self._precision_and_recall()
            yield from self._sizes()
            yield from self._confusions()

    def _scores(self, variant: str, name: str, protocol: str) -> list[float]:
        """Each seed's, in percent."""
        column = Column("", "scores", (name,), 100)
        found = (
            column.read(own.scores.get(protocol))
            for own in self.measured.evaluations((variant, self.dataset))
        )
        return [value for value in found if value is not None]

    def _analyses(self, variant: str) -> list[Analysis]:
        scores = (own.scores.get("coco") for own in self.measured.evaluations((variant, self.dataset)))
        return [own.analysis for own in scores if own and own.analysis]

    def _choose(self, variants: Sequence[str], most: int, first: Sequence[str] = ()) -> tuple[list[str], str]:
        """The baseline, `first` and then the best, in the table's order, with a remark for the caption."""

        def merit(name: str) -> tuple[bool, bool, float]:
            return (
                name == self.measured.spec.baseline,
                name in first,
                _mean(self._scores(name, "ap", "coco") or [0]),
            )

        kept = set(sorted(variants, key=merit, reverse=True)[:most])
        remark = ""
        if len(variants) > most:
            remark = f" {most} of the {len(variants)} variants are shown, the best by AP."
        return [name for name in variants if name in kept], remark

    def _chart(
        self, kind: str, caption: str, variants: Sequence[str], panels: Sequence[Panel]
    ) -> Iterator[Chart]:
        if panels := [panel for panel in panels if panel.series]:
            labels = [self.measured.grid.suite.variants[name].label for name in variants]
            yield Chart(f"{kind}-{self.card.name}", caption, Plot(labels, panels))

    def _training(self) -> Iterator[Chart]:
        runs = {
            name: [
                (run, state.status == "diverged")
                for run, state in self.measured.runs[name, self.dataset]
                if state.record and (state.record.recent or state.status == "diverged")
            ]
            for name in self.measured.spec.variants
        }
        diverged = [name for name, own in runs.items() if any(has for _, has in own)]
        variants, remark = self._choose([name for name, own in runs.items() if own], MAX_CURVES, diverged)
        losses, scores = [], []
        for style, name in enumerate(variants):
            for run, has_diverged in sorted(runs[name], key=lambda pair: not pair[1])[:MAX_SEEDS]:
                history = record.history if (record := run.store.record()) else []
                end = len(history) + 1 if has_diverged else None
                totals = [sum(epoch.losses.values()) for epoch in history]
                losses.append(Series(style, [epoch.epoch for epoch in history], totals, None, end))
                valid = {epoch.epoch: 100 * epoch.val_ap for epoch in history if epoch.val_ap is not None}
                scores.append(Series(style, list(valid), list(valid.values()), None, end))
        caption = f"Training loss and validation AP on {self.card.title}, with a line for each seed."
        if any(len(runs[name]) > MAX_SEEDS for name in variants):
            caption += f" Only {MAX_SEEDS} seeds of a variant are shown."
        if diverged:
            caption += " A cross marks the epoch in which a run diverged."
        caption += remark
        panels = [
            Panel("lines", "Epoch", "Total loss", losses),
            Panel("lines", "Epoch", "Validation AP (%)", scores),
        ]
        yield from self._chart("training", caption, variants, panels)

    def _costs(self) -> Iterator[Chart]:
        measured, protocol = self.measured, self.measured.spec.protocol
        variants, remark = self._choose(self.scored, MAX_POINTS)
        timed = measured.timings.of((measured.spec.measured("timing") or [Column("", "timing", ())])[0])
        latencies, flops, hardware = [], [], ""
        for style, name in enumerate(variants):
            if scores := self._scores(name, "ap", protocol):
                key, height = (name, self.dataset), ([_mean(scores)], [_spread(scores)])
                if timings := [timing_of(profile) for profile in timed.get(key, [])]:
                    latencies.append(
                        Series(style, [_mean([own.latency_ms.median for own in timings])], *height)
                    )
                    how = timings[0].environment.hardware, timings[0].backend, timings[0].precision
                    hardware = f" Latency is at batch 1 on {', '.join(how)}."
                flops += [Series(style, [own.counts.gflops], *height) for own in measured.profiles(key)[:1]]
        caption = f"AP against cost ({self.where}; {protocol} protocol).{hardware}{self._bars}{remark}"
        panels = [
            Panel("points", "Latency (ms)", "AP (%)", latencies),
            Panel("points", "GFLOPs", "AP (%)", flops),
        ]
        yield from self._chart("cost", caption, variants, panels)

    @property
    def _bars(self) -> str:
        if any(len(self.measured.evaluations((name, self.dataset))) > 1 for name in self.scored):
            return " Bars are the standard deviation over seeds, where a variant has several."
        return ""

    def _precision_and_recall(self) -> Iterator[Chart]:
        variants, remark = self._choose(self.scored, MAX_CURVES)

        def panel(title: str, only: str | None) -> Panel:
            series = []
            for style, name in enumerate(variants):
                pairs = (pair for own in self._analyses(name) for pair in own.pr_curves.items())
                if curves := [curve for label, curve in pairs if only in (None, label)]:
                    series.append(
                        Series(style, RECALLS.round(2).tolist(), np.mean(curves, axis=0).round(4).tolist())
                    )
            return Panel("lines", "Recall", "Precision", series, title, limits=(0, 1.02))

        caption = f"Precision against recall at IoU 0.5, {{}} ({self.where}; coco protocol).{remark}"
        yield from self._chart(
            "pr", caption.replace("{}", "as a mean over classes and seeds", 1), variants, [panel("", None)]
        )
        classes = self.card.facts.classes
        if self.measured.spec.kind == "per-class" and len(classes) <= MAX_CLASS_PANELS:
            panels = [panel(name, name) for name in classes]
            yield from self._chart("pr-by-class", caption.replace("{}", "by class", 1), variants, panels)

    def _sizes(self) -> Iterator[Chart]:
        variants, remark = self._choose(self.scored, MAX_CURVES)
        sizes = [size for size in _SIZES if any(self._scores(name, size, "coco") for name in variants)]
        series = []
        for style, name in enumerate(variants if sizes else []):
            scores = [self._scores(name, size, "coco") for size in sizes]
            series.append(
                Series(style, range(len(sizes)), list(map(_mean, scores)), list(map(_spread, scores)))
            )
        names = [_SIZES[size] for size in sizes]
        panel = Panel(
            "steps", "Object size (pixels of the original image)", "AP (%)", series, categories=names
        )
        caption = f"AP by object size ({self.where}; coco protocol).{self._bars}{remark}"
        yield from self._chart("size", caption, variants, [panel])

    def _confusions(self) -> Iterator[Chart]:
        classes = self.card.facts.classes
        for name in self._choose(self.scored, MAX_MATRICES)[0] if len(classes) <= MAX_CLASSES else ():
            if analyses := self._analyses(name):
                counts = np.sum([own.confusion for own in analyses], axis=0).tolist()
                label = self.measured.grid.suite.variants[name].label
                caption = (
                    f"Confusions of {label} ({self.where}), at IoU 0.5 and the confidence of the best F1. "
                    "The last column holds the misses, and the last row the false alarms."
                )
                if len(analyses) > 1:
                    caption += f" Summed over {len(analyses)} seeds."
                yield Chart(
                    f"confusion-{self.card.name}-{name}", caption, Matrix([*classes, "background"], counts)
                )


def _objects(grid: Grid, dataset: str) -> Iterator[Chart]:
    card = grid.cards[dataset]
    if not (counts := dataset_counts(card, grid.results)):
        return
    splits = list(counts.splits.values())
    classes = sorted(counts.classes, key=lambda name: -sum(split.per_class[name] for split in splits))[
        :MAX_CLASSES
    ]
    by_class = [
        Series(n, range(len(classes)), [s.per_class[name] for name in classes]) for n, s in enumerate(splits)
    ]
    panels = [Panel("bars", "Objects", "", by_class, categories=classes)]
    if counts.sizes:
        spans = [f"{low} to {high}" for low, high in itertools.pairwise(SIZE_EDGES)]
        spans = [f"under {SIZE_EDGES[0]}", *spans, f"over {SIZE_EDGES[-1]}"]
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
