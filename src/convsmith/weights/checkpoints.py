"""convsmith's own checkpoints: Lightning's, with a few more keys.

| Key | Holds |
| format, format_version | what marks the file as ours |
| config, classes | the stored config and the class names |
| state_dict | the network that is evaluated, under its own keys: the average, with recipe.ema |
| other_state | the rest of the module's state: the weights that are trained, with recipe.ema |
| position | the finished epochs, and the batches done of the next |
| departures, ImageDataModule | the run's departures, and the keys of the images that it learned from |
| epoch_totals, history | the sums behind this epoch's training metrics, and the run's past |
"""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from convsmith.core.errors import UserError, first_line, require_format
from convsmith.core.files import atomic

FORMAT = "convsmith"
FORMAT_VERSION = 2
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


def migrate_checkpoint(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """A checkpoint or an export of any release, in today's format. Its config has migrations of its own."""
    require_format(path, stored.get("format_version"), FORMAT_VERSION)
    try:
        if stored["format_version"] == 1:
            stored = _from_version_1(stored)
        return weights_checkpoint(stored["state_dict"], stored["config"], stored["classes"]) | stored
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({first_line(error)}).") from error


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    training = stored.pop("training", {})
    checkpoint = stored | {"format_version": 2}
    if "epochs" in training:
        checkpoint["position"] = {"epoch": training["epochs"], "batch": 0}
    if "state" not in training:
        return checkpoint

    state, history = training["state"], training["history"]
    steps_of_whole_epochs = history["epochs"][-1]["step"] if history["epochs"] else 0
    return checkpoint | {
        "epoch": training["epochs"],
        "global_step": state["step"],
        "position": {"epoch": training["epochs"], "batch": state["step"] - steps_of_whole_epochs},
        "other_state": {f"network.{name}": tensor for name, tensor in (state["weights"] or {}).items()},
        "optimizer_states": [{"state": state["momentum"]}],
        "lr_schedulers": [],
        "epoch_totals": state["epoch_totals"],
        "history": history,
        **({"MixedPrecision": state["loss_scaler"]} if state["loss_scaler"] else {}),
    }
