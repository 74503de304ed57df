"""The columns that a table can have."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Column:
    """A measured column."""

    header: str
    source: Literal["scores", "counts", "timing"]  # the part of a run's records that holds it
    path: tuple[str, ...]  # within that part
    factor: float = 1
    decimals: int = 1

    def read(self, part: Any) -> float | None:
        for name in self.path:
            part = part.get(name) if isinstance(part, dict) else getattr(part, name, None)
        return None if part is None else part * self.factor


COLUMNS = {
    "ap": Column("AP", "scores", ("ap",), 100),
    "ap50": Column("AP50", "scores", ("ap50",), 100),
    "ap75": Column("AP75", "scores", ("ap75",), 100),
    "ap_small": Column("AP small", "scores", ("ap_small",), 100),
    "ap_medium": Column("AP medium", "scores", ("ap_medium",), 100),
    "ap_large": Column("AP large", "scores", ("ap_large",), 100),
    "precision": Column("Precision", "scores", ("precision",), 100),
    "recall": Column("Recall", "scores", ("recall",), 100),
    "params_m": Column("Params (M)", "counts", ("params",), 1e-6, 2),
    "params_fused_m": Column("Fused params (M)", "counts", ("params_fused",), 1e-6, 2),
    "gflops": Column("GFLOPs", "counts", ("gflops",), decimals=2),
    "gflops_conv_linear": Column("GFLOPs (conv, linear)", "counts", ("gflops_conv_linear",), decimals=2),
    "fps": Column("FPS", "timing", ("fps",)),
    "latency_ms": Column("Latency (ms)", "timing", ("latency_ms", "median")),
    "latency_p95_ms": Column("p95 (ms)", "timing", ("latency_ms", "p95")),
}
DEFAULT_COLUMNS = ["ap50", "ap", "params_m", "gflops", "fps"]
PER_CLASS = ("ap", "ap50", "ap75")  # as in "ap50.ship"


def measured_column(name: str) -> Column | None:
    """None for the other kinds: `args.NAME`, `recipe.NAME` and `quoted.HEADER`."""
    metric, _, class_name = name.partition(".")
    if class_name and metric in PER_CLASS:
        header = class_name if metric == "ap50" else f"{class_name} ({COLUMNS[metric].header})"
        return Column(header, "scores", ("per_class", class_name, metric), 100)
    return COLUMNS.get(name)
