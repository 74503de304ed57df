"""What the operating system allows a process: its cores, its memory and how long it lives."""

import ctypes
import gc
import multiprocessing
import os
import platform
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess

_PR_SET_PDEATHSIG = 1


def peak_memory_bytes() -> int:
    """The most memory that this process has held so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def usable_cores() -> int:
    """Those of this job, which on a cluster are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def die_with_parent() -> None:
    """In a process that `multiprocessing` started, be killed when the starter ends, even by SIGKILL."""
    parent = _parent()

    def watch() -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    # The kernel does it even while a library holds the interpreter's lock. But it knows only the process
    # that forked this one, which under forkserver is the server.
    if sys.platform == "linux" and parent.pid == os.getppid():
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _parent() -> BaseProcess:
    parent = multiprocessing.parent_process()
    assert parent is not None
    return parent


def obey_only_the_parents_sigterm() -> None:
    """Schedulers signal every process of a job, but the parent needs this one until it has saved its work."""

    def watch() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != _parent().pid:
            pass
        os._exit(0)

    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=watch, daemon=True).start()


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory for this process, which takes a fifth off a training step on CPU.

    By default it hands each large array back to the kernel, and the next one is faulted in page by page.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # M_TRIM_THRESHOLD and M_MMAP_MAX in mallopt(3)
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(mmap_max, 0)


@contextmanager
def without_collection() -> Iterator[None]:
    """For reading many records. They hold no cycles, and the collector would walk them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
