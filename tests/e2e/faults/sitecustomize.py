"""Python imports this in every process of a test that sets FAULT to JSON such as {"step": 5, "signal": 15}.

step or fsync: the optimiser step or flush to disk at which it strikes. rank, argument: the processes that it strikes.
signal: what is sent, to `target` (self, parent or group). disk: the largest file from then on. Otherwise it raises.
dawdle: a file to create; from then on each step takes five seconds, unless SLURM has requeued the job.
hang: a file to create, before it blocks where no Python signal handler runs.
"""

import collections
import ctypes
import json
import multiprocessing
import os
import resource
import sys
import time
from pathlib import Path

FAULT = json.loads(os.environ.get("FAULT", "{}"))


def strike():
    if "disk" in FAULT:
        resource.setrlimit(resource.RLIMIT_FSIZE, (FAULT["disk"], FAULT["disk"]))
    elif "dawdle" in FAULT:
        if "SLURM_RESTART_COUNT" not in os.environ:
            Path(FAULT["dawdle"]).touch()
            return True
    elif "hang" in FAULT:
        Path(FAULT["hang"]).touch()
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex), libc.pthread_mutex_lock(mutex)
    elif "signal" in FAULT:
        parent = getattr(multiprocessing.parent_process(), "pid", os.getppid())
        os.kill({"self": os.getpid(), "parent": parent, "group": 0}[FAULT.get("target", "self")], FAULT["signal"])
        time.sleep(0.5)  # for a parent to pass it on
    else:
        raise ArithmeticError("planted fault")


def at(count):
    calls, dawdles = collections.Counter(), False  # by command, since a sweep's worker runs several

    def hook(*_):
        nonlocal dawdles
        calls[tuple(sys.argv)] += 1
        if calls[tuple(sys.argv)] == count and FAULT.get("argument", sys.argv[0]) in sys.argv:
            dawdles = strike()
        if dawdles:
            time.sleep(5)

    return hook


is_product = any(Path(word).name in ("convsmith", "src.run") or "convsmith.sweeps" in word for word in sys.orig_argv)
if is_product and os.environ.get("RANK", "0") == str(FAULT.get("rank", 0)):
    if "fsync" in FAULT:
        os.fsync = at(FAULT["fsync"])
    if "step" in FAULT:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        register_optimizer_step_post_hook(at(FAULT["step"]))
