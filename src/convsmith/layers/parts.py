"""Our activations, norms and surgeries. Each imports PyTorch when it is called, so that listing them is quick."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from convsmith.core.registry import FAST_PATHS, register

if TYPE_CHECKING:
    from torch.nn import Module


@register("activation", "own")
@register("norm", "own")
@register("surgery", "none")
def unchanged(*_: object) -> None:
    """The network stays as its authors built it."""


@register("activation", supports=FAST_PATHS)
def relu() -> "Module":
    from torch.nn import ReLU

    return ReLU()


@register("activation", supports=FAST_PATHS)
def gelu() -> "Module":
    from torch.nn import GELU

    return GELU()


@register("activation", supports=FAST_PATHS)
def silu() -> "Module":
    from torch.nn import SiLU

    return SiLU()


@register("norm", supports=FAST_PATHS)
def batch(channels: int) -> "Module":
    from torch.nn import BatchNorm2d

    return BatchNorm2d(channels)


@register("norm", supports=["meta", "channels_last"])
def group(channels: int, groups: PositiveInt = 32) -> "Module":
    """Wu and He (2018), with the most groups up to `groups` that divide the channels.

    Each has four channels or more, since a group of one or two would erase a 1×1 map.
    """
    from torch.nn import GroupNorm

    most = max(1, min(groups, channels // 4))
    return GroupNorm(max(count for count in range(1, most + 1) if channels % count == 0), channels)


@register("norm", supports=["meta", "channels_last"])
def layer(channels: int) -> "Module":
    """LayerNorm over the channels of each pixel, as in ConvNeXt (Liu et al., 2022)."""
    from torchvision.models.convnext import LayerNorm2d

    return LayerNorm2d(channels, eps=1e-6)


@register("surgery", supports=["meta", "channels_last"])
def blur_pool(network: "Module") -> None:
    from convsmith.layers.blur import blur_before_subsampling

    blur_before_subsampling(network)
