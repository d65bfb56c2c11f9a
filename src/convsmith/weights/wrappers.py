"""Finding the network in another project's file: inside dictionaries, under prefixes, and beside other networks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from convsmith.core.errors import UserError

_USUAL = ("state_dict", "model_state_dict", "model", "net", "network", "module")

# A network of a layout that we know begins wherever such names stand together.
_LANDMARKS = (
    ("conv1.weight", "layer1.0.conv1.weight"),
    ("features.init_block.conv.weight",),
    ("backbone.stem.conv.weight",),
    ("backbone.stages.0.0.bn.weight",),
)


def find_network(stored: Any, key: str | None, path: Path) -> dict[str, Tensor]:
    """Its tensors, under the names that the network itself gives them."""
    tensors = {name.replace("_orig_mod.", ""): tensor for name, tensor in _flatten(stored, "")}
    if not tensors:
        raise UserError(f"{path} holds no state_dict.")
    prefixes = _prefixes(tensors)
    if key is not None:
        chosen = [prefix for prefix in prefixes if prefix.startswith(f"{key}.") or f".{key}." in prefix]
        if not chosen:
            raise UserError(f"{path} has no network under checkpoint_key={key}. It has {_listing(prefixes)}.")
        prefixes = chosen
    first, *others = (_under(prefix, tensors) for prefix in prefixes)
    if not all(_same(first, other) for other in others):
        raise UserError(
            f"{path} holds different weights under {_listing(prefixes)}. "
            f"Choose, as in checkpoint_key={prefixes[-1].rstrip('.')}."
        )
    return first


def _flatten(stored: Any, prefix: str, depth: int = 4) -> Iterator[tuple[str, Tensor]]:
    if isinstance(stored, dict) and depth:
        for name, value in stored.items():
            if isinstance(value, Tensor):
                yield f"{prefix}{name}", value
            elif isinstance(name, str):  # an optimizer numbers its entries
                yield from _flatten(value, f"{prefix}{name}.", depth - 1)


def _prefixes(tensors: dict[str, Tensor]) -> list[str]:
    for landmarks in _LANDMARKS:
        if found := _prefixes_of(landmarks, tensors):
            return found
    # Another layout: its first filters mark it, and any copy of it, such as an average.
    name = next((name for name, tensor in tensors.items() if tensor.ndim > 1), next(iter(tensors)))
    while name.partition(".")[0] in _USUAL and "." in name:
        name = name.partition(".")[2]
    found = _prefixes_of((name,), tensors)
    return [prefix for prefix in found if "ema" in prefix.lower() or set(prefix.split(".")) <= {*_USUAL, ""}]


def _prefixes_of(landmarks: tuple[str, ...], tensors: dict[str, Tensor]) -> list[str]:
    found = [name.removesuffix(landmarks[0]) for name in tensors if f".{name}".endswith(f".{landmarks[0]}")]
    return [prefix for prefix in found if all(prefix + landmark in tensors for landmark in landmarks)]


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _same(one: dict[str, Tensor], other: dict[str, Tensor]) -> bool:
    return all(torch.equal(tensor, other[name]) for name, tensor in one.items() if name in other)


def _listing(prefixes: list[str]) -> str:
    return " and ".join(prefix.rstrip(".") or "no prefix" for prefix in prefixes)
