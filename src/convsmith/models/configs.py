"""The keys of each backbone. The networks are in the modules that `implementation` names."""

import math
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from convsmith.core.messages import UserError
from convsmith.core.registry import AROUND_PARTS, FAST_PATHS, OUR_UNITS, PLUGIN, PartConfig, parse_part, register
from convsmith.core.schema import Incidental, ProperFraction, Schema

LARGEST_SMALL_IMAGE = 64

Depth = Annotated[int, Field(ge=1, le=5000)]
Growth = Literal["additive", "multiplicative", "stagewise"]
ShortcutKind = Literal["identity_zeros", "identity_projection", "projection_zeros", "projection"]


class WidthKey(NamedTuple):
    """The key through which a budget is met, and the values that are tried: least, least + step, and so on."""

    name: str
    least: float
    step: float


@register("model", AROUND_PARTS)
class BackboneConfig(PartConfig):
    implementation = "models.wrapped:registered_backbone"
    settings: ClassVar[dict[str, Any]] = {"input_size": 224, "recipes": {}}

    input_size: PositiveInt  # the default of data.image_size for large images
    recipes: Incidental[dict[str, str]]  # the default recipe by data set, or for any `other`
    form: Literal["small", "large"] | None = None  # composing fills it in from the image size
    parameters: Annotated[PositiveFloat, Field(le=1e10)] | None = None  # budgets; once met, they are None again
    flops: Annotated[PositiveFloat, Field(le=1e14)] | None = Field(None, description="a budget of multiply-adds")

    @property
    def width_key(self) -> WidthKey | None:
        return WidthKey("width", 1, 1) if type(getattr(self, "width", None)) is int else None

    @property
    def registered_unit(self) -> PartConfig | None:
        return None

    def scaled(self, width: float) -> int:
        """A width after `model.width_multiplier`."""
        return int(width)

    def describe(self) -> str:
        return self.name


@register("model", "timm", supports=["channels_last"])
@register("model", "torchvision", supports=["channels_last"])
class LibraryConfig(BackboneConfig):
    implementation = "models.wrapped:library_backbone"

    arch: Annotated[str, Field(pattern=r"^[\w.-]+$")]
    args: dict[str, Any]

    def describe(self) -> str:
        return f"{self.kind}'s {self.arch}"


class ScalableConfig(BackboneConfig):
    width_multiplier: Annotated[PositiveFloat, Field(le=1000, description="scales every width")] = 1.0

    @property
    def width_key(self) -> WidthKey:
        return WidthKey("width_multiplier", 0.001, 0.001)

    def scaled(self, width: float) -> int:
        return max(1, math.floor(width * self.width_multiplier + 0.5))

    def describe(self) -> str:
        shown = {"depth": "depth", "width": "width factor", "growth": "growth", "alpha": "α"}
        details = [
            f"{word} {value}".removesuffix(".0")
            for key, word in shown.items()
            if (value := vars(self).get(key)) is not None
        ]
        if vars(self).get("bottleneck"):
            details.append("BC")
        if self.width_multiplier != 1:
            details.append(f"{self.width_multiplier:g} times as wide")
        if self.registered_unit:
            details.append(f"{self.registered_unit.name} units")
        return f"{self.name} ({', '.join(details)})" if details else self.name


class ConvRow(Schema):
    conv: PositiveInt  # the kernel size
    channels: PositiveInt
    stride: PositiveInt = 1
    padding: NonNegativeInt | None = None  # none keeps the size
    groups: PositiveInt = 1
    repeat: PositiveInt = 1


class PoolRow(Schema):
    pool: PositiveInt
    stride: PositiveInt
    extra: NonNegativeInt = 0  # padding of the right and bottom


@register("model", "plain", supports=FAST_PATHS)
class PlainNetConfig(ScalableConfig):
    implementation = "models.plain:PlainNet"

    layers: Annotated[list[ConvRow | PoolRow], Field(min_length=2)]

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        if not isinstance(self.layers[-1], PoolRow):
            raise UserError("model.layers must end with a pool, which the head applies or skips.")
        return self


@register("model", "densenet", supports=FAST_PATHS)
class DenseNetConfig(ScalableConfig):
    implementation = "models.densenet:DenseNet"

    depth: Depth
    growth: PositiveInt
    bottleneck: bool
    compression: Annotated[float, Field(gt=0, le=1)] | None
    stem_width: PositiveInt | None


class ResidualConfig(ScalableConfig):
    """Its extra keys are those of a registered unit."""

    unit: str | None = "basic"

    @property
    def registered_unit(self) -> PartConfig | None:
        if self.unit is None or self.unit in OUR_UNITS:
            return None
        return parse_part("unit", {"name": self.unit, "kind": PLUGIN + self.unit, **(self.model_extra or {})})

    def options(self) -> dict[str, Any]:
        if self.registered_unit is None:
            return super().options()
        if shared := self.registered_unit.registered.defaults.keys() & type(self).model_fields.keys():
            raise UserError(f"The key {min(shared)} of the unit {self.unit} is taken by {self.label}. Rename it.")
        return {}


class StageRow(Schema):
    """A stage's units. Each has one 1×1, k×k, 1×1 path per entry of `paths`: (k, share of the stage's width)."""

    units: PositiveInt
    width: PositiveInt
    paths: Annotated[list[Annotated[tuple[PositiveInt, PositiveFloat], Field(strict=False)]], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_kernels(self) -> Self:
        if any(kernel % 2 == 0 for kernel, _ in self.paths):
            raise UserError(f"model.stages: a path's kernel size must be odd, not {self.paths}.")
        return self


@register("model", "resnet", supports=FAST_PATHS)
class ResNetConfig(ResidualConfig):
    implementation = "models.resnet:ResNet"

    unit: str | None = "bottleneck"
    stages: Annotated[list[StageRow], Field(min_length=1)]
    concatenate_last: bool


@register("model", "original_resnet", supports=FAST_PATHS)
class OriginalResNetConfig(ResidualConfig):
    implementation = "models.resnet:OriginalResNet"

    depth: Depth
    widths: Annotated[list[PositiveInt], Field(min_length=1)]
    shortcut: Literal["zeros", "projection"]

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        if self.shortcut == "zeros" and self.widths != sorted(self.widths):
            raise UserError("model.widths can fall only with model.shortcut=projection.")
        return self


@register("model", "wide_resnet", supports=FAST_PATHS)
class WideResNetConfig(ResidualConfig):
    implementation = "models.resnet:WideResNet"

    depth: Depth
    width: PositiveInt
    dropout: ProperFraction
    init: Literal["fan_in", "fan_out"] = "fan_in"


@register("model", "pyramidnet", supports=FAST_PATHS)
class PyramidNetConfig(ResidualConfig):
    implementation = "models.pyramidnet:pyramidnet"

    depth: Depth
    growth: Growth
    alpha: Annotated[NonNegativeFloat, Field(le=100_000)] | None
    first_relu: bool
    final_bn: bool
    shortcut: ShortcutKind | Literal["preactivated"]

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.shortcut == "preactivated" and (self.growth, self.kind) != ("stagewise", "pyramidnet"):
            raise UserError("model.shortcut=preactivated is for model=preact_resnet.")
        if self.shortcut == "preactivated" and (self.final_bn or not self.first_relu):
            raise UserError("To change model.first_relu or model.final_bn, add model.shortcut=identity_zeros.")
        if self.growth == "stagewise" and self.alpha is not None:
            raise UserError("model.growth=stagewise doubles the width at each stage: set model.alpha to null.")
        if self.growth != "stagewise" and (self.alpha is None or self.alpha < self.width_key.least):
            raise UserError(f"model.growth={self.growth} needs a model.alpha of at least {self.width_key.least}.")
        return self

    @property
    def width_key(self) -> WidthKey:
        by_growth = {"additive": WidthKey("alpha", 0, 0.1), "multiplicative": WidthKey("alpha", 1, 0.01)}
        return by_growth.get(self.growth, super().width_key)


@register("model", "pyramidnet_fast", supports=FAST_PATHS)
class FastPyramidNetConfig(PyramidNetConfig):
    implementation = "models.pyramidnet:FastPyramidNet"

    first_noise: NonNegativeFloat = 0.5
    fixed_stem: bool = False  # as in stored configs that lack the key
