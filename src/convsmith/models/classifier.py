"""A whole network: a backbone, the way its filters are parameterised, and a head."""

from itertools import count
from typing import Annotated, Self

import torch
from pydantic import PositiveInt, SerializeAsAny
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from convsmith.core.errors import UserError
from convsmith.core.registry import by_kind
from convsmith.core.schema import ProperFraction, Schema
from convsmith.layers.foreign import own_modules
from convsmith.layers.shakedrop import ShakeDrop
from convsmith.models.backbone import LARGEST_SMALL_IMAGE, BackboneConfig, BuildFor
from convsmith.models.convs import Conv
from convsmith.models.freezing import frozen_layers
from convsmith.models.heads import Head
from convsmith.models.libraries import LibraryBackbone, LibraryConfig

AnyModel = Annotated[SerializeAsAny[BackboneConfig], by_kind("model", "convsmith.models")]
AnyConv = Annotated[SerializeAsAny[Conv], by_kind("conv", "convsmith.models")]
AnyHead = Annotated[SerializeAsAny[Head], by_kind("head", "convsmith.models")]


class NetworkSpec(Schema):
    """Everything that decides a network's function, apart from its weights."""

    model: AnyModel
    conv: AnyConv
    head: AnyHead
    image_size: PositiveInt
    num_classes: PositiveInt
    shakedrop: ProperFraction
    stochastic_depth: ProperFraction

    @property
    def small(self) -> bool:
        """Whether the backbone has its form for small images."""
        return self.image_size <= LARGEST_SMALL_IMAGE if self.model.form is None else self.model.form == "small"

    @property
    def is_own(self) -> bool:
        """Whether no part comes from a plugin or a library."""
        return self.model.is_own and "plugin" not in (self.conv.kind, self.head.kind)

    def describe(self) -> str:
        return f"{self.model.describe()}, {self.conv.name} convolutions, {self.head.name} head"


class Classifier(nn.Module):
    """Maps normalised NCHW images to logits."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.spec = spec
        if spec.head.kind == "own" and not isinstance(spec.model, LibraryConfig):
            raise UserError(f"head=own is for model=timm and model=torchvision, and {spec.model.name} has none.")
        own_classes = spec.num_classes if spec.head.kind == "own" else None
        self.backbone = spec.model.build(BuildFor(spec.small, spec.image_size, own_classes))
        self.backbone.check_plugins(spec.image_size)
        self.check_size(spec.image_size)
        self.head = spec.head.build(self.backbone.features(spec.image_size), spec.num_classes)
        self._initialize()
        self._add_branch_noise()
        self._frozen: list[str] = []

    def forward(self, images: Tensor) -> Tensor:
        if self.spec.head.fixes_map_size and not torch.compiler.is_compiling():
            for side in {*images.shape[2:]} - {self.spec.image_size}:
                self.check_size(side)
        return self.head(self.backbone(images))

    def freeze(self, part: str) -> None:
        """The layers up to `part` (none, stem, stageN or backbone) stop learning, and stay in evaluation mode."""
        self._frozen = frozen_layers(self.backbone, part, self.classifier_prefixes())
        for name in self._frozen:
            for parameter in self.get_submodule(name).parameters(recurse=False):
                parameter.requires_grad_(False)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in map(self.get_submodule, self._frozen):
            if not any(parameter.requires_grad for parameter in layer.parameters()):
                layer.training = False
        return self

    def classifier_prefixes(self) -> tuple[str, ...]:
        """How the names of the tensors begin that depend on the classes."""
        if isinstance(self.backbone, LibraryBackbone) and self.backbone.classifiers is not None:
            return tuple(f"backbone.module.{name}." for name in self.backbone.classifiers)
        return ("head.",) if self.spec.head.kind == "plugin" else ("head.classifier.",)

    def check_size(self, image_size: int) -> None:
        """Refuse an input size that this network cannot take."""
        head, seen = self.spec.head, self._head_sees(image_size)
        if head.fixes_map_size and seen != (trained := self._head_sees(self.spec.image_size)):
            raise UserError(
                f"The {head.name} head was built for {self.spec.image_size}-pixel images, which give fc6 a "
                f"{trained}×{trained} map; {image_size} pixels give {seen}×{seen}. Use {self.spec.image_size} pixels."
            )
        if not seen:
            smallest = next(size for size in count(image_size) if self._head_sees(size))
            raise UserError(
                f"Images of {image_size} pixels are too small for {self.spec.model.name} with the {head.name} head. "
                f"The smallest data.image_size that works is {smallest}."
            )

    def _head_sees(self, image_size: int) -> int:
        return self.spec.head.sees(self.backbone.features(image_size))

    @torch.no_grad()
    def _initialize(self) -> None:
        for layer in own_modules(self):
            if isinstance(layer, _BatchNorm):
                layer.eps = self.backbone.bn_eps
            elif torch.get_default_device().type != "meta":
                self.backbone.initialize(layer)
        self.spec.conv.apply(self.backbone, untrained=True)

    @torch.no_grad()
    def undo_shakedrop_change(self, trained_with: float) -> None:
        """Evaluation scales each branch by ShakeDrop's mean. Weights from another probability keep their own scale."""
        units = self.backbone.units()
        for j, unit in enumerate(units, 1):
            share = j / len(units)
            for parameter in unit.last_parameters():
                parameter.mul_((1 - trained_with * share) / (1 - self.spec.shakedrop * share))

    def _add_branch_noise(self) -> None:
        shakedrop, depth = self.spec.shakedrop, self.spec.stochastic_depth
        if not (shakedrop or depth):
            return
        from torchvision.ops import StochasticDepth  # takes a second to import

        units = self.backbone.units()
        if not units:
            key = "shakedrop" if shakedrop else "stochastic_depth"
            raise UserError(f"recipe.{key} needs residual units, and {self.spec.model.name} has none. Set it to 0.")
        for j, unit in enumerate(units, 1):
            share = j / len(units)
            unit.noise = ShakeDrop(shakedrop * share) if shakedrop else StochasticDepth(depth * share, "row")


def create_network(spec: NetworkSpec, seed: int) -> Classifier:
    """The network with the starting weights of `seed`. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Classifier(spec)


def build_on_meta(spec: NetworkSpec) -> Classifier:
    """The network on the meta device: its shapes without its memory. Others' code may need values, and gets the CPU."""
    if not spec.is_own:
        return create_network(spec, seed=0)
    with torch.device("meta"):
        return Classifier(spec)


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
