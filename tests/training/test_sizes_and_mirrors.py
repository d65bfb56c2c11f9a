"""recipe.sizes, recipe.mirror_filters and data.test_views."""

import os
import signal

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback

import convsmith
from convsmith.methods.mirroring import MirrorTies
from tests.support import (
    REPOSITORY,
    TINY,
    At,
    assert_same_run,
    checkpoint_of,
    config_of,
    finish,
    launch,
    refuse,
    result_of,
    rows_of,
    succeed,
    write_plugin,
)

FAST = "model=pyramidnet_fast", "model.alpha=1.5"
MIRRORED = *FAST, "data=digits", "recipe.epochs=2", "recipe.sizes=[4,6,8]", "recipe.mirror_filters=true"
SHUFFLE = """
@convsmith.register("activation")
def shuffled():
    return type("Shuffled", (nn.Module,), {"forward": lambda _, x: x.roll(1, 1).relu()})()
@convsmith.register("surgery")
def learned_stem(network):
    network.backbone.stem.components = nn.Conv2d(3, 24, 3, padding=1)
@convsmith.register("head")
def flat(channels, classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(classes))
"""


class Sides(Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_start(self, trainer, module, *_):
        self.hook = module.network.register_forward_pre_hook(lambda _, x: self.seen.append(x[0].shape[2:]))

    def on_train_batch_end(self, *_):
        self.hook.remove()


def test_each_size_gets_an_equal_share_and_added_epochs_the_last():
    sides = Sides()
    convsmith.train(*TINY, "trainer.limit_train_batches=3", "recipe.sizes=[4,0.75,8]", "run_dir=run", callbacks=[sides])
    assert sides.seen == [(side, side) for side in (4, 4, 6, 6, 8, 8)]
    recipe = config_of("recipe.sizes=[16,24]", "recipe.epochs=3", "recipe.schedule_epochs=2").recipe
    assert [recipe.size_at(step, 2) for step in range(6)] == [16, 16, 24, 24, 24, 24]


@pytest.mark.parametrize(
    ("typed", "sizes", "mirrored"),
    [
        ("", [16, 24, 32], True),
        ("data=folder data.image_size=64", [32, 48, 64], False),
        ("data=folder data.image_size=16 recipe.flip=true", [], True),
        ("head=fc conv=steerable", [], True),
        ("model.width_multiplier=0.3 surgery=blur_pool", [16, 24, 32], True),
        (f"plugins={REPOSITORY}/examples/squeeze_excite.py model.unit=se", [16, 24, 32], True),
        ("plugins=mine.py head=flat activation=shuffled", [], False),
        ("callbacks=early_stopping", [], True),
        ("plugins=mine.py surgery=learned_stem", [16, 24, 32], False),
        ("norm=group", [16, 24, 32], False),
    ],
)
def test_the_defaults_fit_the_data_and_the_network(typed, sizes, mirrored):
    write_plugin(SHUFFLE)
    recipe = config_of(*FAST, *typed.split()).recipe
    assert (recipe.sizes, recipe.mirror_filters) == (sizes, mirrored)


def test_own_images_take_the_smaller_batch():
    sizes = [config_of(*FAST, f"data={name}").recipe.batch_size for name in ("cifar100", "folder", "digits")]
    assert sizes == [256, 128, 128]


def test_typed_values_that_do_not_fit_are_refused(digits_run):
    assert "above data.image_size=8" in refuse(*TINY, "recipe.sizes=[16]")
    assert "one size" in refuse(*TINY, "recipe.sizes=[6,8]", "head=fc")
    assert "needs pyramidnet_fast" in refuse(*TINY, "recipe.mirror_filters=true")
    assert "order of the channels" in refuse(*MIRRORED, "norm=group")
    assert "checkpoint" in refuse(f"checkpoint={digits_run}", "recipe.mirror_filters=true")
    assert "test_views" in refuse(*TINY, "data.test_views=3")


@pytest.mark.parametrize(
    "parts", [["conv=standard"], ["conv=steerable", "head=dense_bow_avg", "head.words=30", "head.width=10"]]
)
def test_tied_gradients_are_those_of_the_batch_and_its_mirror_image(parts):
    network = convsmith.create_model("pyramidnet_fast", "model.alpha=1.9", *parts).double()
    stem, ties = network.backbone.stem.components, MirrorTies(network)
    stem.padding, stem.padding_mode = (0, 0), "zeros"  # its one-sided padding would shift the mirror image by a pixel
    ties.tie_weights()
    images = torch.randn(4, 3, 17, 17, dtype=torch.float64)

    def loss(x):
        return F.cross_entropy(network(x), torch.arange(4))

    wanted = torch.autograd.grad((loss(images) + loss(images.flip(3))) / 2, ties.parameters)
    loss(images).backward()
    ties.tie_gradients()
    torch.testing.assert_close([parameter.grad for parameter in ties.parameters], list(wanted), rtol=1e-4, atol=1e-5)


def test_a_mirrored_run_keeps_its_pairs_and_resumes_exactly():
    command = *MIRRORED, "trainer.limit_train_batches=4"
    succeed(*command, "run_dir=whole")
    with pytest.raises(KeyboardInterrupt):
        convsmith.train(*command, "run_dir=parts", callbacks=[At(3, lambda _: os.kill(os.getpid(), signal.SIGINT))])
    succeed("resume=parts")
    assert_same_run("whole", "parts")
    filters = checkpoint_of("whole")["state_dict"]["backbone.stages.1.0.branch.conv2.weight"][27:, 27:]
    assert torch.equal(filters[0, 2], filters[1, 3].flip(1)) and not torch.equal(filters[0, 2], filters[1, 3])


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon", "muon_normalized"])
def test_two_ranks_train_mirrored_filters_on_grey_images(optimizer):
    command = *MIRRORED, f"optimizer={optimizer}", "recipe.epochs=8", "trainer.devices=2", "data.test_views=2"
    finish(launch(*command, "run_dir=run"))
    assert result_of("run")["top1_error"] < 40


@pytest.mark.parametrize("views", [2, 6])
def test_views_average_the_logits_and_are_a_departure(digits_run, views):
    succeed("task=evaluate", f"checkpoint={digits_run}", f"data.test_views={views}", "run_dir=views")
    network, test = convsmith.load_model(digits_run), config_of(*TINY).data.load(training=False).test
    transform = convsmith.load_transform(digits_run)
    images = np.stack([transform(test.open(index)) for index in range(len(test))])
    padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)), "reflect")
    corners = [1] if views == 2 else [1, 1, 0, 2]
    crops = [torch.tensor(padded[:, :, at : at + 8, at : at + 8]) for at in corners]
    with torch.no_grad():
        logits = torch.stack([network(view) for crop in crops for view in (crop, crop.flip(3))]).mean(0)
    result = result_of("views")
    assert result["loss"] == pytest.approx(float(F.cross_entropy(logits, torch.tensor(test.labels))), rel=1e-4)
    assert f"{views} views" in result["departures"][-1]


def test_a_run_scores_its_views_and_its_checkpoint_can_be_scored_with_one():
    succeed(*TINY, "recipe.epochs=1", "trainer.limit_train_batches=3", "data.test_views=2", "run_dir=run")
    succeed("task=evaluate", "checkpoint=run", "run_dir=two")
    succeed("task=evaluate", "checkpoint=run", "data.test_views=1", "run_dir=one")
    assert rows_of("run/predictions.csv") == rows_of("two/predictions.csv") != rows_of("one/predictions.csv")
    assert ["views" in str(result_of(name)["departures"]) for name in ("run", "two", "one")] == [True, True, False]
