"""The fork server imports this once, and every worker then starts with what a job needs.

Nothing here may compute with PyTorch: its threads and a GPU's context would not survive a fork.
"""

import gc
import os
import signal
import threading
from contextlib import suppress
from importlib import import_module
from io import BytesIO

from convsmith.core.messages import quiet_libraries
from convsmith.core.signals import STOP_SIGNALS

_MODULES = (
    *("convsmith.cli", "convsmith.tasks.dispatch", "convsmith.training.train", "convsmith.sweeps.workers"),
    *("matplotlib.backends.backend_agg", "torch._dynamo", "torch._meta_registrations", "joblib", "sklearn.datasets"),
)


def _end_with_the_sweep(parent: int, imported: threading.Event) -> None:
    """A sweep that is refused or has nothing to do ends before the imports do."""
    while not imported.wait(0.05):
        if os.getppid() != parent:
            os._exit(0)


def _rehearse() -> None:
    """Hydra's parser and Matplotlib's fonts take a tenth of a second the first time."""
    from matplotlib.figure import Figure

    from convsmith.config.hydra_bridge import compose_values, offer_parts
    from convsmith.config.request import Request

    with suppress(Exception):  # a job will meet the same fault, and report it
        compose_values(offer_parts(Request(("seed=0", "recipe=fast"))))
        canvas = Figure(layout="constrained")
        canvas.subplots().plot([0, 1])
        canvas.savefig(BytesIO())


def _preload() -> None:
    for number in STOP_SIGNALS:  # they reach the whole process group, and the sweep decides what ends
        signal.signal(number, signal.SIG_IGN)
    imported = threading.Event()
    watcher = threading.Thread(target=_end_with_the_sweep, args=[os.getppid(), imported])
    watcher.start()
    gc.disable()
    try:
        with quiet_libraries():
            for name in _MODULES:
                import_module(name)
            _rehearse()
    finally:
        imported.set()
        watcher.join()
    gc.freeze()  # a collection in a worker would copy every page that it looks at
    gc.enable()


_preload()
