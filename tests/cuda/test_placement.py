"""Whole commands on a fake GPU: no tensor is on the wrong device, and no ordinary step waits for the GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support import REPOSITORY, checkpoint_of, result_of, succeed

_CANNOT_BE_FAKED = torch.cuda.is_available() or not torch.version.cuda
pytestmark = [pytest.mark.slow, pytest.mark.skipif(_CANNOT_BE_FAKED, reason="needs CUDA's build alone")]

STEPS = "data=digits recipe.epochs=1 recipe.batch_size=4 trainer.limit_train_batches=3 trainer.limit_val_batches=2"
PYRAMID = "model=pyramidnet model.depth=8 model.alpha=12"
NARROW = "head.width=8"
FAULTY = f"{PYRAMID} plugins={Path(__file__).with_name('faulty.py')} head=faulty"
NETWORKS = [
    "model=pyramidnet_bottleneck model.depth=11 model.alpha=6 conv=steerable trainer.pad_widths=true",
    "model=pyramidnet_mul model.depth=8 model.shortcut=identity_projection head=bow_resnet head.words=8",
    "model=pyramidnet_fast model.alpha=1",
    "model=pyramidnet_fast model.alpha=1 conv=steerable recipe.mirror_filters=true recipe.sizes=6 data.test_views=6",
    "model=preact_resnet model.depth=8",
    "model=resnet model.depth=8",
    "model=wide_resnet model.depth=10 model.width=1 model.dropout=0.1",
    "model=densenet model.depth=10",
    "model=resnet50_h model.stages=[{units:1,width:4,paths:[[3,1],[5,0.5]]}]",
    f"model=vgg16 model.layers=[{{conv:3,channels:8}},{{pool:2,stride:2}}] conv=steerable head=dct {NARROW}",
    f"model=alexnet model.layers=[{{conv:5,channels:8}},{{pool:3,stride:2}}] head=bow_max head.words=8 {NARROW}",
    "model=timm model.arch=test_resnet",
    "model=torchvision model.arch=shufflenet_v2_x0_5 recipe.lr=1e-6",
]
SWITCHES = [
    "trainer.precision=fp32 run_dir=fp32",
    "recipe.crop=reflect recipe.flip=true recipe.cutout=2 recipe.mixup=1 recipe.shakedrop=0.5 recipe.ema=0.9",
    "recipe.crop=pad recipe.cutmix=1 recipe.stochastic_depth=0.5 recipe.label_smoothing=0.1 recipe.sync_batchnorm=true",
    "recipe.sam=0.1 recipe.clip_grad_norm=1 trainer.accumulate=2 trainer.activation_checkpointing=true",
    "recipe.policy=trivialaugment data.workers=0 data.extra_test_sizes=[9] logger=tensorboard",
    "optimizer=adamw recipe.balance=loss recipe.freeze=stage1",
    "optimizer=muon",
    "recipe=fast recipe.lighting=0.1 recipe.color_jitter=0.4 data.workers=0",
    "trainer.precision=fp16 recipe.sam=0.1 recipe.ema=0.9",
    "trainer.precision=fp16 optimizer=adamw",
    "trainer.precision=fp16 recipe.clip_grad_norm=0.5 run_dir=fp16",
]
GOOD = [
    *(f"{STEPS} {network}" for network in NETWORKS),
    *(f"{STEPS} {PYRAMID} {switches}" for switches in SWITCHES),
    "task=evaluate checkpoint=fp32 run_dir=evaluated",
    "task=evaluate input=fp32 metrics=[ece,corruption_error,rotation_error,latency_ms]",
    "rerun=fp32 metrics=[ece,rotation_error] data.val_fraction=0.01",
    "task=lesion checkpoint=fp32 task.images=8",
    "task=compress checkpoint=fp32",
    "resume=fp16 recipe.epochs=2",
    f"{STEPS} checkpoint=fp32 recipe=finetune recipe.balance=logits trainer.precision=fp16",
    "checkpoint=fp32 data.train_fraction=0.05 recipe=probe recipe.batch_size=24 trainer.limit_val_batches=1",
]
BAD = {fault: f"{STEPS} {FAULTY} head.fault={fault}" for fault in ("device", "item", "upload", "mask", "backward")}


@pytest.fixture(scope="module")
def folder(once):
    def run_all(folder):
        folder.mkdir()
        commands = [*GOOD, *BAD.values()]
        arguments = json.dumps([command.split() for command in commands])
        done = subprocess.run(
            [sys.executable, "-m", "tests.cuda.on_fake_cuda", arguments],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(REPOSITORY)},
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr.decode()
        (folder / "outcomes.json").write_text(json.dumps(dict(zip(commands, json.loads(done.stdout), strict=True))))

    return once("fake_cuda", run_all)


@pytest.fixture(scope="module")
def outcomes(folder):
    return json.loads((folder / "outcomes.json").read_text())


@pytest.mark.parametrize("command", GOOD, ids=lambda command: command.removeprefix(STEPS).replace(PYRAMID, ""))
def test_it_runs_and_its_steps_never_wait(outcomes, command):
    assert outcomes[command] == {"waits": []}, outcomes[command].get("error")


def test_it_finds_a_tensor_on_the_wrong_device(outcomes):
    assert "cuda:0 and cpu" in outcomes[BAD["device"]]["error"]


@pytest.mark.parametrize("fault", ["item", "upload", "mask", "backward"])
def test_it_finds_each_way_to_wait(outcomes, fault):
    assert any("faulty.py" in wait for wait in outcomes[BAD[fault]]["waits"])


def test_the_cuda_path_takes_the_cpus_steps(folder):
    succeed(*STEPS.split(), *PYRAMID.split(), "trainer.precision=fp32", "run_dir=cpu")
    weights = (checkpoint_of(run)["state_dict"] for run in (folder / "fp32", "cpu"))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)
    hardware = result_of(folder / "fp32")["provenance"]["hardware"]
    assert (hardware["device"], hardware["precision"]) == ("Fake GPU", "tf32")


def test_fp16_clips_the_unscaled_gradient(folder):
    """Clipped before it is unscaled, the gradient would all but vanish."""
    succeed(*STEPS.split(), *PYRAMID.split(), "trainer.precision=fp32", "recipe.clip_grad_norm=0.5", "run_dir=cpu")
    momenta = (checkpoint_of(run)["optimizer_states"][0]["state"][0] for run in (folder / "fp16", "cpu"))
    found, expected = (state["momentum_buffer"].norm() for state in momenta)
    assert 0.2 < found / expected < 5
