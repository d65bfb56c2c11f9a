"""A repeated sweep takes its defaults from its stored jobs."""

import shutil
from pathlib import Path

import pytest

from convsmith.config.root import read_config, write_config
from convsmith.runs.result import JobNote, write_note
from tests.support import REPOSITORY, TINY, config_of, rows_of, succeed

SWEEP = ("-m", *TINY, "trainer.limit_train_batches=1", "run_dir=sweep")


@pytest.fixture
def change_defaults(monkeypatch):
    """As a later release would. Only this process sees it, and it is the one that plans."""

    def change(file, old, new):
        shutil.copytree(REPOSITORY / "conf", "home/conf")
        path = Path("home/conf", file)
        path.write_text(path.read_text().replace(old, new))
        monkeypatch.setattr("convsmith.config.hydra_bridge.HOME", Path("home").absolute())
        monkeypatch.setattr("convsmith.config.remembered.HOME", Path("home").absolute())

    return change


def test_a_changed_default_reruns_nothing_and_reaches_no_new_job(change_defaults, monkeypatch):
    succeed(*SWEEP, "seed=0")
    change_defaults("recipe/digits.yaml", "lr: 0.05", "lr: 0.5")
    planned = []
    monkeypatch.setattr(
        "convsmith.sweeps.jobs._Slot.start", lambda _, job: planned.append(job) or job.write_note(0) or []
    )
    out = succeed(*SWEEP, "seed=0,1", "conv=standard,steerable")
    assert "keeps its recipe.lr=0.05" in out
    assert [job.arguments and "++recipe.lr=0.05" in job.arguments for job in planned] == [None, True, True, True]
    planned.clear()
    succeed(*SWEEP, "seed=0", "recipe.lr=0.5")
    assert [(job.folder.name, "++recipe.lr=0.05" in job.arguments) for job in planned] == [("4", False)]


def test_an_edited_file_of_ones_own_is_another_job():
    Path("mine/recipe").mkdir(parents=True)
    for rate in (0.1, 0.2):
        Path("mine/recipe/mine.yaml").write_text(f"defaults: [digits, _self_]\nname: mine\nlr: {rate}\n")
        succeed(*SWEEP, "--config-dir=mine", "recipe=mine")
    assert [read_config(Path("sweep", row["folder"])).recipe.lr for row in rows_of("sweep/summary.csv")] == [0.1, 0.2]


@pytest.mark.slow
def test_a_file_that_replaces_ours_is_used_and_shows_in_the_experiments_report():
    succeed(*SWEEP)
    Path("mine/recipe").mkdir(parents=True)
    Path("mine/recipe/digits.yaml").write_text("defaults: [_base, _self_]\nname: digits\nlr: 0.001\n")
    assert "finished already" not in succeed(*SWEEP, "--config-dir=mine")
    Path("x.yaml").write_text(f"title: t\nseeds: [0]\nrows: [{{name: a, overrides: {list(SWEEP[1:-1])}}}]")
    succeed("task=sweep", "experiment=x.yaml", "--config-dir=mine"), succeed("task=report", "input=runs/x")
    assert "its own recipe/digits.yaml" in rows_of("runs/x/report/report.csv")[0]["remarks"]


@pytest.mark.parametrize("typed", [(), ("recipe.freeze=backbone",), ("optimizer=muon",), ("recipe=finetune",)])
def test_a_fine_tuning_sweep_of_release_2_goes_on_with_its_recipe(photos_run, monkeypatch, typed):
    planned, command = [], (f"checkpoint={photos_run}", *typed)
    monkeypatch.setattr(
        "convsmith.sweeps.jobs._Slot.start", lambda _, job: planned.append(job) or job.write_note(0) or []
    )
    old = config_of(*command, "recipe=retrain").changed(recipe={"name": "finetune"})
    Path("sweep/0").mkdir(parents=True)
    write_config(Path("sweep/0"), old)
    write_note(Path("sweep/0"), JobNote(row="", seed=0, command=[*command, "seed=0"], sweep="old"))
    succeed("-m", *command, "seed=1,2", "run_dir=sweep")
    assert config_of(*planned[0].arguments).method() == old.method() | {"seed": 1}
