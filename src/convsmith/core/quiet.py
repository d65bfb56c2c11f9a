"""The libraries' messages that tell our users nothing. Each is named here; all others get through."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from convsmith.core.messages import debugging

# The start of each warning's text, as a regular expression.
_WARNINGS = (
    # Lightning's advice on what the command has decided already
    r"Checkpoint directory .* exists and is not empty",
    r"GPU available but not used",
    r"Found \d+ module\(s\) in eval mode at the start of training",  # recipe.freeze
    r"The number of training batches .* is smaller than the logging interval",
    r"The `srun` command is available on your system but is not used",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    # data.workers is the user's choice
    r"This DataLoader will create \d+ worker processes",
    # Pillow, on files whose pixels are good, and on sizes for which we have a limit of our own
    r"(Possibly )?[Cc]orrupt EXIF data",
    r"Image size \(\d+ pixels\) exceeds limit",
    r"Palette images with Transparency expressed in bytes",
    # What we call because older releases of PyTorch have nothing else
    r"`broadcast_buffers` is deprecated",
    r"Please use the new API settings to control TF32",
    r"torch\.distributed\.nn\.functional\.all_reduce is deprecated",
)

# Loggers, and the least level that is shown of each. Our header says what their greetings do.
_LOGGERS = {
    "lightning.pytorch.utilities.rank_zero": logging.WARNING,
    "lightning.fabric.utilities.distributed": logging.WARNING,
    "lightning.pytorch.accelerators.cuda": logging.WARNING,
    "lightning.pytorch.loggers.mlflow": logging.ERROR,  # that it creates the experiment
    "mlflow.store.db.utils": logging.WARNING,
    "torch.onnx._internal.exporter._registration": logging.ERROR,  # operators that no network of ours has
    "torch.utils.flop_counter": logging.ERROR,  # that Triton is absent
}


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Warning filters and loggers are as before once the block ends."""
    with warnings.catch_warnings(), ExitStack() as undo:
        if not debugging():
            for text in _WARNINGS:
                warnings.filterwarnings("ignore", text)
            for logger in map(logging.getLogger, _LOGGERS):
                # A filter, because the libraries set their loggers' levels themselves when they are imported.
                least_level = lambda record: record.levelno >= _LOGGERS[record.name]  # noqa: E731
                logger.addFilter(least_level)
                undo.callback(logger.removeFilter, least_level)
        yield
