"""Everything after the last feature map: linear, fully connected, DCT and bag-of-words heads."""

from collections import OrderedDict
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convsmith.layers.basis import dct_basis
from convsmith.layers.blocks import conv_bn
from convsmith.layers.foreign import create_layer, require_shape
from convsmith.models.backbone import FeatureMap
from convsmith.models.spec import (
    BagOfWordsHead,
    FullyConnectedHead,
    HeadConfig,
    LinearHead,
    NetworkSpec,
    ResNetBagOfWordsHead,
)

Layers = dict[str, nn.Module]


class GlobalPool(nn.Module):
    def __init__(self, kind: Literal["avg", "max"], dense_gradient: bool = False) -> None:
        super().__init__()
        self.kind, self.dense_gradient = kind, dense_gradient

    def forward(self, x: Tensor) -> Tensor:
        # Pooling keeps the gradient channels-last; mean() and amax() would not.
        if self.kind == "max":
            return F.max_pool2d(x, x.shape[2:]).flatten(1)
        if self.dense_gradient and self.training:  # the adaptive pool's is a broadcast view
            return F.avg_pool2d(x, x.shape[2:]).flatten(1)
        return F.adaptive_avg_pool2d(x, 1).flatten(1)

    def extra_repr(self) -> str:
        return self.kind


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


def _with_classifier(config: LinearHead, layers: Layers, width: int, spec: NetworkSpec) -> nn.Sequential:
    if config.dropout:
        layers["dropout"] = nn.Dropout(config.dropout)
    return nn.Sequential(OrderedDict(layers, classifier=nn.Linear(width, spec.num_classes)))


def linear_head(config: LinearHead, features: FeatureMap, spec: NetworkSpec) -> nn.Module:
    ends_in_gelu = spec.model.kind == "pyramidnet_fast"  # whose backward pass takes four times as long on a view
    return _with_classifier(config, {"average": GlobalPool("avg", ends_in_gelu)}, features.channels, spec)


def fully_connected_head(config: FullyConnectedHead, features: FeatureMap, spec: NetworkSpec) -> nn.Module:
    layers: Layers = {"pool": features.last_pool}
    side, width = config.input_side(features), spec.model.scaled(config.width)
    per_channel = side**2
    if config.order is not None:
        layers["dct"] = dct = DCT(side, config.order)
        per_channel = len(dct.basis)
    layers["flatten"] = nn.Flatten()
    layers["fc6"] = _dense(features.channels * per_channel, width)
    layers["fc7"] = _dense(width, width)
    return _with_classifier(config, layers, width, spec)


def bag_of_words_head(config: BagOfWordsHead, features: FeatureMap, spec: NetworkSpec) -> nn.Module:
    words, width = spec.model.scaled(config.words), spec.model.scaled(config.width)
    layers: Layers = {} if config.dense else {"pool": features.last_pool}
    layers["words"] = conv_bn(features.channels, words, 1)
    layers["histogram"] = GlobalPool(config.pooling)
    layers["mlp"] = _dense(words, width)
    return _with_classifier(config, layers, width, spec)


def resnet_bag_of_words_head(config: ResNetBagOfWordsHead, features: FeatureMap, spec: NetworkSpec) -> nn.Module:
    words, width = spec.model.scaled(config.words), spec.model.scaled(config.width)
    layers: Layers = {"reduce": conv_bn(features.channels, width, 1)}
    layers["words"] = conv_bn(width, words, 1)
    layers["histogram"] = GlobalPool("avg")
    return _with_classifier(config, layers, words, spec)


def registered_head(config: HeadConfig, features: FeatureMap, spec: NetworkSpec) -> nn.Module:
    head = create_layer(config, features.channels, spec.num_classes)
    require_shape(head, (features.channels, features.size, features.size), (spec.num_classes,), config.label)
    return head
