"""The `optimizer` group. The rate, its schedule and the weight decay are the recipe's."""

import inspect
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from convsmith.core.messages import UserError
from convsmith.core.registry import AROUND_PARTS, PartConfig, register
from convsmith.core.schema import Incidental, ProperFraction

if TYPE_CHECKING:
    from torch.nn import Parameter
    from torch.optim import Optimizer

    from convsmith.config.sections import RecipeConfig
    from convsmith.models.classifier import Classifier

Betas = Annotated[tuple[ProperFraction, ProperFraction], Field(strict=False)]


@register("optimizer", AROUND_PARTS)
class OptimizerConfig(PartConfig):
    default_lr: Incidental[NonNegativeFloat | None] = None  # in place of the recipe's, which are SGD's
    default_weight_decay: Incidental[NonNegativeFloat | None] = None

    def optimize(self, parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> "Optimizer":
        """The optimizer of the network's and the loss's `parameters`. A registered one then gets the decay."""
        from torch.optim import Optimizer

        optimizer = self.create(list(parameters), recipe.lr)
        if not isinstance(optimizer, Optimizer):
            raise UserError(f"{self.label} gave a {type(optimizer).__name__}, not a torch.optim.Optimizer.")
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise UserError(f"{self.label} evaluates the loss again within a step, as LBFGS does, and here it cannot.")
        exempt = _without_decay(parameters, network, recipe)
        if left_out := set(parameters) - {p for group in optimizer.param_groups for p in group["params"]}:
            raise UserError(f"{self.label} leaves out {len(left_out)} of the {len(parameters)} parameters.")
        for group in list(optimizer.param_groups):
            if recipe.weight_decay is not None:
                if "weight_decay" not in group:
                    raise UserError(f"{self.label} has no weight decay. Leave recipe.weight_decay out.")
                group["weight_decay"] = recipe.weight_decay
            vectors = [p for p in group["params"] if p in exempt]
            if group.get("weight_decay") and vectors:
                group["params"] = [p for p in group["params"] if p not in exempt]
                optimizer.add_param_group(group | {"params": vectors, "weight_decay": 0.0})
        return optimizer


def _without_decay(parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> set["Parameter"]:
    if recipe.decay_bn_and_bias == "outside_units":
        parameters = [parameter for unit in network.backbone.units() for parameter in unit.parameters()]
    return set() if recipe.decay_bn_and_bias is True else {p for p in parameters if p.ndim <= 1}


def _groups(parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> list[dict[str, Any]]:
    """Filters and matrices; then gains, biases and scalars, in two groups if only some of them decay."""
    decay, exempt = recipe.weight_decay or 0.0, _without_decay(parameters, network, recipe)
    vectors = [
        {"params": [p for p in parameters if p.ndim <= 1 and p not in exempt], "weight_decay": decay},
        {"params": [p for p in parameters if p in exempt], "weight_decay": 0.0},
    ]
    matrices = {"params": [p for p in parameters if p.ndim > 1], "weight_decay": decay}
    return [matrices, *([group for group in vectors if group["params"]] or vectors[:1])]


@register("optimizer", "sgd")
class SGDConfig(OptimizerConfig):
    def optimize(self, parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> "Optimizer":
        from torch.optim import SGD

        return SGD(
            _groups(parameters, network, recipe), recipe.lr, recipe.momentum, nesterov=recipe.nesterov, fused=True
        )


@register("optimizer", "adamw")
class AdamWConfig(OptimizerConfig):
    betas: Betas
    eps: PositiveFloat

    def optimize(self, parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> "Optimizer":
        from torch.optim import AdamW

        return AdamW(_groups(parameters, network, recipe), recipe.lr, self.betas, self.eps, fused=True)


@register("optimizer", "adam_relative")
class RelativeAdamConfig(OptimizerConfig):
    """AdamW whose rate is in percent of each tensor's starting size, much as Adafactor's (Shazeer and Stern, 2018).

    Pretrained weights differ tenfold in size from one trainer to another, so no absolute rate is gentle for all.
    """

    betas: Betas
    eps: PositiveFloat
    least_size: PositiveFloat

    def optimize(self, parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> "Optimizer":
        from torch.optim import AdamW

        groups = []
        for group in _groups(parameters, network, recipe):
            for parameter in group["params"]:
                size = max(self.least_size, float(parameter.detach().square().mean().sqrt()))
                groups.append(group | {"params": [parameter], "lr": recipe.lr / 100 * size})
        return AdamW(groups, recipe.lr, self.betas, self.eps, fused=True)


class _MuonKeys(OptimizerConfig):
    momentum: ProperFraction
    steps: PositiveInt
    betas: Betas
    widest: PositiveInt | None = 1024

    def orthogonalized(self, weights: set["Parameter"]) -> set["Parameter"]:
        """Without the matrices that are wide on both sides, which would take far longer than the rest of a step."""
        return {w for w in weights if self.widest is None or min(len(w), w.numel() // len(w)) <= self.widest}


@register("optimizer", "muon")
class MuonConfig(_MuonKeys):
    """Muon takes each convolution's filters, or coefficients, as one matrix. AdamW takes the rest."""

    nesterov: bool

    def optimize(self, parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> "Optimizer":
        from convsmith.methods.muon import Muon

        # A registered head is one classifier as far as we know, and its convolutions are hidden layers all the same.
        filters = network.layer_weights(linear=False, skip_classifier=not network.spec.head.needs_plugin)
        filters = self.orthogonalized(filters)
        matrices, *vectors = _groups(parameters, network, recipe)
        groups = [
            matrices | {"params": [p for p in matrices["params"] if p in filters], "use_muon": True},
            matrices | {"params": [p for p in matrices["params"] if p not in filters], "use_muon": False},
            *(group | {"use_muon": False} for group in vectors),
        ]
        return Muon(groups, recipe.lr, self.momentum, self.nesterov, self.steps, self.betas)


@register("optimizer", "muon_normalized")
class NormalizedMuonConfig(_MuonKeys):
    vector_rate: PositiveFloat
    classifier_rate: PositiveFloat

    def optimize(self, parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> "Optimizer":
        from convsmith.methods.muon import NormalizedMuon

        hidden = self.orthogonalized(network.layer_weights(linear=True, skip_classifier=True))
        matrices, *vectors = _groups(parameters, network, recipe)
        groups = [
            matrices | {"params": [p for p in matrices["params"] if p in hidden]},
            *(group | {"use_muon": False, "lr": recipe.lr * self.vector_rate} for group in vectors),
        ]
        for weight in (p for p in matrices["params"] if p not in hidden):
            # Adam moves every weight alike, so an output moves in proportion to its inputs.
            rate = min(self.vector_rate, self.classifier_rate / weight[0].numel())
            groups.append(matrices | {"params": [weight], "use_muon": False, "lr": recipe.lr * rate})
        return NormalizedMuon(groups, recipe.lr, self.momentum, self.steps, self.betas)
