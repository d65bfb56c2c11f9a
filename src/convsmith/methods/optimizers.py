"""The `optimizer` group. The rate, its schedule and the weight decay are the recipe's."""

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
        if left_out := set(parameters) - {p for group in optimizer.param_groups for p in group["params"]}:
            raise UserError(f"{self.label} leaves out {len(left_out)} of the {len(parameters)} parameters.")
        for group in list(optimizer.param_groups):
            if recipe.weight_decay is not None:
                if "weight_decay" not in group:
                    raise UserError(f"{self.label} has no weight decay. Leave recipe.weight_decay out.")
                group["weight_decay"] = recipe.weight_decay
            vectors = [p for p in group["params"] if p.ndim <= 1]
            if group.get("weight_decay") and vectors and not recipe.decay_bn_and_bias:
                group["params"] = [p for p in group["params"] if p.ndim > 1]
                optimizer.add_param_group(group | {"params": vectors, "weight_decay": 0.0})
        return optimizer


def _groups(parameters: list["Parameter"], recipe: "RecipeConfig") -> list[dict[str, Any]]:
    """Filters and matrices; then gains, biases and scalars."""
    decay = recipe.weight_decay or 0.0
    return [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": decay if recipe.decay_bn_and_bias else 0.0},
    ]


@register("optimizer", "sgd")
class SGDConfig(OptimizerConfig):
    def optimize(self, parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> "Optimizer":
        from torch.optim import SGD

        return SGD(_groups(parameters, recipe), recipe.lr, recipe.momentum, nesterov=recipe.nesterov, fused=True)


@register("optimizer", "adamw")
class AdamWConfig(OptimizerConfig):
    betas: Betas
    eps: PositiveFloat

    def optimize(self, parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> "Optimizer":
        from torch.optim import AdamW

        return AdamW(_groups(parameters, recipe), recipe.lr, self.betas, self.eps, fused=True)


@register("optimizer", "muon")
class MuonConfig(OptimizerConfig):
    """timm's Muon takes each convolution's filters, or coefficients, as one matrix. Its AdamW takes the rest."""

    momentum: ProperFraction
    nesterov: bool
    steps: PositiveInt
    betas: Betas

    def optimize(self, parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> "Optimizer":
        from timm.optim import Muon

        # A registered head is one classifier as far as we know, and its convolutions are hidden layers all the same.
        filters = network.layer_weights(linear=False, skip_classifier=not network.spec.head.needs_plugin)
        matrices, vectors = _groups(parameters, recipe)
        groups = [
            matrices | {"params": [p for p in matrices["params"] if p in filters], "use_muon": True},
            matrices | {"params": [p for p in matrices["params"] if p not in filters], "use_muon": False},
            vectors | {"use_muon": False},
        ]
        settings: dict[str, Any] = {"momentum": self.momentum, "nesterov": self.nesterov, "ns_steps": self.steps}
        return Muon(groups, recipe.lr, betas=self.betas, **settings)


@register("optimizer", "muon_normalized")
class NormalizedMuonConfig(OptimizerConfig):
    momentum: ProperFraction
    steps: PositiveInt
    betas: Betas
    vector_rate: PositiveFloat
    classifier_rate: PositiveFloat

    def optimize(self, parameters: list["Parameter"], network: "Classifier", recipe: "RecipeConfig") -> "Optimizer":
        from convsmith.methods.muon import NormalizedMuon

        hidden = network.layer_weights(linear=True, skip_classifier=True)
        matrices, vectors = _groups(parameters, recipe)
        groups = [
            matrices | {"params": [p for p in matrices["params"] if p in hidden]},
            vectors | {"use_muon": False, "lr": recipe.lr * self.vector_rate},
        ]
        for weight in (p for p in matrices["params"] if p not in hidden):
            # Adam moves every weight alike, so an output moves in proportion to its inputs.
            rate = min(self.vector_rate, self.classifier_rate / weight[0].numel())
            groups.append(matrices | {"params": [weight], "use_muon": False, "lr": recipe.lr * rate})
        return NormalizedMuon(groups, recipe.lr, self.momentum, self.steps, self.betas)
