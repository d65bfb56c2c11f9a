import signal

import pytest
import torch

import convsmith
from tests.support import TINY, At, assert_same_run, config_of

SHORT = (*TINY, "trainer.limit_train_batches=3")


def test_each_optimizer_brings_its_rate_and_decay_and_typed_ones_win():
    def settings(*overrides):
        recipe = config_of(*overrides).recipe
        return recipe.lr, recipe.weight_decay

    assert (settings(), settings("optimizer=adamw")) == ((0.1, 1e-4), (0.001, 0.05))
    assert settings("recipe.lr=0.2", "optimizer=muon", "recipe=fast") == (0.2, 0.05)
    assert settings("optimizer=adamw", "recipe.weight_decay=0") == (0.001, 0)


def test_adamw_is_pytorchs():
    module, _ = convsmith.configure(*TINY, "optimizer=adamw")
    twin = convsmith.create_model("pyramidnet", *TINY, "seed=0")
    images = torch.randn(4, 3, 8, 8)
    theirs = torch.optim.AdamW(twin.parameters(), 0.001, weight_decay=0.05)
    for network, optimizer in ((module.network, module.configure_optimizers()), (twin, theirs)):
        network(images).square().sum().backward()
        optimizer.step()
    torch.testing.assert_close(module.network.state_dict(), twin.state_dict())


@pytest.mark.parametrize("conv", ["standard", "steerable"])
def test_muon_moves_each_layers_filters_along_an_orthogonal_matrix(conv):
    module, _ = convsmith.configure(*TINY, "optimizer=muon", f"conv={conv}", "recipe.weight_decay=0")
    before = {name: parameter.detach().clone() for name, parameter in module.network.named_parameters()}
    for parameter in module.network.parameters():
        parameter.grad = torch.randn_like(parameter)
    module.configure_optimizers().step()
    for name, parameter in module.network.named_parameters():
        move = before[name] - parameter.detach()
        if parameter.ndim > 2:
            left, _, right = torch.linalg.svd(parameter.grad.flatten(1), full_matrices=False)
            assert torch.cosine_similarity(move.flatten(), (left @ right).flatten(), 0) > 0.97
            assert float(move.square().mean().sqrt()) == pytest.approx(0.2 * module.recipe.lr, rel=0.2)
        else:  # with Nesterov's look-ahead, AdamW's first step is (1 + beta) times the rate, in the gradient's sign
            torch.testing.assert_close(move, 1.9 * module.recipe.lr * parameter.grad.sign(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_resuming_is_exact_with_clipping_ema_and_sam(optimizer):
    run = *SHORT, f"optimizer={optimizer}", "recipe.clip_grad_norm=1", "recipe.ema=0.9", "recipe.sam=0.05"
    convsmith.train(*run, "run_dir=whole")
    with pytest.raises(KeyboardInterrupt):
        convsmith.train(*run, "run_dir=run", callbacks=[At(2, lambda _: signal.raise_signal(signal.SIGINT))])
    convsmith.train("resume=run")
    assert_same_run("run", "whole")


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_two_ranks_learn_as_two_passes_do(optimizer):
    run = *TINY, "recipe.epochs=1", f"optimizer={optimizer}"
    shared, alone = (
        convsmith.train(*run, "trainer.devices=2", "run_dir=a"),
        convsmith.train(*run, "trainer.accumulate=2", "run_dir=b"),
    )
    learned = (dict(convsmith.load_model(folder).named_parameters()) for folder in "ab")
    torch.testing.assert_close(*learned, atol=1e-5, rtol=0)
    assert shared.top1_error < 75 and alone.top1_error < 75
