"""Stored configs of earlier releases. Each step fills in what its files meant, whatever today's defaults are."""

import copy
from collections.abc import Callable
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
        data["first_decoder"] = True  # formats/data.py reads these two
    if data.pop("split_version") == 1:
        data["split_by_name"] = True
        kernels = [row.get("conv", 3) for row in model["layers"]] if model["kind"] == "plain" else []
        if model["kind"] == "resnet":
            kernels = [kernel for row in model["stages"] for kernel, _ in row["paths"]]
        only_3x3 = model["kind"] in ("plain", "resnet", "pyramidnet") and set(kernels) <= {1, 3}
        if only_3x3 and config["conv"].get("sigma") == "narrow":
            config["conv"]["sigma"] = None  # for 3×3 filters the two are the same, so their runs share a row
    del recipe["share_last_batch"]  # it hardly moves an error. formats/checkpoints.py notes it on resuming.
    if not recipe.pop("ema_warmup") and recipe["ema"]:
        recipe["begun_without"] = "the EMA's warm-up"
    keys = {"step": ("milestones", "decay"), "geometric": ("decay",)}.get(recipe["schedule"], ())
    config["schedule"] = {"name": recipe["schedule"], "kind": recipe["schedule"], **{key: recipe[key] for key in keys}}
    config |= {"metrics": [], "metric": {}}


_STEPS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_version_1, 2: _from_version_2}


def migrate_config(stored: Any, source: object) -> dict[str, Any]:
    """Today's values for a stored config. `source` names its file in errors."""
    with damaged_on(source, KeyError, TypeError, AttributeError):
        config: dict[str, Any] = copy.deepcopy(stored)
        version = config.pop("format_version", 1)  # the first release wrote none
        require_format(source, version, FORMAT_VERSION)
        for step in range(version, FORMAT_VERSION):
            _STEPS[step](config)
    return config
