"""Configs and checkpoints of earlier releases. Each step fills in what they meant, whatever today's defaults are."""

import copy
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from convsmith.core.messages import damaged_on, require_format
from convsmith.formats import FORMAT_VERSION


def _from_version_1(config: dict[str, Any]) -> None:
    config["callbacks"] = {}
    config["trainer"] |= {
        "limit_val_batches": None,
        "fast_dev_run": False,
        "log_every_n_steps": 50,
        "profiler": None,
        "deterministic": False,
        "tf32": True,
    }
    data, recipe = config["data"], config["recipe"]
    data |= {"bit_depth": None, "max_unreadable": 1.0, "split_version": 1, "decoding_version": 1}
    if data["kind"] == "folders":
        data |= {"layout": "auto", "train_folder": None, "val_folder": None, "test_folder": None, "ignore": []}
    recipe |= {"ema_warmup": False, "share_last_batch": False, "restarts": [], "full_epochs": None}
    recipe |= {"lr_steps": None, "alternate_flips": False, "color_jitter": 0.0, "lighting": 0.0}
    recipe |= {"least_area": 0.08, "balance": "none", "freeze": "none"}
    config["model"]["form"] = "small" if data["image_size"] <= 64 else "large"
    if config["conv"]["kind"] == "steerable" and config["conv"]["sigma"] is None:
        config["conv"]["sigma"] = "narrow"
    data |= {"interpolation": "bilinear", "fit": "crop", "auto_fit": None}
    optimizer = {"name": "sgd", "kind": "sgd", "default_lr": None, "default_weight_decay": None}
    config |= {"checkpoint_key": None, "plugins": [], "optimizer": optimizer}


def _from_version_2(config: dict[str, Any]) -> None:
    for section in (config[group] for group in ("model", "conv", "head", "data", "optimizer")):
        if section["kind"] == "plugin":
            section["kind"] = f"plugin.{section.pop('part')}"
    data, recipe, model = config["data"], config["recipe"], config["model"]
    if data.pop("decoding_version") == 1:
        data["first_decoder"] = True  # formats/data.py reads this key and those like it
    if data.pop("split_version") == 1:
        data["split_by_name"] = True
        kernels = [row.get("conv", 3) for row in model["layers"]] if model["kind"] == "plain" else []
        if model["kind"] == "resnet":
            kernels = [kernel for row in model["stages"] for kernel, _ in row["paths"]]
        only_3x3 = model["kind"] in ("plain", "resnet", "pyramidnet") and set(kernels) <= {1, 3}
        if only_3x3 and config["conv"].get("sigma") == "narrow":
            config["conv"]["sigma"] = None  # for 3×3 filters the two are the same, so their runs share a row
    if data["kind"] != "digits":
        data |= {"as_listed": True, "near_copies": data["kind"] == "cifar" or bool(data.get("official_counts"))}
    if config["checkpoint"] and config["task"]["name"] == "train":
        data["validates_on_learned"] = True
    if data["kind"] == "table":
        data["combined_labels"] = True
    if model["kind"] == "torchvision" and config["head"]["kind"] != "own":
        model["args"].pop("transform_input", None)  # it had no effect under another head
    if model["kind"] == "wide_resnet":
        model["init"] = "fan_out"
    if model["kind"] == "pyramidnet_fast":
        model["first_noise"] = 0.0
    if config["optimizer"]["kind"] in ("muon", "muon_normalized"):
        config["optimizer"]["widest"] = None
    recipe["statistics_images"] = 0
    del recipe["share_last_batch"]  # it hardly moves an error. `migrate_checkpoint` notes it on resuming.
    if not recipe.pop("ema_warmup") and recipe["ema"]:
        recipe["begun_without"] = "the EMA's warm-up"
    keys = {"step": ("milestones", "decay"), "geometric": ("decay",)}.get(recipe["schedule"], ())
    config["schedule"] = {"name": recipe["schedule"], "kind": recipe["schedule"], **{key: recipe[key] for key in keys}}
    config |= {"metrics": [], "metric": {}}


def migrate_config(stored: Any, source: object) -> dict[str, Any]:
    """Today's values for a stored config. `source` names its file in errors."""
    with damaged_on(source, KeyError, TypeError, AttributeError):
        is_current = stored.get("format_version") == FORMAT_VERSION  # then no step will change it
        config: dict[str, Any] = dict(stored) if is_current else copy.deepcopy(stored)
        version = config.pop("format_version", 1)  # the first release wrote none
        require_format(source, version, FORMAT_VERSION)
        for step in (_from_version_1, _from_version_2)[version - 1 :]:
            step(config)
    return config


def migrate_checkpoint(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """A checkpoint or an export of any release in today's format, its config included. `path` is its file."""
    require_format(path, stored.get("format_version"), FORMAT_VERSION)
    with damaged_on(path, KeyError, TypeError, AttributeError):
        if stored["format_version"] == 1:
            stored = _checkpoint_from_version_1(stored, path)
        recipe = stored["config"]["recipe"]
        if stored["format_version"] == 2 and "history" in stored and not recipe.get("share_last_batch"):
            batch, epochs = recipe["batch_size"], stored["history"]["epochs"]
            if not epochs or 1 < epochs[0]["train_samples"] % batch < batch / 2:
                stored["history"]["begun_without"] = "evening out an epoch's last two batches"
        config = {"format_version": FORMAT_VERSION, **migrate_config(stored["config"], path)}
        needed = {key: stored[key] for key in ("state_dict", "classes")}
        return stored | needed | {"format_version": FORMAT_VERSION, "config": config}


def _checkpoint_from_version_1(stored: dict[str, Any], path: Path) -> dict[str, Any]:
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
