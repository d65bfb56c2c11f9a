import json
import re
import socket
from pathlib import Path

import pytest

from convsmith.tasks.dashboard import make_dashboard
from tests.e2e.wandb_files import offline_runs
from tests.support import TINY, assert_same_run, call, finish, launch, refuse, result_of, rows_of, succeed


@pytest.fixture(scope="module")
def logged(once):
    return once(
        "logged", lambda folder: succeed(*TINY, "logger=wandb", "trainer.log_every_n_steps=20", f"run_dir={folder}")
    )


def test_it_logs_what_the_run_folder_holds(logged):
    (run,) = offline_runs(logged)
    errors = [float(row["test_top1_error"]) for row in rows_of(logged / "metrics.csv")]
    tested = [row for row in run.history if "test/top1_error" in row]
    assert [(row["trainer/step"], row["test/top1_error"]) for row in tested] == list(zip([23, 46], errors, strict=True))
    assert [row["trainer/step"] for row in run.history if "train/loss_step" in row] == [20, 40]
    assert (run.summary["top1_error"], run.summary["status"], run.exit_code) == (errors[-1], "finished", 0)
    assert run.about.display_name == "pyramidnet-standard-linear-digits-seed0"
    assert run.config["model"]["depth"] == 8 and len(list(logged.glob("wandb/offline-*/files/media/**/*.png"))) == 4


def test_the_errors_by_class_are_logged_by_training_and_by_an_evaluation(logged):
    succeed("task=evaluate", f"checkpoint={logged}", "logger=wandb", "run_dir=again")
    for folder in (logged, Path("again")):
        (run,) = offline_runs(folder)
        assert {"pictures/confusion", "pictures/mistakes", "tables/predictions"} <= {
            k for row in run.history for k in row
        }
        assert run.summary["mean_class_error"] == result_of(logged)["mean_class_error"]
        (table,) = folder.glob("wandb/offline-*/files/media/table/tables/per_class*")
        expected = [[r["class"], int(r["samples"]), float(r["top1_error"])] for r in rows_of(folder / "per_class.csv")]
        assert json.loads(table.read_text())["data"] == expected


def test_the_dashboard_names_only_what_is_logged(logged):
    (run,) = offline_runs(logged)
    history, used = {key for row in run.history for key in row}, set()
    workspace = make_dashboard("entity", "project")
    for panel in (panel for section in workspace.sections for panel in section.panels):
        if type(panel).__name__ == "ScatterPlot":
            assert {panel.x.name, panel.y.name} <= set(run.summary)
        elif type(panel).__name__ == "LinePlot":
            used |= {panel.x, *panel.y}
            if panel.groupby:
                group, key = panel.groupby.name.split(".")
                assert run.config[group][key]
        else:
            used |= set(panel.media_keys)
    assert len(used) >= 10 and used <= history
    assert "test/top1_error" in workspace._to_model().spec.model_dump_json()


def test_without_a_login_it_goes_offline_and_a_stop_shows_as_one(monkeypatch):
    monkeypatch.delenv("WANDB_MODE"), monkeypatch.delenv("WANDB_API_KEY", raising=False)
    nobody = {"NETRC": str(Path("netrc").absolute()), "WANDB_BASE_URL": "http://127.0.0.1:9"}
    stop = json.dumps({"step": 3, "signal": 15, "target": "group"})
    out, errors = finish(launch(*TINY, "logger=wandb", "run_dir=run", FAULT=stop, **nobody), 143)
    assert re.search("no login.*wandb sync", out) and errors == ""
    assert (offline_runs("run")[0].exit_code, result_of("run")["status"]) == (143, "interrupted")


def test_a_report_is_logged_too(logged):
    succeed("task=report", f"input={logged}", "logger=wandb", "run_dir=out")
    assert {"report/table", "report/curves"} <= set(offline_runs("out")[0].history[0])


def test_the_dashboard_needs_a_login():
    assert "wandb login" in refuse("task=dashboard", "logger=wandb", "logger.offline=true")


def test_the_default_logger_leaves_no_wandb_files(digits_run):
    assert not list(digits_run.rglob("*wandb*"))


@pytest.mark.slow
def test_a_server_that_never_answers_leaves_the_run_offline(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = {"WANDB_BASE_URL": f"http://127.0.0.1:{silent.getsockname()[1]}", "WANDB_API_KEY": "0" * 40}
        out, errors = finish(launch(*TINY, "logger=wandb", "run_dir=run", WANDB_INIT_TIMEOUT="2", **server))
    (run,) = offline_runs("run")
    assert "wandb sync" in out and errors == "" and (run.summary["status"], run.exit_code) == ("finished", 0)


@pytest.mark.slow
def test_an_agents_run_id_is_kept_and_long_names_fit():
    names = f"logger.run_name={'n' * 300}", f"logger.group={'g' * 300}"
    finish(launch(*TINY, "logger=wandb", *names, "run_dir=run", WANDB_RUN_ID="agents", WANDB_SWEEP_ID="sweep"))
    succeed("resume=run", "recipe.epochs=3")
    assert [run.about.run_id for run in offline_runs("run")] == ["agents"] * 2
    assert all(len(run.about.display_name) == len(run.about.run_group) == 128 for run in offline_runs("run"))


def test_a_logger_that_fails_leaves_the_run_finished(monkeypatch, digits_run):
    for method in ("log_metrics", "log_pictures", "finish"):
        monkeypatch.setattr(f"convsmith.training.loggers.tensorboard.RunLogger.{method}", lambda *_, **__: 1 / 0)
    code, _, errors = call(*TINY, "logger=tensorboard", "run_dir=run")
    assert code == 0 and errors.count("has failed") == 1
    assert_same_run(digits_run, "run")
