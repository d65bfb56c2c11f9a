"""Finding, reading and writing weight files. Nothing in one is ever run.

Our own checkpoints are Lightning's, with a few more keys.

| Key | Holds |
| format, format_version | what marks the file as ours |
| config, classes | the stored config and the class names |
| state_dict | the network that is evaluated, under its own keys: the average, with recipe.ema |
| other_state | the rest of the module's state: the weights that are trained, with recipe.ema; a loss's own |
| unscored_state | the tensors with which training goes on, where others were scored |
| code | the fingerprint of the user's code that decided it |
| position | the finished epochs, and the batches done of the next |
| departures, ImageDataModule | the run's departures, and the keys of the images that it learned from |
| epoch_totals, history | the sums behind this epoch's training metrics, and the run's past |
"""

import json
import pickle
import zipfile
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from convsmith.core.files import atomic, file_digest
from convsmith.core.fingerprint import changes_in
from convsmith.core.messages import UserError, first_line
from convsmith.core.registry import PartConfig
from convsmith.data.seen import SeenImages
from convsmith.formats import FORMAT_VERSION
from convsmith.formats.data import seen_by
from convsmith.formats.migrations import migrate_checkpoint
from convsmith.formats.plugins import changed_plugins, recorded_plugins
from convsmith.weights.cards import CARD, ModelCard, find_card
from convsmith.weights.foreign import flatten, last_layers_outputs

FORMAT = "convsmith"
DATA = "ImageDataModule"  # where Lightning keeps its state
FOR_RESUMING = {  # the keys that a checkpoint of weights alone lacks
    *("optimizer_states", "lr_schedulers", "callbacks", "history", "epoch_totals", "other_state", "unscored_state"),
    *("current_model_state", "averaging_state"),  # of Lightning's WeightAveraging
}
_IN_A_FOLDER = ("checkpoints/last.ckpt", "last.ckpt", "model.safetensors")
_ON_THE_HUB = ("model.safetensors", "pytorch_model.bin")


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


@dataclass(frozen=True)
class Weights:
    source: str
    path: Path
    tensors: dict[str, Tensor]
    checkpoint: dict[str, Any] = field(default_factory=dict)  # all of one of convsmith's own files, in today's format
    card: ModelCard | None = None  # what is known of another project's weights
    key: str | None = None  # checkpoint_key

    @property
    def config(self) -> dict[str, Any] | None:
        return self.checkpoint.get("config")

    @property
    def classes(self) -> list[str] | None:
        return self.card.classes if self.card else self.checkpoint.get("classes")

    @property
    def epochs(self) -> int | None:
        return self.checkpoint.get("position", {}).get("epoch")

    @cached_property
    def seen(self) -> SeenImages | None:
        """None where the file does not say what it was trained on."""
        state = self.checkpoint.get(DATA)
        recorded = SeenImages.from_state_dict(state["seen"]) if state else None
        return seen_by(self.checkpoint, recorded) if self.checkpoint else None

    def changed_code(self, parts: Sequence[PartConfig], plugins: Sequence[str]) -> str:
        """What has changed in these parts since the weights were trained with them. Empty if nothing has."""
        if "code" in self.checkpoint:
            return changes_in(parts, self.checkpoint["code"])
        if not any(part.needs_plugin and part.is_loaded for part in parts):
            return ""
        return changed_plugins(plugins, recorded_plugins(self.checkpoint, self.path), self.path.parent.parent, False)

    def digest(self) -> str:
        """The file's identity."""
        return file_digest(self.path)[:32]


def locate(source: str) -> Path:
    """The file that a path, a run folder or `hf:OWNER/NAME` stands for."""
    if source.startswith("hf:"):
        return _from_hub(source)
    path = Path(source).expanduser()
    if path.is_dir():
        found = next((path / name for name in _IN_A_FOLDER if (path / name).is_file()), None)
        if found is None:
            raise UserError(f"{path} holds no checkpoints/last.ckpt. Name a run folder or a weights file.")
        return found
    if not path.is_file():
        raise UserError(f"There is no checkpoint {path}. Name a run folder, a weights file or hf:OWNER/NAME.")
    return path


def _from_hub(source: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    offline = None
    for name in _ON_THE_HUB:
        try:
            path = Path(hf_hub_download(source.removeprefix("hf:"), name))
            with suppress(EntryNotFoundError):  # it lands beside the weights
                hf_hub_download(source.removeprefix("hf:"), CARD, revision=path.parent.name)
            return path
        except LocalEntryNotFoundError as error:  # the cache may hold the next name
            offline = error
        except EntryNotFoundError:
            continue
        except Exception as error:  # the client raises its HTTP library's errors too
            raise UserError(f"Cannot fetch {source} from Hugging Face: {first_line(error)}") from error
    if offline:
        raise UserError(f"Cannot fetch {source} from Hugging Face: {first_line(offline)}") from offline
    raise UserError(f"{source} has neither {' nor '.join(_ON_THE_HUB)}.")


def read_weights(source: str | Path, key: str | None = None) -> Weights:
    """`key` chooses among the networks of another project's file."""
    path = locate(str(source))
    try:
        stored = _read_safetensors(path) if path.suffix == ".safetensors" else _read_torch(path)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is damaged, or holds objects other than tensors, which could run code and are never loaded. "
            "If you trust it, save its state_dict() alone and use that."
        ) from error
    except Exception as error:  # a damaged file can raise anything
        cause = first_line(error).partition(". ")[0]
        raise UserError(f"{path} is damaged, or not a weights file ({cause}).") from error
    if not (isinstance(stored, dict) and stored.get("format") == FORMAT):
        if not (tensors := dict(flatten(stored))):
            raise UserError(f"{path} holds no state_dict.")
        return Weights(str(source), path, tensors, card=find_card(path, stored, last_layers_outputs(tensors)), key=key)
    if key is not None:
        raise UserError(f"{path} is convsmith's own, and holds one network. Leave checkpoint_key out.")
    checkpoint = migrate_checkpoint(stored, path)
    for_lightning = weights_checkpoint(checkpoint["state_dict"], checkpoint["config"], checkpoint["classes"])
    return Weights(str(source), path, checkpoint["state_dict"], for_lightning | checkpoint)


def _read_torch(path: Path) -> Any:
    if zipfile.is_zipfile(path):  # torch.load ignores the checksums that torch.save writes
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"the checksum of {damaged} is wrong")
    with torch.serialization.safe_globals([Namespace]):  # timm's scripts save their arguments
        return torch.load(path, map_location="cpu", weights_only=True)


def _read_safetensors(path: Path) -> Any:
    with safe_open(path, "pt") as file:
        about = json.loads((file.metadata() or {}).get(FORMAT, "{}"))
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    return {**about, "state_dict": tensors} if about else tensors
