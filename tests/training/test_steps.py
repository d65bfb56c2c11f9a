"""The whole training path against a loop written out by hand."""

import copy

import pytest
import torch
import torch.nn.functional as F

from convsmith import create_model
from convsmith.data.samplers import TrainingSampler
from tests.support import EVERYTHING_RANDOM, TINY, checkpoint_of, config_of, result_of, succeed

STEPS = (*TINY, "recipe.epochs=1", "trainer.limit_train_batches=3", "recipe.schedule=step", "recipe.warmup=0")
STEPS += ("recipe.statistics_images=0",)


def by_hand(sam=0.0, ema=0.0, smoothing=0.0, clip=None, sizes=(64,)):
    network, train = create_model("pyramidnet", *STEPS, "seed=0"), config_of(*STEPS).data.load(True).train
    optimizer = torch.optim.SGD(network.parameters(), 0.05, 0.9, weight_decay=1e-4, nesterov=True)
    average = None

    def gradient(model, images, labels):
        model.zero_grad()
        F.cross_entropy(
            torch.cat([model(x) for x in images.split(sizes)]), labels, label_smoothing=smoothing
        ).backward()
        return [parameter.grad for parameter in model.parameters()]

    for step, draw in enumerate(TrainingSampler(len(train), 64, 0).batches(0, 3)):
        pixels = torch.tensor(train.source.pixels[train.rows[draw.indices]])
        batch = (pixels.permute(0, 3, 1, 2).contiguous() - 77.9) / 95.9, torch.tensor(train.labels[draw.indices])
        first = gradient(network, *batch)
        if sam:
            moved, norm = copy.deepcopy(network), torch.cat([g.flatten() for g in first]).norm()
            for parameter, g in zip(moved.parameters(), first, strict=True):
                parameter.data += sam * g / norm
            for parameter, g in zip(network.parameters(), gradient(moved, *batch), strict=True):
                parameter.grad = g
        if clip:
            torch.nn.utils.clip_grad_norm_(network.parameters(), clip)
        optimizer.step()
        now = {name: value.clone() for name, value in network.state_dict().items() if value.is_floating_point()}
        decay = min(ema, (1 + step) / (10 + step))
        average = {name: decay * (average or now)[name] + (1 - decay) * now[name] for name in now}
    return average


@pytest.mark.parametrize(
    ("override", "settings"),
    [
        ("seed=0", {}),
        ("trainer.activation_checkpointing=true", {}),
        ("trainer.accumulate=3", {"sizes": (22, 21, 21)}),
        ("recipe.sam=0.5", {"sam": 0.5}),
        ("recipe.ema=0.2", {"ema": 0.2}),  # the warm-up holds the second step's decay to 2/11
        ("recipe.label_smoothing=0.3", {"smoothing": 0.3}),
        ("recipe.clip_grad_norm=0.1", {"clip": 0.1}),
    ],
)
def test_three_steps(override, settings):
    succeed(*STEPS, override, "run_dir=run")
    expected, found = by_hand(**settings), checkpoint_of("run")["state_dict"]
    torch.testing.assert_close({name: found[name] for name in expected}, expected, atol=1e-4, rtol=1e-3)
    assert result_of("run")["batchnorm_images"] == [settings.get("sizes", [64])[0]]
    assert "limit_train_batches" in result_of("run")["departures"][0]


def test_sam_moves_the_weights_that_mixed_precision_computes_with(monkeypatch):
    weights, forward = [], torch.nn.Linear.forward

    def spy(layer, x):
        if layer.training:
            weights.append(F.linear(torch.eye(layer.in_features), layer.weight).detach())
        return forward(layer, x)

    monkeypatch.setattr(torch.nn.Linear, "forward", spy)
    succeed(*STEPS, "trainer.limit_train_batches=1", "trainer.precision=bf16", "recipe.sam=1", "run_dir=run")
    assert weights[0].dtype == torch.bfloat16 and not torch.equal(*weights)


def test_every_regulariser_runs_in_bf16():
    succeed(*TINY, *EVERYTHING_RANDOM, "trainer.precision=bf16", "trainer.limit_train_batches=2", "run_dir=run")
    assert result_of("run")["provenance"]["hardware"]["precision"] == "bf16" and result_of("run")["loss"] < 5
