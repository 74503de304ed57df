"""The package as users get it. Each install borrows this environment's dependencies."""

import json
import os
import subprocess
import sys
import time

import pytest
from conftest import ROOT


def call(*command, **options):
    done = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_smoke_learns_outside_the_checkout(tmp_path, origin):
    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
        (package,) = (tmp_path / "dist").glob("*.whl")
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", package)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    where = "from uavbench.util.files import bundled, __file__; print(__file__, bundled('suite')['smoke'])"
    assert call(sys.executable, "-c", where, **outside).stdout.count(str(tmp_path / "site")) == 2

    started = time.perf_counter()
    first = call(tmp_path / "site/bin/uavbench", "run", "smoke", **outside)
    print(f"\n{first.stdout}From the {origin}: {time.perf_counter() - started:.0f} s")
    scores = [
        json.loads(path.read_text())["scores"] for path in tmp_path.glob("results/runs/*/*/evaluation-*")
    ]
    assert len(scores) >= 2
    assert min(score["coco"]["ap50"] for score in scores) > 0.3

    again = call(tmp_path / "site/bin/uavbench", "run", "smoke", **outside)
    assert again.stdout == first.stdout
    assert "epoch" not in again.stderr
