"""A whole network: a backbone, the way its filters are parameterised, and a head."""

import copy
from collections.abc import Sequence
from itertools import count, takewhile
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from convsmith.core.messages import UserError, first_line
from convsmith.core.seeding import seeded
from convsmith.layers.foreign import dry_run, own_modules
from convsmith.layers.shortcuts import ShakeDrop
from convsmith.layers.steerable import SteerableConv2d
from convsmith.models.backbone import Backbone, ResidualNet
from convsmith.models.configs import LibraryConfig
from convsmith.models.edits import edit_network, replace_convs
from convsmith.models.spec import FullyConnectedHead, LinearHead, NetworkSpec
from convsmith.models.wrapped import LibraryBackbone


class Classifier(nn.Module):
    """Maps normalised NCHW images to logits."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        if spec.head.kind == "own" and not isinstance(spec.model, LibraryConfig):
            raise UserError(f"head=own is for model=timm and model=torchvision, and {spec.model.name} has none.")
        self.spec = spec
        self._frozen: list[str] = []
        self._frozen_norms: list[str] = []  # whose gains and biases may still learn
        self.backbone: Backbone = spec.model.build(spec)
        if isinstance(self.backbone, ResidualNet) and (unit := spec.model.registered_unit):
            self.backbone.check_units(spec.image_size, unit.label)
        self.check_size(spec.image_size)
        self.head: nn.Module = spec.head.build(self.backbone.features(spec.image_size), spec)
        self._initialize()
        replace_convs(self.backbone, spec.conv, untrained=True)
        self._add_branch_noise()
        edit_network(self, spec)  # last, so that all other weights start as they would without the edits

    def forward(self, images: Tensor) -> Tensor:
        if isinstance(self.spec.head, FullyConnectedHead) and not torch.compiler.is_compiling():
            for side in {*images.shape[2:]} - {self.spec.image_size}:
                self.check_size(side)
        return self.head(self.backbone(images))

    def logits_and_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the last feature map."""
        if isinstance(self.backbone, LibraryBackbone) and self.spec.head.kind == "own":
            return self.backbone.logits_and_features(images)
        maps: list[Tensor] = []
        with self.backbone.register_forward_hook(lambda _, __, output: maps.append(output)):
            return self(images), maps[-1]

    def freeze(self, part: str, statistics: bool = False) -> None:
        """The layers up to `part` (none, stem, stageN or backbone) stop learning, and stay in evaluation mode.

        With `statistics`, every BatchNorm of the backbone stays in evaluation mode too.
        """
        layers = self.backbone.named_modules(prefix="backbone")
        self._frozen_norms = [name for name, layer in layers if statistics and isinstance(layer, _BatchNorm)]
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
        for layer in map(self.get_submodule, self._frozen_norms):
            layer.training = False
        return self

    @property
    def classifier(self) -> nn.Module:
        """The last layer. A registered head counts as one."""
        return self.get_submodule(self.classifier_prefixes()[0].rstrip("."))

    def has_linear_classifier(self) -> bool:
        """Whether all that follows the pooled features is one plain linear layer with a bias."""
        if self.spec.head.kind not in ("linear", "own") or len(self.classifier_prefixes()) != 1:
            return False
        parameters = dict(self.classifier.named_parameters())
        return isinstance(self.classifier, nn.Linear) and parameters.keys() == {"weight", "bias"}

    def pooled_features(self, images: Tensor) -> Tensor:
        """What the classifier reads, as (images, features). If that is a map or tokens, their mean."""
        inputs: list[Tensor] = []
        with self.classifier.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
            self(images)
        if inputs[-1].ndim == 2:
            return inputs[-1]
        channels_last = isinstance(self.classifier, nn.Linear)
        return inputs[-1].flatten(1, -2).mean(1) if channels_last else inputs[-1].mean((2, 3))

    def classifier_prefixes(self) -> tuple[str, ...]:
        """The prefixes of the parameters whose shapes depend on the number of classes."""
        if isinstance(self.backbone, LibraryBackbone) and self.backbone.classifiers is not None:
            return tuple(f"backbone.module.{name}." for name in self.backbone.classifiers)
        return ("head.classifier.",) if isinstance(self.spec.head, LinearHead) else ("head.",)

    def layer_weights(self, linear: bool, skip_classifier: bool) -> set[nn.Parameter]:
        """The parameters of the convolutions, and with `linear` of the linear layers too."""
        kinds = (nn.Conv2d, SteerableConv2d, nn.Linear) if linear else (nn.Conv2d, SteerableConv2d)
        skipped = self.classifier_prefixes() if skip_classifier else ()
        layers = (layer for name, layer in self.named_modules() if not f"{name}.".startswith(skipped))
        return {weight for layer in layers if isinstance(layer, kinds) for weight in layer.parameters(recurse=False)}

    def check_size(self, image_size: int) -> None:
        """Refuse an input size that this network cannot take."""
        head = self.spec.head
        side, trained = self._head_input_side(image_size), self._head_input_side(self.spec.image_size)
        if isinstance(head, FullyConnectedHead) and side != trained:
            raise UserError(
                f"The {head.name} head was built for {self.spec.image_size}-pixel images, which give fc6 a "
                f"{trained}×{trained} map; {image_size} pixels give {side}×{side}. Use {self.spec.image_size} pixels."
            )
        if not side:
            smallest = next(size for size in count(image_size) if self._head_input_side(size))
            raise UserError(
                f"Images of {image_size} pixels are too small for {self.spec.model.name} with the {head.name} head. "
                f"The smallest data.image_size that works is {smallest}."
            )

    def check_training_sizes(self, sizes: Sequence[int]) -> None:
        """Refuses any of `recipe.sizes` that a head, a library's model or a registered part cannot take."""
        for size in sizes:
            if size > self.spec.image_size:
                raise UserError(f"recipe.sizes has {size}, which is above data.image_size={self.spec.image_size}.")
            if isinstance(self.spec.head, FullyConnectedHead) and size != self.spec.image_size:
                raise UserError(f"The {self.spec.head.name} head needs a map of one size. Leave recipe.sizes out.")
            try:
                self.check_size(size)
                dry_run(self, (3, size, size))
            except (UserError, RuntimeError, AssertionError, ValueError) as error:
                raise UserError(
                    f"recipe.sizes has {size}, which this network cannot take: {first_line(error)}"
                ) from error

    def _head_input_side(self, image_size: int) -> int:
        return self.spec.head.input_side(self.backbone.features(image_size))

    @torch.no_grad()
    def _initialize(self) -> None:
        for layer in own_modules(self):
            if isinstance(layer, _BatchNorm):
                layer.eps = self.backbone.bn_eps
            elif torch.get_default_device().type != "meta":
                self.backbone.initialize(layer)

    @torch.no_grad()
    def undo_shakedrop_change(self, trained_with: float) -> None:
        """Rescales weights that were `trained_with` another ShakeDrop probability, so that evaluation is unchanged.

        Evaluation multiplies each branch by ShakeDrop's mean factor, which depends on the probability.
        """
        if self.spec.model.registered_unit or not (self.spec.norm.is_default and self.spec.surgery.is_default):
            raise UserError("This network keeps the scale of its branches only with the recipe.shakedrop that it had.")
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
    with seeded(seed):
        return Classifier(spec)


def copy_network(network: Classifier, seed: int) -> Classifier:
    if not network.spec.surgery.needs_plugin:
        return copy.deepcopy(network)
    rebuilt = create_network(network.spec, seed)  # a copy's closures would still use the original's weights
    rebuilt.load_state_dict(network.state_dict())
    return rebuilt


def build_on_meta(spec: NetworkSpec) -> Classifier:
    """The network's shapes without its memory. If a part cannot run on the meta device, it is built on the CPU."""
    if not spec.supports("meta"):
        return create_network(spec, seed=0)
    with torch.device("meta"):
        return Classifier(spec)


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def frozen_layers(backbone: Backbone, part: str, classifiers: tuple[str, ...]) -> list[str]:
    """The names of the layers that `recipe.freeze=part` means. Layers are taken to be defined in running order."""
    if part == "none":
        return []
    layers = list(backbone.named_modules(prefix="backbone"))
    if part == "backbone":  # a library's backbone holds its classifier
        return [name for name, _ in layers if not f"{name}.".startswith(classifiers)]

    stages = backbone.stage_modules()
    count = 0 if part == "stem" else int(part.removeprefix("stage"))
    if not stages or count > len(stages):
        has = f"has {len(stages)} stages" if stages else "has no stages that we can find"
        raise UserError(f"recipe.freeze={part} does not fit: this network {has}. recipe.freeze=backbone fits any.")
    if count < len(stages):
        frozen = list(takewhile(lambda named: named[1] is not stages[count], layers))
    else:
        *_, last = stages[-1].modules()
        frozen = layers[: 1 + [layer for _, layer in layers].index(last)]
    if not any(next(layer.parameters(recurse=False), None) is not None for _, layer in frozen):
        raise UserError(f"recipe.freeze={part} would freeze no weights of this network. Name a later stage.")
    return [name for name, _ in frozen]
