"""timm's and torchvision's classifiers, whole or as backbones. Neither library is imported until it is chosen."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import takewhile
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import Tensor, nn

from convsmith.core.errors import UserError, first_line, suggest
from convsmith.core.registry import register_kind
from convsmith.layers.foreign import dry_run
from convsmith.models.backbone import BackboneConfig, BuildFor
from convsmith.models.wrapped import WrappedBackbone

_HEAD_LAYERS = ("avgpool", "classifier", "fc", "head", "heads", "flatten", "dropout")  # in torchvision
_STEMS = ("module.conv1", "module.stem", "module.conv_stem")
# A stored config or a hub's config.json gives a network's shape. It never names a file to read or to download.
_NOT_ARGUMENTS = ("pretrained", "checkpoint_path", "cache_dir", "weights", "features_only", "num_classes", "in_chans")


class LibraryBackbone(WrappedBackbone):
    """With `classifiers`, the names of its last layers, it is the whole network and gives logits."""

    def __init__(self, module: nn.Module, label: str, image_size: int, classifiers: tuple[str, ...] | None) -> None:
        self.classifiers = classifiers
        super().__init__(module, label, image_size)

    def forward(self, x: Tensor) -> Tensor:
        if self.classifiers is None and hasattr(self.module, "forward_features"):
            return self.module.forward_features(x)  # type: ignore[operator]
        return self.module(x)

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


@register_kind("model")
class LibraryConfig(BackboneConfig):
    kind: Literal["timm", "torchvision"]
    arch: Annotated[str, Field(pattern=r"^[\w.-]+$")]
    args: dict[str, Any]

    @property
    def is_own(self) -> bool:
        return False

    def build(self, target: BuildFor) -> LibraryBackbone:
        for key in self.args:
            if key.startswith(_NOT_ARGUMENTS):
                raise UserError(f"model.args.{key} is decided by convsmith. Pretrained weights come by checkpoint=.")
        try:
            module, classifiers = self._from_timm(target) if self.kind == "timm" else self._from_torchvision(target)
        except (TypeError, AssertionError) as error:
            raise UserError(f"{self.kind} cannot build {self.arch} with these settings: {first_line(error)}") from error
        whole = target.num_classes is not None
        backbone = LibraryBackbone(module, self.describe(), target.image_size, classifiers if whole else None)
        if not whole:
            backbone.drop_unused_layers(target.image_size)
        return backbone

    def _from_timm(self, target: BuildFor) -> tuple[nn.Module, tuple[str, ...]]:
        import timm

        if not timm.is_model(self.arch):
            advice = suggest(self.arch, timm.list_models(), otherwise="timm.list_models() lists them.")
            raise UserError(f"timm has no model.arch={self.arch}. {advice}")
        arch = self.arch.partition(".")[0]  # without the tag of some pretrained weights
        fixed = getattr(timm.get_pretrained_cfg(arch), "fixed_input_size", False)
        sized: dict[str, Any] = {"img_size": target.image_size} if fixed else {}
        module = timm.create_model(arch, num_classes=target.num_classes or 0, **(sized | self.args))
        names = module.pretrained_cfg["classifier"] or ()  # type: ignore[index]
        return module, (names,) if isinstance(names, str) else tuple(names)

    def _from_torchvision(self, target: BuildFor) -> tuple[nn.Module, tuple[str, ...]]:
        from torchvision import models

        if self.arch not in (names := models.list_models(models)):
            advice = suggest(self.arch, names, otherwise="torchvision.models.list_models() lists them.")
            raise UserError(f"torchvision has no model.arch={self.arch}. {advice}")
        needed: dict[str, Any] = {}
        if self.arch in ("googlenet", "inception_v3"):
            needed = {"aux_logits": False, "init_weights": True}
        elif self.arch.startswith("vit_"):
            needed = {"image_size": target.image_size}
        elif self.arch.startswith("maxvit"):
            needed = {"input_size": (target.image_size,) * 2}
        module = models.get_model(self.arch, num_classes=target.num_classes or 1, **(needed | self.args))
        if target.num_classes is not None:
            *_, last = (name for name, layer in module.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d))
            return module, (last,)
        body = OrderedDict(takewhile(lambda child: child[0] not in _HEAD_LAYERS, module.named_children()))
        if self.arch.startswith("densenet"):  # its forward applies this ReLU
            body["relu"] = nn.ReLU(inplace=True)
        if self.arch.startswith(("vit_", "maxvit")):
            raise UserError(
                f"{self.describe()} is not a ConvNet, so it has no feature map for our heads. Use head=own."
            )
        return nn.Sequential(body), ()

    def describe(self) -> str:
        return f"{self.kind}'s {self.arch}"
