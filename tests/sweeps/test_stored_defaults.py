"""A repeated sweep takes its defaults from its stored jobs."""

import shutil
from pathlib import Path

import pytest

from convsmith.config.request import Request
from convsmith.config.root import read_config, write_config
from convsmith.runs.stored import JobNote, write_note
from convsmith.sweeps.planning import is_among, typed_keys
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


@pytest.mark.slow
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


@pytest.mark.parametrize("shared", [(), ("recipe=finetune",)])
@pytest.mark.slow
def test_each_row_of_a_fine_tuning_sweep_of_release_2_goes_on_with_its_recipe(photos_run, monkeypatch, shared):
    planned, stored = [], {}
    monkeypatch.setattr(
        "convsmith.sweeps.jobs._Slot.start", lambda _, job: planned.append(job) or job.write_note(0) or []
    )
    for number, row in enumerate(["recipe.freeze=none", "recipe.freeze=backbone", "optimizer=muon"]):
        command, folder = (f"checkpoint={photos_run}", *shared, row), Path("sweep", str(number))
        stored[command] = config_of(*command, "recipe=retrain").changed(recipe={"name": "finetune"})
        folder.mkdir(parents=True)
        write_config(folder, stored[command])
        write_note(folder, JobNote(row=row, seed=0, command=[*command, "seed=0"], sweep="old"))
    for number, (command, old) in enumerate(stored.items()):
        succeed("-m", *command, "seed=0,1", "run_dir=sweep")
        assert planned[-2].folder.name == str(number)
        for seed, job in enumerate(planned[-2:]):
            assert config_of(*job.arguments).method() == old.method() | {"seed": seed}


def test_a_budget_types_the_width_and_leaves_the_models_other_keys_defaults():
    typed = typed_keys(Request(("model=pyramidnet_fast", "model.parameters=1e5")))
    assert is_among("model.alpha", typed) and not is_among("model.first_noise", typed)
