"""A backbone around any module: one that a user registered, or a library's model."""

import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from convsmith.core.errors import UserError
from convsmith.layers.foreign import as_foreign, describe_output, dry_run
from convsmith.layers.steerable import SteerableConv2d
from convsmith.models.backbone import Backbone, Execution
from convsmith.models.configs import BackboneConfig
from convsmith.models.spec import NetworkSpec


class WrappedBackbone(Backbone):
    """A dry pass finds the channels and the size of its map."""

    body = "module"

    def __init__(self, module: Any, label: str, image_size: int) -> None:
        super().__init__()
        self.module = as_foreign(module, label)
        self.label = label
        self._map_sizes: dict[int, int] = {}
        self.map_size(image_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)

    def map_size(self, image_size: int) -> int:
        if image_size not in self._map_sizes:
            self.out_channels, self._map_sizes[image_size] = self._measure(image_size)
        return self._map_sizes[image_size]

    def _measure(self, image_size: int) -> tuple[int, int]:
        output = dry_run(self, (3, image_size, image_size))
        if not (isinstance(output, Tensor) and output.ndim == 4 and output.shape[2] == output.shape[3]):
            raise UserError(
                f"{self.label} gives {describe_output(output)}, and a head needs a square feature map [N, C, H, W]. "
                "Leave the pooling and the classifier to the head."
            )
        return output.shape[1], output.shape[2]

    def stage_modules(self) -> list[nn.Module]:
        """By the names that timm and torchvision give them."""
        children = dict(self.module.named_children())
        if numbered := [child for name, child in children.items() if re.fullmatch(r"(layer|stage|s)\d+", name)]:
            return numbered
        lists = (children.get(name) for name in ("stages", "blocks", "layers", "trunk_output", "features"))
        return next((list(found.children()) for found in lists if found is not None), [])

    def deletable_units(self) -> Sequence[Any]:
        """The residual blocks that are built as torchvision's and timm's are."""
        return [_Block(block, end) for block in self.module.modules() if (end := _end_of_branch(block)) is not None]

    def execute(self, execution: Execution) -> None:
        if execution.recompute_activations:
            raise UserError(
                f"trainer.activation_checkpointing needs to know the layers, and cannot serve {self.label}."
            )


def _end_of_branch(block: nn.Module) -> nn.Module | None:
    """The layer whose output a residual block adds to its shortcut. None if `block` is no such block."""
    if not (getattr(block, "has_skip", True) and getattr(block, "use_res_connect", True)):
        return None
    names = ("bn3", "bn2") if hasattr(block, "downsample") and hasattr(block, "conv2") else ()
    layers = (getattr(block, name, None) for name in (*names, "drop_path", "stochastic_depth"))
    return next((layer for layer in layers if isinstance(layer, nn.Module)), None)


class _Block:
    """Deleting it turns its branch's output into zeros."""

    def __init__(self, block: nn.Module, end: nn.Module) -> None:
        convs = (layer for layer in block.modules() if isinstance(layer, nn.Conv2d | SteerableConv2d))
        self.stride = max((conv.stride[0] for conv in convs), default=1)
        self.deleted = False
        end.register_forward_hook(lambda _, __, output: output * 0 if self.deleted else None)


def registered_backbone(config: BackboneConfig, spec: NetworkSpec) -> WrappedBackbone:
    return WrappedBackbone(config.create(), config.label, spec.image_size)
