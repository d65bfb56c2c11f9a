"""The ranks and jobs of a command that a test calls in process. They are real processes, forked from a server that
has imported the libraries already, which saves seven seconds each. `support.launch` starts them as a user does.
"""

import io
import multiprocessing
import os
import runpy
import sys
from multiprocessing.reduction import DupFd

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["convsmith.api", "convsmith.training.train", "sklearn.datasets"])


class ForkedPopen(CONTEXT.Process):
    """As much of Popen as convsmith uses, for commands of the form `python -P -m MODULE ARGUMENTS`."""

    def __init__(self, command, env, stdin, stdout, stderr):
        streams = [_Descriptor(stdout.fileno() if stdout else 1), _Descriptor(stderr.fileno() if stderr else 2)]
        super().__init__(target=_run, args=(command[3:], env, streams))
        self.start()
        self.stdin = io.BytesIO()

    def poll(self):
        return self.exitcode

    def wait(self):
        self.join()
        return self.exitcode

    def send_signal(self, number):
        if self.is_alive():
            os.kill(self.pid, number)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.join()


class _Descriptor:
    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        return _received, (DupFd(self.number),)


def _received(duplicate):
    return duplicate.detach()


def _run(arguments, environment, streams):
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
    os.environ.clear()
    os.environ.update({name: value for name, value in environment.items() if name != "CONVSMITH_HAS_PARENT"})
    multiprocessing.set_start_method("fork", force=True)  # for loader workers, as in a new interpreter
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__")
