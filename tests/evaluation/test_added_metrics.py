"""task=evaluate input=FOLDER, and metrics in reports and comparisons."""

import json
import shutil
from pathlib import Path

import pytest
from scipy import stats

from convsmith.config.request import Request
from convsmith.tasks.dispatch import check_job
from convsmith.verdicts.methods import Methods
from tests.fixtures.stored import unpack
from tests.support import (
    FOLDER,
    TINY,
    call,
    finish,
    launch,
    make_tree,
    refuse,
    result_of,
    rows_of,
    succeed,
    write_plugin,
)

SHORT = *TINY, "recipe.epochs=1", "trainer.limit_train_batches=8", "trainer.limit_val_batches=1"
METRICS = "metrics=[ece,rotation_error]", "metric.rotation_error.angles=[0,20]"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def added(run):
    return json.loads(Path(run, "added_metrics/metrics.json").read_text())["metrics"]


@pytest.mark.slow
def test_a_sweep_gets_a_metric_without_training(small_sweep):
    shutil.copytree(small_sweep, "sweep")
    before = contents("sweep")
    succeed("task=evaluate", "input=sweep", *METRICS)
    assert before.items() <= contents("sweep").items()
    succeed("rerun=sweep/3", *METRICS, "run_dir=direct")
    assert {name: found["test"] for name, found in added("sweep/3").items()} == result_of("direct")["metrics"]
    assert added("sweep/3")["ece"]["validation"] == result_of("direct")["validation"]["ece"]

    assert succeed("task=evaluate", "input=sweep", *METRICS).count("has these metrics already") == 4
    succeed("task=report", "input=sweep", "task.baseline=activation=relu")
    row = next(row for row in rows_of("sweep/report/report.csv") if row["row"] == "activation=gelu")
    baseline, values = ([added(f"sweep/{job}")["ece"]["test"] for job in jobs] for jobs in ((0, 1), (2, 3)))
    intervals = stats.ttest_1samp(values, 0), stats.ttest_ind(values, baseline, equal_var=False)
    found = [float(row[f"ece_{key}"]) for key in ("low", "high", "baseline_low", "baseline_high")]
    assert found == pytest.approx([end for test in intervals for end in test.confidence_interval()])
    assert Path("sweep/report/rotations.png").exists() and Path("sweep/3/added_metrics/reliability.png").exists()

    # Other angles are another metric, and further epochs make other weights.
    succeed("task=evaluate", "input=sweep/0", "metrics=rotation_error", "metric.rotation_error.angles=90")
    succeed("resume=sweep/3", "recipe.epochs=2")
    succeed("task=report", "input=sweep")
    rows = {
        (row["n"], row["ece_mean"] != "", row["rotation_error_mean"] != "")
        for row in rows_of("sweep/report/report.csv")
    }
    assert rows == {("2", True, False), ("1", True, True), ("1", False, False)}


def test_a_run_that_cannot_be_scored_holds_up_no_other(digits_run):
    make_tree("photos", [("", 6)])
    succeed(*FOLDER, "recipe.epochs=1", "data.root=photos", "run_dir=all/a")
    shutil.copytree(digits_run, "all/b")
    next(Path("photos/red").iterdir()).unlink()
    code, _, errors = call("task=evaluate", "input=all", "metrics=ece")
    assert code == 1 and "not the ones that the run had" in errors and "1 run could not" in errors
    assert (
        Path("all/report/report.html").exists() and "ece" in added("all/b") and not Path("all/a/added_metrics").exists()
    )
    assert "cannot take data.test_size=9" in refuse("task=evaluate", "input=all", "data.test_size=9")
    assert "no finished training run" in refuse("task=evaluate", "input=photos")


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_sweep_takes_a_metric(version):
    unpack(version)
    succeed("task=evaluate", "input=sweep/0", "metrics=rotation_error", "metric.rotation_error.angles=0")
    assert added("sweep/0")["rotation_error"]["test"] == pytest.approx(result_of("sweep/0")["top1_error"])


@pytest.mark.slow
def test_two_ranks_add_the_same_numbers(small_sweep):
    for name, devices in {"one": 1, "two": 2}.items():
        shutil.copytree(small_sweep, name)
        finish(launch("task=evaluate", f"input={name}", *METRICS, f"trainer.devices={devices}"))
    assert [added(f"one/{job}") for job in range(4)] == [added(f"two/{job}") for job in range(4)]


@pytest.mark.slow
def test_a_comparison_adds_a_metric_to_its_runs_and_judges_by_it():
    plugin = write_plugin("@convsmith.register('metric')\ndef sure(logits, labels): return logits.max()")
    command = "task=compare", plugin, *SHORT, "activation=relu,gelu", "task.tune=[]", "task.max_seeds=3"
    succeed(*command)
    before = {path: data for path, data in contents("runs/compare/runs").items() if path.suffix == ".ckpt"}
    succeed(*command, "metrics=[corruption_error,latency_ms,sure]", "task.metric=corruption_error")
    assert before == {path: data for path, data in contents("runs/compare/runs").items() if path.suffix == ".ckpt"}
    (row,) = json.loads(Path("runs/compare/verdict.json").read_text())["rows"]
    sums = [
        sum(added(f"runs/compare/{run}")["corruption_error"]["test"] for run in row[key])
        for key in ("runs", "baseline_runs")
    ]
    assert row["difference"] == pytest.approx((sums[0] - sums[1]) / 3)
    assert [each["metric"] for each in row["further"]] == ["corruption_error", "latency_ms", "sure"]

    succeed(*command, "task.metric=ece", "task.split=validation", "run_dir=other")
    page = Path("other/report.html").read_text().partition("</script>")[0]
    assert "test_top1_error" not in page and "Where two rows differ" not in page and "Reliability" in page


def test_a_metric_that_a_callback_may_watch_is_part_of_the_method():
    def identity(*overrides):
        return Methods(check_job).of(Request.parse([*SHORT, "metrics=ece", *overrides])).identity

    assert identity("metric.ece.bins=5") == identity("metric.ece.bins=6")
    watching = "callbacks=early_stopping", "callbacks.early_stopping.monitor=val/ece"
    assert identity(*watching, "metric.ece.bins=5") != identity(*watching, "metric.ece.bins=6")
