"""Train and analyse PyramidNets, steerable ConvNets and bag-of-words heads."""

# ruff: noqa: F401
import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from convsmith.api import compare, configure, create_model, load_model, load_transform, train
    from convsmith.core.registry import register
    from convsmith.layers.basis import steerable_basis
    from convsmith.layers.steerable import to_standard, to_steerable, unconvertible
    from convsmith.training.module import ClassifierModule

_MODULES = {
    **dict.fromkeys(("compare", "configure", "create_model", "load_model", "load_transform", "train"), "api"),
    **dict.fromkeys(("to_standard", "to_steerable", "unconvertible"), "layers.steerable"),
    "register": "core.registry",
    "steerable_basis": "layers.basis",
    "ClassifierModule": "training.module",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` never waits for PyTorch."""
    if name not in _MODULES:
        raise AttributeError(f"module 'convsmith' has no attribute '{name}'")
    with warnings.catch_warnings():  # libraries add filters as they are imported
        return getattr(import_module(f"convsmith.{_MODULES[name]}"), name)
