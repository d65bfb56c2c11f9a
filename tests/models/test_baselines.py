"""The poster's rivals, against its counts and against pytorchcv on the same weights."""

import numpy as np
import pytest
import torch
import torchvision
from pytorchcv.models.densenet_cifar import get_densenet_cifar
from pytorchcv.models.preresnet_cifar import get_preresnet_cifar
from pytorchcv.models.resnet_cifar import get_resnet_cifar
from pytorchcv.models.wrn_cifar import get_wrn_cifar

from convsmith import create_model
from convsmith.data.transforms import EvalTransform, TrainTransform
from convsmith.models.classifier import build_on_meta, count_parameters
from tests.support import config_of, rate, roughen


def small_resnet18():
    peer = torchvision.models.resnet18(num_classes=10)
    peer.conv1, peer.maxpool = torch.nn.Conv2d(3, 64, 3, 1, 1, bias=False), torch.nn.Identity()
    return peer


@pytest.mark.parametrize(
    ("overrides", "make"),
    [
        ("resnet model.depth=20 model.shortcut=projection", lambda: get_resnet_cifar(10, 20, False)),
        (
            "resnet model.depth=20 model.shortcut=projection model.unit=bottleneck",
            lambda: get_resnet_cifar(10, 20, True),
        ),
        ("preact_resnet model.depth=29 model.unit=bottleneck", lambda: get_preresnet_cifar(10, 29, True)),
        ("wide_resnet model.depth=16 model.width=2", lambda: get_wrn_cifar(10, 16, 2)),
        ("densenet model.depth=22 model.growth=7 model.bottleneck=true", lambda: get_densenet_cifar(10, 22, 7, True)),
        (
            "densenet model.depth=10 model.growth=6 model.compression=0.5 model.stem_width=12",
            lambda: get_densenet_cifar(10, 10, 6, False),
        ),
        ("resnet18", small_resnet18),
        ("resnet18 data=imagenet", torchvision.models.resnet18),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_logits_are_the_peers(overrides, make):
    network, peer = create_model(*overrides.split()), roughen(make())
    network.load_state_dict(dict(zip(network.state_dict(), peer.state_dict().values(), strict=True)))
    images = torch.randn(2, 3, 32, 32).double()
    torch.testing.assert_close(network.double().eval()(images), peer.double().eval()(images))


@pytest.mark.parametrize(
    ("overrides", "millions"),
    [
        ("model=resnet", 1.7),
        ("model=resnet model.depth=1202", 19.4),
        ("model=preact_resnet model.depth=164 model.unit=bottleneck", 1.7),
        ("model=preact_resnet model.depth=1001 model.unit=bottleneck", 10.3),  # the poster has 10.2
        ("model=wide_resnet model.depth=40 model.width=4", 8.9),  # the poster has 8.7
        ("model=wide_resnet", 36.5),
        ("model=densenet", 27.2),
        ("model=densenet model.depth=190 model.growth=40 model.bottleneck=true", 25.6),
    ],
)
def test_counts_are_the_posters_or_else_those_of_the_authors_code(overrides, millions):
    assert round(count_parameters(build_on_meta(config_of(*overrides.split()).network)) / 1e6, 1) == millions


def test_the_zero_padded_shortcut_subsamples():
    unit, images = create_model("resnet", "model.depth=8").backbone.units()[1], torch.rand(2, 16, 8, 8)
    unit.deleted = True
    assert torch.equal(unit(images), torch.cat([images[:, :, ::2, ::2], torch.zeros(2, 16, 4, 4)], 1))


def test_each_has_its_papers_recipe():
    def rates(*overrides):
        recipe = config_of(*overrides).recipe
        return [rate(recipe, 391 * epoch + 390, 391) for epoch in range(1, recipe.epochs)]

    assert rates("model=wide_resnet") == pytest.approx([0.1] * 59 + [0.02] * 60 + [0.004] * 40 + [0.0008] * 40)
    assert rates("model=resnet", "data=cifar100") == pytest.approx([0.1] * 81 + [0.01] * 41 + [0.001] * 41)
    assert config_of("model=densenet").recipe.batch_size == 64
    assert config_of("model=preact_resnet", "model.unit=bottleneck").recipe.name == "resnet_cifar"
    assert config_of("model=preact_resnet").recipe.name == "pyramidnet_cifar10"


def test_reflected_padding_is_numpys():
    pixels = torch.randint(256, (2, 8, 8, 3), dtype=torch.uint8)
    padded = TrainTransform(EvalTransform(8, 1), "reflect", 4).pad(pixels)
    np.testing.assert_array_equal(padded, np.pad(pixels, ((0, 0), (4, 4), (4, 4), (0, 0)), "reflect"))
