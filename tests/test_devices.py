"""Choosing a device. No GPU takes part: a script stands in for nvidia-smi, and torch's answers are set."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
from conftest import edit, outcomes, until, write

from uavbench.config.schema import Recipe
from uavbench.data.cards import load_card
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.data.training_set import TrainingSet
from uavbench.engine import cuda_check, devices, nvidia
from uavbench.engine.cuda_check import UnusableGpu
from uavbench.engine.loader import Loader
from uavbench.errors import InputError
from uavbench.experiment.opening import open_grid
from uavbench.experiment.plan import work_left
from uavbench.experiment.snapshot import Snapshot
from uavbench.runner import job, preflight
from uavbench.util.progress import printing

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nmore advice"


def raising(error):
    def call(*_):
        raise error

    return call


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Install a driver that gives this answer, beside a build for CUDA 13 that does not start."""

    def install(answer, status=0, vendor="0x10de"):
        write(tmp_path / "bin/nvidia-smi", f"#!/bin/sh\necho '{answer}'\nexit {status}\n")
        (tmp_path / "bin/nvidia-smi").chmod(0o755)
        write(tmp_path / "pci/0/vendor", f"{vendor}\n")
        write(tmp_path / "pci/0/class", "0x030200\n")

    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(nvidia, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", raising(RuntimeError("CUDA unknown error\nmore")))
    return install


@pytest.fixture
def two_gpus(monkeypatch):
    """CUDA starts, and its kernels run. Gives the devices that were made current."""
    current = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr(cuda_check, "_run_kernels", lambda _: None)
    yield current
    cuda_check.require_working.cache_clear()


@pytest.mark.parametrize("name", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("answer", "status", "cause", "remedy"),
    [
        (
            "A100, 535.1.2, 8.0",
            0,
            "CUDA 13.0 needs driver 580",
            "==2.14.*' torchvision --index-url https://download.pytorch.org/whl/cu126",
        ),
        ("RTX 5090, 570.1, 12.0", 0, "CUDA 13.0 needs driver 580", "driver to 580 or newer"),
        ("V100, 515.1, 7.0", 0, "needs driver 580", "driver to 525 or newer"),
        ("K80, 470.1, 3.7", 0, "needs driver 580", "a build that supports this card"),
        ("WARNING: infoROM is corrupted\nH100, 580.1, 9.0", 0, "CUDA unknown error", "Restart the machine"),
        ("Failed to initialize NVML: Driver/library version mismatch", 18, "version mismatch", "Restart"),
    ],
)
def test_a_gpu_on_which_cuda_does_not_start(driver, name, answer, status, cause, remedy):
    driver(answer, status)
    with pytest.raises(UnusableGpu) as raised:
        devices.find_device(name)
    assert cause in raised.value.cause
    assert remedy in raised.value.remedy
    assert devices.find_device("cpu") == devices.CPU


def test_a_build_without_cuda_beside_a_gpu(driver, monkeypatch):
    driver("H100, 580.1, 9.0")
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "init", raising(AssertionError("Torch not compiled with CUDA enabled")))
    with pytest.raises(UnusableGpu, match=r"(?s)has no CUDA.*uninstall.*pip install torch torchvision\n"):
        devices.find_device("auto")


def test_a_variable_that_names_an_absent_gpu(driver, monkeypatch):
    driver("H100, 580.1, 9.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setattr(torch.cuda, "init", raising(RuntimeError("No CUDA GPUs are available")))
    with pytest.raises(UnusableGpu, match="CUDA_VISIBLE_DEVICES=3 names no GPU"):
        devices.find_device("auto")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (NO_KERNEL, r"Card \(driver 580.1, compute capability 7.0\).*only for sm_75, sm_90\n.*cu126"),
        ("CUDA error: out of memory", "Another program"),
        ("Could not run 'torchvision::nms'", "torchvision::nms'\nInstall torch and torchvision anew"),
    ],
)
def test_a_gpu_on_which_kernels_do_not_run(driver, two_gpus, monkeypatch, error, message):
    driver("Other, 580.1, 9.0\nCard, 580.1, 7.0")
    monkeypatch.setattr(cuda_check, "_run_kernels", raising(RuntimeError(error)))
    with pytest.raises(UnusableGpu, match=message):
        devices.find_device("auto")


@pytest.mark.parametrize(
    ("answer", "status", "vendor", "visible"),
    [
        ("H100, 535.1, 9.0", 0, "0x10de", ""),
        ("H100, 535.1, 9.0", 0, "0x10de", "-1"),
        ("No devices were found", 6, "0x10de", "0"),  # a job that asked for none
        ("NVIDIA-SMI has failed", 9, "0x8086", "0"),  # a cluster's login machine
    ],
)
def test_auto_takes_the_cpu_where_no_gpu_is_offered(driver, monkeypatch, answer, status, vendor, visible):
    driver(answer, status, vendor)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices.find_device("auto") == devices.CPU


def test_the_kernels_that_try_a_gpu_run_on_a_sound_device():
    assert cuda_check.require_working(devices.CPU) is None


def test_an_unusable_gpu_stops_a_suite_before_any_run(project, cli, driver):
    driver("A100, 535.1.2, 8.0")
    assert "give --device cpu" in cli("run", "suite.yaml", "--in-process", status=2).err
    assert not outcomes()


def test_a_command_names_its_gpu_and_makes_it_current(two_gpus, capsys):
    assert (devices.find_device("cuda:1"), two_gpus) == (torch.device("cuda", 1), [])
    with printing():
        devices.choose_device("cuda:1")
    assert two_gpus == [torch.device("cuda", 1)]
    assert capsys.readouterr().err == "Device: cuda:1 (Card)\n"


def test_commands_print_the_device(project, cli):
    assert "  device: cpu\n" in cli("run", "suite.yaml", "--variant", "narrow").err
    assert "Device: cpu\n" in cli("profile", "net.py:build", "--image-size", 64, "--backend", "eager").err
    assert "Device: cpu\n" in cli("predict", "suite.yaml:narrow", "tiny.yaml", "--out", "out").err


def test_tf32_is_recorded_whichever_flag_a_model_has_set():
    script = """
import torch
from uavbench.engine import devices
torch.cuda.get_device_name, devices.processor = lambda _: "Card", None
def tf32(major):
    torch.cuda.get_device_capability = lambda _: (major, 0)
    return devices.environment(torch.device("cuda", 0)).tf32
assert tf32(8) and not tf32(7)
torch.backends.cudnn.allow_tf32 = False
assert not tf32(8)
torch.backends.cudnn.conv.fp32_precision = "tf32"
assert tf32(8)
torch.backends.cudnn.rnn.fp32_precision, torch.backends.cudnn.conv.fp32_precision = "tf32", "ieee"
assert not tf32(8)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_test_without_the_cuda_mark_sees_no_gpu_and_neither_do_its_processes():
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
    assert devices.find_device("auto") == devices.CPU


@pytest.mark.cuda
def test_a_test_with_the_cuda_mark_trains_on_the_gpu(project, cli):
    shown = cli("run", "suite.yaml", "--variant", "narrow").err
    assert "  device: cuda:0 (" in shown


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise torch.OutOfMemoryError('CUDA out of memory')", "ran out of memory. Lower batch_size"),
        ("raise KeyError('gone')", r"with 2 images of 96 px in fp32, failed: KeyError: 'gone' \(.*net.py"),
        ("self.head.bias.register_hook(lambda _: 1 / 0)", "ZeroDivisionError"),
    ],
)
def test_the_trial_step_names_what_fails(project, fault, message):
    edit("net.py", "boxes, logits = self(images)", f"{fault}; boxes, logits = self(images)")
    grid = open_grid("suite.yaml", "results", (), (), ())
    run = grid.runs()[0]
    with pytest.raises(InputError, match=message):
        preflight._try_step(grid, run, ensure_prepared(run.card), devices.CPU)


def test_the_trial_step_is_taken_on_the_devices_of_the_command(project, monkeypatch):
    asked = []
    monkeypatch.setattr(preflight, "check_devices", lambda *_: None)
    monkeypatch.setattr(preflight, "_try_steps", lambda grid, works, dataset, names: asked.append(names))
    grid = open_grid("suite.yaml", "results")
    pending = [work_left(Snapshot(grid), run) for run in grid.runs()]
    job.check(grid, ["cuda:1"], "auto", pending, downloads=False)
    assert asked == [["cuda:1"]]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks the workers")
def test_loader_workers_share_the_cache_where_the_default_is_forkserver(project):
    examples = TrainingSet(ensure_prepared(load_card("tiny.yaml")).samples("train"), Recipe(image_size=64), 0)
    examples.cannot_be_pickled = lambda: None
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("forkserver", force=True)
    try:
        assert [len(images) for images, _ in Loader(examples, devices.CPU, workers=1).epoch(0)] == [12]
    finally:
        multiprocessing.set_start_method(before, force=True)


WORKER = """
import multiprocessing, os, sys, time
from uavbench.util.processes import die_with_parent, obey_only_the_parents_sigterm

def work():
    obey_only_the_parents_sigterm()
    die_with_parent()
    print(os.getpid(), flush=True)
    time.sleep(60)

if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    input()
    worker.terminate()
    worker.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who sent a signal")
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("parent_is_killed", [False, True])
def test_a_worker_lives_exactly_as_long_as_its_parent_wants(tmp_path, method, parent_is_killed):
    def is_alive():
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    write(tmp_path / "parent.py", WORKER)
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, tmp_path / "parent.py", method], **streams) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        worker.send_signal(signal.SIGTERM)  # as a scheduler does
        time.sleep(0.1)
        assert is_alive()
        if parent_is_killed:
            parent.kill()
        else:
            parent.communicate(b"\n", timeout=20)
        until(lambda: not is_alive(), 20)
