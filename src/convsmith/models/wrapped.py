"""Backbones around others' modules: one that a user registered, or timm's or torchvision's, imported once chosen."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from convsmith.core.messages import UserError, first_line, suggest
from convsmith.layers.foreign import as_foreign, describe_output, dry_run
from convsmith.layers.steerable import SteerableConv2d
from convsmith.models.backbone import Backbone, Execution
from convsmith.models.configs import BackboneConfig, LibraryConfig
from convsmith.models.spec import NetworkSpec

_HEAD_LAYERS = ("avgpool", "classifier", "fc", "head", "heads", "flatten", "dropout")  # in torchvision
_STEMS = ("module.conv1", "module.stem", "module.conv_stem")
# A stored config or a hub's config.json gives a network's shape. It never names a file to read or to download.
_NOT_ARGUMENTS = ("pretrained", "checkpoint_path", "cache_dir", "weights", "features_only", "num_classes", "in_chans")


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
            raise UserError(f"trainer.activation_checkpointing must know the layers, and cannot serve {self.label}.")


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


class LibraryBackbone(WrappedBackbone):
    """With `classifiers`, the names of its last layers, it is the whole network and gives logits."""

    def __init__(self, module: nn.Module, label: str, image_size: int, classifiers: tuple[str, ...] | None) -> None:
        self.classifiers = classifiers
        super().__init__(module, label, image_size)

    def forward(self, x: Tensor) -> Tensor:
        if self.classifiers is None and hasattr(self.module, "forward_features"):
            return self.module.forward_features(x)  # type: ignore[operator]
        return self.module(x)

    def logits_and_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For the whole network: its output, and the last map before its pooling."""
        module: Any = self.module
        if hasattr(module, "forward_features"):  # timm
            features = module.forward_features(x)
            return module.forward_head(features), features
        maps: list[Tensor] = []
        *_, last = _layers_before_head(module).values()
        with last.register_forward_hook(lambda _, __, output: maps.append(output)):
            return module(x), maps[-1]

    def _measure(self, image_size: int) -> tuple[int, int]:
        try:
            if self.classifiers is not None:
                return dry_run(self, (3, image_size, image_size)).shape[1], 1
            if getattr(self.module, "output_fmt", "NCHW") == "NCHW":
                return super()._measure(image_size)
        except UserError:
            pass
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UserError(
                f"{self.label} cannot take images of {image_size} pixels ({first_line(error)}). Set data.image_size."
            ) from error
        raise UserError(f"{self.label} is not a ConvNet, so it has no feature map for our heads. Use head=own.")

    def drop_unused_layers(self, image_size: int) -> None:
        """The library's head, which would count as parameters and never get a gradient."""
        used: set[nn.Module] = set()
        hooks = [layer.register_forward_hook(lambda layer, *_: used.add(layer)) for layer in self.module.modules()]
        dry_run(self, (3, image_size, image_size))
        for hook in hooks:
            hook.remove()
        for name, child in list(self.module.named_children()):
            if used.isdisjoint(child.modules()):
                setattr(self.module, name, nn.Identity())

    def steerable_layers(self) -> Iterator[tuple[str, nn.Module]]:
        """As in our networks, a stem is left alone. So is a layer that cuts the map into patches."""
        for name, layer in super().steerable_layers():
            in_stem = any(f"{name}.".startswith(f"{stem}.") for stem in _STEMS)
            if not (in_stem or layer.stride == layer.kernel_size):
                yield name, layer


def library_backbone(config: LibraryConfig, spec: NetworkSpec) -> LibraryBackbone:
    for key in config.args:
        if key.startswith(_NOT_ARGUMENTS):
            raise UserError(f"model.args.{key} is decided by convsmith. Pretrained weights come by checkpoint=.")
    whole = spec.head.kind == "own"
    create = _from_timm if config.kind == "timm" else _from_torchvision
    try:
        module, classifiers = create(config, spec, spec.num_classes if whole else 0)
    except (TypeError, AssertionError) as error:
        raise UserError(f"{config.kind} cannot build {config.arch} with these settings: {first_line(error)}") from error
    backbone = LibraryBackbone(module, config.describe(), spec.image_size, classifiers if whole else None)
    if not whole:
        backbone.drop_unused_layers(spec.image_size)
    return backbone


def _from_timm(config: LibraryConfig, spec: NetworkSpec, num_classes: int) -> tuple[nn.Module, tuple[str, ...]]:
    """The model and the names of its classifiers. With no classes it has none."""
    import timm

    if not timm.is_model(config.arch):
        advice = suggest(config.arch, timm.list_models(), otherwise="timm.list_models() lists them.")
        raise UserError(f"timm has no model.arch={config.arch}. {advice}")
    arch = config.arch.partition(".")[0]  # without the tag of some pretrained weights
    fixed = getattr(timm.get_pretrained_cfg(arch), "fixed_input_size", False)
    sized: dict[str, Any] = {"img_size": spec.image_size} if fixed else {}
    module = timm.create_model(arch, num_classes=num_classes, **(sized | config.args))
    names = module.pretrained_cfg["classifier"] or ()  # type: ignore[index]
    return module, (names,) if isinstance(names, str) else tuple(names)


def _from_torchvision(config: LibraryConfig, spec: NetworkSpec, num_classes: int) -> tuple[nn.Module, tuple[str, ...]]:
    from torchvision import models

    arch = config.arch
    if arch not in (names := models.list_models(models)):
        advice = suggest(arch, names, otherwise="torchvision.models.list_models() lists them.")
        raise UserError(f"torchvision has no model.arch={arch}. {advice}")
    needed: dict[str, Any] = {}
    if arch in ("googlenet", "inception_v3"):
        needed = {"aux_logits": False, "init_weights": True}
    elif arch.startswith("vit_"):
        needed = {"image_size": spec.image_size}
    elif arch.startswith("maxvit"):
        needed = {"input_size": (spec.image_size,) * 2}
    module = models.get_model(arch, num_classes=num_classes or 1, **(needed | config.args))

    # These call ReLU as a function, which activation= could not replace. The parameters keep their names.
    for name, layer in list(module.named_modules()):
        if type(layer).__name__ == "BasicConv2d":
            module.set_submodule(name, nn.Sequential(OrderedDict(layer.named_children(), relu=nn.ReLU(inplace=True))))
    if arch.startswith("densenet"):
        pooling = {"relu": nn.ReLU(inplace=True), "avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()}
        module = nn.Sequential(OrderedDict(features=module.features, **pooling, classifier=module.classifier))

    if num_classes:
        *_, last = (name for name, layer in module.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d))
        return module, (last,)
    if arch.startswith(("vit_", "maxvit")):
        raise UserError(f"{config.describe()} is not a ConvNet, so it has no feature map for our heads. Use head=own.")
    rescaling = OrderedDict(rescale=_Rescale()) if getattr(module, "transform_input", False) else OrderedDict()
    return nn.Sequential(rescaling | _layers_before_head(module)), ()


class _Rescale(nn.Module):
    """GoogLeNet's `transform_input`: from ImageNet's normalization to the range from -1 to 1."""

    def forward(self, x: Tensor) -> Tensor:
        channels = zip(x.split(1, dim=1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), strict=True)
        return torch.cat([channel * (std / 0.5) + (mean - 0.5) / 0.5 for channel, mean, std in channels], dim=1)


def _layers_before_head(module: nn.Module) -> OrderedDict[str, nn.Module]:
    return OrderedDict(takewhile(lambda child: child[0] not in _HEAD_LAYERS, module.named_children()))
