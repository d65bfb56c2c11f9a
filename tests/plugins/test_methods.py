"""The loss, augment, schedule and metric groups."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import convsmith
from convsmith.data.transforms import Normalize
from tests.support import (
    REPOSITORY,
    TINY,
    assert_same_run,
    call,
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

MINE = f"plugins={Path(__file__).with_name('method_parts.py')}"
SHORT = (*TINY, "trainer.limit_train_batches=3")
EVERY_PART = (
    *(
        MINE,
        *SHORT,
        "loss=auxiliary",
        "augment=noise",
        "recipe.schedule=power",
        "norm=lagging",
        "metrics=[top_k,median]",
    ),
    *("recipe.sam=0.05", "recipe.ema=0.9", "recipe.mixup=1", "recipe.mix_probability=0.5", "trainer.accumulate=2"),
)


def logits_and_labels(run, *overrides):
    data = config_of(*TINY).data
    test = data.load(training=False).test
    images = Normalize(data.mean, data.std)(torch.from_numpy(test.source.pixels[test.rows]))
    return convsmith.load_model(run, *overrides)(images).detach(), torch.from_numpy(test.labels)


@pytest.fixture(scope="module")
def two_ranks(once):
    return once("every_part", lambda folder: succeed(*EVERY_PART, "trainer.devices=2", f"run_dir={folder}"))


def test_every_kind_of_part_resumes_to_the_same_bits_on_two_ranks(two_ranks):
    stopped = launch(*EVERY_PART, "trainer.devices=2", "run_dir=run", FAULT=json.dumps({"step": 4, "signal": 15}))
    finish(stopped, 143)
    succeed("resume=run", MINE)
    assert_same_run("run", two_ranks)
    states = [checkpoint_of(run)["other_state"] for run in ("run", two_ranks)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert states[0]["objective.augmentation.scale"] != 0.1 and states[0]["objective.loss.center"].any()
    assert not any("objective" in name or "probe" in name for name in checkpoint_of("run")["state_dict"])


def test_metrics_and_the_plain_test_loss_are_those_of_the_whole_split_on_two_ranks(two_ranks):
    logits, labels = logits_and_labels(two_ranks, MINE)
    losses, result = F.cross_entropy(logits, labels, reduction="none"), result_of(two_ranks)
    expected = {
        "top_k": (logits.topk(2).indices == labels[:, None]).sum().item() / 359,
        "median": losses.median().item(),
    }
    assert result["metrics"] == pytest.approx(expected, rel=1e-5) and result["higher_is_better"] == ["top_k"]
    assert result["loss"] == pytest.approx(losses.mean().item(), rel=1e-5)
    logged = {row["metric"]: float(row["value"]) for row in rows_of(two_ranks / "log.csv")}
    assert logged["test/median"] == result["metrics"]["median"]


def test_metrics_reach_evaluations_and_reports(two_ranks):
    succeed(MINE, "task=evaluate", f"checkpoint={two_ranks}", "metrics=top_k", "metric.top_k.k=5", "run_dir=out")
    assert result_of("out")["metrics"] == {"top_k": pytest.approx(1 - result_of(two_ranks)["top5_error"] / 100)}
    assert "median" in succeed("task=report", f"input={two_ranks}", "run_dir=report")
    assert float(rows_of("report/report.csv")[0]["median_mean"]) == result_of(two_ranks)["metrics"]["median"]
    assert r"Higher is better in top\_k" in Path("report/report.md").read_text()


@pytest.mark.parametrize("layout", ["trainer.accumulate=3", "recipe.sam=0.1"])
def test_a_mean_counts_as_a_loss_for_each_image_does(layout):
    succeed(*SHORT, layout, "run_dir=ours"), succeed(*SHORT, layout, MINE, "loss=mean_loss", "run_dir=mine")
    torch.testing.assert_close(*(checkpoint_of(run)["state_dict"] for run in ("ours", "mine")), atol=1e-5, rtol=1e-4)


@pytest.mark.slow
def test_a_loss_with_parameters_and_a_rank_without_images_and_synchronised_ema():
    few = "recipe.batch_size=6", "data.val_fraction=0.99", "recipe.sync_batchnorm=true", "recipe.ema=0.5"
    succeed(*TINY, *few, MINE, "loss=auxiliary", "trainer.devices=3", "run_dir=run")
    assert [row["train_samples"] for row in rows_of("run/metrics.csv")] == ["10", "10"]


def test_a_network_is_used_without_the_plugin_of_its_loss():
    succeed(*SHORT, f"plugins={REPOSITORY}/examples/focal_loss.py", "loss=focal", "run_dir=run")
    finish(launch("task=export", "checkpoint=run", "task.formats=safetensors", "run_dir=export"))
    finish(launch("task=evaluate", "checkpoint=export", "run_dir=out"))
    assert result_of("out")["loss"] == pytest.approx(result_of("run")["loss"])


def test_bce_is_pytorchs_on_smoothed_targets():
    module, _ = convsmith.configure(*TINY, "loss=bce", "recipe.label_smoothing=0.2")
    logits, labels = torch.randn(4, 10, requires_grad=True), torch.arange(4)
    expected = torch.nn.BCELoss(reduction="sum")(logits.sigmoid(), 0.8 * torch.eye(10)[:4] + 0.02)
    torch.testing.assert_close(module.objective.summed_loss(None, (logits, None), torch.empty(4), labels, 0), expected)


def test_a_schedule_multiplies_the_rate_after_the_warm_up():
    own = MINE, "recipe.schedule=power", "schedule.decay=3", "recipe.warmup=0.34"
    succeed(*SHORT, *own, "trainer.log_every_n_steps=1", "run_dir=run")
    rates = {int(row["step"]): float(row["value"]) for row in rows_of("run/log.csv") if row["metric"] == "trainer/lr"}
    assert list(rates.values()) == pytest.approx([0.025, 0.05, *(0.05 * (1 - n / 4) ** 3 for n in range(4))])


def test_our_schedules_take_their_keys_under_either_name():
    one, other = (config_of("recipe.schedule=step", f"{group}.decay=0.5") for group in ("recipe", "schedule"))
    assert one == other and one.schedule.options() == {"milestones": [0.5, 0.75], "decay": 0.5}


@pytest.mark.parametrize(
    ("group", "definition", "typed", "named"),
    [
        ("loss", "def mine(step): return step.logits", "", "loss=mine gave [N, 10]"),
        ("loss", "def mine(step): return 1.0", "", "loss=mine gave float"),
        ("loss", "def mine(step): return step.logits.sum(1).detach()", "", "without a gradient"),
        ("loss", "def mine(step): return step.logits.mean()", "recipe.balance=loss", "only their mean"),
        ("loss", "def mine(step, gamma: float = 1): ...", "loss.gama=2", "loss.gamma?"),
        ("loss", "def mine(step, gamma: float = 1): ...", "loss.gamma=high", "loss.gamma='high'"),
        ("loss", "def mine(): ...", "", "must take step"),
        ("loss", "class Mine(nn.Module):\n  def forward(self, logits, targets): ...", "", "must take step"),
        ("augment", "def mine(images, targets): return images", "", "augment=mine must give"),
        ("augment", "def mine(images, targets): return images[1:], targets[1:]", "", "[N, 3, 8, 8]"),
        ("augment", "def mine(images, targets): return images, targets.float()", "", "integer labels"),
        ("schedule", "def mine(progress): return 0.5 - progress", "", "recipe.schedule=mine gave -0."),
        ("schedule", "def mine(progress): return None", "", "a NoneType"),
        ("schedule", "def mine(progress, power: int = 1): ...", "schedule.powr=2", "schedule.power?"),
        ("schedule", "def mine(progress): ...", "recipe.schedule=min", "Did you mean mine?"),
        ("metric", "def mine(logits, labels): return logits[0]", "", "metrics=mine gave the shape [10]"),
        ("metric", "def mine(logits, labels): ...", "metrics=[mien]", "metrics=mien"),
        ("metric", "def mine(logits, labels): ...", "metric.k=1", "metric.NAME.KEY"),
        ("metric", "def loss(logits, labels): ...", "", "taken by convsmith"),
        ("activation", "def mine(): return nn.Flatten()", "", "activation=mine maps"),
        ("activation", "def mine(): return torch.relu", "", "not an nn.Module"),
        ("norm", "def mine(channels): return nn.Conv2d(channels, 1, 1)", "", "norm=mine maps"),
        ("surgery", "def mine(network): network.head = nn.Flatten()", "", "After surgery=mine"),
        ("surgery", "def mine(network): return nn.Sequential(network)", "", "another network"),
    ],
)
def test_a_wrong_part_is_named_in_one_line_before_training(group, definition, typed, named):
    plugin = write_plugin(f"@convsmith.register('{group}')\n{definition}")
    key = {"schedule": "recipe.schedule", "metric": "metrics"}.get(group, group)
    assert named in refuse(*TINY, plugin, f"{key}=mine", *typed.split())
    assert not Path("runs").exists()


def test_a_loss_that_is_not_finite_is_named():
    plugin = write_plugin(
        "@convsmith.register('loss')\ndef mine(step): return step.logits.sum(1) / (step.progress < 0.3)"
    )
    assert "with loss=mine" in refuse(*SHORT, plugin, "loss=mine", "run_dir=run")


def test_a_metric_that_is_not_finite_costs_no_run():
    plugin = write_plugin("@convsmith.register('metric')\ndef mine(logits, labels): return float('nan')")
    code, _, errors = call(*SHORT, plugin, "metrics=mine", "run_dir=run")
    assert (code, result_of("run")["metrics"]) == (0, {}) and "metrics=mine gave nan" in errors


@pytest.mark.parametrize(("group", "key"), [("loss", "loss"), ("augment", "augment"), ("metric", "metrics")])
def test_an_error_in_a_part_keeps_its_traceback(group, key):
    with pytest.raises(ZeroDivisionError) as caught:
        call(*TINY, write_plugin(f"@convsmith.register('{group}')\ndef mine(*_): return 1 / 0"), f"{key}=mine")
    assert caught.traceback[-1].path == Path("mine.py").absolute()


def test_the_average_that_is_scored_is_the_one_that_is_saved_whatever_the_parts_keep():
    parts = MINE, "activation=fade_in", "norm=layer", "surgery=centered", "loss=centers", "recipe.ema=0.5"
    succeed(*SHORT, *parts, "run_dir=run"), succeed("resume=run", MINE, "recipe.epochs=3")
    assert checkpoint_of("run")["state_dict"]["backbone.tail.relu.steps"] == 9
    assert F.cross_entropy(*logits_and_labels("run", MINE)).item() == pytest.approx(result_of("run")["loss"], rel=1e-5)


def test_recomputed_activations_see_the_buffers_of_the_first_pass():
    for recompute in ("true", "false"):
        parts = MINE, "norm=lagging", "activation=fade_in"
        succeed(*SHORT, *parts, f"trainer.activation_checkpointing={recompute}", f"run_dir={recompute}")
    assert_same_run("true", "false")


def test_a_unit_may_skip_its_parameters_on_two_ranks():
    succeed(*SHORT, MINE, "model.unit=skipping", "trainer.devices=2", "run_dir=run")
    assert result_of("run")["status"] == "finished"
