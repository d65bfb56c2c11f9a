"""Checkpoints and exports of earlier releases."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from convsmith.core.messages import damaged_on, require_format
from convsmith.formats import FORMAT_VERSION
from convsmith.formats.configs import migrate_config


def migrate_checkpoint(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """A checkpoint or an export of any release in today's format, its config included. `path` is its file."""
    require_format(path, stored.get("format_version"), FORMAT_VERSION)
    with damaged_on(path, KeyError, TypeError, AttributeError):
        if stored["format_version"] == 1:
            stored = _from_version_1(stored, path)
        recipe = stored["config"]["recipe"]
        if stored["format_version"] == 2 and "history" in stored and not recipe.get("share_last_batch"):
            batch, epochs = recipe["batch_size"], stored["history"]["epochs"]
            if not epochs or 1 < epochs[0]["train_samples"] % batch < batch / 2:
                stored["history"]["begun_without"] = "evening out an epoch's last two batches"
        config = {"format_version": FORMAT_VERSION, **migrate_config(stored["config"], path)}
        needed = {key: stored[key] for key in ("state_dict", "classes")}
        return stored | needed | {"format_version": FORMAT_VERSION, "config": config}


def _from_version_1(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    training = stored.pop("training", {})
    checkpoint = stored | {"format_version": 2}
    if path.parent.name == "checkpoints":  # the run's departures were in its result alone
        with suppress(OSError, ValueError, KeyError, RecursionError):
            checkpoint["departures"] = json.loads((path.parents[1] / "result.json").read_bytes())["departures"]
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
