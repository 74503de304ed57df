"""What `score` and `compare` print."""

from collections.abc import Iterator, Sequence

from uavbench.config.columns import COLUMNS
from uavbench.metrics.protocols import rules_of
from uavbench.report.table import UNDEFINED, Row, Table
from uavbench.scoring.compare import Difference
from uavbench.store.records import Analysis, Scores

_SIZES = ("ap_small", "ap_medium", "ap_large")
_ERRORS = {
    "hits": "Hits",
    "wrong_class": "Wrong class",
    "localisation": "Badly placed (IoU 0.1 to {iou:g})",
    "duplicate": "Duplicate",
    "background": "On background",
    "missed": "Objects missed for none of these reasons",
}


def _percent(value: float | None) -> str:
    return UNDEFINED if value is None else f"{100 * value:.2f}"


def score_tables(title: str, scores: dict[str, Scores], notes: Sequence[str]) -> Iterator[Table]:
    """Make the tables of `score`: the headline figures, the classes, and any analysis."""
    rows = []
    sizes = dict.fromkeys(name for protocol in scores for name in rules_of(protocol).own_sizes or _SIZES)
    for name in ("ap", "ap50", "ap75", *sizes, "precision", "recall"):
        cells = [_percent(getattr(s, name)) + _bounds((s.intervals or {}).get(name)) for s in scores.values()]
        rows.append(Row([COLUMNS[name].header, *cells]))
    more = {f"AR{cap}": [getattr(own, f"ar{cap}") for own in scores.values()] for cap in (1, 10, 100, 500)}
    for name in ("ap", "ap50"):
        plain = [(own.plain_class_mean or {}).get(name) for own in scores.values()]
        more[f"{COLUMNS[name].header}, plain class mean"] = plain
    rows += [Row([label, *map(_percent, values)]) for label, values in more.items() if set(values) != {None}]
    confidences = ", ".join(f"{own.confidence:.3f}" for own in scores.values() if own.confidence is not None)
    own_notes = ["In percent."]
    if confidences:
        own_notes[0] += f" Precision and recall are at the best mean F1 (confidence {confidences})."
    if "visdrone" in scores:
        own_notes.append("visdrone weights each class by the images that hold it.")
    yield Table(title, ["", *scores], rows, notes=[*own_notes, *notes])

    headers = [f"{COLUMNS[name].header} ({protocol})" for protocol in scores for name in ("ap50", "ap")]
    rows = []
    for name in dict.fromkeys(name for own in scores.values() for name in own.per_class):
        figures = [own.per_class.get(name, {}) for own in scores.values()]  # a protocol may pool the classes
        rows.append(Row([name, *(_percent(own.get(key)) for own in figures for key in ("ap50", "ap"))]))
    yield Table("By class", ["Class", *headers], rows)
    for protocol, own in scores.items():
        if own.analysis:
            yield from _analysis_tables(protocol, own, own.analysis)


def _analysis_tables(protocol: str, scores: Scores, analysis: Analysis) -> Iterator[Table]:
    rows = [
        Row([s.by, s.name, f"{s.objects:,}", f"{s.images:,}", _percent(s.ap50), _percent(s.ap)])
        for s in analysis.slices
    ]
    note = (
        "Sizes are in the original pixels. As in COCO, a size of exactly 32 or 96 is in both ranges. "
        "Crowding is the number of objects in an image. Where objects are grouped by an attribute such as "
        "occlusion, the false alarms are shared among the groups by their numbers of objects."
    )
    headers = ["By", "Part", "Objects", "Images", "AP50", "AP"]
    yield Table(f"By condition ({protocol})", headers, rows, 2, [note])
    iou = rules_of(protocol).least_iou
    where = [f"At IoU {iou:g} and confidence {scores.confidence or 0:.3f}."]
    rows = [
        Row([text.format(iou=iou), f"{getattr(analysis.errors, key):,}"]) for key, text in _ERRORS.items()
    ]
    yield Table(f"Errors ({protocol})", ["Kind", "Count"], rows, notes=where)
    names = [*scores.per_class, "background"]
    rows = [Row([names[label], *(f"{n:,}" for n in row)]) for label, row in enumerate(analysis.confusion)]
    yield Table(f"Confusion ({protocol})", ["True class (columns: detected as)", *names], rows, notes=where)


def comparison_table(title: str, protocol: str, found: dict[str, Difference], notes: Sequence[str]) -> Table:
    """The table of `compare`, with a verdict on each figure."""
    rows, verdicts = [], []
    for name, figure in found.items():
        header = COLUMNS[name].header
        sides = [
            _percent(s.mean) + (f" \N{PLUS-MINUS SIGN} {_percent(s.std)}" if s.seeds > 1 else "")
            for s in (figure.a, figure.b)
        ]
        rows.append(Row([header, *sides, f"{100 * figure.difference:+z.2f}{_bounds(figure.interval, '+z')}"]))
        verdicts.append(f"{header}: {_verdict(figure)}")
    last = "B minus A"
    if any(figure.interval_covers == "images" for figure in found.values()):
        last += " (interval over images only)"
    return Table(f"{title}, {protocol} protocol", ["", "A", "B", last], rows, notes=[*verdicts, *notes])


def _verdict(figure: Difference) -> str:
    leader, points = "B" if figure.difference > 0 else "A", f"{100 * abs(figure.difference):.2f} points"
    if figure.interval is None:
        return "there are too few independent images to tell."
    if figure.larger_than_noise:
        return f"{leader} is better by {points}, which is larger than the noise."
    if figure.interval_covers == "images and seeds":
        return "the difference is within the noise, so neither is shown to be better."
    if figure.larger_than_image_noise:
        return (
            f"these predictions of {leader} score {points} higher, which the choice of images does not "
            "explain. Another training seed might."
        )
    return "these sets of predictions differ by no more than the choice of images explains."


def _bounds(interval: tuple[float, float] | None, sign: str = "") -> str:
    return f" ({100 * interval[0]:{sign}.2f} to {100 * interval[1]:{sign}.2f})" if interval else ""
