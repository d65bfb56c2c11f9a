"""Real processes that start at once: a server imports the libraries, which takes ten seconds, and forks each of them.

The commands that tests launch come from it, and so do their ranks and jobs. `launch(fresh=True)` does without it.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

ADDRESS = "CONVSMITH_TEST_FORK_SERVER"
LIBRARIES = ("convsmith.api", "convsmith.training.train", "convsmith.runs.record", "sklearn.datasets", "torch._dynamo")


class ForkedPopen:
    """As much of Popen as convsmith and the tests use, for commands of the form `python -m MODULE ARGUMENTS`."""

    def __init__(self, command, env, stdin, stdout, stderr, start_new_session=False):
        self.returncode, self.stdin, self.stdout, self.stderr = None, None, None, None
        theirs = []
        for number, (name, stream) in enumerate({"stdin": stdin, "stdout": stdout, "stderr": stderr}.items()):
            if stream == subprocess.PIPE:
                reading, writing = os.pipe()
                setattr(self, name, os.fdopen(reading) if number else os.fdopen(writing, "wb"))
                theirs.append(writing if number else reading)
            else:
                theirs.append(os.dup(stream.fileno() if stream else number))
        order = {"command": command, "env": env, "cwd": os.getcwd(), "parent": os.getpid(), "leads": start_new_session}
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(os.environ[ADDRESS])
            socket.send_fds(connection, [b"."], theirs)
            connection.sendall(json.dumps(order).encode() + b"\n")
            answers = connection.makefile()
        for descriptor in theirs:
            os.close(descriptor)
        self.pid = int(answers.readline())
        self._waiter = threading.Thread(target=self._read_exit_code, args=[answers], daemon=True)
        self._waiter.start()

    def _read_exit_code(self, answers):
        with answers:
            self.returncode = int(answers.readline())

    def poll(self):
        return self.returncode

    def wait(self):
        self._waiter.join()
        return self.returncode

    def communicate(self, timeout=None):
        pool = ThreadPoolExecutor(2)
        texts = tuple(pool.map(lambda pipe: pipe.read(), [self.stdout, self.stderr], timeout=timeout))
        self.__exit__()
        return texts

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pipe in filter(None, [self.stdin, self.stdout, self.stderr]):
            pipe.close()
        self.wait()


@contextmanager
def fork_server():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        os.environ[ADDRESS] = f"{folder}/socket"
        listener.bind(os.environ[ADDRESS])
        listener.listen()  # orders queue here while the server imports
        command = [sys.executable, __file__, str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], cwd=folder):
            yield


def _serve(listener):
    for library in LIBRARIES:
        importlib.import_module(library)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:  # which closes when the tests end
        with listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                _start_and_wait(connection)


def _start_and_wait(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile() as lines:
        order = json.loads(lines.readline())
    if not (pid := os.fork()):
        connection.close()
        _run(streams, **order)
    for descriptor in streams:
        os.close(descriptor)
    with suppress(OSError):  # the parent may have been killed
        connection.sendall(b"%d\n" % pid)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _run(streams, command, env, cwd, parent, leads):
    """Become the command, as a new interpreter would."""
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if leads:
        os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    os.getppid = lambda: parent
    sys.orig_argv, sys.argv = command, command[command.index("-m") + 1 :]
    sys.path[:1] = env["PYTHONPATH"].split(os.pathsep)
    importlib.import_module("convsmith.core.processes").Popen = ForkedPopen
    code = 0
    try:
        if "FAULT" in env:
            sys.modules.pop("sitecustomize", None)
            importlib.import_module("sitecustomize")
        runpy.run_module(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    atexit._run_exitfuncs()
    sys.stdout.flush(), sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
