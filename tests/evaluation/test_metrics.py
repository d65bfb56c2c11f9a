"""ece, corruption_error, rotation_error and latency_ms, each against a calculation of the test's own."""

import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from scipy.ndimage import gaussian_filter
from torchmetrics.functional.classification import multiclass_calibration_error

import convsmith
from convsmith.evaluation import latency
from convsmith.evaluation.calibration import calibration_error
from convsmith.evaluation.robustness import blur, noise
from convsmith.layers.steerable import SteerableConv2d
from tests.support import (
    FOLDER,
    TINY,
    At,
    config_of,
    finish,
    launch,
    make_tree,
    refuse,
    result_of,
    rows_of,
    succeed,
    write_plugin,
)

EXACT = "metrics=[ece,corruption_error,rotation_error]"


@pytest.fixture(scope="module")
def measured(once):
    overrides = *TINY, EXACT, "data.val_fraction=0.1", "metric.rotation_error.angles=[0,45,90,180]"
    return once("measured", lambda folder: succeed(*overrides, f"run_dir={folder}"))


def digits():
    test = config_of(*TINY).data.load(training=False).test
    return test.source.pixels[test.rows], test.labels


def logits_of(run, pixels):
    images = (torch.from_numpy(np.ascontiguousarray(pixels)).permute(0, 3, 1, 2) - 77.9) / 95.9
    return convsmith.load_model(run)(images).detach()


def error_of(run, pixels, labels):
    return 100 * float(np.mean(logits_of(run, pixels).argmax(1).numpy() != labels))


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(2, 12), st.integers(1, 20))
def test_ece_is_that_of_torchmetrics(seed, classes, bins):
    generator = torch.Generator().manual_seed(seed)
    logits, labels = (
        2 * torch.randn(200, classes, generator=generator),
        torch.randint(classes, (200,), generator=generator),
    )
    found = calibration_error(logits, labels, bins)
    assert found.value == pytest.approx(
        100 * float(multiclass_calibration_error(logits.softmax(1), labels, classes, bins)), abs=1e-3
    )
    assert (len(found.table), sum(row["images"] for row in found.table)) == (bins, 200)


def test_a_certain_answer_lies_in_the_last_bin():
    found = calibration_error(torch.tensor([[99.0, 0], [99, 0], [3, 0]]), torch.tensor([0, 1, 0]), 15)
    assert found.table[-1]["images"] == 3 and found.value == pytest.approx(100 * (2 + 0.952574 - 2) / 3, abs=1e-3)


def test_a_run_has_its_metrics_with_their_files(measured):
    result, (pixels, labels) = result_of(measured), digits()
    probabilities = logits_of(measured, pixels).softmax(1)
    ece = 100 * float(multiclass_calibration_error(probabilities, torch.from_numpy(labels), 10, 15))
    assert result["metrics"]["ece"] == pytest.approx(ece, abs=1e-3)
    assert len(rows_of(measured / "reliability.csv")) == 15 and Image.open(measured / "reliability.png").width > 300
    assert result["metrics"].keys() <= result["validation"].keys()
    logged = {row["metric"]: float(row["value"]) for row in rows_of(measured / "log.csv")}
    assert logged["test/rotation_error"] == result["metrics"]["rotation_error"]


def test_quarter_turns_are_numpys(measured):
    by_angle = {float(row["angle"]): float(row["top1_error"]) for row in rows_of(measured / "rotations.csv")}
    pixels, labels = digits()
    for turns in range(3):
        assert by_angle[90 * turns] == pytest.approx(error_of(measured, np.rot90(pixels, turns, (1, 2)), labels))
    assert result_of(measured)["metrics"]["rotation_error"] == pytest.approx(np.mean(list(by_angle.values())))


def test_corruptions_are_pillows(measured):
    def as_jpeg(image):
        image.save(buffer := io.BytesIO(), "JPEG", quality=8)
        return Image.open(buffer)

    rows, (pixels, labels) = {row["kind"]: row for row in rows_of(measured / "corruptions.csv")}, digits()
    assert list(rows) == ["noise", "blur", "contrast", "jpeg"]
    for kind, change in {"jpeg": as_jpeg, "contrast": lambda image: ImageEnhance.Contrast(image).enhance(0.1)}.items():
        changed = np.stack([np.asarray(change(Image.fromarray(image))) for image in pixels])
        assert float(rows[kind]["severity_5"]) == pytest.approx(error_of(measured, changed, labels), abs=1)
    errors = [float(row[f"severity_{number}"]) for row in rows.values() for number in range(1, 6)]
    assert result_of(measured)["metrics"]["corruption_error"] == pytest.approx(np.mean(errors))


def test_blur_is_scipys_and_noise_follows_from_the_image_alone():
    pixels = torch.randint(100, 156, (6, 3, 32, 32), dtype=torch.uint8)
    expected = gaussian_filter(pixels.float().numpy(), (0, 0, 1.5, 1.5), mode="mirror", radius=5)
    assert np.abs(blur(pixels, 1.5).numpy() - expected).max() < 0.51
    state, noisy = torch.get_rng_state(), noise(pixels, 0.1)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(5)
    assert torch.equal(noise(pixels[[4, 1]], 0.1), noisy[[4, 1]])
    draws = (noisy.float() - pixels).flatten(1)
    assert float(draws.std()) == pytest.approx(25.5, rel=0.03) and abs(float(torch.corrcoef(draws)[0, 1])) < 0.1


def test_two_ranks_give_the_same_numbers(measured):
    overrides = "task=evaluate", f"checkpoint={measured}", EXACT, "metric.rotation_error.angles=[0,45,90,180]"
    finish(launch(*overrides, "trainer.devices=2", "trainer.accelerator=cpu", "run_dir=two"))
    assert result_of("two")["metrics"] == result_of(measured)["metrics"]


def published_files(kinds, classes=10):
    pixels, labels = digits()
    Path("c").mkdir(exist_ok=True)
    np.save("c/labels.npy", np.tile(labels % classes, 5).astype(np.uint8))
    for kind in kinds:
        np.save(f"c/{kind}.npy", np.concatenate([pixels // severity for severity in range(1, 6)]))
    return "metrics=corruption_error", "metric.corruption_error.root=c"


def test_cifar_10_c_is_read_from_its_files(measured):
    succeed("task=evaluate", f"checkpoint={measured}", *published_files(["fog", "snow"]), "run_dir=out")
    (fog, snow), (pixels, labels) = rows_of("out/corruptions.csv"), digits()
    expected = [error_of(measured, pixels // severity, labels) for severity in range(1, 6)]
    assert [float(fog[f"severity_{number}"]) for number in range(1, 6)] == pytest.approx(expected)
    assert (snow["kind"], result_of("out")["metrics"]["corruption_error"]) == ("snow", pytest.approx(np.mean(expected)))


def test_bad_settings_are_refused_before_training():
    assert "labels 0 to 4" in refuse(*TINY, *published_files(["fog"], classes=5), "run_dir=run")
    Path("c/fog.npy").write_bytes(b"cut")
    assert "fog.npy is damaged" in refuse(*TINY, "metrics=corruption_error", "metric.corruption_error.root=c")
    assert "must hold labels.npy" in refuse(*TINY, "metrics=corruption_error", "metric.corruption_error.root=none")
    assert "angles" in refuse(*TINY, "metrics=rotation_error", "metric.rotation_error.angles=[]")
    watching = "callbacks=early_stopping", "callbacks.early_stopping.monitor=val/rotation_error"
    assert "after the last epoch" in refuse(*TINY, "metrics=rotation_error", *watching)
    assert not Path("run").exists()


def test_latency_is_the_median_of_a_folded_network_on_one_image(monkeypatch):
    config, seen, clock = config_of(*TINY, "conv=steerable"), [], [0.0]
    fold_in_place = latency.fold_in_place

    def tick(network, inputs):
        seen.append((inputs[0].shape, any(isinstance(layer, SteerableConv2d) for layer in network.modules())))
        clock[0] += 5 if len(seen) in (1, 6) else 0.02  # a cold start, and a hiccup

    def watched(network):
        (folded := fold_in_place(network)).register_forward_pre_hook(tick)
        return folded

    monkeypatch.setattr(latency, "fold_in_place", watched)
    monkeypatch.setattr(latency.time, "perf_counter", lambda: clock[0])
    found = latency.latency(latency.create_network(config.network, 0), config, torch.device("cpu"), 1)
    assert found.value == pytest.approx(20) and found.device and set(seen) == {((1, 3, 8, 8), False)}


def test_a_signal_does_not_wait_for_the_metrics_and_resuming_measures_them():
    overrides = *TINY, "recipe.epochs=1", "trainer.limit_train_batches=2", "metrics=rotation_error"
    with pytest.raises(SystemExit):
        convsmith.train(*overrides, "run_dir=run", callbacks=[At(2, lambda _: os.kill(os.getpid(), signal.SIGTERM))])
    assert result_of("run")["status"] == "interrupted"
    succeed("resume=run", "callbacks=none")
    assert len(result_of("run")["metric_details"]["rotation_error"]["table"]) == 12


WATCHED = """
import time, convsmith
from torch import nn

@convsmith.register("activation")
class Watched(nn.ReLU):
    def __init__(self, log: str):
        super().__init__()
        self.log = log

    def forward(self, images):
        if not images.is_meta:
            with open(self.log, "a") as file:
                print(time.time(), len(images), file=file)
        return super().forward(images)
"""


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_another_job_pauses_while_one_is_timed(devices):
    def calls(name):
        return [line.split() for line in Path(name).read_text().splitlines()[:-1]] if Path(name).exists() else []

    Path("watched.py").write_text(WATCHED)
    shared = *TINY, "plugins=watched.py", "activation=watched"
    other = launch(
        *shared, "activation.log=other.log", "recipe.epochs=999", f"trainer.devices={devices}", "run_dir=other"
    )
    while not Path("other/metrics.csv").exists():
        assert other.poll() is None
        time.sleep(0.1)
    finish(launch(*shared, "activation.log=timed.log", "metrics=latency_ms", "run_dir=timed"))
    time.sleep(1)
    other.terminate()
    finish(other, 143)
    timed = [float(when) for when, images in calls("timed.log") if images == "1"][100:]  # after trying the sizes
    others = [float(when) for when, _ in calls("other.log")]
    assert timed[-1] - timed[0] > 1 and min(others) < timed[0] and max(others) > timed[-1]
    assert [when for when in others if timed[0] <= when <= timed[-1]] == []


@pytest.mark.slow
def test_nobody_waits_for_a_suspended_job():
    script = "from signal import *; from convsmith.core.turns import TURNS\nwith TURNS.alone(): raise_signal(SIGSTOP)"
    with subprocess.Popen([sys.executable, "-c", script]) as suspended:
        try:
            os.waitpid(suspended.pid, os.WUNTRACED)
            finish(launch(*TINY, "metrics=latency_ms", "run_dir=run"))
        finally:
            suspended.kill()
    assert result_of("run")["metrics"]["latency_ms"] > 0


def test_a_cache_without_room_for_the_lock_refuses_only_a_timing(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", "file")
    assert "XDG_CACHE_HOME" in refuse(*TINY, "metrics=latency_ms")
    assert "Test error" in succeed(*TINY, "trainer.fast_dev_run=true")


def test_a_metric_for_two_classes_is_tried_with_two():
    make_tree("two", classes={"blue": (30, 30, 220), "red": (220, 30, 30)})
    body = "from sklearn.metrics import roc_auc_score\n@convsmith.register('metric')\n"
    plugin = write_plugin(body + "def auc(logits, labels): return roc_auc_score(labels, logits.softmax(1)[:, 1])")
    succeed(*FOLDER, "recipe.epochs=1", "data.root=two", plugin, "metrics=auc", "run_dir=run")
    assert "has these metrics already" in succeed("task=evaluate", "input=run", plugin, "metrics=auc")
