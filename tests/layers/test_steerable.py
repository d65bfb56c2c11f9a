import copy
import random

import pytest
import torch
from torch import nn

from convsmith import create_model, steerable_basis, to_standard, to_steerable, unconvertible
from convsmith.layers.steerable import SteerableConv2d


@pytest.mark.parametrize("seed", range(12))
def test_a_layer_is_the_convolution_with_projected_filters(seed):
    pick = random.Random(seed).choice
    size, mode = pick([2, 3, 5, 7]), pick(["zeros", "reflect", "circular"])
    conv = nn.Conv2d(4, 6, size, pick([1, 2]), pick([0, 1]), pick([1, 2]), pick([1, 2]), pick([True, False]), mode)
    layer, images = to_steerable(conv), torch.randn(2, 4, 16, 16)
    basis = steerable_basis(size).float()
    conv.weight.data = torch.einsum("oiyx,myx,mvu->oivu", conv.weight.data, basis, basis)
    torch.testing.assert_close(layer(images), conv(images))
    assert torch.equal(to_standard(layer)(images), layer(images))


@pytest.mark.parametrize("model", ["alexnet", "resnet50_h", "pyramidnet"])
def test_folding_keeps_the_logits(model):
    network, images = create_model(model, "conv=steerable", "data=digits").eval(), torch.randn(2, 3, 8, 8)
    folded = to_standard(network)
    assert not any(isinstance(layer, SteerableConv2d) for layer in folded.modules())
    assert torch.equal(folded(images), network(images))


def test_layers_that_cannot_convert_are_left_alone_and_listed():
    module = nn.Sequential(nn.Conv2d(2, 2, (3, 5)), nn.ConvTranspose2d(2, 2, 3), nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 3))
    with pytest.warns(UserWarning, match="not square"):
        converted = to_steerable(module)
    assert list(unconvertible(module)) == ["0", "1"]
    assert [isinstance(layer, SteerableConv2d) for layer in converted] == [False, False, False, True]
    assert type(module[3]) is nn.Conv2d


def test_built_filters_start_with_a_standard_layers_variance():
    network = create_model("vgg_m", "conv=steerable", "head=linear")
    for _, layer in network.backbone.steerable_layers():
        assert float(layer.weight.detach().std()) == pytest.approx(0.01, rel=0.03)


def test_sgd_on_coefficients_is_projected_sgd_on_filters():
    layer = to_steerable(nn.Conv2d(3, 4, 5, bias=False).double())
    conv, images = copy.deepcopy(layer.fold()), torch.randn(2, 3, 9, 9).double()
    for module in (layer, conv):
        module(images).square().mean().backward()
        torch.optim.SGD(module.parameters(), 0.1, weight_decay=0.1).step()
    torch.testing.assert_close(layer.weight, to_steerable(conv).weight)
