import pytest
import torch
import torch.nn.functional as F

import convsmith
from convsmith import create_model
from convsmith.data.transforms import Mix, cut_out
from convsmith.evaluation.metrics import ErrorMetrics
from convsmith.layers.shortcuts import ShakeDrop
from tests.support import config_of, rate


def rates(*overrides):
    recipe = config_of(*overrides).recipe
    return [rate(recipe, 7 * epoch + 3, 7) for epoch in range(recipe.epochs)]


def test_the_papers_schedules():
    assert rates() == pytest.approx([0.1] * 150 + [0.01] * 75 + [0.001] * 75)
    assert rates("data=cifar100", "recipe.epochs=4") == pytest.approx([0.5, 0.5, 0.05, 0.005])
    assert rates("data=imagenet") == pytest.approx([0.05 * 0.1 ** (epoch // 30) for epoch in range(100)])
    assert rates("model=resnet50_d", "data=imagenet") == pytest.approx([0.1 * 0.1 ** (e // 30) for e in range(90)])
    assert rates("model=vgg16", "data=imagenet") == pytest.approx([10 ** (-(16 + 3 * t) / 19) for t in range(1, 21)])


def test_cosine_decay_after_warm_up_is_pytorchs():
    recipe = config_of("recipe.schedule=cosine", "recipe.warmup=0.2", "recipe.epochs=5").recipe
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    cosine, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40), [0.01 * n for n in range(1, 11)]
    for _ in range(40):
        expected += cosine.get_last_lr()
        optimizer.step(), cosine.step()
    assert [rate(recipe, step, 10) for step in range(50)] == pytest.approx(expected)


@pytest.mark.parametrize(("model", "decays"), [("pyramidnet", [1e-4, 1e-4]), ("vgg_m", [5e-4, 0])])
def test_weight_decay_on_batch_norm_and_biases(model, decays):
    layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    config = config_of(f"model={model}", "data=imagenet")
    groups = config.optimizer.optimize(list(layers.parameters()), layers, config.recipe).param_groups
    assert [(len(group["params"]), group["weight_decay"]) for group in groups] == list(zip([1, 3], decays, strict=True))


def test_errors_are_means_over_images_and_not_over_classes():
    errors, logits = ErrorMetrics(), torch.tensor([[3.0, 2, 1]] * 10)
    for labels in (torch.tensor([0] * 7), torch.tensor([0, 0, 2])):
        errors.update(logits[: len(labels)], labels, F.cross_entropy(logits[: len(labels)], labels, reduction="sum"))
    scores = errors.scores()
    assert (scores.top1_error, scores.top5_error, scores.samples) == (10, 0, 10)
    assert scores.loss == pytest.approx(float(F.cross_entropy(logits, torch.tensor([0] * 9 + [2]))))


def test_shakedrop_factors():
    layer, forward, backward = ShakeDrop(0.3), [], []
    for _ in range(1000):
        branch = torch.ones(16, 2, 1, 1, requires_grad=True)
        (out := layer(branch)).sum().backward()
        assert torch.equal(out[:, 0], out[:, 1])
        forward.append(out.detach()[:, 0].flatten()), backward.append(branch.grad[:, 0].flatten())
    forward, backward = torch.stack(forward), torch.stack(backward)
    disturbed = (forward != 1).any(1)
    assert float(disturbed.float().mean()) == pytest.approx(0.3, abs=0.04)
    assert (forward[disturbed] != 1).all() and (backward[~disturbed] == 1).all()
    factors, quartiles = torch.stack([forward[disturbed].flatten(), backward[disturbed].flatten()]), torch.arange(5) / 4
    torch.testing.assert_close(
        factors.quantile(quartiles, 1).T, torch.stack([2 * quartiles - 1, quartiles]), atol=0.04, rtol=0
    )
    assert abs(factors.corrcoef()[0, 1]) < 0.05 and forward[disturbed].std(1).min() > 0.2
    assert float(layer.eval()(torch.ones(1, 1, 1, 1))) == pytest.approx(0.7)


def test_branch_noise_grows_with_depth():
    shaken = create_model("pyramidnet", "model.depth=14", "recipe.shakedrop=0.6").backbone.units()
    assert [unit.noise.probability for unit in shaken] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    last = create_model("resnet50_a", "recipe.stochastic_depth=0.25").backbone.units()[-1].noise
    out = last(torch.ones(4000, 1, 1, 1))
    assert out.unique().tolist() == pytest.approx([0, 4 / 3]) and float(out.mean()) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("method", ["cutmix", "mixup"])
def test_label_weights_are_the_shares_of_the_pixels(method):
    mix, shares = Mix(float(method == "mixup"), float(method == "cutmix"), 0.5, 3), []
    for _ in range(200):
        images, targets = mix(torch.eye(3)[:, :, None, None].repeat(1, 1, 16, 16), torch.arange(3))
        if targets.ndim == 2:
            torch.testing.assert_close(images.mean((2, 3)), targets)
            assert method == "mixup" or set(images.unique().tolist()) <= {0, 1}
            shares.append(float(targets[0, 0]))
    assert 75 < len(shares) < 125 and min(shares) < 0.5 < max(shares)


def test_cutout_zeroes_one_square_of_its_own_in_each_image():
    holes = cut_out(torch.ones(300, 3, 16, 16), 6)[:, 0] == 0
    heights, widths = holes.any(2).sum(1), holes.any(1).sum(1)
    assert torch.equal(holes.sum((1, 2)), heights * widths) and len(holes.unique(dim=0)) > 100
    assert (heights.min(), heights.max(), widths.min(), widths.max()) == (3, 6, 3, 6)


def test_shakedrops_recipe_decays_all_but_the_units_batchnorm():
    module, _ = convsmith.configure("data=digits", "model.depth=11", "recipe=shakedrop")
    groups = module.configure_optimizers().param_groups
    decay = {parameter: group["weight_decay"] for group in groups for parameter in group["params"]}
    for name, parameter in module.network.named_parameters():
        assert decay[parameter] == (0 if ".branch.bn" in name else 5e-5), name


def test_a_wide_resnet_starts_by_fan_in():
    network = convsmith.create_model("wide_resnet", "model.depth=10", "seed=0")
    for conv in (layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)):
        assert conv.weight.std().item() == pytest.approx((2 / conv.weight[0].numel()) ** 0.5, rel=0.1)
