"""The logistic regression on fixed features, and the fine-tuning that starts from it."""

import math
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

import convsmith
from convsmith.config.root import write_config
from convsmith.methods.regression import fit_regression
from convsmith.models.classifier import Classifier
from tests.support import (
    At,
    assert_same_run,
    checkpoint_of,
    config_of,
    finish,
    launch,
    make_tree,
    refuse,
    result_of,
    rows_of,
    succeed,
)

PROBE = "recipe.freeze=backbone"


def blobs(counts, seed=0, spread=1.0):
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(counts)), counts)
    centres = np.random.default_rng(0).normal(size=(len(counts), 12))
    features = 5 + centres[labels] + spread * random.normal(size=(len(labels), 12))
    return torch.tensor(features, dtype=torch.float32), torch.tensor(labels)


def fitted(features, labels, classes):
    return fit_regression(features, labels, classes, torch.arange(len(labels)) % 5)


@pytest.mark.parametrize("seed", range(3))
def test_the_regression_is_scikit_learns_at_the_chosen_penalty_in_any_units(seed):
    features, labels = blobs([60, 40, 50, 70], seed, spread=2)
    ours = fitted(features, labels, 4)
    standardized = (features - features.mean(0)) / features.var(0, correction=0).sum().sqrt()
    theirs = LogisticRegression(C=1 / ours.strength, tol=1e-8, max_iter=1000).fit(standardized.double(), labels)
    logits = F.linear(features, ours.weight, ours.bias)
    log_shares = labels.bincount().log()
    np.testing.assert_allclose(
        ((logits - log_shares) / ours.scale + log_shares).softmax(1), theirs.predict_proba(standardized), atol=5e-3
    )
    other = fitted(1000 * features - 7, labels, 4)
    torch.testing.assert_close(F.linear(1000 * features - 7, other.weight, other.bias), logits, atol=0.05, rtol=0)


def test_its_confidence_suits_new_images():
    regression = fitted(*blobs([100] * 4, spread=2), 4)
    features, labels = blobs([1000] * 4, seed=1, spread=2)
    confidences, answers = F.linear(features, regression.weight, regression.bias).softmax(1).max(1)
    assert abs(confidences.mean() - (answers == labels).float().mean()) < 0.05


@pytest.mark.parametrize("counts", [[1, 1, 1], [5, 0, 1], [2, 2, 0], [4]])
def test_it_fits_classes_with_one_image_or_none(counts):
    features, labels = blobs(counts, spread=0.1)
    regression = fitted(features, labels, len(counts))
    logits = F.linear(features, regression.weight, regression.bias)
    assert logits.isfinite().all() and set(logits.argmax(1).tolist()) <= set(labels.tolist())
    assert math.isnan(regression.held_out_loss) == (max(counts) == 1)


@pytest.mark.parametrize(
    ("typed", "recipe"),
    [
        ("", "finetune"),
        ("recipe.lr=0.01 recipe.epochs=3", "finetune"),
        (f"{PROBE} recipe.balance=logits", "probe"),
        (f"{PROBE} data=digits", "probe"),
        (f"{PROBE} recipe.flip=true", "finetune"),
        (f"{PROBE} loss=bce", "finetune"),
        (f"{PROBE} head=dense_bow_avg", "retrain"),
        ("optimizer.least_size=0.1", "finetune"),
        (f"{PROBE} recipe=finetune", "finetune"),
        ("recipe=finetune head=dense_bow_avg", "retrain"),
        ("activation=gelu", "retrain"),
        ("optimizer=muon", "retrain"),
        ("recipe.momentum=0.8", "retrain"),
    ],
)
def test_the_default_recipe_honours_what_was_typed(photos_run, typed, recipe):
    assert config_of(f"checkpoint={photos_run}", *typed.split()).recipe.name == recipe


def test_what_a_probe_cannot_do_is_refused(photos_run):
    assert "head=linear" in refuse(f"checkpoint={photos_run}", "recipe=probe", "head=dense_bow_avg")
    assert "recipe=finetune" in refuse(f"checkpoint={photos_run}", "recipe=probe", "loss=bce")


@pytest.fixture(scope="module")
def probe_of_digits(once, photos_run):
    command = f"checkpoint={photos_run}", "data=digits", "data.train_fraction=0.2", PROBE
    return command, once("probe_of_digits", lambda folder: succeed(*command, f"run_dir={folder}"))


def test_a_probe_passes_each_image_once_and_changes_the_classifier_alone(photos_run, probe_of_digits, monkeypatch):
    command, folder = probe_of_digits
    passed, forward = [], Classifier.forward
    monkeypatch.setattr(
        Classifier, "forward", lambda self, x: passed.append(0 if x.is_meta else len(x)) or forward(self, x)
    )
    succeed(*command, "run_dir=again")
    assert_same_run(folder, "again")
    (row,) = rows_of("again/metrics.csv")
    assert sum(passed) <= int(row["train_samples"]) + int(row["test_samples"]) + 4
    before, after = (checkpoint_of(run)["state_dict"] for run in (photos_run, folder))
    assert {key for key in before if not torch.equal(before[key], after[key])} == {
        "head.classifier.weight",
        "head.classifier.bias",
    }
    assert result_of(folder)["top1_error"] < 60  # guessing gives 90


def test_fine_tuning_starts_from_the_probe_keeps_the_statistics_and_resumes_exactly(photos_run, probe_of_digits):
    command = *probe_of_digits[0][:-1], "recipe=finetune", "recipe.epochs=2", "recipe.crop=none", "recipe.ema=0.9"
    succeed(*command, "run_dir=whole")
    with pytest.raises(KeyboardInterrupt):
        convsmith.train(*command, "run_dir=parts", callbacks=[At(3, lambda _: os.kill(os.getpid(), signal.SIGINT))])
    succeed("resume=parts")
    assert_same_run("whole", "parts")
    start, end = (checkpoint_of(run)["state_dict"] for run in (probe_of_digits[1], "whole"))
    for key in (key for key in start if start[key].is_floating_point()):
        moved = (end[key] - start[key]).norm() / start[key].norm().clamp_min(0.1)
        assert moved < 1e-6 if "running" in key else 0 < moved < 0.05, key


def test_a_classifier_that_knows_the_classes_is_kept_for_a_few_new_images(digits_run):
    command = f"checkpoint={digits_run}", "data.train_fraction=0.015", "recipe=finetune", "recipe.crop=none"
    assert "is kept" in succeed(*command, "recipe.lr=0", "recipe.epochs=1", "run_dir=run")
    assert result_of("run")["top1_error"] == result_of(digits_run)["top1_error"]


def test_balancing_a_probe_takes_the_classes_shares_out_of_its_biases(photos_run):
    root = make_tree("uneven")
    for file in sorted(root.glob("train/red/*"))[3:]:
        file.unlink()
    for balance in ("none", "logits"):
        succeed(
            f"checkpoint={photos_run}", f"data.root={root}", PROBE, f"recipe.balance={balance}", f"run_dir={balance}"
        )
    plain, balanced = (checkpoint_of(run)["state_dict"]["head.classifier.bias"] for run in ("none", "logits"))
    torch.testing.assert_close(balanced - plain, torch.tensor([0, 0, math.log(11 / 3)]), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_two_ranks_fit_the_probe_of_one(probe_of_digits):
    command, folder = probe_of_digits
    finish(launch(*command, "trainer.devices=2", "run_dir=two"))
    torch.testing.assert_close(*(checkpoint_of(run)["state_dict"] for run in (folder, "two")), rtol=0, atol=0)


def test_a_typed_finetune_that_became_retrain_is_resumed_by_the_same_command(photos_run):
    command = f"checkpoint={photos_run}", "recipe=finetune", "optimizer=adamw"
    Path("run").mkdir()
    write_config(Path("run"), config_of(*command))
    assert config_of(*command, "resume=run").recipe.name == "retrain"
