"""task=runs, task=diff and rerun=."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from convsmith.core.devices import using_threads
from convsmith.runs.folder import locked
from tests.fixtures.stored import V2, assert_losses, unpack
from tests.support import (
    EVERYTHING_RANDOM,
    TINY,
    assert_same_run,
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

SHORT = *TINY[:-1], "recipe.epochs=1", "trainer.limit_train_batches=3"
ACTIVATION = "@convsmith.register('activation')\ndef mine(): return nn.{}()"


@pytest.fixture
def tree(small_sweep):
    shutil.copytree(small_sweep, "runs/week/sweep")
    for name, file in {"=cut": "result.json", "garbled": "config.yaml"}.items():
        Path(shutil.copytree(small_sweep / "0", f"runs/{name}"), file).write_bytes(b'{"format_version": \xff[')


def listed(*overrides):
    succeed("task=runs", *overrides)
    return rows_of("runs/report/runs.csv")


def test_every_run_is_a_row(tree):
    rows = {row["folder"]: row for row in listed()}
    assert [rows[name]["status"] for name in ("'=cut", "garbled", "week/sweep/3")] == ["damaged", "damaged", "finished"]
    assert "result.json is damaged" in rows["'=cut"]["remarks"] and len(rows) == 6
    row, result = rows["week/sweep/3"], result_of("runs/week/sweep/3")
    assert (row["settings"], row["seed"], row["date"]) == ("activation=gelu", "1", result["provenance"]["date"])
    assert [float(row[key]) for key in ("top1_error", "seconds", "flops")] == [
        result[key] for key in ("top1_error", "seconds", "flops")
    ]


def test_runs_are_filtered_and_sorted(tree):
    def folders(*overrides):
        return [row["folder"][-1] for row in listed(*overrides)]

    assert folders("task.filter=status=finished,activation!=relu", "task.sort=-seed") == ["3", "2"]
    assert folders("task.filter=[folder=week/*,seed>=1,recipe.milestones=[0.5,0.75]]") == ["1", "3"]
    assert folders("task.filter=recipe.lr=5e-2,date>2020,top1_error<0") == []
    day = result_of("runs/week/sweep/0")["provenance"]["date"][:10]
    assert folders(f"task.filter=loss=cross_entropy,date={day},date<={day},folder=*0") == ["0"]
    assert "Did you mean finished?" in refuse("task=runs", "task.filter=status=finishd")
    losses = [row["loss"] for row in listed("task.sort=[loss,folder]")]
    assert losses[:4] == sorted(losses[:4], key=float) and losses[4:] == ["", ""]
    assert "Did you mean top1_error?" in refuse("task=runs", "task.sort=top1_eror")
    assert "cannot read" in refuse("task=runs", "task.filter=finished")
    assert "is a number" in refuse("task=runs", "task.filter=loss<low")
    assert "task.filter=model=vgg16" in refuse("task=runs", "model=vgg16")


def test_listing_needs_no_pytorch_and_sees_a_run_under_way(tree):
    folder = Path("runs/week/sweep/0").absolute()
    (folder / "result.json").write_text(json.dumps(result_of(folder) | {"status": "interrupted"}))
    script = "import sys; from convsmith.cli import main; main(['task=runs']); assert 'torch' not in sys.modules"
    with locked(folder):
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert "running" in [row["status"] for row in rows_of("runs/report/runs.csv")]
    assert "interrupted" in [row["status"] for row in listed()]


def test_a_diff_has_config_code_data_and_versions():
    succeed(write_plugin(ACTIVATION.format("ReLU")), *SHORT, "activation=mine", "run_dir=a")
    plugin = write_plugin(ACTIVATION.format("Tanh"))
    assert "Name the plugin with plugins=" in refuse("rerun=a")
    out = succeed(plugin, "rerun=a", "recipe.lr=0.2", "data.val_fraction=0.1", "run_dir=b")
    assert "has changed since" in out and "activation=mine" in out and "weights are not the same" in out
    result = result_of("b")
    result["provenance"]["versions"]["torch"] = "9.9"
    Path("b/result.json").write_text(json.dumps(result))

    out = succeed("task=diff", "input=[a,b]", "run_dir=out")
    found = {(row["in"], row["what"]): row["B"] for row in rows_of("out/diff.csv") if row["in"] != "result"}
    assert (found.pop(("config", "recipe.lr")), found.pop(("versions", "torch"))) == ("0.2", "9.9")
    assert set(found) == {("config", "data.val_fraction"), ("code", "activation=mine"), ("data", "images and labels")}
    assert "+def mine(): return nn.Tanh()" in out
    assert "The same in both: config, code, data, versions." in succeed("task=diff", "input=[a,a]")
    assert "two run folders" in refuse("task=diff", "input=a")


def test_a_rerun_has_the_same_bits_and_the_same_threads():
    with using_threads(2):
        succeed(*SHORT, *EVERYTHING_RANDOM, "seed=7", "callbacks=early_stopping", "run_dir=a")
    out = succeed("rerun=a", "run_dir=b")
    assert_same_run("a", "b")
    assert "Nothing that it recorded has changed" in out and "bit for bit" in out
    assert (result_of("b")["provenance"]["hardware"]["threads"], torch.get_num_threads()) == (2, 1)


def test_typed_choices_bring_what_follows_from_them(digits_run):
    def again(*overrides):
        return config_of(f"rerun={digits_run}", *overrides)

    assert (again("optimizer=adamw").recipe.lr, again("optimizer=adamw").model.depth) == (0.001, 8)
    assert (again("recipe=fast").optimizer.name, again("recipe=fast").schedule.name) == (
        "muon_normalized",
        "level_linear",
    )
    assert (again("model=resnet50_d").conv.name, again("model=resnet50_d").recipe.epochs) == ("steerable", 2)
    assert again("recipe.schedule=step", "recipe.decay=0.5").schedule.decay == 0.5
    assert "does not read rerun=" in refuse("task=summary", f"rerun={digits_run}")


def test_a_released_run_is_repeated():
    unpack(2)
    assert "has changed since" in succeed("rerun=stopped", "run_dir=again")
    out = succeed("task=diff", "input=[finished,table_run]")
    assert "The same in both: versions." in out and "Not recorded by both: convsmith's training code" in out
    assert_losses("again", V2["uninterrupted"]["stopped"]["losses"])


@pytest.mark.slow
def test_added_epochs_fine_tuning_and_two_ranks_are_repeated():
    finish(launch(*SHORT, "trainer.devices=2", "run_dir=a"))
    finish(launch("resume=a", "recipe.epochs=2"))
    succeed("checkpoint=a", "recipe=finetune", "recipe.epochs=1", "trainer.limit_train_batches=3", "run_dir=b")
    for run in "ab":
        finish(launch(f"rerun={run}", f"run_dir={run}2"))
        weights = (checkpoint_of(folder)["state_dict"] for folder in (run, f"{run}2"))
        torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
def test_a_stored_run_can_be_swept_and_compared(digits_run, small_sweep):
    succeed("-m", f"rerun={digits_run}", "seed=0,1", "run_dir=sweep")
    assert_same_run(digits_run, "sweep/0")
    assert "finished already" not in succeed("-m", f"rerun={small_sweep / '0'}", "seed=0,1", "run_dir=sweep")
    succeed("task=compare", f"rerun={small_sweep / '0'}", "conv=standard,steerable", "task.max_seeds=3", "task.tune=[]")
    assert json.loads(Path("runs/compare/verdict.json").read_text())["rows"][0]["seeds"] == 3
