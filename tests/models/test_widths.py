"""model.unit, model.width_multiplier and the budgets, in every family of ours."""

import pytest
import torch

from convsmith import create_model
from convsmith.analysis.complexity import totals
from tests.support import FIXED_STEM, REPOSITORY, config_of, refuse, write_plugin

PLUGINS = f"plugins=[{REPOSITORY}/examples/squeeze_excite.py,{REPOSITORY}/examples/all_conv.py]"
RESIDUAL = [
    *("pyramidnet model.depth=14", "pyramidnet_fast", "preact_resnet model.depth=14", "resnet model.depth=14"),
    *("resnet18", "wide_resnet model.depth=16 model.width=2", "resnet50_a", "resnet50_h"),
]
OTHERS = ["densenet model.depth=22 model.growth=12", "alexnet", "vgg16"]


def size_of(*overrides):
    config = config_of(*overrides).with_num_classes()
    return totals(config.network, config.data.evaluation_size)


@pytest.mark.parametrize("network", RESIDUAL)
def test_a_registered_unit_is_every_branch_and_all_parameters_learn(network):
    built = create_model(
        *network.split(), PLUGINS, "model.unit=se", "model.width_multiplier=0.25", "recipe.shakedrop=0.1"
    )
    assert {type(unit.branch[-1]).__name__ for unit in built.backbone.units()} == {"SqueezeExcitation"}
    built(torch.randn(4, 3, 32, 32)).square().sum().backward()
    without = {name for name, parameter in built.named_parameters() if parameter.grad is None}
    assert without == (FIXED_STEM if "fast" in network else set())


@pytest.mark.parametrize("network", RESIDUAL + OTHERS)
def test_the_multiplier_scales_every_width(network):
    usual, wide = (create_model(*network.split(), f"model.width_multiplier={factor}") for factor in (0.25, 0.5))
    fixed = {3, 10, 24}  # colours, classes, and the whitening stem of pyramidnet_fast
    for one, other in zip(usual.head.parameters(), wide.head.parameters(), strict=True):
        assert len(one) in fixed or len(other) == pytest.approx(2 * len(one), abs=4)
    assert wide.backbone.out_channels == pytest.approx(2 * usual.backbone.out_channels, abs=4)
    assert usual(torch.randn(2, 3, 32, 32)).shape == (2, 10)


def test_a_multiplier_is_the_same_network_as_widths_by_hand():
    scaled = create_model("resnet18", "model.width_multiplier=0.25", "seed=0")
    by_hand = create_model("resnet18", "model.widths=[16,32,64,128]", "seed=0")
    torch.testing.assert_close(scaled.state_dict(), by_hand.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("measure", "budget"), [("parameters", 4e5), ("flops", 3e7)])
@pytest.mark.parametrize("network", [*RESIDUAL[:-2], *OTHERS, "all_conv"])
def test_a_budget_is_met(network, measure, budget):
    found = size_of(*f"model={network}".split(), PLUGINS, f"model.{measure}={budget}")
    assert found[measure] == pytest.approx(budget, rel=0.05)


@pytest.mark.parametrize("others", ["model.unit=se", "conv=steerable head=dense_bow_max"])
def test_a_budget_counts_the_unit_the_conv_and_the_head(others):
    built = create_model("resnet", "model.depth=14", PLUGINS, *others.split(), "model.parameters=3e5")
    assert sum(parameter.numel() for parameter in built.parameters()) == pytest.approx(3e5, rel=0.05)


def test_widths_that_a_model_cannot_be_built_with_are_passed_over():
    body = "def mine(width: int = 64): return nn.Sequential(nn.Conv2d(3, width, 3), nn.GroupNorm(8, width))"
    plugin = write_plugin(f"@convsmith.register('model')\n{body}")
    assert config_of(plugin, "model=mine", "model.parameters=16000").with_num_classes().model.width == 400
    assert "the nearest is 650, with model.width=16" in refuse(plugin, "model=mine", "model.parameters=800")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("model=resnet18 model.parameters=100", "the nearest is"),
        ("model=pyramidnet_fast model.flops=1000", "model.width_multiplier"),
        ("model=resnet18 model.parameters=1e5 model.flops=1e7", "exclude each other"),
        ("model=resnet18 model.parameters=1e5 model.width_multiplier=2", "exclude each other"),
        ("model=timm model.parameters=1e5", "no integer key"),
        ("model=timm model.width_multiplier=2", "not a setting of model=timm"),
        ("model=vgg16 model.unit=basic", "not a setting of model=vgg16"),
        ("model=resnet18 model.width_multiplyer=2", "model.width_multiplier?"),
    ],
)
def test_what_cannot_be_met_is_refused(arguments, named):
    assert named in refuse("data=digits", *arguments.split())
