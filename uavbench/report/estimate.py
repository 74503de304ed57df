"""The table that `run --dry-run --estimate` prints."""

from collections.abc import Sequence

from rich.filesize import decimal

from uavbench.experiment.estimate import Estimate
from uavbench.report.table import UNDEFINED, Row, Table
from uavbench.util.progress import duration


def estimate_table(suite: str, estimates: Sequence[Estimate], pending: int) -> Table:
    """Make a row for each variant and dataset, and one for the whole suite. `pending` runs have work left."""
    groups: dict[tuple[str, str], list[Estimate]] = {}
    for estimate in estimates:
        groups.setdefault((estimate.work.run.variant.name, estimate.work.run.card.name), []).append(estimate)
    rows = [Row([*names, *_cells(group)]) for names, group in groups.items()]
    notes = []
    if estimates:
        rows.append(Row(["All", "", *_cells(estimates)], starts_block=True))
        checkpoint = decimal(max(estimate.pace.checkpoint_bytes for estimate in estimates))
        notes += [
            "Times are for one device, at the pace of a trial of a few seconds. They leave out profiling.",
            f"Memory is that of one run. A run under way needs up to {checkpoint} more of the disk.",
        ]
    if missing := pending - len(estimates):
        notes.append(
            f"{missing:,} runs are left out: their data is not prepared, or they only score predictions."
        )
    headers = ["Variant", "Dataset", "Runs", "Time", "Memory", "GPU memory", "Disk"]
    return Table(f"Estimate for {suite}", headers, rows, 2, notes)


def _cells(estimates: Sequence[Estimate]) -> list[str]:
    on_gpu = max(estimate.pace.gpu_bytes or 0 for estimate in estimates)
    return [
        f"{len(estimates):,}",
        duration(sum(estimate.seconds for estimate in estimates)),
        decimal(max(estimate.pace.host_bytes for estimate in estimates)),
        decimal(on_gpu) if on_gpu else UNDEFINED,
        decimal(sum(estimate.disk_bytes for estimate in estimates)),
    ]
