"""make gpu-check. Each test also runs on the CPU under make test-slow, so that the test itself is known to work."""

import copy
import json

import pytest
import torch
import torch.nn.functional as F

from convsmith import create_model
from convsmith.core.devices import DTYPES, tf32_convolutions
from convsmith.evaluation.loop import place
from convsmith.methods.orthogonalizing import Orthogonalizer
from tests.support import (
    EVERYTHING_RANDOM,
    FOLDER,
    TINY,
    assert_same_run,
    checkpoint_of,
    config_of,
    finish,
    launch,
    result_of,
    roughen,
    succeed,
)

EXACT = ("trainer.precision=fp32", "trainer.tf32=false")
NETWORKS = [
    "pyramidnet model.depth=14",
    "pyramidnet_bottleneck model.depth=20 conv=steerable trainer.pad_widths=true",
    "preact_resnet model.depth=14",
    "resnet50_h",
    "densenet model.depth=16",
    "alexnet conv=steerable head=dense_bow_avg",
    "vgg_f head=dct",
]


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu), pytest.param("cpu", marks=pytest.mark.slow)])
def accelerator(request):
    return f"trainer.accelerator={request.param}"


def distance(found, expected):
    """Relative to the expected values' length."""
    found, expected = (torch.cat([t.detach().cpu().double().flatten() for t in each]) for each in (found, expected))
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize("network", NETWORKS)
def test_logits_and_gradients_are_those_of_the_cpu_in_float64(accelerator, network):
    model, *overrides = *network.split(), accelerator
    config = config_of(f"model={model}", *overrides)
    device, images, labels = config.trainer.device(), torch.randn(8, 3, 32, 32), torch.arange(8)
    reference = roughen(create_model(model, *overrides)).double()
    on_cpu = copy.deepcopy(reference).float()
    placed = place(copy.deepcopy(on_cpu), config, device)

    def logits_and_gradients(network):
        like = next(network.parameters())
        with tf32_convolutions(False):
            logits = network(images.to(like))
            F.cross_entropy(logits, labels.to(like.device)).backward()
        return [logits], [parameter.grad for parameter in network.parameters()]

    expected = logits_and_gradients(reference)
    errors, usual = (list(map(distance, logits_and_gradients(each), expected)) for each in (placed, on_cpu))
    print("logits are {:.1e} away and gradients {:.1e}; in fp32 on the CPU, {:.1e} and {:.1e}".format(*errors, *usual))
    assert errors[0] < 1e-3 and errors[1] < 0.02 + 4 * usual[1]  # a ReLU that rounds to its other side moves a gradient


@pytest.mark.parametrize(("precision", "most"), [("bf16", 5e-2), ("fp16", 1e-2)])
def test_mixed_precision_logits(accelerator, precision, most):
    config = config_of(*TINY, accelerator)
    device, images = config.trainer.device(), torch.randn(16, 3, 8, 8)
    network = roughen(create_model("pyramidnet", *TINY))
    expected = network(images)
    with torch.autocast(device.type, DTYPES[precision]):
        error = distance([place(network, config, device)(images.to(device))], [expected])
    print(f"logits are {error:.1e} away")
    assert 0 < error < most


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_each_precision_learns(precision):
    succeed(*TINY, "trainer.accelerator=gpu", "recipe.epochs=5", f"trainer.precision={precision}", "run_dir=run")
    print(f"{result_of('run')['top1_error']:.2f}% error")
    assert result_of("run")["top1_error"] < 5


@pytest.mark.parametrize(
    "path",
    [
        "pad_widths=true",
        "activation_checkpointing=true",
        "compile=true",
        "compile=reduce-overhead",
        "pad_widths=true compile=reduce-overhead",
        "compile=true activation_checkpointing=true",
    ],
)
def test_a_fast_path_takes_eagers_steps(accelerator, path):
    if "cpu" in accelerator and path.endswith("overhead"):
        pytest.skip("CUDA graphs need a GPU")
    depth = 26 if path.endswith(" activation_checkpointing=true") else 8  # enough units for checkpoints to nest
    steps = *TINY, *EXACT, accelerator, f"model.depth={depth}", "conv=steerable", "trainer.limit_train_batches=3"
    steps += "trainer.pad_widths=false", "recipe.lr=0.01"
    succeed(*steps, "run_dir=eager")
    succeed(*steps, *(f"trainer.{key}" for key in path.split()), "run_dir=fast")
    assert_close_runs("fast", "eager")


@pytest.mark.gpu
def test_muons_cuda_graph_gives_eagers_updates():
    like = [torch.empty(shape, device="cuda") for shape in ((8, 3, 3, 3), (40, 10), (16, 8, 1, 1))]
    scales, coefficients = torch.ones(3, device="cuda"), [(3.4445, -4.7750, 2.0315)] * 4
    eager, graphed = (Orthogonalizer(like, scales, coefficients, 1e-7, as_graph=graph) for graph in (False, True))
    for _ in range(3):
        updates = list(map(torch.randn_like, like))
        torch.testing.assert_close(graphed(updates), eager(updates))


def assert_close_runs(found, expected):
    """By their momenta, which sum the gradients, and their weights and BatchNorm statistics."""
    checkpoints = checkpoint_of(found), checkpoint_of(expected)
    states = [checkpoint["optimizer_states"][0]["state"] for checkpoint in checkpoints]
    error = distance(*([state[key]["momentum_buffer"] for key in sorted(state)] for state in states))
    print(f"momenta are {error:.1e} away")
    assert error < 5e-2
    torch.testing.assert_close(*(checkpoint["state_dict"] for checkpoint in checkpoints), atol=2e-3, rtol=1e-2)


def needs(accelerator, devices):
    if "gpu" in accelerator and torch.cuda.device_count() < devices:
        pytest.skip(f"needs {devices} GPUs")


def test_two_ranks_take_the_steps_of_one(accelerator):
    needs(accelerator, 2)
    steps = *TINY, *EXACT, accelerator, "recipe.sync_batchnorm=true", "trainer.limit_train_batches=2"
    succeed(*steps, "run_dir=one")
    finish(launch(*steps, "trainer.devices=2", "run_dir=two", fresh=True))
    assert_close_runs("two", "one")
    assert result_of("two")["samples"] == 359


@pytest.mark.parametrize("devices", [1, 2])
def test_a_deterministic_run_resumes_with_the_same_bits(accelerator, devices):
    needs(accelerator, devices)
    run = *TINY, *EVERYTHING_RANDOM, accelerator, f"trainer.devices={devices}", "trainer.deterministic=warn"
    finish(launch(*run, "run_dir=whole", fresh=True))
    finish(launch(*run, "run_dir=run", fresh=True, FAULT=json.dumps({"step": 30, "signal": 15})), 143)
    finish(launch("resume=run", fresh=True))
    assert_same_run("whole", "run")


def test_decoded_images_reach_the_device_and_the_checkpoint_leaves_it(accelerator, photos):
    succeed(*FOLDER, f"data.root={photos}", "data.workers=2", accelerator, "run_dir=run")
    succeed("task=evaluate", "checkpoint=run", "trainer.accelerator=cpu", "run_dir=cpu")
    assert result_of("cpu")["loss"] == pytest.approx(result_of("run")["loss"], rel=1e-3)
