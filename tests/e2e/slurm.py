"""A real SLURM of two nodes on loopback, with its own ports, key and folder.

It needs Debian's slurmctld, slurmd, slurm-client and munge. Its nodes claim more than the machine has, so that the
example's requests fit. Their GPUs are only counted.
"""

import getpass
import os
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import free_port

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
NODES = ("127.0.0.1", "second")  # the first is the ranks' master, so its name must resolve


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout.strip()


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)


def _configure(folder):
    host, user = socket.gethostname().partition(".")[0], getpass.getuser()
    settings = {
        "ClusterName": "convsmith",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthInfo": f"socket={folder}/munge.socket,cred_expire=5",  # a requeued job waits that long
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "SelectType": "select/cons_tres",
        "GresTypes": "gpu",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "MailProg": "/bin/true",
        "ReturnToService": 2,
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": f"{folder}/%n",
        "SlurmctldPidFile": f"{folder}/slurmctld.pid",
        "SlurmdPidFile": f"{folder}/%n.pid",
    }
    lines = [f"{key}={value}" for key, value in settings.items()]
    resources = "CPUs=32 RealMemory=140000 Gres=gpu:4"
    lines += [
        f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} {resources}" for node in NODES
    ]
    lines.append("PartitionName=all Nodes=ALL Default=YES State=UP")
    (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
    for number in range(4):
        (folder / f"gpu{number}").touch()
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))


@contextmanager
def slurm_cluster():
    """Inside the block, SLURM's commands talk to this cluster and to no other."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        _configure(folder)
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        stack.callback(os.environ.pop, "SLURM_CONF")

        def start(*command):
            daemon = stack.enter_context(subprocess.Popen(command))
            stack.callback(daemon.terminate)

        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "--foreground", "--force", *(f"--{key}={folder}/munge.{end}" for key, end in files.items()))
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: slurm("sinfo", "--noheader", "--states=idle", "--format=%D") == "2", 60)
        yield
