"""Our activations, norms and surgeries. Each imports PyTorch when it is called, so that listing them is quick."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from convsmith.core.registry import FAST_PATHS, register

if TYPE_CHECKING:
    from torch.nn import Module


@register("activation", "own")
@register("norm", "own")
@register("surgery", "none")
@register("augment", "none")
def unchanged(*_: object) -> None:
    """The default of these groups, which is never called: network and batch stay as they are."""


def _from_torch(name: str) -> Callable[..., "Module"]:
    return lambda *arguments: getattr(import_module("torch.nn"), name)(*arguments)


register("activation", "relu", supports=FAST_PATHS)(_from_torch("ReLU"))
register("activation", "gelu", supports=FAST_PATHS)(_from_torch("GELU"))
register("activation", "silu", supports=FAST_PATHS)(_from_torch("SiLU"))
register("norm", "batch", supports=FAST_PATHS)(_from_torch("BatchNorm2d"))


@register("norm", supports=["meta", "channels_last"])
def group(channels: int, groups: PositiveInt = 32) -> "Module":
    """Wu and He (2018), with the most groups up to `groups` that divide the channels.

    Each has four channels or more, since a group of one or two would erase a 1×1 map.
    """
    most = max(1, min(groups, channels // 4))
    return _from_torch("GroupNorm")(max(count for count in range(1, most + 1) if channels % count == 0), channels)


@register("norm", supports=["meta", "channels_last"])
def layer(channels: int) -> "Module":
    """LayerNorm over the channels of each pixel, as in ConvNeXt (Liu et al., 2022)."""
    from torchvision.models.convnext import LayerNorm2d

    return LayerNorm2d(channels, eps=1e-6)


@register("surgery", supports=["meta", "channels_last"])
def blur_pool(network: "Module") -> None:
    from convsmith.layers.blocks import blur_before_subsampling

    blur_before_subsampling(network)
