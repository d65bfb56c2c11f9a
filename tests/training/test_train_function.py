"""convsmith.train, and the callbacks, loggers and trainer keys of the command."""

import logging
import os
import shlex
import signal
import threading
import time
import warnings
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import convsmith
from tests.support import (
    TINY,
    At,
    assert_same_run,
    call,
    checkpoint_of,
    finish,
    launch,
    refuse,
    result_of,
    rows_of,
    succeed,
)

SHORT = (*TINY, "trainer.limit_train_batches=4")
MINE = """
import os, signal
from lightning.pytorch import Callback

class Mine(Callback):
    def __init__(self, stop_at):
        self.stop_at = stop_at

    def on_train_batch_end(self, trainer, module, *_):
        module.log("mine", float(trainer.global_step))
        if trainer.global_step == self.stop_at:
            os.kill(os.getpid(), signal.SIGTERM)
"""


def ctrl_c_at(step):
    return At(step, lambda _: os.kill(os.getpid(), signal.SIGINT))


def stop_at(step):
    return At(step, lambda trainer: setattr(trainer, "should_stop", True))


def process_state():
    return (
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        list(warnings.filters),
        (logging.root.manager.disable, list(logging.getLogger("lightning.pytorch.utilities.rank_zero").filters)),
        torch.get_rng_state().tolist(),
        (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark, torch.get_num_threads()),
        os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
    )


def test_it_is_the_commands_run_and_leaves_the_process_as_it_was(digits_run, monkeypatch):
    monkeypatch.delenv("CONVSMITH_KEEP_MEMORY")
    monkeypatch.setattr("convsmith.core.processes.ctypes", None)  # what tuning the allocator would need
    before, during = process_state(), []
    watcher = At(1, lambda _: during.append(torch.are_deterministic_algorithms_enabled()))
    result = convsmith.train(*TINY, "trainer.deterministic=true", "run_dir=run", callbacks=[watcher])
    assert process_state() == before and during == [True]
    assert result.model_dump() == result_of("run")
    assert_same_run(digits_run, "run")


def test_it_runs_outside_the_main_thread():
    thread = threading.Thread(target=convsmith.train, args=(*SHORT, "run_dir=run"))
    thread.start(), thread.join()
    assert result_of("run")["status"] == "finished"


def test_other_warnings_get_through():
    with pytest.warns(UserWarning, match="my own"):
        convsmith.train(*SHORT, callbacks=[At(1, lambda _: warnings.warn("my own", stacklevel=1))])


def test_early_stopping_watches_validation_images_and_finishes():
    never_better = "callbacks.early_stopping.min_delta=100", "callbacks.early_stopping.patience=2"
    succeed(*TINY, "recipe.epochs=9", "callbacks=early_stopping", *never_better, "run_dir=run")
    result = result_of("run")
    assert (result["status"], result["epochs"], result["best"]["selected_on"]) == ("finished", 3, "validation")
    assert "stopped early by a callback in epoch 3 of 9" in result["departures"][-1]
    assert "finished already" in succeed("resume=run")
    Path("run/result.json").unlink()  # as after a kill between the last save and the result
    succeed("resume=run")
    assert result_of("run") == result


def test_early_stopping_keeps_its_patience_over_a_resume():
    never_better = "callbacks.early_stopping.min_delta=100", "callbacks.early_stopping.patience=3"
    with pytest.raises(KeyboardInterrupt):
        overrides = *SHORT, "recipe.epochs=9", "callbacks=early_stopping", *never_better, "run_dir=run"
        convsmith.train(*overrides, callbacks=[ctrl_c_at(10)])
    assert convsmith.train("resume=run").epochs == 4


def test_a_run_that_is_ended_within_an_epoch_says_so_and_can_go_on():
    steps = *SHORT, "recipe.schedule=step", "recipe.statistics_images=0"  # each run would estimate them at its end
    result = convsmith.train(*steps, "run_dir=run", callbacks=[stop_at(6)])
    assert (result.status, result.epochs) == ("finished", 1) and "after 6 of 8 steps" in result.departures[-1]
    succeed("task=evaluate", "checkpoint=run", "run_dir=again")
    assert result_of("again")["loss"] == pytest.approx(result.loss)
    succeed(*steps, "run_dir=whole")
    for run in ("run", "whole"):
        succeed(f"resume={run}", "recipe.epochs=3")
    assert_same_run("run", "whole")


def test_no_callback_may_choose_on_test_images():
    for callback in (EarlyStopping("test/loss"), ModelCheckpoint(monitor="test/top1_error")):
        with pytest.raises(ValueError, match="test images must choose nothing"):
            convsmith.train(*TINY, callbacks=[callback])
    assert not Path("runs").exists()


def test_a_model_checkpoint_of_the_users_leaves_ours_alone():
    convsmith.train(*SHORT, "run_dir=run", callbacks=[ModelCheckpoint(save_last=True)])
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]
    assert torch.load("run/lightning/checkpoints/last.ckpt", weights_only=True)["global_step"] == 8


def test_a_users_callback_is_imported_by_the_command_line_alone():
    Path("my_callbacks.py").write_text(MINE)
    mine = "+callbacks.mine._target_=my_callbacks.Mine", "+callbacks.mine.stop_at=3"
    code, out, _ = call(*SHORT, *mine, "trainer.log_every_n_steps=1", "run_dir=run")
    assert code == 143 and "my_callbacks.Mine" in refuse("resume=run")
    succeed(*shlex.split(out.splitlines()[-1])[1:])
    assert [float(row["value"]) for row in rows_of("run/log.csv") if row["metric"] == "mine"] == list(range(1, 9))


def test_a_hand_edited_run_imports_nothing():
    succeed(*SHORT, "callbacks=early_stopping", "run_dir=run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["callbacks"]["early_stopping"]["patience"] = {"_target_": "pathlib.Path.touch", "_args_": ["ran"]}
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    assert "never imports" in refuse("resume=run", "recipe.epochs=3")


def test_tensorboard_shows_one_curve_over_a_stop_and_a_crash():
    run = *TINY, "logger=tensorboard", "trainer.log_every_n_steps=1"
    with pytest.raises(KeyboardInterrupt):
        convsmith.train(*run, "run_dir=run", callbacks=[ctrl_c_at(7)])
    with pytest.raises(ZeroDivisionError):
        convsmith.train("resume=run", callbacks=[At(30, lambda _: 1 / 0)])
    convsmith.train("resume=run"), convsmith.train(*run, "run_dir=whole")
    resumed, whole = (EventAccumulator(f"{folder}/tensorboard", {"tensors": 0}).Reload() for folder in ("run", "whole"))
    for name, steps in {"train/loss_step": list(range(46)), "test/top1_error": [22, 45]}.items():
        assert [point.step for point in resumed.Tensors(name)] == steps
        assert [p.tensor_proto for p in resumed.Tensors(name)] == [p.tensor_proto for p in whole.Tensors(name)]
    assert len(resumed.Tensors("pictures/mistakes")) == 1


@pytest.mark.slow
def test_mlflow_keeps_one_run_and_its_true_state():
    import mlflow

    uri = f"sqlite:///{Path('mlflow.db').absolute()}"
    with pytest.raises(KeyboardInterrupt):
        convsmith.train(*SHORT, "logger=mlflow", f"logger.tracking_uri={uri}", "run_dir=run", callbacks=[ctrl_c_at(5)])
    client = mlflow.MlflowClient(uri)
    experiments = [client.get_experiment_by_name("convsmith").experiment_id]
    assert [run.info.status for run in client.search_runs(experiments)] == ["KILLED"]
    result = convsmith.train("resume=run", "recipe.epochs=3")
    (run,) = client.search_runs(experiments)
    assert (run.info.status, run.data.params["model/depth"]) == ("FINISHED", "8")
    errors = client.get_metric_history(run.info.run_id, "test/top1_error")
    assert [point.step for point in errors] == [3, 7, 11] and errors[-1].value == result.top1_error
    assert len(client.list_artifacts(run.info.run_id, "pictures")) == 4


def test_a_fast_dev_run_saves_no_checkpoint_and_is_marked():
    result = convsmith.train(*TINY, "trainer.fast_dev_run=true", "logger=tensorboard", "run_dir=run")
    assert (result.samples, result.departures) == (128, ["trainer.fast_dev_run"])
    assert not Path("run/checkpoints").exists() and not Path("run/tensorboard").exists()


def test_limited_evaluation_is_a_departure():
    result = convsmith.train(*TINY, "recipe.epochs=1", "trainer.limit_val_batches=2")
    assert result.samples == 256 and "trainer.limit_val_batches: 256 of 359 images" in result.departures


def test_the_profiler_reports(caplog):
    with caplog.at_level(logging.INFO, "lightning.pytorch.profilers.profiler"):
        logging.getLogger("lightning.pytorch.profilers.profiler").addHandler(caplog.handler)
        convsmith.train(*SHORT, "trainer.profiler=simple")
    assert "run_training_batch" in caplog.text


def test_the_running_loss_is_shown_within_an_epoch(monkeypatch):
    monkeypatch.setattr("convsmith.training.progress._SECONDS_PER_LINE", 0)
    out = succeed(*SHORT, "run_dir=run")
    assert (
        f"batch 4/4, loss {float(rows_of('run/metrics.csv')[0]['train_loss']):.4f}" in out and "batch 2/4, loss" in out
    )


@pytest.mark.parametrize("task", ["evaluate", "summary", "train", "filters"])
def test_a_checkpoint_is_read_once(digits_run, monkeypatch, task):
    reads, load = [], torch.load
    monkeypatch.setattr(torch, "load", lambda *given, **named: reads.append(given) or load(*given, **named))
    succeed(f"task={task}", f"checkpoint={digits_run}", "recipe.epochs=1", "run_dir=out")
    assert len(reads) == 1
    if task == "train":
        succeed("resume=out", "recipe.epochs=2")
        assert len(reads) == 2 and checkpoint_of("out")["global_step"] > 0


def test_a_second_ctrl_c_does_not_wait_for_the_step(capsys):
    def hang(_):
        for _ in range(30):
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.6)

    with pytest.raises(KeyboardInterrupt):
        convsmith.train(*TINY, "run_dir=run", callbacks=[At(25, hang)])
    assert checkpoint_of("run")["global_step"] == 23 and "from the last checkpoint" in capsys.readouterr().out


@pytest.mark.slow
def test_parallel_jobs_share_a_new_mlflow_store():
    store = f"logger.tracking_uri=sqlite:///{Path('mlflow.db').absolute()}"
    for job in [launch(*TINY, "logger=mlflow", store, "trainer.limit_train_batches=1", f"run_dir={n}") for n in "ab"]:
        assert "failed" not in finish(job)[1]
    assert result_of("a")["status"] == result_of("b")["status"] == "finished"


def test_the_header_gives_the_rate_that_is_used():
    out = succeed(*TINY, "recipe=fast_digits", "recipe.epochs=1", "trainer.log_every_n_steps=1", "run_dir=run")
    peak = max(float(row["value"]) for row in rows_of("run/log.csv") if row["metric"] == "trainer/lr")
    assert f"rate {peak:.4g} " in out and peak == pytest.approx(0.25)


def test_steps_without_idle_hooks_give_the_same_run_and_logs(monkeypatch):
    from lightning.pytorch import Callback
    from lightning.pytorch.loops import _TrainingEpochLoop

    whole_steps, advance = [], _TrainingEpochLoop.advance
    monkeypatch.setattr(_TrainingEpochLoop, "advance", lambda *given: whole_steps.append(advance(*given)))
    settings = *TINY, "trainer.log_every_n_steps=10", "recipe.clip_grad_norm=0.1", "logger=tensorboard"
    convsmith.train(*settings, "run_dir=short")
    assert len(whole_steps) == 8  # each epoch's first and last, and four that are logged
    convsmith.train(*settings, "run_dir=whole", callbacks=[Callback()])
    assert len(whole_steps) == 8 + 46
    assert_same_run("short", "whole")

    def logged(folder):
        events = EventAccumulator(str(next(Path(folder).rglob("events.*")).parent)).Reload()
        return {
            tag: [(e.step, e.tensor_proto) for e in events.Tensors(tag)] for tag in ("train/loss_step", "trainer/lr")
        }

    assert logged("short") == logged("whole")
    assert len(logged("short")["train/loss_step"]) == 4
