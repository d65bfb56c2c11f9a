"""The module and the datamodule on a user's own plain Trainer."""

import inspect
import multiprocessing
import signal

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    EMAWeightAveraging,
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from lightning.pytorch.loggers import CSVLogger
from PIL import Image

import convsmith
from convsmith.training.lightning_internals import leave_signals_alone
from tests.support import EVERYTHING_RANDOM, FOLDER, TINY, checkpoint_of, result_of, rows_of, succeed

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")

RANDOM = (
    *TINY,
    *EVERYTHING_RANDOM,
    "recipe.epochs=3",
    "recipe.batch_size=400",
    "data.val_fraction=0.2",
)  # 3 steps each


def trainer_with(**settings):
    defaults = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return L.Trainer(accelerator="cpu", **(defaults | settings))


def fit(*overrides, ckpt_path=None, **settings):
    module, data = convsmith.configure(*overrides)
    trainer = trainer_with(**settings)
    trainer.fit(module, datamodule=data, ckpt_path=ckpt_path)
    return trainer, module, data


def test_it_trains_tests_and_predicts_as_the_command_does(digits_run):
    trainer, module, data = fit(*TINY, max_epochs=2)
    assert (trainer.global_step, trainer.current_epoch) == (46, 2)
    torch.testing.assert_close(module.network.state_dict(), checkpoint_of(digits_run)["state_dict"], rtol=0, atol=0)
    (tested,) = trainer.test(module, datamodule=data, verbose=False)
    assert tested == {
        f"test/{key}": result_of(digits_run)[key]
        for key in ("top1_error", "top5_error", "loss", "samples", "mean_class_error")
    }
    wrong = torch.cat(trainer.predict(module, datamodule=data)).argmax(1) != torch.tensor(data.splits.test.labels)
    assert 100 * float(wrong.double().mean()) == pytest.approx(tested["test/top1_error"])
    with pytest.raises(ValueError, match="val_fraction"):
        trainer.validate(module, datamodule=data)
    trainer_with(max_steps=2).fit(module, datamodule=data)  # after inference mode


def test_lightnings_callbacks_and_loggers_work():
    best = ModelCheckpoint(monitor="val/top1_error")
    callbacks = [best, EarlyStopping("val/loss", min_delta=100, patience=1), LearningRateMonitor("step")]
    overrides = *TINY, "recipe.epochs=5", "data.val_fraction=0.1"
    trainer, module, data = fit(
        *overrides, max_epochs=5, callbacks=callbacks, logger=CSVLogger("."), log_every_n_steps=7
    )
    assert trainer.current_epoch == 2
    rows = rows_of("lightning_logs/version_0/metrics.csv")
    ours, theirs = ({r["step"]: float(r[name]) for r in rows if r[name]} for name in ("trainer/lr", "lr-SGD/pg1"))
    assert len(theirs) >= 5 and {step: ours[step] for step in theirs} == theirs
    assert [row["step"] for row in rows if row["train/loss_step"]] == list(theirs)
    assert not any(column.startswith("test") for column in rows[0])
    (validated,) = trainer.validate(module, datamodule=data, ckpt_path="best", verbose=False)
    assert (validated["val/top1_error"], validated["val/samples"]) == (best.best_model_score, len(data.splits.val))
    succeed("task=evaluate", f"checkpoint={best.best_model_path}", "run_dir=out")
    assert result_of("out")["samples"] == 359


class Steps(L.Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.seen.append((trainer.current_epoch, batch_idx, trainer.global_step))


@pytest.fixture(scope="module")
def saved_everywhere(once):
    def run(folder):
        by_step = ModelCheckpoint(folder, "batch-{step}", save_top_k=-1, every_n_train_steps=1)
        by_epoch = ModelCheckpoint(folder, "epoch-{step}", save_top_k=-1, save_on_train_epoch_end=True)
        fit(*RANDOM, max_epochs=3, callbacks=[by_step, by_epoch])
        fit(*RANDOM, max_steps=4, enable_checkpointing=False)[0].save_checkpoint(folder / "fitted-step=4.ckpt")
        validated = ModelCheckpoint(folder, "validated-{step}", save_top_k=-1, save_on_train_epoch_end=False)
        fit(*RANDOM, max_steps=3, callbacks=[validated])

    return once("saved_everywhere", run)


@pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
@pytest.mark.parametrize("length", [{"max_epochs": 3}, {"max_steps": 9}], ids=str)
@pytest.mark.parametrize("name", ["batch-step=3", "batch-step=5", "epoch-step=3", "fitted-step=4", "validated-step=3"])
def test_resuming_is_exact_from_any_hook(saved_everywhere, name, length):
    steps, first = Steps(), int(name[-1])
    settings = {"callbacks": [steps], "enable_checkpointing": False, "logger": CSVLogger("."), "log_every_n_steps": 1}
    trainer, module, _ = fit(*RANDOM, ckpt_path=saved_everywhere / f"{name}.ckpt", **settings, **length)
    assert steps.seen == [(*divmod(step, 3), step + 1) for step in range(first, 9)]
    assert (trainer.global_step, trainer.current_epoch) == (9, 3)
    rows = rows_of("lightning_logs/version_0/metrics.csv")
    assert [int(row["step"]) for row in rows if row["train/loss_step"]] == list(range(first, 9))
    whole = convsmith.ClassifierModule.load_from_checkpoint(saved_everywhere / "epoch-step=9.ckpt")
    torch.testing.assert_close(module.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert trainer.callback_metrics["train/samples"] == 1151


def test_the_trainers_batch_limit_is_the_commands():
    _, module, _ = fit(*TINY, max_epochs=2, limit_train_batches=3)
    succeed(*TINY, "trainer.limit_train_batches=3", "run_dir=run")
    by_command = checkpoint_of("run")["state_dict"]
    torch.testing.assert_close(module.network.state_dict(), by_command, rtol=0, atol=0)


def test_a_schedule_of_another_length_is_pointed_out():
    with pytest.warns(UserWarning, match="schedule of 2 epochs"):
        fit(*TINY, max_epochs=1, limit_train_batches=1)


def test_a_runs_checkpoint_is_lightnings(digits_run):
    path, images = digits_run / "checkpoints/last.ckpt", torch.randn(2, 3, 8, 8)
    network = convsmith.load_model(digits_run)
    assert list(checkpoint_of(digits_run)["state_dict"]) == list(network.state_dict())
    by_lightning = L.LightningModule.load_from_checkpoint.__wrapped__(
        convsmith.ClassifierModule, path, weights_only=True
    )
    for module in (convsmith.ClassifierModule.load_from_checkpoint(path), by_lightning.eval()):
        assert torch.equal(module(images), network(images)) and module.hparams.model["depth"] == 8
    trainer, _, _ = fit(*TINY, "recipe.epochs=3", max_epochs=3, ckpt_path=path)
    assert (trainer.global_step, trainer.current_epoch) == (69, 3)


def test_the_transform_is_predicts(photos, photos_run):
    file = photos / "val/red/0.jpg"
    succeed("task=predict", f"checkpoint={photos_run}", f"input={file}", "run_dir=out")
    image = convsmith.load_transform(photos_run)(Image.open(file).convert("RGBA"))
    shares = convsmith.load_model(photos_run)(image[None]).softmax(1).detach()
    assert float(shares.max()) == pytest.approx(float(rows_of("out/predictions.csv")[0]["probability_1"]), abs=1e-5)


def test_loader_workers_end_with_the_fit(photos):
    children = set(multiprocessing.active_children())
    trainer = fit(*FOLDER, f"data.root={photos}", "data.workers=2", max_steps=6)[0]
    assert trainer.global_step == 6 and set(multiprocessing.active_children()) <= children


def test_lightning_still_handles_sigterm_where_we_switch_it_off():
    class Handlers(L.Callback):
        def on_train_start(self, *_):
            seen.append(signal.getsignal(signal.SIGTERM))

    seen, before = [], signal.getsignal(signal.SIGTERM)
    for switch in (lambda _: None, leave_signals_alone):
        module, data = convsmith.configure(*TINY)
        switch(trainer := trainer_with(max_steps=1, callbacks=[Handlers()]))
        trainer.fit(module, datamodule=data)
    assert seen[0] is not before and seen[1] is before
    assert "self._broadcast_sigterm_tensor()" in inspect.getsource(type(trainer.fit_loop.epoch_loop).advance)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"precision": "bf16-true"}, "bf16-mixed"),
        ({"precision": "64-true"}, "32-true"),
        ({"callbacks": [StochasticWeightAveraging(0.1)]}, "recipe.ema"),
        ({"max_epochs": None, "max_steps": 47}, "46 steps"),
        ({"max_epochs": 3}, "recipe.epochs="),
    ],
)
def test_what_cannot_work_is_refused_in_a_sentence(settings, named):
    with pytest.raises(ValueError, match=named):
        fit(*TINY, **{"max_epochs": 2} | settings)


def test_lightnings_average_is_what_its_checkpoint_holds():
    saving = ModelCheckpoint(".", "saved")
    trainer, *_ = fit(*TINY, "data.val_fraction=0.1", max_epochs=2, callbacks=[EMAWeightAveraging(decay=0.9), saving])
    scored = trainer.callback_metrics["val/loss"]
    module = convsmith.ClassifierModule.load_from_checkpoint("saved.ckpt")
    (found,) = trainer_with().validate(module, datamodule=trainer.datamodule, verbose=False)
    assert found["val/loss"] == pytest.approx(scored.item(), abs=1e-5)
