"""The `optimizer` group. The rate, its schedule and the weight decay are the recipe's."""

from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from convsmith.config.recipe import RecipeConfig
from convsmith.core.errors import UserError
from convsmith.core.registry import PluginConfig, register_kind
from convsmith.core.schema import ProperFraction, Schema
from convsmith.layers.steerable import SteerableConv2d
from convsmith.methods.muon import NormalizedMuon
from convsmith.models.classifier import Classifier

Betas = Annotated[list[ProperFraction], Field(min_length=2, max_length=2)]
Groups = list[dict[str, Any]]


class OptimizerConfig(Schema):
    name: str
    kind: str
    default_lr: NonNegativeFloat | None = None  # in place of the recipe's, which are SGD's
    default_weight_decay: NonNegativeFloat | None = None

    def build(self, network: Classifier, recipe: RecipeConfig) -> torch.optim.Optimizer:
        raise NotImplementedError


def _groups(network: nn.Module, recipe: RecipeConfig) -> Groups:
    """Filters and matrices; then gains, biases and scalars."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    decay = recipe.weight_decay or 0.0
    return [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": decay if recipe.decay_bn_and_bias else 0.0},
    ]


def _hidden_weights(network: nn.Module, kinds: tuple[type[nn.Module], ...], ends: tuple[str, ...]) -> set[nn.Parameter]:
    """The parameters of these kinds of layer, but for those whose names begin as in `ends`."""
    layers = (layer for name, layer in network.named_modules() if not f"{name}.".startswith(ends))
    return {weight for layer in layers if isinstance(layer, kinds) for weight in layer.parameters(recurse=False)}


@register_kind("optimizer")
class SGDConfig(OptimizerConfig):
    kind: Literal["sgd"]

    def build(self, network: nn.Module, recipe: RecipeConfig) -> torch.optim.SGD:
        groups = _groups(network, recipe)
        return torch.optim.SGD(groups, recipe.lr, recipe.momentum, nesterov=recipe.nesterov, fused=True)


@register_kind("optimizer")
class AdamWConfig(OptimizerConfig):
    kind: Literal["adamw"]
    betas: Betas
    eps: PositiveFloat

    def build(self, network: Classifier, recipe: RecipeConfig) -> torch.optim.AdamW:
        betas = self.betas[0], self.betas[1]
        return torch.optim.AdamW(_groups(network, recipe), recipe.lr, betas, self.eps, fused=True)


@register_kind("optimizer")
class MuonConfig(OptimizerConfig):
    kind: Literal["muon"]
    momentum: ProperFraction
    nesterov: bool
    steps: PositiveInt
    betas: Betas

    def build(self, network: Classifier, recipe: RecipeConfig) -> torch.optim.Optimizer:
        """timm's Muon takes each convolution's filters, or coefficients, as one matrix. Its AdamW takes the rest."""
        from timm.optim import Muon

        classifier = network.classifier_prefixes() if network.spec.head.kind != "plugin" else ()
        filters = _hidden_weights(network, (nn.Conv2d, SteerableConv2d), classifier)
        matrices, vectors = _groups(network, recipe)
        groups = [
            matrices | {"params": [p for p in matrices["params"] if p in filters], "use_muon": True},
            matrices | {"params": [p for p in matrices["params"] if p not in filters], "use_muon": False},
            vectors | {"use_muon": False},
        ]
        betas = self.betas[0], self.betas[1]
        return Muon(groups, recipe.lr, momentum=self.momentum, nesterov=self.nesterov, ns_steps=self.steps, betas=betas)


@register_kind("optimizer")
class NormalizedMuonConfig(OptimizerConfig):
    kind: Literal["muon_normalized"]
    momentum: ProperFraction
    steps: PositiveInt
    betas: Betas
    vector_rate: PositiveFloat
    classifier_rate: PositiveFloat

    def build(self, network: Classifier, recipe: RecipeConfig) -> NormalizedMuon:
        hidden = _hidden_weights(network, (nn.Conv2d, SteerableConv2d, nn.Linear), network.classifier_prefixes())
        matrices, vectors = _groups(network, recipe)
        groups = [
            matrices | {"params": [p for p in matrices["params"] if p in hidden]},
            vectors | {"use_muon": False, "lr": recipe.lr * self.vector_rate},
        ]
        for weight in (p for p in matrices["params"] if p not in hidden):
            # Adam moves every weight alike, so an output moves in proportion to its inputs.
            rate = min(self.vector_rate, self.classifier_rate / weight[0].numel())
            groups.append(matrices | {"params": [weight], "use_muon": False, "lr": recipe.lr * rate})
        return NormalizedMuon(groups, recipe.lr, self.momentum, self.steps, (self.betas[0], self.betas[1]))


@register_kind("optimizer")
class PluginOptimizer(OptimizerConfig, PluginConfig):
    group: ClassVar[str] = "optimizer"
    kind: Literal["plugin"]

    def build(self, network: Classifier, recipe: RecipeConfig) -> torch.optim.Optimizer:
        """The plugin gets a plain list. Afterwards its groups get what the recipe says of weight decay."""
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimizer = self.create(list(parameters), recipe.lr)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise UserError(f"optimizer={self.name} gave a {type(optimizer).__name__}, not a torch.optim.Optimizer.")
        if left_out := set(parameters) - {p for group in optimizer.param_groups for p in group["params"]}:
            raise UserError(f"optimizer={self.name} leaves out {len(left_out)} of the {len(parameters)} parameters.")
        for group in list(optimizer.param_groups):
            if recipe.weight_decay is not None:
                if "weight_decay" not in group:
                    raise UserError(f"optimizer={self.name} has no weight decay. Leave recipe.weight_decay out.")
                group["weight_decay"] = recipe.weight_decay
            vectors = [p for p in group["params"] if p.ndim <= 1]
            if group.get("weight_decay") and vectors and not recipe.decay_bn_and_bias:
                group["params"] = [p for p in group["params"] if p.ndim > 1]
                optimizer.add_param_group(group | {"params": vectors, "weight_decay": 0.0})
        return optimizer
