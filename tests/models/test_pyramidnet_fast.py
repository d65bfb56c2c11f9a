import copy

import pytest
import torch

import convsmith
from convsmith.analysis.complexity import totals
from convsmith.config.root import Config
from convsmith.layers.norm import convert_sync_batchnorm
from convsmith.models.backbone import Execution
from convsmith.models.classifier import create_network
from convsmith.models.pyramidnet import PatchComponents
from tests.support import config_of, write_plugin


def gradient_of(network):
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters() if parameter.requires_grad])


def test_its_default_run_has_the_arithmetic_that_the_docs_state():
    config = config_of("model=pyramidnet_fast")
    assert config.recipe.name == "fast"
    flops = [totals(config.network, side)["flops"] for side in config.recipe.sizes]
    assert 6 * sum(flops) / len(flops) * 50_000 * config.recipe.epochs == pytest.approx(0.168e15, rel=0.005)


def test_the_first_layer_is_an_orthonormal_basis_with_both_signs_and_never_learns():
    stem = convsmith.create_model("pyramidnet_fast").backbone.stem
    assert torch.equal(stem.components.weight, PatchComponents().weight) and not list(stem.components.parameters())
    basis, negatives = stem.components.weight.flatten(1).chunk(2)
    torch.testing.assert_close(basis @ basis.T, torch.eye(12))
    assert torch.equal(basis, -negatives)


def test_no_gradient_reaches_the_stem_unless_a_stored_run_trained_it():
    network, images = convsmith.create_model("pyramidnet_fast", "model.alpha=2"), torch.randn(2, 3, 8, 8)
    assert not network.backbone.stem(images).requires_grad
    network.backbone.tail.bn.weight.requires_grad_(False)
    trained = [parameter.requires_grad for parameter in network.parameters()]
    convert_sync_batchnorm(network, on_gpu=False)
    assert [parameter.requires_grad for parameter in network.parameters()] == trained
    stored = config_of("model=pyramidnet_fast", "model.alpha=2").to_stored()
    del stored["model"]["fixed_stem"]
    stem = create_network(Config.from_stored(stored, "A stored run").network, seed=0).backbone.stem
    assert stem(images).requires_grad and not hasattr(stem, "gains")


def test_another_norm_gets_the_same_fixed_stem():
    plugin = write_plugin("@convsmith.register('norm')\ndef same(channels): return nn.BatchNorm2d(channels, 5e-4)")
    images = torch.randn(2, 3, 8, 8)
    ours, theirs = (
        convsmith.create_model("pyramidnet_fast", "model.alpha=2", *typed).train().backbone.stem(images)
        for typed in ([], [plugin, "norm=same"])
    )
    assert torch.equal(ours, theirs) and not theirs.requires_grad


@pytest.mark.parametrize("side", [32, 15])
def test_the_cpus_fast_path_computes_the_same_function(side):
    plain = convsmith.create_model("pyramidnet_fast", "model.alpha=7", "seed=0")
    fast = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    fast.backbone.execute(Execution(8, fuse_shortcuts=True))
    images = torch.randn(32, 3, side, side, generator=torch.Generator().manual_seed(0))
    logits = [network(images) for network in (plain, fast)]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-4)
    for found in logits:
        found.square().sum().backward()
    one, other = map(gradient_of, (plain, fast))
    assert (one - other).norm() < 1e-2 * one.norm()  # a max-pool may break a near tie the other way


@pytest.mark.parametrize("depth", [8, 20])
def test_grey_images_give_first_gradients_of_an_ordinary_size(depth):
    network = convsmith.create_model("pyramidnet_fast", "model.alpha=2", f"model.depth={depth}", "seed=0")
    grey = torch.randn(16, 1, 16, 16).expand(-1, 3, -1, -1)
    torch.nn.functional.cross_entropy(network(grey), torch.arange(16) % 10).backward()
    assert gradient_of(network).norm() < 30
