import copy

import pytest
import torch
import torch.nn.functional as F

from convsmith import create_model
from convsmith.layers.shortcuts import Shortcut, add_widened
from convsmith.models.backbone import Execution
from tests.support import roughen


@pytest.mark.parametrize(
    ("overrides", "layers"),
    [
        ([], "bn conv bn relu conv bn"),
        (["model.first_relu=true"], "bn relu conv bn relu conv bn"),
        (["model.final_bn=false"], "bn conv bn relu conv"),
        (["model.first_relu=true", "model.final_bn=false"], "bn relu conv bn relu conv"),
        (["model.unit=bottleneck"], "bn conv bn relu conv bn relu conv bn"),
    ],
)
def test_blocks(overrides, layers):
    unit = create_model("pyramidnet", "model.depth=20", *overrides).backbone.units()[0]
    assert " ".join(name[:-1] for name, _ in unit.branch.named_children()) == layers


@pytest.mark.parametrize(
    ("kind", "existing_kept", "new_are_zero"),
    [
        ("identity_zeros", True, True),
        ("identity_projection", True, False),
        ("projection_zeros", False, True),
        ("projection", False, False),
    ],
)
def test_shortcuts(kind, existing_kept, new_are_zero):
    images = torch.randn(2, 4, 5, 5)
    out = add_widened(torch.zeros(2, 6, 3, 3), Shortcut(kind, 4, 6, stride=2)(images))
    assert torch.equal(out[:, :4], F.avg_pool2d(images, 2, ceil_mode=True)) == existing_kept
    assert (not out[:, 4:].any()) == new_are_zero


def test_half_a_channel_rounds_up():
    units = create_model("pyramidnet", "model.depth=14", "model.alpha=3").backbone.units()
    assert [unit.out_channels for unit in units] == [17, 17, 18, 18, 19, 19]


def test_the_baseline_doubles_its_width_by_stage():
    units = create_model("preact_resnet", "model.depth=14").backbone.units()
    assert [unit.out_channels for unit in units] == [16, 16, 32, 32, 64, 64]


@pytest.mark.parametrize("execution", [Execution(8), Execution(1, True), Execution(8, True, True)], ids=str)
@pytest.mark.parametrize(
    "overrides",
    [
        ["pyramidnet", "model.depth=32", "model.alpha=21"],
        ["pyramidnet", "model.depth=14", "model.alpha=21", "model.final_bn=false", "recipe.stochastic_depth=0.5"],
        ["pyramidnet", "model.depth=8", "model.shortcut=identity_projection"],
        ["pyramidnet_bottleneck", "model.depth=20", "model.alpha=13", "conv=steerable", "recipe.shakedrop=0.5"],
        ["resnet50_f", "model.stages=[{units:2,width:4,paths:[[3,1],[5,0.5]]}]", "head=linear"],
        ["vgg_f", "head=linear"],
    ],
    ids=" ".join,
)
def test_fast_paths_keep_logits_gradients_and_statistics(overrides, execution):
    plain = roughen(create_model(*overrides)).double()
    fast = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    fast.backbone.execute(execution)
    images, found = torch.randn(4, 3, 9, 9).double(), []
    for network in (plain, fast):
        torch.manual_seed(1)
        logits = network(images)
        logits.square().sum().backward()
        gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
        found.append((logits, gradients, network.state_dict(), network.eval()(images)))
    torch.testing.assert_close(*found, rtol=1e-8, atol=1e-9)
