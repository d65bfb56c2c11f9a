"""What is scored is what is saved."""

import signal

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, ModelPruning
from torch import nn

import convsmith
from convsmith.evaluation.loop import place
from tests.support import (
    TINY,
    At,
    assert_same_run,
    checkpoint_of,
    config_of,
    finish,
    launch,
    result_of,
    rows_of,
    succeed,
    write_plugin,
)

SHORT = *TINY, "trainer.limit_train_batches=6"


class HalveForScoring(Callback):
    """An average of one's own, which knows nothing of checkpoints."""

    def on_validation_start(self, trainer, module):
        module.network.head.classifier.weight.data.mul_(0.5)

    def on_validation_end(self, trainer, module):
        module.network.head.classifier.weight.data.mul_(2)


class ChangeAtTheEnd(Callback):
    def on_fit_end(self, trainer, module):
        module.network.backbone.stem.conv.weight.data.neg_()


class Prune(Callback):
    def on_fit_start(self, trainer, module):
        torch.nn.utils.prune.l1_unstructured(module.network.head.classifier, "weight", 0.5)
        torch.nn.utils.prune.l1_unstructured(module.network.backbone.stem.conv, "weight", 0.5)


CALLBACKS = {
    "Lightning's average": lambda: [EMAWeightAveraging(decay=0.9)],
    "lent weights": lambda: [HalveForScoring()],
    "lent weights and an early stop": lambda: [HalveForScoring(), EarlyStopping("val/loss", min_delta=9, patience=1)],
    "a last change": lambda: [ChangeAtTheEnd()],
    "pruning": lambda: [Prune()],
    "Lightning's pruning": lambda: [ModelPruning("l1_unstructured", parameter_names=["weight"], amount=0.1)],
}


@pytest.mark.parametrize("name", CALLBACKS)
def test_the_checkpoint_gives_the_runs_numbers(name):
    longer = "recipe.epochs=3", "data.val_fraction=0.1"
    result = convsmith.train(*SHORT, *longer, "run_dir=run", callbacks=CALLBACKS[name]())
    succeed("task=evaluate", "checkpoint=run", "run_dir=last")
    succeed("task=evaluate", "checkpoint=run/checkpoints/best.ckpt", "run_dir=best")
    assert result_of("last")["loss"] == pytest.approx(result.loss, abs=1e-5)
    assert float(rows_of("run/metrics.csv")[-1]["test_loss"]) == result.loss
    assert result_of("best")["top1_error"] == result.best.top1_error
    weight = convsmith.ClassifierModule.load_from_checkpoint("run").network.head.classifier.weight
    assert torch.equal(weight, convsmith.load_model("run").head.classifier.weight)
    assert (weight == 0).any() == ("pruning" in name)


@pytest.mark.parametrize("name", ["Lightning's average", "lent weights"])
@pytest.mark.parametrize("step", [6, 8])
def test_such_a_run_resumes_exactly(name, step):
    convsmith.train(*SHORT, "run_dir=whole", callbacks=CALLBACKS[name]())
    with pytest.raises(KeyboardInterrupt):
        stop = At(step, lambda _: signal.raise_signal(signal.SIGINT))
        convsmith.train(*SHORT, "run_dir=run", callbacks=[*CALLBACKS[name](), stop])
    convsmith.train("resume=run", callbacks=CALLBACKS[name]())
    assert_same_run("run", "whole")


@pytest.mark.parametrize(
    "change",
    [
        lambda branch: setattr(branch, "relu2", nn.GELU()),
        lambda branch: setattr(branch, "conv2", nn.Conv2d(20, 20, 3, padding=2, dilation=2, bias=False)),
        lambda branch: setattr(branch, "conv2", nn.Conv2d(20, 20, 5, padding=2, bias=False)),
        lambda branch: setattr(branch, "bn2", nn.GroupNorm(2, 20)),
        lambda branch: branch.conv1.register_forward_hook(lambda _, __, output: output.abs()),
    ],
)
def test_a_change_that_no_checkpoint_can_hold_is_refused_before_training(change):
    class Swap(Callback):
        def on_train_start(self, trainer, module):
            change(module.network.backbone.stages[0][0].branch)

    with pytest.raises(ValueError, match=r"rebuilt.*surgery="):
        convsmith.train(*SHORT, "run_dir=run", callbacks=[Swap(), At(1, lambda _: pytest.fail("It trained."))])


def test_a_network_that_no_seed_decides_is_refused():
    plugin = write_plugin("""
import random
@convsmith.register("activation")
class Drawn(nn.Module):
    def __init__(self): super().__init__(); self.slope = random.SystemRandom().random()
    def forward(self, x): return nn.functional.leaky_relu(x, self.slope)""")
    with pytest.raises(ValueError, match="rebuilt"):
        convsmith.train(*SHORT, plugin, "activation=drawn")


def test_hooks_see_every_layer_as_it_is_and_the_fast_path_returns():
    module, _ = convsmith.configure(*TINY)
    network, images = module.network, torch.randn(4, 3, 8, 8)

    def outputs():
        found = {}
        layers = [layer for layer in network.backbone.modules() if not isinstance(layer, nn.Identity)][1:]
        hooks = [layer.register_forward_hook(lambda *call: found.update({call[0]: call[2]})) for layer in layers]
        network.eval()(images)
        for hook in hooks:
            hook.remove()
        return [found[layer].clone() for layer in layers]

    for relu in (layer for layer in network.modules() if isinstance(layer, nn.ReLU)):
        relu.inplace = False
    plain = outputs()
    module, _ = convsmith.configure(*TINY)
    network = place(module.network, module.config, torch.device("cpu"))
    torch.testing.assert_close(outputs(), plain)
    network(images)
    assert network.backbone.is_padded and network.backbone.tail.relu.inplace


def test_the_last_statistics_are_those_of_the_training_images(digits_run):
    network, config = convsmith.load_model(digits_run), config_of(*TINY)
    images = config.data.load(training=True).train
    inputs = config.normalizer()(torch.from_numpy(images.source.pixels[images.rows]))
    with torch.no_grad():
        before_the_norm = network.backbone.stem.conv(inputs)
    norm = network.backbone.stem.bn
    torch.testing.assert_close(norm.running_mean, before_the_norm.mean((0, 2, 3)), atol=1e-5, rtol=0)
    torch.testing.assert_close(norm.running_var, before_the_norm.var((0, 2, 3)), atol=0, rtol=0.01)


def test_a_short_run_is_scored_with_statistics_that_fit_it():
    short = "model=pyramidnet_fast", "model.alpha=3", "data=digits", "recipe.epochs=2", "trainer.accelerator=cpu"
    short += ("model.fixed_stem=false",)  # a stem that learns leaves the running statistics far behind
    assert convsmith.train(*short).top1_error < 5 < convsmith.train(*short, "recipe.statistics_images=0").top1_error


def test_the_papers_recipes_and_frozen_layers_keep_their_statistics(digits_run):
    for overrides in ([], ["data=imagenet", "model=resnet50_a"], ["model=wide_resnet"], ["recipe=finetune"]):
        assert config_of(*overrides).recipe.statistics_images == 0
    succeed(f"checkpoint={digits_run}", "recipe.epochs=1", "recipe.freeze=stage1", "recipe.lr=0.1", "run_dir=run")
    before, after = (checkpoint_of(run)["state_dict"] for run in (digits_run, "run"))
    moved = [name for name in before if "running_mean" in name and not torch.equal(before[name], after[name])]
    assert moved and not any(name.startswith(("backbone.stem", "backbone.stages.0")) for name in moved)


@pytest.mark.slow
def test_the_statistics_are_the_same_on_two_ranks():
    still = *SHORT, "recipe.lr=0", "recipe.epochs=1"
    succeed(*still, "run_dir=one")
    finish(launch(*still, "trainer.devices=2", "recipe.sync_batchnorm=true", "run_dir=two"))
    one, two = (checkpoint_of(run)["state_dict"] for run in ("one", "two"))
    torch.testing.assert_close(one, two, atol=0, rtol=0)


def test_an_average_keeps_counters_and_infinities_whole():
    plugin = write_plugin("""
@convsmith.register("activation")
class Counted(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("running_count", torch.tensor(0))
        self.floor = nn.Parameter(torch.tensor(-torch.inf), requires_grad=False)
    def forward(self, x):
        self.running_count += self.training
        return x.clamp(min=self.floor).relu()""")
    convsmith.train(*SHORT, plugin, "activation=counted", "recipe.ema=0.9", "run_dir=run")
    layer = convsmith.load_model("run", plugin).backbone.tail.relu
    assert (layer.running_count, layer.floor) == (12, -torch.inf)


class SwapsReLU(Callback):
    def on_fit_start(self, trainer, module):
        module.network.backbone.tail.relu = nn.Tanh()


class ScalesWhileScoring(Callback):
    def on_validation_start(self, trainer, module):
        module.network.head.register_forward_hook(lambda _, __, logits: 2 * logits)


@pytest.mark.parametrize(("callback", "more"), [(SwapsReLU(), "recipe.ema=0.9"), (ScalesWhileScoring(), "seed=0")])
def test_a_change_is_refused_behind_an_average_and_in_a_late_hook(callback, more):
    with pytest.raises(ValueError, match="could not be rebuilt"):
        convsmith.train(*SHORT, "recipe.epochs=1", more, callbacks=[callback])


class Collects(Callback):
    def on_fit_start(self, trainer, module):
        self.shapes, self.draws = [], []
        layer = module.network.backbone.stages[0][0].branch.relu2
        self.channels = module.network.backbone.stages[0][0].branch.conv1.out_channels
        layer.register_forward_hook(lambda _, __, output: self.shapes.append(output.shape))

    def on_train_batch_start(self, trainer, module, batch, index):
        self.draws.append(float(torch.rand(1)))

    def on_validation_epoch_start(self, trainer, module):
        self.shapes.clear()

    def on_validation_epoch_end(self, trainer, module):
        self.scored = list(self.shapes)


def test_a_collector_sees_the_scored_images_alone_and_draws_by_the_seed():
    one, other = Collects(), Collects()
    result = convsmith.train(*SHORT, "recipe.epochs=1", "activation=gelu", callbacks=[one])
    assert sum(shape[0] for shape in one.scored) == result.samples
    assert {shape[1] for shape in one.scored} == {one.channels} and one.channels % 8
    convsmith.train(*SHORT, "recipe.epochs=1", "seed=1", callbacks=[other])
    assert len({*one.draws, *other.draws}) == 2 * len(one.draws)
