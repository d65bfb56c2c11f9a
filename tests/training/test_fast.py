"""recipe=fast, and the choice of precision and path."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from convsmith.core import devices
from convsmith.data.samplers import TrainingSampler
from convsmith.data.transforms import add_lighting
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import execution
from convsmith.methods.muon import NormalizedMuon
from convsmith.models.classifier import create_network
from convsmith.training import fast_path
from tests.support import TINY, assert_same_run, config_of, picture, rate, result_of, succeed

FAST = (*TINY, "recipe=fast", "recipe.padding=1")


def test_muons_steps_do_not_depend_on_a_matrixs_scale_and_the_rest_are_adams():
    start, target = torch.randn(6, 4, 3, 3), torch.randn(6, 4, 3, 3)
    small, large, zero, ours, theirs = (torch.nn.Parameter(start * scale) for scale in (0.01, 10, 0, 1, 1))
    groups = [{"params": [small, large, zero]}, {"params": [ours], "use_muon": False}]
    optimizers = NormalizedMuon(groups, 0.1, 0.7, 4, (0.9, 0.99)), torch.optim.Adam([theirs], 0.1, (0.9, 0.99))
    for _ in range(5):
        for weight in (small, large, zero, ours, theirs):
            weight.grad = weight.detach() / weight.detach().norm().clamp_min(1e-9) - target
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(small * 1000, large, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(ours, theirs)
    assert small.norm() <= 0.010001 * start.norm() and zero.norm() > 0.5


def test_the_rate_stays_level_then_falls_to_zero_and_follows_the_runs_length():
    recipe = config_of("recipe=fast", "recipe.epochs=10").recipe
    rates = [rate(recipe, step, 50) for step in range(500)]
    assert rates[14] == rates[257] == pytest.approx(0.1) and rates[379] == pytest.approx(0.05, rel=0.01)
    assert rates[-1] < 5e-4
    assert rate(recipe, 59, 200) == pytest.approx(0.05) and rate(recipe, 2, 5) == pytest.approx(0.25)


def test_each_image_is_flipped_in_every_other_epoch():
    batches = list(TrainingSampler(64, 64, 0, alternate_flips=True).batches(0, 3))
    first, second, third = (batch.seeds[np.argsort(batch.indices)] % 2 for batch in batches)
    assert (first != second).all() and (first == third).all() and 20 < first.sum() < 44


@pytest.mark.slow
@pytest.mark.parametrize(
    "network",
    [
        "model.depth=11 conv=steerable head=fc head.width=512",
        "model.depth=29 model.alpha=12",
        "model=resnet18 model.widths=[8,16,32,64]",
    ],
)
def test_it_serves_other_networks_unchanged(network):
    succeed(
        "data=digits",
        "recipe=fast",
        "recipe.flip=false",
        "recipe.padding=0",
        "recipe.epochs=3",
        *network.split(),
        "run_dir=run",
    )
    assert result_of("run")["top1_error"] < 8


def test_a_typed_optimizer_wins_and_a_sweep_of_release_01_keeps_its_recipe():
    assert [config_of("recipe=fast", *typed).optimizer.name for typed in ([], ["optimizer=sgd"])] == [
        "muon_normalized",
        "sgd",
    ]


@pytest.fixture
def native_bf16(monkeypatch):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    monkeypatch.setattr(devices, "_cpu_info", lambda _: "avx2 avx512_bf16")


def test_auto_is_bf16_on_a_cpu_that_has_it(native_bf16, monkeypatch):
    trainer = config_of(*TINY).trainer
    assert (
        trainer.training_precision(),
        execution(config_of("trainer.accelerator=cpu"), torch.device("cpu")).pad_widths_to,
    ) == ("bf16", 16)
    monkeypatch.setattr(devices, "_cpu_info", lambda _: "avx2 avx512f")
    assert (
        trainer.training_precision(),
        execution(config_of("trainer.accelerator=cpu"), torch.device("cpu")).pad_widths_to,
    ) == ("fp32", 8)


def test_a_run_that_began_in_fp32_stays_in_it(request):
    succeed(*TINY, "trainer.limit_train_batches=1", "run_dir=run")
    request.getfixturevalue("native_bf16")
    succeed("resume=run", "recipe.epochs=3")
    assert result_of("run")["provenance"]["hardware"]["precision"] == "fp32"


def test_timing_the_paths_changes_nothing_and_resuming_keeps_the_choice(monkeypatch):
    monkeypatch.setattr(fast_path, "_TIMED_SECONDS", 0)
    run = *FAST, "recipe.shakedrop=0.5", "head.dropout=0.1", "trainer.limit_train_batches=3"
    succeed(*run, "trainer.compile=auto", "run_dir=auto")
    found = result_of("auto")["provenance"]["fast_path"]
    assert "too short" in found["candidates"]["compiled"] and found["candidates"]["padded"] > 0
    succeed(*run, f"trainer.pad_widths={found['chosen'] == 'padded'}", "run_dir=typed")
    assert_same_run("typed", "auto")
    assert "Path" not in succeed("resume=auto", "trainer.compile=auto", "recipe.epochs=3")
    trainer = yaml.safe_load(Path("auto/config.yaml").read_text())["trainer"]
    assert (trainer["compile"], trainer["pad_widths"]) == (False, found["chosen"] == "padded")


@pytest.mark.parametrize(
    ("compiled", "other_rank", "outcome"),
    [
        (lambda logits: logits, 0.0, None),
        (lambda logits: 1.2 * logits, 0.0, "differ"),
        (lambda logits: 2 * logits - logits.detach(), 0.0, "differ"),
        (lambda logits: logits * math.nan, 0.0, "differ"),
        (lambda logits: 1 / 0, 0.0, "failed"),
        (lambda logits: logits, "it failed there", "failed there"),
    ],
)
def test_a_candidate_that_is_wrong_on_any_rank_is_dropped(monkeypatch, compiled, other_rank, outcome):
    answers = iter([[2.0], [2.0], [other_rank]])  # the other rank is slow unless it compiles
    monkeypatch.setattr(Ranks, "all_gather", lambda _, mine: [mine, *next(answers)])
    monkeypatch.setattr(fast_path, "_TIMED_SECONDS", 0)
    monkeypatch.setattr(fast_path, "compile_forward", lambda network, _: lambda images: compiled(network(images)))
    config = config_of(*TINY, "trainer.compile=auto")
    network, random_state = create_network(config.network, 0), torch.get_rng_state()
    chosen, found = fast_path.choose_fast_path(config, network, Ranks(torch.device("cpu")), steps=10**6)
    assert chosen.trainer.compile == (outcome is None) and (
        outcome is None or outcome in found["candidates"]["compiled"]
    )
    torch.testing.assert_close(network.state_dict(), create_network(config.network, 0).state_dict(), atol=0, rtol=0)
    assert torch.equal(random_state, torch.get_rng_state())


@pytest.mark.slow
def test_the_real_compiler_passes_the_comparison():
    config = config_of(*TINY, "trainer.compile=auto", "recipe.shakedrop=0.5")
    _, found = fast_path.choose_fast_path(config, create_network(config.network, 0), Ranks(torch.device("cpu")), 10**9)
    assert all(isinstance(seconds, float) for seconds in found["candidates"].values()), found


def test_the_later_recipes_lighting_and_jitter():
    config = config_of("recipe=kobayashi_later", "data=imagenet")
    shifts = add_lighting(torch.zeros(20_000, 3, 1, 1), 0.1, [255.0] * 3).flatten(1)
    deviations = torch.linalg.eigvalsh(shifts.T.cov()).sqrt().flip(0)
    torch.testing.assert_close(deviations, 0.1 * torch.tensor([0.2175, 0.0188, 0.0045]), rtol=0.03, atol=0)
    transform, gray = config.train_transform(), picture((100, 100, 100))
    means = [transform(gray, seed << 16).float().mean() for seed in range(40)]
    assert 55 < min(means) < 72 and 128 < max(means) < 145
