"""Train and analyse PyramidNets, steerable ConvNets and bag-of-words heads."""

# ruff: noqa: F401
import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from convsmith.api import configure, create_model, load_model, load_transform, train
    from convsmith.core.registry import register
    from convsmith.layers.basis import steerable_basis
    from convsmith.layers.steerable import to_standard, to_steerable, unconvertible
    from convsmith.training.module import ClassifierModule

_MODULES = {
    "api": ("configure", "create_model", "load_model", "load_transform", "train"),
    "core.registry": ("register",),
    "layers.basis": ("steerable_basis",),
    "layers.steerable": ("to_standard", "to_steerable", "unconvertible"),
    "training.module": ("ClassifierModule",),
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` never waits for PyTorch.
    for module, names in _MODULES.items():
        if name in names:
            with warnings.catch_warnings():  # libraries add filters as they are imported
                return getattr(import_module(f"convsmith.{module}"), name)
    raise AttributeError(f"module 'convsmith' has no attribute '{name}'")
