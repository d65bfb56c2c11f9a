"""Python imports this in every process of a test that sets FAULT to JSON such as {"step": 5, "signal": 15}.

step or fsync: the optimiser step or flush to disk at which it strikes. rank, argument: the processes that it strikes.
signal: what is sent, to `target` (self, parent or group). disk: the largest file from then on. Otherwise it raises.
"""

import itertools
import json
import os
import resource
import sys
import time

FAULT = json.loads(os.environ.get("FAULT", "{}"))


def strike():
    if "disk" in FAULT:
        resource.setrlimit(resource.RLIMIT_FSIZE, (FAULT["disk"], FAULT["disk"]))
    elif "signal" in FAULT:
        os.kill({"self": os.getpid(), "parent": os.getppid(), "group": 0}[FAULT.get("target", "self")], FAULT["signal"])
        time.sleep(0.5)  # for a parent to pass it on
    else:
        raise ArithmeticError("planted fault")


def at(count):
    calls = itertools.count(1)
    return lambda *_: strike() if next(calls) == count else None


is_product = "convsmith" in sys.orig_argv or "src.run" in sys.orig_argv
is_rank = os.environ.get("RANK", "0") == str(FAULT.get("rank", 0))
if is_product and is_rank and FAULT.get("argument", "-m") in sys.orig_argv:
    if "fsync" in FAULT:
        os.fsync = at(FAULT["fsync"])
    if "step" in FAULT:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        register_optimizer_step_post_hook(at(FAULT["step"]))
