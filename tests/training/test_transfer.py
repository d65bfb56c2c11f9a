"""Fine-tuning with frozen layers and balanced classes."""

import os
import signal
from pathlib import Path

import pytest
import torch

import convsmith
from tests.support import (
    FOLDER,
    TINY,
    At,
    assert_same_run,
    checkpoint_of,
    config_of,
    finish,
    launch,
    make_tree,
    refuse,
    rows_of,
    succeed,
)


@pytest.fixture(scope="module")
def pretrained(once):
    def train(folder):
        make_tree(folder / "photos")
        for file in sorted(folder.glob("photos/train/red/*"))[3:]:
            file.unlink()
        succeed(*FOLDER, f"data.root={folder / 'photos'}", "recipe.epochs=1", f"run_dir={folder}")

    return once("pretrained_on_uneven", train)


@pytest.mark.parametrize(
    ("model", "part", "first_learning"),
    [
        (("pyramidnet", "model.depth=8", "recipe.shakedrop=0.5"), "stem", "backbone.stages.0"),
        (("pyramidnet", "model.depth=8", "conv=steerable"), "stage3", "backbone.tail"),
        (("timm", "model.arch=test_resnet"), "stage2", "backbone.module.layer3"),
        (("timm", "model.arch=test_efficientnet"), "backbone", "backbone.module.classifier"),
        (("torchvision", "model.arch=shufflenet_v2_x0_5"), "stage1", "backbone.module.stage3"),
    ],
)
def test_frozen_layers_keep_weights_and_statistics_and_all_others_learn(model, part, first_learning):
    network = convsmith.create_model(*model)
    network.freeze(part)
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    network.eval().train()(torch.randn(4, 3, 32, 32)).square().sum().backward()
    border = next(place for place, name in enumerate(before) if name.startswith(first_learning))
    for place, (name, tensor) in enumerate(network.state_dict(keep_vars=True).items()):
        learns = tensor.grad is not None or not torch.equal(tensor, before[name])
        assert learns == (place >= border) or name.endswith("basis"), name


def test_a_part_that_is_not_there_is_refused():
    assert "has 3 stages" in refuse(*TINY, "recipe.freeze=4")
    assert "stage1" in refuse(*TINY, "recipe.freeze=layer1")


def test_a_checkpoint_brings_the_recipe_for_fine_tuning(pretrained):
    assert config_of(f"checkpoint={pretrained}").recipe.name == "finetune"
    assert config_of(f"checkpoint={pretrained}", "recipe=folder").recipe.name == "folder"


@pytest.mark.parametrize("balance", ["sample", "loss"])
def test_a_balanced_probe_resumes_exactly_and_leaves_the_backbone_alone(pretrained, balance):
    probe = f"checkpoint={pretrained}", "recipe.freeze=backbone", "recipe.batch_size=8", "recipe.epochs=2"
    succeed(*probe, f"recipe.balance={balance}", "run_dir=whole")
    with pytest.raises(KeyboardInterrupt):
        stop = At(2, lambda _: os.kill(os.getpid(), signal.SIGINT))
        convsmith.train(*probe, f"recipe.balance={balance}", "run_dir=parts", callbacks=[stop])
    succeed("resume=parts")
    assert_same_run("whole", "parts")
    assert rows_of("whole/predictions.csv") == rows_of("parts/predictions.csv")
    before, after = (checkpoint_of(run)["state_dict"] for run in (pretrained, "whole"))
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved == {"head.classifier.weight", "head.classifier.bias"}


@pytest.mark.slow
@pytest.mark.parametrize("balance", ["logits", "sample", "loss"])
def test_two_ranks_take_the_steps_of_one(pretrained, balance):
    command = f"checkpoint={pretrained}", "recipe.batch_size=8", "recipe.epochs=2", "recipe.sync_batchnorm=true"
    for name, other in {"one": "trainer.devices=1", "two": "trainer.devices=2"}.items():
        finish(launch(*command, "recipe.freeze=stage2", f"recipe.balance={balance}", other, f"run_dir={name}"))
    finish(launch(*command, "recipe.freeze=stage2", "run_dir=unbalanced"))
    one, two, unbalanced = (checkpoint_of(run)["state_dict"] for run in ("one", "two", "unbalanced"))
    torch.testing.assert_close(one, two, atol=1e-4, rtol=1e-3)
    assert not torch.allclose(one["head.classifier.bias"], unbalanced["head.classifier.bias"], atol=1e-3)
    assert Path("one/per_class.csv").read_text() == Path("two/per_class.csv").read_text()
