"""convsmith's own checkpoints: Lightning's, with a few more keys.

| Key | Holds |
| format, format_version | what marks the file as ours |
| config, classes | the stored config and the class names |
| state_dict | the network that is evaluated, under its own keys: the average, with recipe.ema |
| other_state | the rest of the module's state: the weights that are trained, with recipe.ema; a loss's own |
| position | the finished epochs, and the batches done of the next |
| departures, ImageDataModule | the run's departures, and the keys of the images that it learned from |
| epoch_totals, history | the sums behind this epoch's training metrics, and the run's past |
"""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from convsmith.core.files import atomic
from convsmith.formats import FORMAT_VERSION

FORMAT = "convsmith"
DATA = "ImageDataModule"  # where Lightning keeps its state


def header(config: dict[str, Any], classes: list[str] | None) -> dict[str, Any]:
    """What makes a file of weights one of convsmith's own."""
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "config": config, "classes": classes}


def weights_checkpoint(tensors: dict[str, Tensor], config: dict[str, Any], classes: list[str] | None) -> dict[str, Any]:
    """A checkpoint of a network that no Trainer holds."""
    for_lightning = {
        "pytorch-lightning_version": version("lightning"),
        "hyper_parameters": config,
        "hparams_name": "config",
    }
    return {**header(config, classes), **for_lightning, "state_dict": tensors}


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    with atomic(path) as file:
        torch.save(checkpoint, file)
