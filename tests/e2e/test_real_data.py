"""make test-slow. Some of these need CONVSMITH_IMAGENET, a folder with ImageNet's flat val/, or CONVSMITH_CIFAR."""

import json
import os
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file

from convsmith.weights.files import locate
from tests.support import REPOSITORY, assert_same_run, checkpoint_of, finish, launch, result_of, rows_of, succeed

pytestmark = pytest.mark.slow

PRETRAINED = "hf:timm/resnet50.a1_in1k"


def error_of(peer, prepare, root):
    labels = {Path(line.split()[0]).stem: int(line.split()[1]) for line in (root / "val.txt").read_text().splitlines()}
    files = list((root / "val").iterdir())
    with torch.no_grad():
        guesses = {file: int(peer(prepare(Image.open(file).convert("RGB"))[None]).argmax()) for file in files}
    return 100 * sum(guess != labels[file.stem] for file, guess in guesses.items()) / len(files)


def test_the_first_command_of_the_readme():
    succeed("model=pyramidnet_bottleneck", "data=digits", "run_dir=run")
    assert result_of("run")["top1_error"] <= 3


def test_a_pretrained_resnet50_has_steerable_filters():
    succeed("task=filters", f"checkpoint={PRETRAINED}", "run_dir=out")
    (row,) = (
        r
        for r in rows_of("out/filters.csv")
        if (r["layer"], r["sigma"], r["filters"], r["size"]) == ("mean", "1.0", "6", "3")
    )
    assert (float(row["energy"]), float(row["pca_energy"])) == pytest.approx((0.907, 0.910), abs=5e-4)


@pytest.mark.skipif("CONVSMITH_IMAGENET" not in os.environ, reason="needs CONVSMITH_IMAGENET")
def test_imagenet_errors_are_torchvisions():
    root, peer = Path(os.environ["CONVSMITH_IMAGENET"]), torchvision.models.resnet50().eval()
    peer.load_state_dict(load_file(locate(PRETRAINED)))
    prepare = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    as_torchvision = "data.test_crop=0.875", "data.interpolation=bilinear"
    succeed("task=evaluate", f"checkpoint={PRETRAINED}", *as_torchvision, f"data.root={root}", "run_dir=out")
    assert result_of("out")["top1_error"] == pytest.approx(error_of(peer, prepare, root), abs=0.02)


@pytest.mark.skipif("CONVSMITH_IMAGENET" not in os.environ, reason="needs CONVSMITH_IMAGENET")
def test_a_hub_name_alone_gives_timms_errors():
    root, peer = Path(os.environ["CONVSMITH_IMAGENET"]), timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(peer))
    succeed("task=evaluate", "checkpoint=hf:timm/resnet18.a1_in1k", f"data.root={root}", "run_dir=out")
    assert result_of("out")["top1_error"] == pytest.approx(error_of(peer, prepare, root))


@pytest.mark.skipif("CONVSMITH_CIFAR" not in os.environ, reason="needs CONVSMITH_CIFAR")
def test_an_own_activation_is_distilled_on_two_ranks_resumed_and_exported():
    cifar = "model=pyramidnet_fast", f"data.root={os.environ['CONVSMITH_CIFAR']}"
    plugin = f"plugins={REPOSITORY / 'examples/swish.py'}"
    succeed(*cifar, "model.alpha=3", "recipe.epochs=1", "trainer.limit_train_batches=150", "run_dir=teacher")
    student = *cifar, plugin, "activation=swish", "model.alpha=1.5", "loss=distillation", "loss.teacher=teacher"
    student += "trainer.devices=2", "recipe.epochs=2", "trainer.limit_train_batches=40"
    assert finish(launch(*student, "run_dir=whole", fresh=True))[1] == ""

    finish(launch(*student, "run_dir=run", FAULT=json.dumps({"step": 55, "signal": 15, "target": "parent"})), 143)
    assert checkpoint_of("run")["global_step"] == 56  # the ranks hear of a signal during the next step
    finish(launch(plugin, "resume=run"))
    assert_same_run("whole", "run")
    assert result_of("run")["top1_error"] < 60

    assert "onnxruntime's logits are within" in succeed(plugin, "task=export", "checkpoint=run", "run_dir=out")
