"""The `callbacks` group: Lightning callbacks, each named by Hydra's `_target_`."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from convsmith.config.hydra_bridge import as_literal
from convsmith.core.messages import UserError, first_line
from convsmith.core.plugins import in_loaded_plugin
from convsmith.core.registry import REGISTRY

if TYPE_CHECKING:
    from lightning.pytorch import Callback

Specs = Mapping[str, dict[str, Any] | None]

# These run no other code and write no file, whatever their arguments.
_HARMLESS = ("lightning.pytorch.callbacks.EarlyStopping", "lightning.pytorch.callbacks.LearningRateMonitor")
_METRICS = [f"{split}/{name}" for split in ("train", "val") for name in ("loss", "top1_error", "top5_error")]


def is_harmless(spec: dict[str, Any] | None) -> bool:
    """Whether a resumed run may take this callback from its folder. A stored file never causes an import."""
    if spec is None:
        return True
    return spec.get("_target_") in _HARMLESS and not any(isinstance(value, dict | list) for value in spec.values())


def monitors_validation(specs: Any) -> bool:
    """`specs` have not been validated yet."""
    found = specs.values() if isinstance(specs, dict) else ()
    return any(isinstance(spec, dict) and str(spec.get("monitor")).startswith("val/") for spec in found)


def check_monitors(callbacks: Sequence["Callback"], validated: bool) -> None:
    for callback in callbacks:
        monitor = str(getattr(callback, "monitor", None))
        watching = f"{type(callback).__name__} watches {monitor}"
        if monitor.startswith("test"):
            raise UserError(f"{watching}, and test images must choose nothing. Let it watch val/loss.")
        if monitor.startswith("val/") and not validated:
            raise UserError(f"{watching}, and there are no validation images. Set data.val_fraction=0.1.")
        if (metric := REGISTRY.choices("metric").get(monitor.removeprefix("val/"))) and "network" in metric.supports:
            raise UserError(f"{watching}, which is measured only after the last epoch.")
        if "/" not in monitor and monitor.replace("_", "/", 1) in _METRICS:
            raise UserError(f"{watching}, which is logged as {monitor.replace('_', '/', 1)}.")


def create_callbacks(specs: Specs) -> list["Callback"]:
    return [_create(name, spec) for name, spec in specs.items() if spec is not None]


def _create(name: str, spec: dict[str, Any]) -> "Callback":
    from lightning.pytorch import Callback

    if "_target_" not in spec:
        raise UserError(f"callbacks.{name} needs +callbacks.{name}._target_=PACKAGE.CLASS.")
    sys.path.append("")  # the working folder, which the installed command, ranks and jobs do not otherwise search
    try:
        callback = instantiate(
            as_literal(spec | {"_target_": in_loaded_plugin(str(spec["_target_"]))}), _convert_="all"
        )
    except InstantiationException as error:
        cause = first_line(error.__cause__ or error).rstrip(":.")
        raise UserError(f"callbacks.{name} ({spec['_target_']}) cannot be created: {cause}.") from error
    finally:
        del sys.path[-1 - sys.path[::-1].index("")]
    if not isinstance(callback, Callback):
        raise UserError(f"callbacks.{name} ({spec['_target_']}) is not a lightning.pytorch.Callback.")
    return callback
