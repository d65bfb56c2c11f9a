"""Train and analyse PyramidNets, steerable ConvNets and bag-of-words heads."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from convsmith.api import create_model, load_model
    from convsmith.layers.basis import steerable_basis
    from convsmith.layers.convert import to_standard, to_steerable, unconvertible

__all__ = ["create_model", "load_model", "steerable_basis", "to_standard", "to_steerable", "unconvertible"]

_HOMES = {
    "create_model": "api",
    "load_model": "api",
    "steerable_basis": "layers.basis",
    "to_standard": "layers.convert",
    "to_steerable": "layers.convert",
    "unconvertible": "layers.convert",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` never waits for PyTorch.
    if name not in _HOMES:
        raise AttributeError(f"module 'convsmith' has no attribute '{name}'")
    return getattr(import_module(f"convsmith.{_HOMES[name]}"), name)
