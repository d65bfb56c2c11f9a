"""data.folds and data.train_fraction, and what reports make of them."""

import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from convsmith.data.image_set import ArraySource, ImageSet
from tests.support import FOLDER, TINY, config_of, make_tree, refuse, result_of, rows_of, succeed, write_plugin


def made_up(seed, grouped):
    """Four uneven classes, some copies, and perhaps groups of about four images of any classes."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(range(4), [200, 100, 60, 40]))
    keys = random.permutation(400).astype(np.uint64) + 1
    copies = keys.copy()
    for members in (np.flatnonzero(labels == label) for label in range(4)):
        copies[members[:5]] = copies[members[5:10]]
    groups = {"patient": random.integers(1, 100, 400).astype(np.uint64)} if grouped else {}
    return ImageSet(ArraySource(np.zeros((400, 1, 1, 3), np.uint8)), np.arange(400), labels, keys, groups, copies)


def is_whole(part, images):
    return images.tied_to(np.isin(images.rows, part.rows)).sum() == len(part)


@settings(max_examples=20)
@given(st.integers(0, 1000), st.booleans(), st.integers(2, 5))
def test_folds_are_disjoint_stratified_and_keep_groups_and_copies_whole(seed, grouped, count):
    images, data = made_up(seed, grouped), config_of("data=digits").data
    splits = [data.model_copy(update={"folds": count, "fold": fold}).hold_out_fold(images) for fold in range(count)]
    assert sorted(np.concatenate([fold.rows for _, fold in splits])) == list(range(400))
    for rest, fold in splits:
        assert sorted([*rest.rows, *fold.rows]) == list(range(400)) and is_whole(fold, images)
        shares = np.bincount(fold.labels) / np.bincount(images.labels)
        assert shares == pytest.approx(1 / count, abs=0.04)


@settings(max_examples=20)
@given(st.integers(0, 1000), st.booleans())
def test_a_smaller_fraction_lies_inside_each_larger(seed, grouped):
    images, smaller = made_up(seed, grouped), set()
    for share in (0.001, 0.1, 0.25, 0.5, 0.9):
        part = images.fraction(share, seed=0)
        assert smaller <= set(part.rows) and is_whole(part, images) and set(part.labels) == {0, 1, 2, 3}
        shares = np.bincount(part.labels) / np.bincount(images.labels)
        assert share < 0.1 or shares == pytest.approx(share, abs=0.15 if grouped else 0.03)
        smaller = set(part.rows)
    reordered = images.take(np.arange(400)[::-1])
    assert (
        set(reordered.fraction(0.5, 0).rows) == set(images.fraction(0.5, 0).rows) != set(images.fraction(0.5, 1).rows)
    )


def test_a_data_sets_own_test_images_are_left_alone():
    whole = config_of("data=digits").data.load(True)
    folds = [config_of("data=digits", "data.folds=3", f"data.fold={fold}").data.load(True) for fold in range(3)]
    assert {splits.test.fingerprint() for splits in folds} == {whole.test.fingerprint()}
    assert sorted(np.concatenate([splits.val.rows for splits in folds])) == sorted(whole.train.rows)
    part = config_of("data=digits", "data.folds=3", "data.train_fraction=0.5").data.load(True)
    assert part.val.fingerprint() == folds[0].val.fingerprint() and set(part.train.rows) < set(folds[0].train.rows)
    assert any("train_fraction" in text for text in part.departures)


def test_bad_folds_are_refused(photos):
    assert "needs data.folds" in refuse(*TINY, "data.fold=1")
    assert "0 to 2" in refuse(*TINY, "data.folds=3", "data.fold=3")
    assert "the fold validates" in refuse(*TINY, "data.folds=3", "data.val_fraction=0.2")
    assert "too few images" in refuse(*FOLDER, f"data.root={photos}", "data.folds=50")


@pytest.mark.slow
def test_a_report_pools_the_folds_of_each_seed():
    root = make_tree("photos", parts=[("", 9)])
    settings = *FOLDER, f"data.root={root}", "recipe.epochs=1", "data.folds=2", "metrics=[ece]", "metric.ece.bins=1"
    succeed("-m", *settings, "data.train_fraction=0.5", "seed=0,1", "data.fold=0,1", "run_dir=cv")
    results = [result_of(f"cv/{number}") for number in range(4)]
    by_seed = [sum(one["loss"] * one["samples"] for one in pair) / 27 for pair in (results[:2], results[2:])]
    succeed("task=report", "input=cv")
    (row,) = rows_of("cv/report/report.csv")
    assert row["n"] == "2" and "pools 2 of 2 folds" in row["remarks"]
    assert float(row["loss_mean"]) == pytest.approx(statistics.mean(by_seed))
    assert float(row["loss_deviation"]) == pytest.approx(statistics.stdev(by_seed))
    # With one bin, ECE is the gap between the mean confidence and the accuracy, over both folds' images together.
    bins = [one["metric_details"]["ece"]["table"][0] for one in results]
    gaps = [one["images"] * (one["confidence"] - one["accuracy"]) / 27 for one in bins]
    assert float(row["ece_mean"]) == pytest.approx((abs(sum(gaps[:2])) + abs(sum(gaps[2:]))) / 2)
    succeed("task=evaluate", "checkpoint=cv/1", "run_dir=again")
    assert result_of("again")["test_fingerprint"] == results[1]["test_fingerprint"]
    for path in Path("cv/3").iterdir():  # as if it had not begun
        if path.is_file() and path.name != "job.json":
            path.unlink()
    succeed("task=report", "input=cv")
    (row,) = rows_of("cv/report/report.csv")
    assert row["n"] == "1" and "1 incomplete" in row["remarks"]


@pytest.mark.slow
def test_two_swept_keys_give_a_grid_and_fractions_a_curve():
    settings = *TINY, "recipe.epochs=1", "trainer.limit_train_batches=1"
    succeed("-m", *settings, "activation=relu,gelu", "data.train_fraction=1,0.25", "run_dir=grid")
    lines = succeed("task=report", "input=grid").splitlines()
    errors = [f"{result_of(f'grid/{number}')['top1_error']:.2f}" for number in range(4)]
    assert lines[-4].split()[-2:] == ["data.train_fraction=0.25", "data.train_fraction=1"]
    assert [line.split() for line in lines[-3:-1]] == [
        ["activation=relu", errors[1], errors[0]],
        ["activation=gelu", errors[3], errors[2]],
    ]
    assert Path("grid/report/grid.png").exists() and Path("grid/report/error_against_fraction.png").exists()


def test_a_copy_of_the_folder_is_scored_on_the_same_images_and_a_new_one_on_all():
    settings = *FOLDER, f"data.root={make_tree('photos', parts=[('', 12)])}", "recipe.epochs=1"
    succeed(*settings, "data.folds=3", "data.fold=1", "data.train_fraction=0.5", "run_dir=run")
    shutil.copytree("photos", "copy")
    succeed("task=evaluate", "checkpoint=run", "data.root=copy", "run_dir=copied")
    assert result_of("copied")["test_fingerprint"] == result_of("run")["test_fingerprint"]
    new = make_tree("new", parts=[("", 30)])
    succeed("task=evaluate", "checkpoint=run", f"data.root={new}", "data.test_fraction=1", "run_dir=all")
    assert result_of("all")["samples"] == 90
    for file in Path("photos").rglob("*.jpg"):
        Image.open(file).save(file.with_suffix(".png"))
        file.unlink()
    for fold in ([], ["data.fold=1"]):
        assert "have changed since" in refuse("task=evaluate", "checkpoint=run", *fold)


def test_a_fraction_does_not_hide_what_earlier_weights_have_learned(digits_run):
    succeed(f"checkpoint={digits_run}", "data.train_fraction=0.1", "recipe.epochs=1", "run_dir=part")
    assert "have learned from every image" in refuse("checkpoint=part", "data.folds=5", "recipe.epochs=1")


def test_a_registered_data_set_keeps_keys_of_the_same_names():
    plugin = write_plugin("""
from PIL import Image
@convsmith.register("data")
def mine(fold: str = "a", train_fraction: float = 1.0):
    images = [(Image.new("RGB", (8, 8), (6 * shade, 0, 0)), shade % 2) for shade in range(40)]
    return {"train": images[: int(20 * train_fraction)], "test": images[20:]}
""")
    assert len(config_of(plugin, "data=mine", "data.fold=b", "data.train_fraction=0.5").data.load(True).train) == 10
