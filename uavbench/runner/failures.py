"""Why a piece of work ended early, and what that leaves in its run's folder."""

import errno
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

import filelock

from uavbench.errors import InputError
from uavbench.experiment.grid import Run
from uavbench.util.files import write_text
from uavbench.util.stopping import Stopped

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LESS_MEMORY = "Nothing was changed to make it fit: lower batch_size, or on the host --cache-gib or --workers"

Result = TypeVar("Result")


@dataclass
class Failure:
    """The reason why a call in another process gave no result."""

    message: str
    kind: Literal["crash", "bad input", "disk full", "stopped"] = "crash"
    log: str = ""

    @classmethod
    def of_exit(cls, code: int) -> "Failure":
        """Explain the exit code of a process that did not say why it ended."""
        if code == -signal.SIGKILL:
            return cls(f"killed by SIGKILL, as when memory runs out. {_LESS_MEMORY}")
        return cls(
            f"killed by a signal: {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
        )

    def as_error(self, what: str) -> InputError:
        """The error that ends the command, for a failure that is no single run's."""
        return InputError(
            f"{self.log}{what} failed: {self.message}" if self.kind == "crash" else self.message
        )

    def record(self, run: Run) -> str:
        """Mark the run as failed, unless another command has taken it up since. Returns a line about it."""
        with suppress(filelock.Timeout), run.store.lock().acquire(timeout=1):
            write_text(run.store.error_log, f"{self.log}\n{self.message.splitlines()[0]}\n".lstrip())
            if (record := run.store.record()) and record.state in ("training", "failed"):
                record.state, record.message = "failed", self.message.splitlines()[0]
                run.store.save_record(record)
        return f"{run.title} failed: {self.message} (see {run.store.error_log})"


def attempt(call: Callable[[], Result]) -> Result | Failure:
    """Make the call, and turn whatever it raises into a `Failure`."""
    try:
        return call()
    except Stopped:
        return Failure("stopped", "stopped")
    except (Exception, SystemExit) as error:
        if full := _lack_of_room(error):
            return Failure(f"{full.filename or 'a file'}: {full.strerror}", "disk full")
        if isinstance(error, InputError):
            return Failure(str(error), "bad input")
        message = f"{type(error).__name__}: {error}".splitlines()[0]
        if isinstance(error, MemoryError) or any(s in message for s in ("out of memory", "allocate memory")):
            message = f"out of memory. {_LESS_MEMORY}"
        return Failure(message, log=traceback.format_exc())


def _lack_of_room(error: BaseException | None) -> OSError | None:
    """torch.save, for one, raises an error of its own on top of it."""
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return error
    return _lack_of_room(error.__context__) if error else None
