"""Timing in rounds, and which differences in speed a table may claim. No test reads a real stopwatch."""

import importlib
import itertools
import json
import shutil
import weakref
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from conftest import ROOT, edit, rewrite, write

from uavbench.config.columns import COLUMNS
from uavbench.config.schema import Inference, ModelSpec
from uavbench.config.suite import load_suite
from uavbench.engine import latency
from uavbench.experiment.grid import Grid
from uavbench.experiment.plan import work_left
from uavbench.experiment.profile_plan import Machine
from uavbench.experiment.snapshot import Snapshot
from uavbench.models.factory import Factory
from uavbench.report.timings import Timings
from uavbench.runner import job, sitting
from uavbench.runner.frames import Frames
from uavbench.runner.isolation import Isolated
from uavbench.runner.job import describe
from uavbench.store.profile_records import Latency, ProfileRecord, Timing

IMAGES = list(range(10))


class Fake:
    """A predictor whose network takes `seconds(image)` on a clock of the test's own."""

    device, settings, backend, exported_as = torch.device("cpu"), Inference(), "eager", None

    def __init__(self, clock, name, seconds):
        self.clock, self.name, self.seconds = clock, name, seconds

    def __call__(self, images, lap):
        self.clock.calls.append(self.name)
        for stage, seconds in {
            "preprocess": 0.01,
            "network": self.seconds(images[0]),
            "postprocess": 0.04,
        }.items():
            self.clock.now += seconds
            lap(stage)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, calls=[])
    monkeypatch.setattr(latency, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def time_fakes(clock, seconds, names="ab"):
    fakes = [Fake(clock, name, seconds) for name in names]
    rounds = latency.time_in_rounds([latency.Entrant(fake) for fake in fakes], IMAGES)
    return [latency.summarise(fake, own, "test", "one") for fake, own in zip(fakes, rounds, strict=True)]


def planted(*medians, sitting="one", p95=None, **inference):
    rounds = [Latency(median=m, p95=p95 or m, preprocess=0, network=m, postprocess=0) for m in medians]
    where = {"device": "cpu", "hardware": "Chip", "threads": 1, "tf32": False, "versions": {}}
    how = {"frames": 60, "images": "test", "backend": "eager", "inference": inference, "environment": where}
    return Timing(latency_ms=rounds[0], fps=1000 / medians[0], rounds=rounds, sitting=sitting, **how)


def steady(median, **how):
    return planted(*[median] * 6, **how)


def table_of(rows, **inference):
    def record(timing):
        return ProfileRecord.model_construct(measured=datetime.now(UTC), weights="digest", timing=timing)

    profiles = {key: list(map(record, row)) for key, row in enumerate(rows)}
    return Timings(profiles, dict.fromkeys(profiles, Inference(**inference)))


def are_distinct(one, other, column="fps"):
    timings = table_of([one, other])
    found = timings.are_distinct(COLUMNS[column], 0, 1)
    assert found == timings.are_distinct(COLUMNS[column], 1, 0)
    return found


def test_the_warm_up_is_left_out_and_slow_images_are_no_spread(clock):
    def seconds(image):
        return 9 if len(clock.calls) <= 6 else 0.5 if image == 3 else 0.2

    (timing,) = time_fakes(clock, seconds, "a")
    expected = {"median": 250, "p95": 550, "preprocess": 10, "network": 200, "postprocess": 40}
    assert timing.latency_ms.model_dump() == pytest.approx(expected)
    assert (timing.fps, timing.frames, len(timing.rounds), timing.spread) == pytest.approx((4, 60, 6, 0))


def test_models_take_turns_in_a_rotating_order(clock):
    time_fakes(clock, lambda _: 0.1, "abc")
    assert "".join(name for name, _ in itertools.groupby(clock.calls)) == "abc" + "abcbcacab" * 2


def test_equal_networks_on_a_machine_that_slows_down_are_not_distinct(clock):
    one, other = time_fakes(clock, lambda _: 0.05 + clock.now / 50)
    assert one.spread > 0.1
    assert one.fps == pytest.approx(other.fps, rel=0.1)
    assert not are_distinct([one], [other])


def test_a_busy_spell_is_timed_again_and_left_out(clock):
    one, other = time_fakes(clock, lambda _: 0.15 if 3 < clock.now < 12 else 0.05)
    assert (one.fps, other.fps, one.spread, other.spread) == pytest.approx((10, 10, 0, 0))
    assert clock.calls.count("a") == 6 + 2 * 66


@pytest.mark.parametrize(("seconds", "attempts"), [(0.05, 4), (5, 1)])
def test_repeats_are_bounded_in_number_and_in_time(clock, seconds, attempts):
    (timing,) = time_fakes(clock, lambda _: seconds * (1 + len(clock.calls) // 22 % 2), "a")
    assert timing.spread > 0.1
    assert clock.calls.count("a") == 6 + attempts * 66


def test_many_models_are_not_held_at_once_and_a_drift_between_groups_shows(clock, monkeypatch):
    monkeypatch.setattr(sitting, "MAX_LOADED", 2)
    alive, held = weakref.WeakSet(), []

    def under(*_, **__):
        is_busy = len(held) >= 2  # from the second group on
        alive.add(fake := Fake(clock, "a", lambda _: 0.15 if is_busy else 0.05))
        held.append(len(alive))
        return fake

    factory = Factory(ModelSpec(family="yolov13", revision=1, args={}))
    subjects = [
        sitting.Subject(key, factory, lambda: SimpleNamespace(under=under), None, ["eager"], None, 64)
        for key in "abc"
    ]
    sitting.time_together(subjects, Inference(), torch.device("cpu"), Frames(IMAGES, "test"))
    first, _, last = (subject.timings["eager"] for subject in subjects)
    assert max(held) == 2
    assert first.sitting == last.sitting
    assert first.fps > 1.3 * last.fps
    assert not are_distinct([first], [last])


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ([steady(40)], [steady(42)], True),
        ([steady(40)], [steady(41)], False),
        ([planted(40, 40, 40, 40, 40, 81)], [steady(80)], False),
        ([steady(40), steady(45)], [steady(50), steady(55)], True),
        ([steady(40), steady(52)], [steady(50), steady(55)], False),
        ([steady(40)], [steady(80, sitting="another")], False),
        ([steady(40), steady(90, sitting="another")], [steady(80)], False),
        ([steady(40, sitting=None)], [steady(80, sitting=None)], False),
        ([planted(40, 40)], [planted(80, 80)], False),
        ([steady(40)], [], False),
    ],
)
def test_speeds_are_distinct_only_beyond_rounds_seeds_and_sittings(one, other, expected):
    assert are_distinct(one, other) == expected


def test_each_column_is_judged_by_its_own_figure():
    one, other = [steady(40, p95=90)], [steady(80, p95=90)]
    assert [are_distinct(one, other, name) for name in ("latency_ms", "latency_p95_ms")] == [True, False]


def test_a_cap_that_follows_the_data_takes_the_latest_timing_under_any_cap():
    new, old = steady(40, max_det=900, max_det_grows=True), steady(80)

    def shown(row, **inference):
        return [p.timing for p in table_of([row], **inference).of(COLUMNS["fps"]).get(0, [])]

    assert shown([old], max_det_grows=True) == [old]
    assert shown([new, old], max_det_grows=True) == [new]
    assert shown([new, old]) == [old]
    assert shown([steady(40, conf=0.5)], max_det_grows=True) == []


def stored_sittings():
    timings = (ProfileRecord.read(path).timing for path in Path("results").rglob("profile-*"))
    return [timing and timing.sitting for timing in timings]


def steps_left():
    grid, machine = Grid(load_suite("suite.yaml"), Path("results")), describe("auto", "fp32")
    return [step for run in grid.runs() for step in work_left(Snapshot(grid), run, machine).steps]


def test_a_table_says_how_noisy_its_speeds_are(trained, cli):
    def plant(change):
        def timed(content, width, _):
            content["timing"] |= change(width).model_dump(include={"fps", "latency_ms", "rounds", "sitting"})

        rewrite(trained, "profile-*", timed)
        return cli("report", "suite.yaml").out

    calm = plant(lambda width: planted(*[width] * 5, width * 1.05))
    assert "differ by up to 5%" in calm
    assert "**125.0**" in calm
    assert "(-62.5)" in calm
    assert "too busy" not in calm
    assert "not timed side by side" not in calm
    assert "up to 150%. The machine stayed too busy" in plant(
        lambda width: planted(*[width] * 5, width * 2.5)
    )
    old = plant(lambda width: steady(width, sitting=None).model_copy(update={"rounds": []}))
    assert "not timed side by side" in old
    assert " 125.0 " in old
    assert "(-62.5)" not in old


def test_a_new_row_is_timed_beside_the_rows_of_its_table_and_no_others(trained, cli, home):
    shutil.copy(min(home.rglob("best.safetensors"), key=lambda path: path.stat().st_size), "w.safetensors")
    (before,) = set(stored_sittings())
    new = "  new: {model: 'net.py:build', args: {width: 8}, weights: w.safetensors}"
    edit("suite.yaml", "tables:", f"{new}\ntables:\n  other: {{datasets: [tiny.yaml], variants: [wide]}}")
    edit("suite.yaml", "baseline: narrow", "variants: [narrow, new]")
    cli("run", "suite.yaml")
    after = stored_sittings()
    assert sorted((after.count(name), name == before) for name in set(after)) == [(1, True), (2, False)]
    assert not steps_left()


def test_rows_from_separate_sittings_are_timed_again_only_where_their_weights_are(trained, home):
    rewrite(trained, "profile-*", lambda content, width, _: content["timing"].update(sitting=f"job {width}"))
    assert steps_left() == ["profile", "profile"]
    next(home.rglob("best.safetensors")).unlink()
    assert not steps_left()


def test_slurms_jobs_each_time_their_own_run_and_the_table_says_so(trained, cli):
    for path in trained.rglob("profile-*"):
        path.unlink()
    grid = Grid(load_suite("suite.yaml"), Path("results"))
    for run in grid.runs():
        assert job.profile(grid.only([run]), run, "cpu")
    assert len(set(stored_sittings()) - {None}) == 2
    assert not any(work_left(Snapshot(grid), run).steps for run in grid.runs())
    assert "not timed side by side" in cli("report", "suite.yaml").out


def test_a_suite_without_a_speed_is_counted_and_not_timed(trained, cli):
    for path in trained.rglob("profile-*"):
        path.unlink()
    edit("suite.yaml", ", fps]", "]")
    assert "missing" not in cli("run", "suite.yaml").out
    assert stored_sittings() == [None, None]
    assert not steps_left()


# For net.py. The count traces the network, and only the stopwatch decodes its output.
FAULTY = """    def candidates(self, raw):
        if self.head.in_channels == 8:
            import os, time
            {}
        return self.sound_candidates(raw)

    def sound_candidates"""


@pytest.mark.parametrize(
    ("fault", "message"), [("os._exit(7)", "exited with status 7"), ("time.sleep(600)", "gave no answer")]
)
def test_a_model_that_crashes_or_hangs_costs_no_other_its_timing(project, cli, monkeypatch, fault, message):
    edit("net.py", "    def candidates", FAULTY.format(f"open('stuck', 'w').close(); {fault}"))
    if "sleep" in fault:
        monkeypatch.setattr(Isolated, "seconds_on_subject", an_hour_once_stuck)
    shown = cli("profile", "suite.yaml", "--json", status=1)
    assert [(item["model"], item["fps"] > 0) for item in shown.json] == [("wide", True)]
    assert f"narrow on tiny, seed 0 failed: {message}" in shown.err


def an_hour_once_stuck(process):
    if not Path("stuck").exists():
        return 0
    process.has_ended()  # takes in what the process sent before it got stuck
    Path("stuck").unlink()
    return 3600


def test_named_models_keep_their_own_helper_modules_and_outlive_a_broken_one(project, cli):
    for name in "ab":
        write(f"{name}/config.py", f"NAME = '{name}'")
        shutil.copy("net.py", name)
        check = f"import config; assert config.NAME == '{name}'"
        edit(f"{name}/net.py", "    def candidates", FAULTY.replace("== 8", "> 0").format(check))
    names = ("a/net.py:build", "net.py:absent", "b/net.py:build")
    found = json.loads(
        cli("profile", *names, "--image-size", 64, "--backend", "eager", "--json", status=2).out
    )
    assert [item["model"] for item in found] == ["a/net.py:build", "b/net.py:build"]
    assert found[0]["sitting"] == found[1]["sitting"]


def test_the_plan_for_copied_records_takes_time_in_step_with_their_number(project, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    write(
        "sweep.yaml",
        f"seeds: {list(range(30))}\nvariants: {{a: {{model: yolov13n}}}}\n"
        "tables: {t: {datasets: [nwpu-vhr10]}}",
    )
    grid = Grid(load_suite("sweep.yaml"), Path("results"))
    importlib.import_module("invented").fill(grid)
    snapshot, asked = Snapshot(grid), []
    timing = snapshot.state(grid.runs()[0]).profiles[0].timing
    machine = Machine(timing.environment.machine(), ["eager"], [], [])
    state = snapshot.state
    monkeypatch.setattr(snapshot, "state", lambda run: asked.append(run) or state(run))
    assert not any("profile" in work_left(snapshot, run, machine).steps for run in grid.runs())
    assert len(asked) <= 5 * 30
