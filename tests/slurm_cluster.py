"""A single-node Slurm in a network namespace of its own, from which nothing else can be reached."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from conftest import until

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
ReturnToService=2
MaxArraySize=3
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES State=UP
"""


@contextmanager
def private_cluster(folder):
    """Yields the words to put before a command, to run it in the cluster."""
    name = f"uavbench-{os.getpid()}"
    inside = ["ip", "netns", "exec", name, "env", f"SLURM_CONF={folder}/slurm.conf"]
    (folder / "slurm.conf").write_text(
        CONFIG.format(host=socket.gethostname().partition(".")[0], folder=folder)
    )
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # unused, but v2 would want systemd
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")  # Slurm only needs a device file
    (folder / "spool").mkdir()
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]

    def ask(*command):
        return subprocess.run([*inside, *command], capture_output=True, text=True, check=False).stdout

    with ExitStack() as stack:

        def start(*command):
            daemon = stack.enter_context(subprocess.Popen([*inside, *command], stderr=subprocess.DEVNULL))
            stack.callback(daemon.terminate)

        subprocess.run(["ip", "netns", "add", name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        # Slurm resolves no IPv4 address unless an interface other than loopback has one.
        for words in (
            "link set lo up",
            "link add near type veth peer name far",
            "addr add 192.0.2.1/24 dev near",
            "link set near up",
        ):
            subprocess.run(["ip", "-n", name, *words.split()], check=True)
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        stack.callback(ask, "scancel", "--partition=main")
        until(lambda: ask("sinfo", "-h", "-o", "%T").strip() == "idle")
        yield inside
