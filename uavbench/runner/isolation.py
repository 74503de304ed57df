"""One function call in a process of its own, which may crash without harm and never outlives the command."""

import codecs
import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from uavbench.runner.failures import Failure, attempt
from uavbench.util import progress, stopping
from uavbench.util.processes import die_with_parent

# A fork of the command would inherit its threads, and a new interpreter takes seconds to import torch.
# So each process is forked from a server that has imported these and done nothing else.
PRELOAD = ["uavbench.runner.preload"]
POLL_SECONDS = 0.2
HANG_MINUTES = 20  # for loading one model, which may include compiling it, or for one of its turns
MAX_SOCKET_FOLDER = 64  # bytes: the server's socket lies in the temporary folder, and its path may have 104
KEPT_OUTPUT = 2**16  # characters, for the log of a crash

Result = TypeVar("Result")


class Isolated(Generic[Result]):
    """A call that is under way in another process. Its output is passed on to this one."""

    def __init__(self, call: Callable[[], Result], prefix: str = "") -> None:
        """`prefix` goes before each line that the process prints."""
        self.outcome: Result | Failure = Failure("ended without a result")
        self.subject: str | None = None  # what the process says that it is `working_on`
        self._subject_since = 0.0
        self._prefix, self._has_answered, self._printed = prefix, False, ""
        self._bars: list[tuple[ExitStack, Callable[[int, int], None]]] = []
        descriptor, self._output_path = tempfile.mkstemp(prefix="uavbench-")
        self._output = os.fdopen(descriptor, "rb")
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOAD)
        self.events, sender = context.Pipe(duplex=False)
        self._process = context.Process(
            target=_main, args=(call, dict(os.environ), sender, self._output_path)
        )
        with sender, _clean_start():
            self._process.start()

    def has_ended(self) -> bool:
        """Pass on what the process has printed, and say whether it has ended. `outcome` then holds."""
        is_alive = self._process.is_alive()
        with suppress(EOFError, OSError):  # the latter if it died in the middle of a message
            while self.events.poll():
                self._take(*self.events.recv())
        if text := self._decoder.decode(self._output.read()):
            self._printed = (self._printed + text)[-KEPT_OUTPUT:]
            self._say(text.removesuffix("\n"), None)
        if is_alive:
            return False
        if not self._has_answered:
            self.outcome = Failure.of_exit(self._process.exitcode or 0)
        if isinstance(self.outcome, Failure):
            self.outcome.log = self._printed + self.outcome.log
        self.kill()
        return True

    def seconds_on_subject(self) -> float:
        """How long the process has been in its present `working_on` block."""
        return time.monotonic() - self._subject_since if self.subject else 0

    def ask_to_stop(self) -> None:
        """Let the call save its work and end."""
        self._process.terminate()

    def kill(self) -> None:
        """End the process at once, and free what belongs to it."""
        self._process.kill()
        self._process.join()
        while self._bars:
            self._take("close")
        self.events.close()
        self._output.close()
        Path(self._output_path).unlink(missing_ok=True)

    def _take(self, kind: str, *values: Any) -> None:
        if kind == "say":
            self._say(*values)
        elif kind == "subject":
            self.subject, self._subject_since = values[0], time.monotonic()
        elif kind == "open":
            stack = ExitStack()
            self._bars.append((stack, stack.enter_context(progress.bar(self._prefix + values[0], values[1]))))
        elif kind == "advance":
            self._bars[-1][1](*values)
        elif kind == "close":
            self._bars.pop()[0].close()
        else:
            self.outcome, self._has_answered = values[0], True

    def _say(self, text: str, style: str | None) -> None:
        progress.say("\n".join(self._prefix + line for line in text.split("\n")), style)


@contextmanager
def working_on(subject: str) -> Iterator[None]:
    """Tell the command what to blame if this process fails or hangs in the block."""
    send = progress.relay or (lambda _: None)
    send(("subject", subject))
    yield
    send(("subject", None))  # not after an error, which is the subject's


@contextmanager
def in_new_interpreter(call: Callable[[], Result]) -> Iterator[Future[Result]]:
    """Start a call that needs little of what the server imports, and so is done sooner without it."""
    with (
        _clean_start(),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), die_with_parent) as pool,
    ):
        yield pool.submit(call)


@contextmanager
def _clean_start() -> Iterator[None]:
    """Keep a new process from running the user's script again, or importing their ./random.py as Python's."""
    was_set, folder, main = "PYTHONSAFEPATH" in os.environ, tempfile.gettempdir(), sys.modules["__main__"]
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    sys.modules["__main__"] = ModuleType("__main__")
    if len(os.fsencode(folder)) > MAX_SOCKET_FOLDER:
        tempfile.tempdir = "/tmp"
    try:
        yield
    finally:
        tempfile.tempdir, sys.modules["__main__"] = folder, main
        if not was_set:
            del os.environ["PYTHONSAFEPATH"]


def outcome_of(
    call: Callable[[], Result], check_time: Callable[[], None]
) -> tuple[Result | Failure, str | None]:
    """Wait for a call in another process. Returns its outcome, and what it was last `working_on`."""
    process = Isolated(call)
    try:
        while True:
            with stopping.deferred():
                if process.has_ended():
                    return process.outcome, process.subject
            if process.seconds_on_subject() > 60 * HANG_MINUTES:
                return Failure(f"gave no answer for {HANG_MINUTES} minutes while profiled"), process.subject
            check_time()
            await_news([process])
    finally:
        process.kill()


def await_news(processes: Iterable[Isolated[Any]]) -> None:
    """Wait a moment, or until one of the processes has something to say."""
    wait([process.events for process in processes], POLL_SECONDS)


def _main(call: Callable[[], object], environment: dict[str, str], events: Connection, output: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, but the command decides
    die_with_parent()
    os.environ.clear()
    os.environ |= environment
    multiprocessing.set_start_method(None, force=True)  # the platform's own, for what a model starts
    with Path(output).open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    Path(output).unlink()
    sys.stdout = sys.stderr  # whose lines are written at once
    faulthandler.enable()

    def send(event: tuple[Any, ...]) -> None:
        with stopping.deferred():
            events.send(event)

    progress.relay = send
    with stopping.on(signal.SIGTERM):
        outcome = attempt(call)
    events.send(("outcome", outcome))
    sys.stderr.flush()
    os._exit(0)  # without waiting for a library's threads or the loader's workers
