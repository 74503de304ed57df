"""Which checks the doctor makes, in what order, and the remedy for each that fails."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from uavbench.config.backends import BACKENDS, EAGER
from uavbench.config.catalog import FAMILIES
from uavbench.config.schema import Precision, known_device
from uavbench.runner.failures import Failure, attempt
from uavbench.runner.isolation import outcome_of
from uavbench.store.locks import using
from uavbench.tools.doctor import machine
from uavbench.tools.doctor.anonymous import anonymous
from uavbench.tools.doctor.findings import Check, Diagnosis, Finding
from uavbench.tools.doctor.machine import Offer
from uavbench.util.progress import say

if TYPE_CHECKING:
    from uavbench.tools.doctor.checks import Step

TOTAL_SECONDS = 285
CHECK_SECONDS = 150  # so that one which hangs leaves time for the others
KEPT_LOG = 4000  # characters
LOW_PRECISIONS: tuple[Precision, ...] = ("bf16", "fp16")

_REINSTALL = "Install torch and torchvision anew, both from one build, as docs/gpu.md shows."
_REPORT = "If it still fails, report it with the output of `uavbench doctor --json`."

Result = TypeVar("Result")


class OutOfTime(Exception):
    """A check has used up its time."""


def built_in_models() -> list[str]:
    """Return the first model of each built-in family."""
    return [next(iter(family.models)) for family in FAMILIES.values() if family.models]


def examine(device: str) -> Diagnosis:
    """Make all checks on the device. No text in the result names the user or one of their folders."""
    known_device(device)
    started = time.monotonic()
    diagnosis = Diagnosis(machine.system(), machine.libraries(), machine.library_findings())
    with tempfile.TemporaryDirectory(prefix="uavbench-") as folder:
        examiner = Examiner(started + TOTAL_SECONDS, Path(folder))
        offer = examiner.open_device(device, diagnosis)
        if offer:
            with using(offer.lock):  # or the checks would spoil another command's timings
                diagnosis.findings += [examiner.make(each, offer) for each in plan(built_in_models(), offer)]
    diagnosis.findings = [_anonymous(finding) for finding in diagnosis.findings]
    diagnosis.seconds = round(time.monotonic() - started, 1)
    return diagnosis


def plan(models: Sequence[str], offer: Offer) -> list[Check]:
    """List the checks. What a run uses by default comes first, since the time may not suffice for all."""
    is_cpu, preferred = offer.device == "cpu", offer.preferred
    checks = [Check("train", model, "fp32") for model in models]
    checks += [Check("predict", model, "fp32", EAGER) for model in models]
    if preferred["fp32"]:
        checks += [Check("predict", model, "fp32", preferred["fp32"]) for model in models]
    checks += [Check("train", model, precision) for model in models for precision in LOW_PRECISIONS]
    if not is_cpu:
        checks += [Check("predict", model, "fp16", preferred["fp16"] or EAGER) for model in models]
    # The others take long to start, so each gets one model. On a CPU, the compiler takes longest.
    others = sorted(BACKENDS, key=lambda name: not BACKENDS[name].runs_files) if is_cpu else BACKENDS
    checks += [Check("predict", models[0], "fp32", backend) for backend in others]
    return list(dict.fromkeys(checks))


class Examiner:
    """Makes each check in a process of its own, since one that fails on a GPU can spoil the process."""

    def __init__(self, deadline: float, folder: Path) -> None:
        self.deadline, self.folder = deadline, folder
        self._references: dict[str, list[Step]] = {}  # each model's steps on the CPU in fp32

    def open_device(self, name: str, diagnosis: Diagnosis) -> Offer | None:
        """Add the device to the diagnosis. Returns None if nothing more can be checked."""
        checks = attempt(partial(import_module, "uavbench.tools.doctor.checks"))
        if isinstance(checks, Failure):
            remedy = f"Run `pip check`, and install what it names. {_REINSTALL}"
            diagnosis.findings.append(
                Finding(Check("libraries"), "failed", None, checks.message, remedy, checks.log)
            )
            return None
        diagnosis.system["torch build"] = checks.torch_build()
        try:
            found = self._apart(partial(checks.examine_device, name))
        except OutOfTime:
            found = Failure("the device gave no answer")
        if isinstance(found, Failure):
            is_absent = found.kind == "bad input"
            remedy = "Name another device, or leave --device out." if is_absent else f"{_REINSTALL} {_REPORT}"
            found = Finding(Check("device"), "failed", None, found.message, remedy, found.log)
        if isinstance(found, Finding):
            diagnosis.findings.append(found)
            return None
        diagnosis.system |= found.facts
        diagnosis.findings.append(Finding(Check("device"), "ok"))
        say(f"Device: {found.facts['device']}")
        return found

    def make(self, check: Check, offer: Offer) -> Finding:
        """Make one check, and say how it went."""
        if check.backend in offer.unavailable:
            return Finding(check, "skipped", message=offer.unavailable[check.backend])
        started = time.monotonic()
        try:
            finding = (
                self._train(check, offer.device)
                if check.kind == "train"
                else self._predict(check, offer.device)
            )
        except OutOfTime:
            finding = Finding(
                check, "unfinished", message="the time ran out", remedy=_how_to_finish(check, offer)
            )
        say(f"  {check.title}: {finding.status}")
        return replace(finding, seconds=round(time.monotonic() - started, 1))

    def _train(self, check: Check, device: str) -> Finding:
        from uavbench.tools.doctor import checks

        assert check.model
        assert check.precision
        is_reference = (device, check.precision) == ("cpu", "fp32")
        if check.model not in self._references and not is_reference:
            steps = self._apart(partial(checks.small_steps, check.model, "fp32", "cpu", self.folder))
            if isinstance(steps, Failure):
                message = f"there is nothing to compare with, since the CPU fails in fp32: {steps.message}"
                return Finding(check, "failed", None, message, f"{_REINSTALL} {_REPORT}", steps.log)
            self._references[check.model] = steps
        reference = self._references.get(check.model)
        outcome = self._apart(
            partial(checks.train, check.model, check.precision, device, self.folder, reference)
        )
        if isinstance(outcome, Failure):
            return _failed(check, outcome)
        if outcome is None:
            message = f"this processor is too slow in {check.precision} to finish a step"
            return Finding(check, "unfinished", message=message, remedy="Train with `precision: fp32` on it.")
        if is_reference:
            self._references[check.model] = outcome[1]
        return Finding(check, "ok", outcome[0])

    def _predict(self, check: Check, device: str) -> Finding:
        from uavbench.tools.doctor import checks

        assert check.model
        assert check.precision
        assert check.backend
        outcome = self._apart(partial(checks.predict, check.model, check.precision, check.backend, device))
        return _failed(check, outcome) if isinstance(outcome, Failure) else Finding(check, "ok", outcome)

    def _apart(self, call: Callable[[], Result]) -> Result | Failure:
        end = min(self.deadline, time.monotonic() + CHECK_SECONDS)

        def check_time() -> None:
            if time.monotonic() > end:
                raise OutOfTime

        check_time()
        return outcome_of(call, check_time)[0]


def _failed(check: Check, failure: Failure) -> Finding:
    said, message = f"{failure.message}\n{failure.log}".lower(), failure.message
    if "shared memory" in said or "bus error" in said:
        remedy = "The loader lacks shared memory. In Docker, give --shm-size=8g; or run with --workers 0."
    elif "out of memory" in said or "memory runs out" in said:
        message = message.partition(". ")[0]  # without the advice that is meant for a run
        remedy = "End the other programs that use the device. In your own runs, lower batch_size."
    elif failure.kind == "disk full":
        remedy = "Make room on that disk, or set TMPDIR to a folder on another."
    elif check.backend == "compile":
        remedy = (
            "torch.compile needs a C++ compiler and Python's headers (on Debian, g++ and python3-dev). "
            "Until it works, give --backend eager, and do not give --compile."
        )
    elif check.backend not in (None, EAGER):
        remedy = f"Give --backend eager, or upgrade the library behind {check.backend}. {_REPORT}"
    elif check.precision != "fp32":
        remedy = f"Use fp32 in place of {check.precision} on this device, if that check has passed."
    else:
        remedy = f"{_REINSTALL} {_REPORT}"
    return Finding(check, "failed", None, message, remedy, failure.log)


def _how_to_finish(check: Check, offer: Offer) -> str:
    if check.kind == "train":
        return "Run the doctor again when nothing else uses the machine."
    options = f"--backend {check.backend} --precision {check.precision} --device {offer.device}"
    return f"This makes the same check without a time limit: uavbench profile {check.model} {options}"


def _anonymous(finding: Finding) -> Finding:
    # The log is cut last, so that no half of a path is left.
    message, remedy, log = map(anonymous, (finding.message, finding.remedy, finding.log))
    return replace(finding, message=message, remedy=remedy, log=log[-KEPT_LOG:])
