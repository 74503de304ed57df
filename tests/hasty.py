"""uavbench with brief timings and no figures, in every process that it starts: `python -m hasty run SUITE`.

With KILL="WRITE SECONDS", a run sends the command SIGKILL so long after its WRITE-th write. With 0 seconds
it does so in the middle of that write, and dies with it.
"""

import itertools
import os
import signal
import threading

from uavbench.runner import isolation


def kill_in_time(write, seconds):
    writes, fsync = itertools.count(1), os.fsync

    def counting(descriptor):
        if next(writes) == write:
            if not seconds:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
                os.killpg(0, signal.SIGKILL)
            threading.Timer(seconds, os.kill, (os.getsid(0), signal.SIGKILL)).start()
        fsync(descriptor)

    os.fsync = counting


if __name__ == "__main__":
    from uavbench.cli.main import main
    from uavbench.report import write

    write.charts_of = lambda measured: []
    isolation.PRELOAD.append("hasty")
    main()
elif __name__ == "hasty":
    from uavbench.engine import latency
    from uavbench.runner import training

    latency.WARM_UP, latency.MEASURE = (1, 0), (3, 0)
    if "KILL" in os.environ:
        training.CHECKPOINT_SECONDS, training.CHECKPOINT_SHARE = 0, 1
        kill_in_time(*map(float, os.environ["KILL"].split()))
