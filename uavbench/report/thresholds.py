"""What `score` prints for a wanted precision or recall."""

from uavbench.metrics.protocols import rules_of
from uavbench.metrics.thresholds import DECIMALS, Goal, Threshold, Thresholds
from uavbench.report.table import UNDEFINED, Row, Table


def threshold_table(protocol: str, goal: Goal, found: Thresholds) -> Table:
    """Make the table with each class's threshold, and with one for all classes."""
    rows = [Row([name, *_cells(own)]) for name, own in found.per_class.items()]
    rows.append(Row(["All classes together", *_cells(found.all_classes)], starts_block=True))
    notes = [
        "Keep the detections whose scores are at least the confidence. "
        f"Precision and recall are in percent, at IoU {rules_of(protocol).least_iou:g}.",
        "Choose thresholds on the val split. Other images give other figures, above all for a class with few "
        "hits, so leave a margin.",
    ]
    if any(own and not own.is_reached for own in [*found.per_class.values(), found.all_classes]):
        notes.append(f"Where the {goal} is not reached, the row shows the threshold that comes nearest.")
    title = f"Confidence for a {goal} of {100 * found.wanted:g}% ({protocol})"
    headers = ["Class", "Reached", "Confidence", "Precision", "Recall", "Hits", "False alarms"]
    return Table(title, headers, rows, 2, notes)


def _cells(own: Threshold | None) -> list[str]:
    if own is None:
        return ["no objects", *[UNDEFINED] * 5]
    if own.confidence is None or own.precision is None:
        return ["no hits", *[UNDEFINED] * 5]
    figures = [f"{own.confidence:.{DECIMALS}f}", f"{100 * own.precision:.2f}", f"{100 * own.recall:.2f}"]
    return ["yes" if own.is_reached else "no", *figures, f"{own.hits:,}", f"{own.false_alarms:,}"]
