"""What the benchmarks share: timing a whole command, and writing the record."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import cpuinfo

from uavbench.util.files import write_text

UAVBENCH = [sys.executable, "-m", "uavbench"]


def timed(
    command: list[str], expected_status: int = 0, /, **environment: str
) -> tuple[dict[str, float], bytes]:
    """Wall seconds, processor seconds and peak memory of a fresh process, and what it printed."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        assert process.stdout is not None
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != expected_status:
        sys.exit(f"failed: {command}")
    cost = {
        "seconds": round(time.perf_counter() - started, 3),
        "processor_seconds": round(usage.ru_utime + usage.ru_stime, 3),
        "peak_mb": round(usage.ru_maxrss / 1024),  # Linux counts it in KiB
    }
    return cost, printed


def save(out: Path, figures: dict[str, object]) -> None:
    machine = {
        "measured": datetime.now(UTC).date().isoformat(),
        "hardware": cpuinfo.get_cpu_info()["brand_raw"],
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    }
    write_text(out, json.dumps(machine | figures, indent=1) + "\n")


def rate(work: Callable[[], object], items: int) -> float:
    started = time.perf_counter()
    work()
    return round(items / (time.perf_counter() - started), 3)


def answer(jobs: dict[str, Any]) -> None:
    """Do the job that the command line names, with its JSON arguments, and write the result to its file."""
    job, arguments, out = sys.argv[1:]
    Path(out).write_text(json.dumps(jobs[job](**json.loads(arguments))))
