"""All that decides a network's function, apart from its weights: the keys of convs and heads, and the whole spec."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from convsmith.core.messages import UserError
from convsmith.core.registry import AROUND_PARTS, FAST_PATHS, Ability, PartConfig, default_part, register
from convsmith.core.schema import ProperFraction, Schema
from convsmith.models.configs import LARGEST_SMALL_IMAGE, BackboneConfig

if TYPE_CHECKING:
    from convsmith.models.backbone import FeatureMap

EDIT_GROUPS = ("activation", "norm", "surgery")  # in the order in which they change a built network


@register("conv", AROUND_PARTS)
class ConvConfig(PartConfig):
    implementation = "models.edits:registered_conv"


@register("conv", "standard", supports=FAST_PATHS)
@register("conv", "steerable", supports=FAST_PATHS)
class SteerableConfig(ConvConfig):
    implementation = "models.edits:steerable_conv"

    order: NonNegativeInt | None = None
    sigma: PositiveFloat | Literal["narrow"] | None = None
    layer_orders: dict[str, NonNegativeInt] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.kind == "standard" and (self.order is not None or self.sigma or self.layer_orders):
            raise UserError("conv.order and conv.sigma need conv=steerable.")
        return self


@register("head", AROUND_PARTS)
class HeadConfig(PartConfig):
    implementation = "models.heads:registered_head"

    def input_side(self, features: "FeatureMap") -> int:
        """The side of the map that the first layer with weights reads; 0 if the image was too small."""
        return features.size


@register("head", "own", supports=FAST_PATHS)
class OwnHead(HeadConfig):
    """A library's model ends in its own classifier."""

    implementation = "models.heads:nn.Identity"


@register("head", "linear", supports=FAST_PATHS)
class LinearHead(HeadConfig):
    """Our heads are this one, with hidden layers before its dropout and its linear classifier."""

    implementation = "models.heads:linear_head"

    dropout: ProperFraction


@register("head", "fc", supports=FAST_PATHS)
class FullyConnectedHead(LinearHead):
    implementation = "models.heads:fully_connected_head"

    width: PositiveInt
    order: NonNegativeInt | None

    def input_side(self, features: "FeatureMap") -> int:
        return features.last_pool.output_size(features.size)


@register("head", "bow", supports=FAST_PATHS)
class BagOfWordsHead(LinearHead):
    implementation = "models.heads:bag_of_words_head"

    dense: bool
    pooling: Literal["avg", "max"]
    words: PositiveInt
    width: PositiveInt

    def input_side(self, features: "FeatureMap") -> int:
        return features.size if self.dense else features.last_pool.output_size(features.size)


@register("head", "bow_resnet", supports=FAST_PATHS)
class ResNetBagOfWordsHead(LinearHead):
    implementation = "models.heads:resnet_bag_of_words_head"

    width: PositiveInt
    words: PositiveInt


class NetworkSpec(Schema):
    model: BackboneConfig
    conv: ConvConfig
    head: HeadConfig
    activation: PartConfig
    norm: PartConfig
    surgery: PartConfig
    image_size: PositiveInt
    num_classes: PositiveInt
    shakedrop: ProperFraction
    stochastic_depth: ProperFraction

    @property
    def small(self) -> bool:
        """Whether the backbone has its form for small images."""
        return self.image_size <= LARGEST_SMALL_IMAGE if self.model.form is None else self.model.form == "small"

    @property
    def edits(self) -> list[PartConfig]:
        """The chosen parts that change the network once it is built."""
        return [part for part in (self.activation, self.norm, self.surgery) if not part.is_default]

    def with_edits(self, kept: Collection[str]) -> Self:
        """With the default of each group of edits that is not `kept`."""
        return self.model_copy(update={group: default_part(group) for group in EDIT_GROUPS if group not in kept})

    def supports(self, ability: Ability) -> bool:
        parts = self.model, self.model.registered_unit, self.conv, self.head, *self.edits
        return all(part.supports(ability) for part in parts if part)

    def describe(self) -> str:
        parts = self.model.describe(), f"{self.conv.name} convolutions", f"{self.head.name} head"
        return ", ".join([*parts, *(edit.label for edit in self.edits)])
