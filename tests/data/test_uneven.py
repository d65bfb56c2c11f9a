"""Long images, and classes of very different sizes."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.utils.class_weight import compute_class_weight

import convsmith
from convsmith.data.samplers import TrainingSampler
from convsmith.data.transforms import Normalize
from convsmith.methods.objective import Objective, class_weights
from convsmith.training.inputs import fitted_to
from tests.support import COLORS, FOLDER, config_of, make_tree, picture, succeed

LONG = ("data=folder", "data.image_size=32")


def strip():
    """Grey, with a red and a blue end."""
    image = Image.new("RGB", (200, 40), "gray")
    image.paste("red", (0, 0, 20, 40))
    image.paste("blue", (180, 0, 200, 40))
    return image


def shows_both_ends(pixels):
    return all(((pixels.int() - torch.tensor(end)).abs().amax(2) < 60).any() for end in ((255, 0, 0), (0, 0, 255)))


@pytest.mark.parametrize(("fit", "whole"), [("pad", True), ("squash", True), ("crop", False)])
def test_pad_and_squash_keep_the_image_whole_in_training_too(fit, whole):
    config = config_of(*LONG, f"data.fit={fit}", f"recipe.crop={'shift' if fit == 'pad' else 'resized'}")
    train = config.train_transform()
    views = [config.data.eval_transform()(strip()), *(train(strip(), seed) for seed in range(20))]
    assert all(view.shape == (32, 32, 3) and shows_both_ends(view) == whole for view in views)
    assert len({view.numpy().tobytes() for view in views}) > 3


def test_padding_keeps_the_aspect_and_is_zero_to_the_network():
    data = config_of(*LONG, "data.fit=pad").data
    inputs = Normalize(data.mean, data.std)(data.eval_transform()(strip())[None])[0]
    assert (inputs.abs().amax((0, 2)) > 0.02).nonzero().flatten().tolist() == list(range(13, 19))


def test_the_default_pads_long_images_and_the_checkpoint_remembers():
    usual = config_of(*LONG, f"data.root={make_tree('usual')}")
    assert fitted_to(usual, usual.data.load(training=True)).data.chosen_fit == "crop"
    for number, name in enumerate([*COLORS] * 3):
        Path("long", name).mkdir(parents=True, exist_ok=True)
        picture(COLORS[name], number, (15, 40)).save(f"long/{name}/{number}.png")
    assert "padded" in succeed(*FOLDER, "data.root=long", "recipe.epochs=1", "run_dir=run")
    data = config_of("data=folder", "data.image_size=16", "data.fit=pad").data
    expected = Normalize(data.mean, data.std)(data.eval_transform()(strip())[None])[0]
    assert torch.equal(convsmith.load_transform("run")(strip()), expected)


@given(st.lists(st.integers(0, 4), min_size=4, max_size=60), st.integers(0, 3), st.integers(0, 99))
def test_sampling_draws_classes_and_their_images_evenly_from_any_step_on_any_ranks(labels, epoch, seed):
    labels = np.array(labels)
    sampler = TrainingSampler(len(labels), 4, seed, balanced_by=labels)
    start, stop = epoch * sampler.steps_per_epoch, (epoch + 1) * sampler.steps_per_epoch
    drawn = np.concatenate([batch.indices for batch in sampler.batches(0, stop)])[-len(labels) :]
    assert np.ptp(np.bincount(labels[drawn], minlength=5)[np.unique(labels)]) <= 1
    times = np.bincount(drawn, minlength=len(labels))
    assert all(np.ptp(times[labels == label]) <= 1 for label in labels)
    rejoined = (next(sampler.batches(step, stop, rank, 2)) for step in range(start, stop) for rank in (0, 1))
    assert np.concatenate([batch.indices for batch in rejoined]).tolist() == drawn.tolist()


def test_the_balanced_loss_is_scikit_learns_weights_on_each_images_loss():
    labels, logits = torch.tensor([0, 0, 0, 0, 0, 1, 1, 2]), torch.randn(8, 3)
    weights = class_weights(labels.numpy(), 3)
    assert weights.numpy() == pytest.approx(compute_class_weight("balanced", classes=np.arange(3), y=labels.numpy()))

    objective = Objective(config_of("data.num_classes=3", "recipe.label_smoothing=0.1"))
    objective.class_weights = weights

    def summed_loss(targets):
        return objective.summed_loss(None, (logits.requires_grad_(), None), torch.empty(8), targets, 0.0)

    def expected(labels):
        return (weights[labels] * F.cross_entropy(logits, labels, reduction="none", label_smoothing=0.1)).sum()

    torch.testing.assert_close(summed_loss(labels), expected(labels))
    mixed = 0.3 * F.one_hot(labels) + 0.7 * F.one_hot(labels.flip(0))
    torch.testing.assert_close(summed_loss(mixed), 0.3 * expected(labels) + 0.7 * expected(labels.flip(0)))


def test_adjusted_logits_are_best_where_the_network_ignores_the_classes_shares():
    labels = torch.tensor([0, 0, 0, 0, 0, 1, 1, 2])
    objective = Objective(config_of("data.num_classes=3", "recipe.balance=logits"))
    objective.balance_classes(labels.numpy(), torch.device("cpu"))
    biases = torch.zeros(3, requires_grad=True)  # all that a network can learn from images that are alike
    objective.summed_loss(None, (biases.expand(8, 3), None), torch.empty(8), labels, 0.0).backward()
    torch.testing.assert_close(biases.grad, torch.zeros(3))
