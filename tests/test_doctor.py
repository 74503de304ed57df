"""The doctor, on a model that trains in a moment and into which faults are planted."""

import getpass
import os
import platform
import time
from pathlib import Path

import pytest
from conftest import edit, write

from uavbench.config.backends import BACKENDS
from uavbench.config.catalog import FAMILIES, named_models
from uavbench.engine.devices import CPU
from uavbench.runner.failures import Failure
from uavbench.tools.doctor import checks, examination
from uavbench.tools.doctor.anonymous import anonymous
from uavbench.tools.doctor.findings import Check
from uavbench.tools.doctor.machine import Offer

MODEL = "net.py:build"
LOSS = "boxes, logits = self(images)"
IN_16_BITS = "torch.is_autocast_enabled('cpu')"
ON_CPU = Offer("cpu", "cpu", {}, {}, {})


@pytest.fixture
def only(project, monkeypatch):
    return lambda *chosen: monkeypatch.setattr(examination, "plan", lambda *_: chosen)


@pytest.fixture
def make(project):
    examiner = examination.Examiner(time.monotonic() + 200, project)
    return lambda *check: examiner.make(Check(*check), ON_CPU)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_every_family_precision_and_back_end_is_checked_once(device):
    models = examination.built_in_models()
    families = [name for name, family in FAMILIES.items() if family.models]
    assert [named_models()[model] for model in models] == families
    plan = examination.plan(models, Offer(device, device, {}, {}, {"fp32": "compile", "fp16": None}))
    assert len(set(plan)) == len(plan)
    trained = {(check.model, check.precision) for check in plan if check.kind == "train"}
    assert trained == {(model, precision) for model in models for precision in ("fp32", "bf16", "fp16")}
    assert {check.backend for check in plan if check.kind == "predict"} == set(BACKENDS)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_sound_machine(only, cli, device):
    only(
        *(Check("train", MODEL, precision) for precision in ("fp32", "bf16", "fp16")),
        *(Check("predict", MODEL, "fp32", backend) for backend in ("eager", "cuda-graph")),
    )
    found = cli("doctor", "--device", device, "--json").json
    assert {"driver", "torch build", "processor"} <= found["system"].keys()
    assert {"torch", "torchvision", "numpy"} <= found["libraries"].keys()
    *computed, graph = found["findings"][-5:]
    assert [finding["status"] for finding in computed] == ["ok"] * 4
    assert graph["status"] == ("skipped" if device == "cpu" else "ok")
    for figures in (finding["figures"] for finding in computed):
        assert figures["images_per_second"] > 0 < figures["peak_memory_mib"]
    assert 0 < computed[1]["figures"]["loss_difference"] < 0.1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (f"logits = logits + 2 * {IN_16_BITS}", "the loss of step 1 is"),
        (f"{IN_16_BITS} and logits.register_hook(lambda g: -g)", "the loss of step"),
        (f"{IN_16_BITS} and [p.register_hook(lambda g: g / 1e3) for p in self.parameters()]", "as far"),
        (f"{IN_16_BITS} and __import__('os').abort()", "killed by a signal"),
    ],
)
def test_training_that_goes_wrong_in_16_bits_fails_with_a_remedy(make, fault, message):
    edit("net.py", LOSS, f"{LOSS}; {fault}")
    finding = make("train", MODEL, "bf16")
    assert (finding.status, finding.remedy.startswith("Use fp32 in place of bf16")) == ("failed", True)
    assert message in finding.message


def test_the_steps_that_fp16_skips_are_not_compared(project):
    steps = checks.small_steps(MODEL, "fp32", "cpu", project)
    overflows = "self.n = getattr(self, 'n', 0) + 1; self.n < 4 and logits.register_hook(lambda g: g / 0)"
    write("late.py", Path("net.py").read_text().replace(LOSS, f"{LOSS}; {overflows}"))
    assert checks._compare(checks.small_steps("late.py:build", "fp16", "cpu", project), steps, "fp16") < 0.05


def test_a_back_end_that_differs_from_eager_fails(make):
    edit("net.py", "output[..., 4:] - 4", "output[..., 4:] + 4 - 8 * torch.onnx.is_in_onnx_export()")
    finding = make("predict", MODEL, "fp32", "onnxruntime")
    assert (finding.status, finding.remedy.startswith("Give --backend eager")) == ("failed", True)
    assert "cannot run" not in finding.message


def test_the_speed_of_a_gpu_comes_from_whole_epochs(project):
    assert checks.training_speed(MODEL, checks._recipe(MODEL, "fp32", 64, 4), CPU, project) > 0


def test_a_check_that_hangs_is_ended_and_the_next_is_made(make, monkeypatch):
    write("hangs.py", "import time\ndef build(num_classes): time.sleep(600)")
    with monkeypatch.context() as patch:
        patch.setattr(examination, "CHECK_SECONDS", 0.5)
        finding = make("predict", "hangs.py:build", "fp32", "eager")
    assert (finding.status, "uavbench profile hangs.py:build" in finding.remedy) == ("unfinished", True)
    assert make("train", MODEL, "fp32").status == "ok"


def test_a_failure_is_printed_with_its_remedy_and_the_json_names_no_one(only, cli, project):
    private = f"{Path.home()}/secret/a.pt, {project} and torchinductor_{getpass.getuser()}"
    edit("net.py", LOSS, f"raise KeyError('{private}')")
    only(Check("train", MODEL, "fp32"))
    shown = cli("doctor", status=1)
    assert shown.row(MODEL)[1:3] == ["fp32", "failed"]
    assert "\n    Install torch and torchvision anew" in shown.out
    document = cli("doctor", "--json", status=1).out
    assert "KeyError" in document
    assert "uavbench/engine/train.py" in document
    for secret in (f"{Path.home()}/", "secret", str(project.parent), f"_{getpass.getuser()}", "/tmp/"):
        assert secret not in document


def test_an_unusable_gpu_is_diagnosed(project, cli, monkeypatch):
    write("bin/nvidia-smi", "#!/bin/sh\necho 'A100, 535.1, 8.0'")
    Path("bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(project / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    found = cli("doctor", "--json", status=1).json
    assert found["system"]["driver"] == "NVIDIA 535.1"
    assert "cannot use this machine's A100" in found["findings"][-1]["message"]
    assert "https://download.pytorch.org/whl/cu126" in found["findings"][-1]["remedy"]


def test_a_torch_that_cannot_be_imported_is_diagnosed(project, cli, monkeypatch):
    def broken(_name):
        raise RuntimeError("operator torchvision::nms does not exist")

    monkeypatch.setattr(examination, "import_module", broken)
    assert "torchvision::nms does not exist\n    Run `pip check`" in cli("doctor", status=1).out


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        (Failure("RuntimeError: worker is killed by signal: Bus error"), "--shm-size"),
        (Failure.of_exit(-9), "End the other programs"),
        (Failure("No working C++ compiler found", "bad input"), "g++"),
    ],
)
def test_the_remedy_follows_the_cause(failure, remedy):
    assert remedy in examination._failed(Check("predict", MODEL, "fp32", "compile"), failure).remedy


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/Ann Lee/v/lib/site-packages/torch/nn.py", line 3', 'File ".../torch/nn.py", line 3'),
        ("cannot write /home/Ann Lee", "cannot write ~"),
        ("-I/home/Ann Lee/inc -L/scratch/lab7/lib", "-I.../inc -L.../lib"),
        ("/scratch/lab7/alee/x.so: gone", ".../x.so: gone"),
        ("file:///scratch/lab7/x and PATH=/a/lab7/b:/c/lab7/d", "file:.../x and PATH=.../b:.../d"),
        ("/tmp/torchinductor_alee", ".../torchinductor_<user>"),
        ("alee@node7 is no galeere", "<user>@<host> is no galeere"),
        ("see docs/gpu.md and https://pytorch.org/a/b", "see docs/gpu.md and https://pytorch.org/a/b"),
    ],
)
def test_text_is_made_anonymous(monkeypatch, text, expected):
    monkeypatch.setenv("HOME", "/home/Ann Lee")
    monkeypatch.setenv("LOGNAME", "alee")
    monkeypatch.setattr(platform, "node", lambda: "node7")
    assert anonymous(text) == expected
