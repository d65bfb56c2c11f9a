"""task=export"""

import json
from pathlib import Path
from typing import Any, Literal

from convsmith.config.compose import Job
from convsmith.config.root import Config
from convsmith.core.files import read_bytes, write_file, write_json
from convsmith.core.messages import info
from convsmith.core.registry import MISSING
from convsmith.core.schema import OneOrMore, Schema
from convsmith.data.datasets.base import DataConfig
from convsmith.evaluation.loop import TrainedModel
from convsmith.runs.folder import make_folder, require_absent
from convsmith.weights.files import header
from convsmith.weights.loading import to_onnx, to_safetensors


class Options(Schema):
    formats: OneOrMore[Literal["safetensors", "onnx"]]


def run(job: Job, options: Options) -> None:
    require_absent(job.config.run_dir, *(f"model.{kind}" for kind in options.formats))
    trained = TrainedModel.load(job)
    data = trained.config.data
    preprocessing = {
        **_resizing(data),
        "interpolation": f"{data.interpolation}, antialiased",
        "input": "float32 NCHW, RGB: (pixel - mean) / std, with pixels from 0 to 255",
        "mean": data.mean,
        "std": data.std,
    }
    about = header(_shareable(trained.config), trained.weights.classes) | {
        "class_names": trained.class_names,
        "preprocessing": preprocessing,
        "checkpoint_digest": trained.weights.digest(),
    }

    card = Path(job.config.run_dir or "", "model.json")  # an export in the other format may have written this one
    if job.config.run_dir and card.exists() and read_bytes(card).strip() != json.dumps(about, indent=2).encode():
        require_absent(job.config.run_dir, "model.json")

    files = {}
    if "safetensors" in options.formats:
        files["model.safetensors"] = to_safetensors(trained.network, about | trained.carried_keys())
    if "onnx" in options.formats:
        files["model.onnx"], difference = to_onnx(trained.network, data.evaluation_size, about)
        info(f"onnxruntime's logits are within {difference:.1e} of PyTorch's.")
    folder = make_folder(job.config.run_dir, f"export_{trained.config.model.name}")
    for name, contents in files.items():
        write_file(folder / name, contents)
        info(f"Wrote {folder / name} ({len(contents) / 1e6:,.1f} MB)")
    write_json(folder / "model.json", about)


def _shareable(config: Config) -> dict[str, Any]:
    """The stored config without this user's paths and accounts."""
    stored = config.to_stored()
    stored |= {"task": {"name": "export"}, "run_dir": None, "checkpoint": None, "rerun": None, "callbacks": {}}
    stored |= {"logger": {"name": "local"}, "metrics": [], "metric": {}}
    stored["plugins"] = [Path(plugin).name for plugin in config.plugins]
    for group in ("data", "loss", "augment"):
        if config.part(group).needs_plugin:  # its keys may hold paths
            stored[group] |= dict.fromkeys(config.part(group).model_extra or (), MISSING)
    stored["data"]["root"] = config.data.root and "data"
    if config.data.kind == "table" and stored["data"]["labels"]:
        stored["data"]["labels"] = Path(stored["data"]["labels"]).name
    if config.part("loss").kind == "distillation":  # its digest says which it was
        stored["loss"] |= {"teacher": None, "teacher_overrides": []}
    return stored


def _resizing(data: DataConfig) -> dict[str, Any]:
    size, scaled = data.evaluation_size, round(data.evaluation_size / data.test_crop)
    by_fit: dict[str, dict[str, Any]] = {
        "crop": {"resize_short_side": scaled, "centre_crop": size},
        "pad": {"resize_long_side": size, "centre_on_square_of_color": list(data.eval_transform().fill)},
        "squash": {"resize_both_sides": size},
        "squash_and_crop": {"resize_both_sides": scaled, "centre_crop": size},
    }
    return by_fit[data.chosen_fit]
