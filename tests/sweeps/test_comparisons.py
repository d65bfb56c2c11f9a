import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from convsmith.benchmark.plan import Ratio
from convsmith.core.intervals import Difference
from convsmith.reports.naming import short_names, what_differs
from tests.support import TINY, refuse, result_of, rows_of, succeed


def test_welchs_interval_by_hand():
    """Variances 1 and 4 on three values each give 2.941 degrees of freedom, whose t is 3.2188."""
    found = Difference.of([4, 5, 6], [0, 2, 4])
    width = 3.2188 * math.sqrt(5 / 3)
    assert (found.value, found.low, found.high) == pytest.approx((3, 3 - width, 3 + width), abs=1e-3)
    assert Difference.of([1], [2, 3]) == Difference(-1.5) and Difference.of([1, 1], [2, 2]) == Difference(-1)


def test_intervals_hold_the_truth_and_the_advised_seeds_settle_it():
    random = np.random.default_rng(0)
    found = [Difference.of(random.normal(1, 1, 4).tolist(), random.normal(0, 2, 4).tolist()) for _ in range(400)]
    assert 0.92 < np.mean([each.low < 1 < each.high for each in found]) < 0.98
    seeds = Difference.of([0, 1, 2], [-1, 0, 1]).samples_needed
    again = [Difference.of(*(random.normal(mean, 1, seeds).tolist() for mean in (1, 0))) for _ in range(400)]
    assert 0.74 < np.mean([each.low > 0 for each in again]) < 0.88


def test_a_speed_ratio_cancels_a_drift_that_both_share():
    ratio = Ratio.of([20, 40.4, 10, 79.2], [10, 20, 5, 40, 99])
    assert ratio.low < 2 < ratio.high and ratio.is_within(0.05) and not ratio.is_within(0.005)
    assert not Ratio.of([2, 2], [1, 1]).is_within(0.05)


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, "x" * 99])] * 9), min_size=2, max_size=12, unique=True))
def test_names_are_short_and_different(rows):
    names = short_names(what_differs([{f"recipe.k{key}": value for key, value in enumerate(row)} for row in rows]))
    assert len(set(names)) == len(rows) and max(map(len, names)) < 260


def test_another_choice_of_a_group_is_one_word():
    rows = [
        {"model.name": "a", "model.depth": 8},
        {"model.name": "a", "model.depth": 14},
        {"model.name": "b", "model.x": 1},
    ]
    assert short_names(what_differs(rows)) == ["model=a model.depth=8", "model=a model.depth=14", "model=b"]


@pytest.fixture
def fake_runs(digits_run):
    def make(lr, errors, **fields):
        for seed, error in enumerate(errors):
            folder = Path(shutil.copytree(digits_run, f"mine/{lr}-{seed}", ignore=shutil.ignore_patterns("*.ckpt")))
            config = yaml.safe_load((folder / "config.yaml").read_text())
            config["seed"], config["recipe"]["lr"] = seed, lr
            (folder / "config.yaml").write_text(yaml.safe_dump(config))
            (folder / "result.json").write_text(
                json.dumps(result_of(folder) | {"seed": seed, "top1_error": error} | fields)
            )

    return make


@pytest.mark.draws
def test_a_report_says_whether_each_row_beats_the_baseline(fake_runs, digits_run):
    fake_runs(0.1, [10.0, 11.0, 12.0]), fake_runs(0.2, [5.0, 5.5, 6.0]), fake_runs(0.3, [9.0, 10.0, 11.0])
    fake_runs(0.4, [20.0]), fake_runs(0.5, [1.0, 2.0], test_fingerprint="other")
    succeed("task=evaluate", f"checkpoint={digits_run}", "run_dir=mine/evaluated")
    assert "Left out 1 folder" in succeed("task=report", "input=mine", "task.baseline=recipe.lr=0.1")
    rows = rows_of("mine/report/report.csv")
    assert [row["verdict"] for row in rows] == [
        "",
        "better than recipe.lr=0.1",
        "cannot be told from recipe.lr=0.1; about 17 seeds each would settle it",
        "one seed gives no interval",
        "tested on other images than recipe.lr=0.1",
    ]
    assert [float(rows[2][f"baseline_{key}"]) for key in ("difference", "low", "high")] == pytest.approx(
        [-1, -3.267, 1.267], abs=1e-3
    )
    assert (rows[3]["baseline_difference"], rows[3]["baseline_low"]) == ("9.0", "")
    assert (int(rows[0]["flops"]), float(rows[0]["seconds"])) == pytest.approx(
        [result_of(digits_run)[key] for key in ("flops", "seconds")]
    )
    assert "−1.00 (−3.27 to +1.27)" in Path("mine/report/report.md").read_text()
    assert Path("mine/report/seeds.pdf").is_file() and Path("mine/report/error_against_flops.png").is_file()
    assert "recipe.lr=0.1" in refuse("task=report", "input=mine", "task.baseline=0.1")


def test_a_tuning_sweep_is_ranked_by_validation_and_not_by_test(fake_runs, monkeypatch):
    monkeypatch.setattr("convsmith.reports.page._FIGURES", {})
    fake_runs(0.1, [1.0], validation={"top1_error": 9.0}), fake_runs(0.2, [2.0], validation={"top1_error": 8.0})
    assert "Validation error" in succeed("task=report", "input=mine")
    assert [row["row"] for row in rows_of("mine/report/report.csv")] == ["recipe.lr=0.2", "recipe.lr=0.1"]


@pytest.mark.slow
def test_a_repeated_sweep_finds_its_jobs_wherever_values_are_added(monkeypatch):
    monkeypatch.setattr("convsmith.reports.page._FIGURES", {})
    sweep = "-m", *TINY, "recipe.epochs=1", "trainer.limit_train_batches=1", "run_dir=sweep"
    succeed(*sweep, "recipe.lr=0.2")
    first = Path("sweep/0/result.json").read_bytes()
    assert succeed(*sweep, "recipe.lr=0.1,0.20").count("finished already") == 1
    assert succeed(*sweep, "trainer.accumulate=2,1", "recipe.lr=0.1").count("finished already") == 1
    configs = [yaml.safe_load(path.read_text()) for path in sorted(Path("sweep").glob("*/config.yaml"))]
    assert [(config["recipe"]["lr"], config["trainer"]["accumulate"]) for config in configs] == [
        (0.2, 1),
        (0.1, 1),
        (0.1, 2),
    ]
    assert Path("sweep/0/result.json").read_bytes() == first and len(list(Path("sweep").glob("[0-9]*"))) == 3
    succeed("task=report", "input=sweep")
    assert rows_of("sweep/report/report.csv")[2]["row"] == "recipe.lr=0.1 trainer.accumulate=2"


def test_runs_are_found_at_any_depth_and_compared_only_on_the_same_images(digits_run):
    shutil.copytree(digits_run, "all/monday/a/0")
    Path("all/link").symlink_to(Path("all").absolute())
    Path("all/monday/a/0/wandb/files").mkdir(parents=True), Path("all/other/tool").mkdir(parents=True)
    Path("all/monday/a/0/wandb/files/config.yaml").write_text("format_version: 3")
    Path("all/other/tool/config.yaml").write_text("theirs: 1")
    succeed(*TINY, "trainer.limit_val_batches=1", "run_dir=all/limited")
    for baseline in ([], ["task.baseline='trainer.limit_val_batches=null'"]):
        succeed("task=report", "input=all", *baseline)
        rows = rows_of("all/report/report.csv")
        assert len(rows) == 2 and not any(row["baseline_difference"] for row in rows)
        assert any("other images" in row["remarks"] + row["verdict"] for row in rows)
