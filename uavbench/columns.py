"""The columns that a table can have."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Column:
    header: str
    source: Literal["scores", "counts", "timing"]  # the part of a run's records that holds it
    field: str
    factor: float = 1
    decimals: int = 1


ARGS_PREFIX = "args."

COLUMNS = {
    "ap": Column("AP", "scores", "ap", 100),
    "ap50": Column("AP50", "scores", "ap50", 100),
    "ap75": Column("AP75", "scores", "ap75", 100),
    "ap_small": Column("AP small", "scores", "ap_small", 100),
    "ap_medium": Column("AP medium", "scores", "ap_medium", 100),
    "ap_large": Column("AP large", "scores", "ap_large", 100),
    "params_m": Column("Params (M)", "counts", "params", 1e-6, 2),
    "params_fused_m": Column("Fused params (M)", "counts", "params_fused", 1e-6, 2),
    "gflops": Column("GFLOPs", "counts", "gflops", decimals=2),
    "gflops_conv_linear": Column("GFLOPs (conv, linear)", "counts", "gflops_conv_linear", decimals=2),
    "fps": Column("FPS", "timing", "fps"),
    "latency_ms": Column("Latency (ms)", "timing", "latency_ms.median"),
    "latency_p95_ms": Column("p95 (ms)", "timing", "latency_ms.p95"),
}
DEFAULT_COLUMNS = ["ap50", "ap", "params_m", "gflops", "fps"]
