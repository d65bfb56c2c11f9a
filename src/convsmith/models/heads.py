"""Everything after the last feature map: linear, fully connected, DCT and bag-of-words heads."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from convsmith.core.registry import PluginConfig, register_kind
from convsmith.core.schema import ProperFraction, Schema
from convsmith.layers.basis import dct_basis
from convsmith.layers.blocks import MaxPool, conv_bn
from convsmith.layers.foreign import as_foreign, require_shape

Layers = dict[str, nn.Module]


@dataclass(frozen=True)
class FeatureMap:
    """What a backbone hands to a head. The head applies `last_pool` or skips it."""

    channels: int
    size: int
    last_pool: MaxPool


class GlobalPool(nn.Module):
    def __init__(self, kind: Literal["avg", "max"]) -> None:
        super().__init__()
        self.kind = kind

    def forward(self, x: Tensor) -> Tensor:
        # Adaptive pooling keeps the gradient channels-last; mean() and amax() would not.
        pool = nn.functional.adaptive_avg_pool2d if self.kind == "avg" else _global_max
        return pool(x, 1).flatten(1)

    def extra_repr(self) -> str:
        return self.kind


def _global_max(x: Tensor, _: int) -> Tensor:
    return nn.functional.max_pool2d(x, x.shape[2:])


class DCT(nn.Module):
    """Each channel's low DCT coefficients. A linear layer on these has filters that are sums of DCT filters."""

    basis: Tensor

    def __init__(self, size: int, order: int) -> None:
        super().__init__()
        self.register_buffer("basis", dct_basis(size, order).to(torch.get_default_device(), torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(2) @ self.basis.flatten(1).T


def _dense(in_channels: int, out_channels: int) -> nn.Sequential:
    linear = nn.Linear(in_channels, out_channels, bias=False)
    return nn.Sequential(OrderedDict(linear=linear, bn=nn.BatchNorm1d(out_channels), relu=nn.ReLU(inplace=True)))


class Head(Schema):
    """A head's settings."""

    name: str
    kind: str

    def sees(self, features: FeatureMap) -> int:
        """The side of the map that the first layer with weights reads; 0 if the input was too small."""
        return features.size

    @property
    def fixes_map_size(self) -> bool:
        return False

    def build(self, features: FeatureMap, num_classes: int) -> nn.Module:
        raise NotImplementedError


class LayeredHead(Head):
    """Some layers, dropout and a linear classifier."""

    dropout: ProperFraction

    def hidden(self, features: FeatureMap) -> tuple[Layers, int]:
        """The named layers before the classifier, and the width of their output."""
        raise NotImplementedError

    def build(self, features: FeatureMap, num_classes: int) -> nn.Sequential:
        layers, width = self.hidden(features)
        if self.dropout:
            layers["dropout"] = nn.Dropout(self.dropout)
        return nn.Sequential(OrderedDict(layers, classifier=nn.Linear(width, num_classes)))


@register_kind("head")
class LinearHead(LayeredHead):
    kind: Literal["linear"]

    def hidden(self, features: FeatureMap) -> tuple[Layers, int]:
        return {"average": GlobalPool("avg")}, features.channels


@register_kind("head")
class FullyConnectedHead(LayeredHead):
    kind: Literal["fc"]
    width: PositiveInt
    order: NonNegativeInt | None

    def sees(self, features: FeatureMap) -> int:
        return features.last_pool.output_size(features.size)

    @property
    def fixes_map_size(self) -> bool:
        return True

    def hidden(self, features: FeatureMap) -> tuple[Layers, int]:
        layers: Layers = {"pool": features.last_pool}
        per_channel = self.sees(features) ** 2
        if self.order is not None:
            layers["dct"] = dct = DCT(self.sees(features), self.order)
            per_channel = len(dct.basis)
        layers["flatten"] = nn.Flatten()
        layers["fc6"] = _dense(features.channels * per_channel, self.width)
        layers["fc7"] = _dense(self.width, self.width)
        return layers, self.width


@register_kind("head")
class BagOfWordsHead(LayeredHead):
    kind: Literal["bow"]
    dense: bool
    pooling: Literal["avg", "max"]
    words: PositiveInt
    width: PositiveInt

    def sees(self, features: FeatureMap) -> int:
        return features.size if self.dense else features.last_pool.output_size(features.size)

    def hidden(self, features: FeatureMap) -> tuple[Layers, int]:
        layers: Layers = {} if self.dense else {"pool": features.last_pool}
        layers["words"] = conv_bn(features.channels, self.words, 1)
        layers["histogram"] = GlobalPool(self.pooling)
        layers["mlp"] = _dense(self.words, self.width)
        return layers, self.width


@register_kind("head")
class ResNetBagOfWordsHead(LayeredHead):
    kind: Literal["bow_resnet"]
    width: PositiveInt
    words: PositiveInt

    def hidden(self, features: FeatureMap) -> tuple[Layers, int]:
        layers: Layers = {
            "reduce": conv_bn(features.channels, self.width, 1),
            "words": conv_bn(self.width, self.words, 1),
            "histogram": GlobalPool("avg"),
        }
        return layers, self.words


@register_kind("head")
class OwnHead(Head):
    """A library's model ends in its own classifier."""

    kind: Literal["own"]

    def build(self, features: FeatureMap, num_classes: int) -> nn.Module:
        return nn.Identity()


@register_kind("head")
class PluginHead(Head, PluginConfig):
    group: ClassVar[str] = "head"
    kind: Literal["plugin"]

    def build(self, features: FeatureMap, num_classes: int) -> nn.Module:
        head = as_foreign(self.create(features.channels, num_classes), f"head={self.name}")
        require_shape(head, (features.channels, features.size, features.size), (num_classes,), f"head={self.name}")
        return head
