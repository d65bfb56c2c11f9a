import itertools
import json
import shutil
import statistics
from pathlib import Path
from types import SimpleNamespace

import pytest

from convsmith.benchmark.loops import estimate_cost
from convsmith.config.compose import compose
from convsmith.config.request import Request
from convsmith.models.classifier import build_on_meta, count_parameters
from convsmith.sweeps.experiment import read_experiment
from convsmith.sweeps.jobs import slots
from tests.support import (
    FOLDER,
    REPOSITORY,
    TINY,
    call,
    config_of,
    make_tree,
    picture,
    refuse,
    result_of,
    rows_of,
    succeed,
)

EXPERIMENT = f"""
title: Mine <b>
source: A test
cost: seconds
seeds: [0, 1]
overrides: [{", ".join(TINY)}]
rows:
  - {{name: "=a|b_&%", published: {{top1_error: 5.0, deviation: 0.1}}}}
  - {{name: slow, overrides: [recipe.lr=0.001], published: {{top1_error: 50}}}}
"""


@pytest.mark.parametrize(
    "rows", [slice(-2, None), pytest.param(slice(None), marks=pytest.mark.slow)], ids=["last", "all"]
)
@pytest.mark.parametrize("file", sorted((REPOSITORY / "experiments").iterdir()), ids=lambda file: file.stem)
def test_rows_build_and_no_two_are_the_same(file, rows):
    experiment = read_experiment(file)
    configs = [compose(experiment.request(row, Request())).config.with_num_classes() for row in experiment.rows[rows]]
    assert all(count_parameters(build_on_meta(config.network)) > 10_000 for config in configs)
    assert len({config.model_dump_json() for config in configs}) == len(configs)
    assert experiment.compare or experiment.cost.startswith(f"{len(experiment.rows) * len(experiment.seeds)} runs")


@pytest.fixture(scope="module")
def swept(once):
    def sweep(folder):
        (file := folder.with_suffix(".yaml")).write_text(EXPERIMENT)
        succeed("task=sweep", f"experiment={file}", "task.rows='=a|b_&%'", "task.parallel=2", f"run_dir={folder}")

    return once("swept", sweep)


@pytest.mark.draws
def test_a_report_sets_the_mean_beside_the_published_value(swept):
    succeed("task=report", f"input={swept}", "run_dir=out")
    errors, (first, second) = [result_of(run)["top1_error"] for run in swept.glob("a_b-*")], rows_of("out/report.csv")
    expected = 2, statistics.mean(errors), statistics.stdev(errors), statistics.mean(errors) - 5
    assert [float(first[key]) for key in ("n", "top1_mean", "top1_deviation", "difference")] == pytest.approx(expected)
    assert (second["n"], second["remarks"], first["row"]) == ("0", "2 missing", "'=a|b_&%")
    assert r"| =a\|b\_\&% |" in Path("out/report.md").read_text() and "<b>" not in Path("out/report.md").read_text()
    assert r"=a\textbar{}b\_\&\% &" in Path("out/report.tex").read_text()
    assert Path("out/curves.pdf").is_file() and Path("out/error_against_parameters.png").is_file()


def test_damaged_failed_and_departing_runs_are_shown_as_such(swept, digits_run):
    shutil.copytree(swept, "sweep"), shutil.copytree(digits_run, "sweep/slow-seed0")
    shutil.copytree(digits_run, "sweep/slow-seed1")
    Path("sweep/slow-seed1/result.json").write_text(json.dumps(result_of(digits_run) | {"status": "failed"}))
    Path("sweep/a_b-seed1/result.json").write_text("{")
    code, _, errors = call("task=report", "input=sweep")
    first, second = rows_of("sweep/report/report.csv")
    assert code == 0 and "a_b-seed1/result.json" in errors and (first["n"], first["remarks"]) == ("1", "1 damaged")
    assert (second["remarks"], second["difference"]) == ("1 failed; not comparable: recipe.lr 0.05 for 0.001", "")


def test_a_finished_sweep_is_skipped_and_never_mixed_with_another(swept):
    shutil.copytree(swept, "sweep")
    again = "task=sweep", "experiment=sweep/experiment.yaml", "task.rows='=a|b_&%'", "run_dir=sweep"
    assert succeed(*again).count("finished already") == 2
    assert "recipe.epochs 2, not 3" in refuse(*again, "recipe.epochs=3")


def test_any_folder_of_runs_is_grouped_by_what_differs(digits_run):
    shutil.copytree(digits_run, "mine/a")
    succeed(*TINY, "seed=1", "run_dir=mine/b"), succeed(*TINY, "conv=steerable", "run_dir=mine/c")
    succeed("task=report", "input=mine")
    rows = rows_of("mine/report/report.csv")
    assert [(row["row"], row["n"]) for row in rows] == [("conv=standard", "2"), ("conv=steerable", "1")]


def test_a_report_before_any_run_shows_the_published_values():
    assert "4.58 ± 0.06" in succeed("task=report", "experiment=pyramidnet_cifar")
    assert {row["remarks"] for row in rows_of("runs/pyramidnet_cifar/report/report.csv")} == {"3 missing"}


def test_a_dry_run_builds_and_writes_nothing():
    out = succeed("task=sweep", "experiment=claims_small", "task.rows=stagewise", "task.dry_run=true")
    assert "68,402" in out and "in all" in out and not list(Path().iterdir())


def test_a_dry_run_multiplies_the_time_of_real_steps(monkeypatch):
    """The clock says that the first step, of four images, took 0.6 s."""
    monkeypatch.setattr("convsmith.benchmark.plan.time", SimpleNamespace(time=itertools.count(0, 0.6).__next__))
    cost = estimate_cost(config_of(*TINY))
    assert cost.seconds == pytest.approx(2 + 2 * (1438 + 359 / 3) * 0.6 / 4)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("seeds: [0, 1]", "seeds: [0, 1", "line"),
        ("seeds:", "seed:", "seed is not a setting"),
        ("cost: seconds", "cost: a\ncost: b", "cost is given twice"),
        ("recipe.lr=0.001", "recipe.rate=0.001", "row 'slow'"),
        ("top1_error: 50", "top1_error: many", "rows.1.published.top1_error"),
        ("name: slow", "name: a b", "share a folder"),
    ],
)
def test_a_malformed_experiment_is_named(old, new, named):
    Path("mine.yaml").write_text(EXPERIMENT.replace(old, new))
    assert named in refuse("task=sweep", "experiment=mine.yaml")
    assert not Path("runs").exists()


def test_unknown_names_get_a_suggestion():
    assert "Did you mean stagewise?" in refuse("task=sweep", "experiment=claims_small", "task.rows=stagwise")
    assert "Did you mean claims_small?" in refuse("task=report", "experiment=claim_small")


def test_parallel_jobs_get_gpus_of_their_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots("auto", devices=2, gpus=4)] == ["4,5", "6,7"]


def test_more_jobs_than_gpus_share_them_evenly(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots(7, devices=1, gpus=3)] == list("4564564")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots(3, devices=2, gpus=3)] == ["4,5", "6,4", "5,6"]
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", slots(64, devices=1, gpus=0)[0]["LOKY_MAX_CPU_COUNT"])
    assert config_of().data.num_workers() == 1


def test_a_second_experiment_cannot_drop_the_firsts_rows(swept):
    shutil.copytree(swept, "sweep")
    Path("other.yaml").write_text(EXPERIMENT.replace("=a|b_&%", "renamed"))
    assert "another experiment" in refuse("task=sweep", "experiment=other.yaml", "run_dir=sweep")
    Path("more.yaml").write_text(EXPERIMENT + "  - {name: third, overrides: [recipe.lr=0.1]}\n")
    succeed("task=sweep", "experiment=more.yaml", "task.rows='=a|b_&%'", "run_dir=sweep")
    assert "third" in Path("sweep/experiment.yaml").read_text()


def test_a_published_best_epoch_is_set_beside_ours_from_the_curve(swept):
    shutil.copytree(swept, "sweep")
    Path("sweep/experiment.yaml").write_text(EXPERIMENT.replace("deviation: 0.1", "best_epoch: true"))
    for seed, errors in enumerate([(1, 9), (7, 3)]):
        Path(f"sweep/a_b-seed{seed}/metrics.csv").write_text("test_top1_error\n{}\n{}\n".format(*errors))
    succeed("task=report", "input=sweep")
    assert float(rows_of("sweep/report/report.csv")[0]["top1_mean"]) == 2


def test_a_report_keeps_data_sets_apart_and_counts_a_copy_once(photos_run):
    make_tree("other", [("train", 5), ("val", 2)])
    shutil.copytree(photos_run, "mine/a"), shutil.copytree(photos_run, "mine/a copy")
    succeed(*FOLDER, "data.root=other", "seed=1", "run_dir=mine/b"), succeed("task=report", "input=mine")
    rows = rows_of("mine/report/report.csv")
    assert [(row["n"], "1 repeated" in row["remarks"], "on other" in row["row"]) for row in rows] == [
        ("1", True, False),
        ("1", False, True),
    ]


@pytest.mark.parametrize("task", ["train", "evaluate"])
@pytest.mark.slow
def test_a_sweep_is_finished_only_for_the_same_images_and_weights(photos, photos_run, task):
    shutil.copytree(photos, "tree"), shutil.copy(photos_run / "checkpoints/last.ckpt", "w.ckpt")
    sweep = "-m", f"task={task}", "checkpoint=w.ckpt", "data.root=tree", "recipe.epochs=1", "run_dir=sweep"
    succeed(*sweep)
    assert "finished already" in succeed(*sweep)
    shutil.copy(photos_run / "checkpoints/best.ckpt", "w.ckpt")
    assert "Choose another" in refuse(*sweep)
    shutil.copy(photos_run / "checkpoints/last.ckpt", "w.ckpt"), picture((1, 2, 3)).save("tree/val/red/0.jpg")
    assert "other images" in refuse(*sweep)


def test_a_report_notes_a_setting_other_than_the_authors(swept):
    Path("mine.yaml").write_text(EXPERIMENT + "authors: {precision: bf16, batchnorm_images: 32}\n")
    succeed("task=report", "experiment=mine.yaml", f"input={swept}", "run_dir=out")
    row = rows_of("out/report.csv")[0]
    assert row["remarks"] == "in fp32, the authors in bf16; BatchNorm saw 64 images, the authors' 32"
    assert row["difference"]
