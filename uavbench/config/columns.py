"""The columns that a table can have."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Literal

from uavbench.config.backends import AUTO, BACKENDS, EAGER
from uavbench.config.schema import is_protocol


@dataclass(frozen=True)
class Column:
    """A measured column."""

    header: str
    source: Literal["scores", "validation", "counts", "timing"]  # the part of a run's records that holds it
    path: tuple[str, ...]  # within that part
    factor: float = 1
    decimals: int = 1
    protocol: str = "coco"  # of a score
    backend: str = EAGER  # of a timing
    exported_as: str | None = None  # the precision of the exported files that a timing is of

    @property
    def key(self) -> str:
        """The name of the figure, with its protocol."""
        return f"{'.'.join(self.path)}@{self.protocol}"

    @property
    def is_cost(self) -> bool:
        """Whether less is better."""
        return self.source in ("counts", "timing") and self.path != ("fps",)

    def read(self, part: Any) -> float | None:
        """Return the figure from its part of a run's records, or None if it is not there."""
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
    "ap_under_8": Column("AP under 8 px", "scores", ("ap_under_8",), 100),
    "ap_8_16": Column("AP 8 to 16 px", "scores", ("ap_8_16",), 100),
    "ap_16_32": Column("AP 16 to 32 px", "scores", ("ap_16_32",), 100),
    "ap_over_32": Column("AP over 32 px", "scores", ("ap_over_32",), 100),
    "precision": Column("Precision", "scores", ("precision",), 100),
    "recall": Column("Recall", "scores", ("recall",), 100),
    "val_ap": Column("Val AP", "validation", ("val_ap",), 100),
    "val_ap50": Column("Val AP50", "validation", ("val_ap50",), 100),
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


@functools.cache
def measured_column(name: str, protocol: str = "coco") -> Column | None:
    """None for the other kinds: `args.NAME`, `recipe.NAME`, `ticks.HEADER` and `quoted.HEADER`.

    A score is under `protocol` unless it names its own, as `ap50@visdrone` does. A timing is under
    eager unless it names another back end, as `fps@auto` does, or a precision of exported files: `fps@int8`.
    """
    figure, _, own = name.rpartition("@")
    if figure in COLUMNS and COLUMNS[figure].source == "timing":
        if own in ("fp16", "int8"):
            return replace(COLUMNS[figure], backend=AUTO, exported_as=own)
        return replace(COLUMNS[figure], backend=own) if own in (AUTO, *BACKENDS) else None
    if figure and is_protocol(own):
        column = _plain_column(figure, own)
        return column if column and column.source == "scores" else None
    return _plain_column(name, protocol)


def class_column(metric: str, class_name: str, protocol: str) -> str:
    """The name of one class's column. It names the protocol if the class itself ends as if it named one."""
    name = f"{metric}.{class_name}"
    return f"{name}@{protocol}" if is_protocol(name.rpartition("@")[2]) else name


def _plain_column(name: str, protocol: str) -> Column | None:
    metric, _, class_name = name.partition(".")
    if class_name and metric in PER_CLASS:
        header = class_name if metric == "ap50" else f"{class_name} ({COLUMNS[metric].header})"
        return Column(header, "scores", ("per_class", class_name, metric), 100, protocol=protocol)
    return replace(COLUMNS[name], protocol=protocol) if name in COLUMNS else None
