"""Splits and groups that a table gives without being asked, and what a checkpoint remembers of them."""

from pathlib import Path

import numpy as np
import pytest

import convsmith
from convsmith.core.messages import UserError
from tests.support import COLORS, SMALL, TINY, config_of, picture, refuse, result_of, rows_of, succeed

TABLE = "data=table", "data.root=photos", "data.image_size=8", "data.workers=0"
TRAIN = *SMALL, *TABLE, "recipe.epochs=1"


def write_table(name="t", first=0, label=lambda n: "ab"[n // 4 % 2], **columns):
    """48 images. Each column is a function of the row's number."""
    Path("photos").mkdir(exist_ok=True)
    lines = [",".join(["image", "label", *columns])]
    for n in range(48):
        picture(COLORS["red"], first + n, (8, 8)).save(f"photos/{name}_{n}.png")
        lines.append(",".join(map(str, [f"{name}_{n}.png", label(n), *(cell(n) for cell in columns.values())])))
    Path(f"photos/{name}.csv").write_text("\n".join(lines))
    return f"data.labels={name}.csv"


def load(*overrides):
    return config_of(*TABLE, *overrides).data.load(training=True)


def rows_in(names):
    return {int(Path(name).stem.partition("_")[2]) for name in names}


def scored(run):
    return rows_in(row["file"] for row in rows_of(f"{run}/predictions.csv"))


def whole_groups(rows, size=4):
    return len(rows) == size * len({row // size for row in rows})


@pytest.mark.parametrize(
    "heading", ["patient_id", "Patient ID", "PatientID", "subject", "lesion_id", "anon_sender_id", "pid", "leaf_id"]
)
def test_a_group_column_is_used_and_said_and_can_be_turned_off(heading):
    table = write_table(**{heading: lambda n: f"{n // 4:0{1 + n % 3}d}"})
    splits = load(table)
    assert whole_groups(rows_in(splits.test.names())) and "data.group_column=null" in splits.describe()
    assert not load(table, "data.group_column=null").train.groups


@pytest.mark.parametrize(
    "column",
    [
        {"person": lambda n: "ab"[n // 4 % 2]},
        {"group": lambda n: ("young", "old", "middle")[n % 3]},
        {"age_group": lambda n: n % 12},
        {"sender_id": lambda n: 1},
        {"camera": lambda n: f"model {n % 3}"},
        {"author": lambda n: "me" if n else "you"},
        {"is_valid": lambda n: True},
        {"skin_split": lambda n: ("none", "deep")[n % 2]},
        {"valid": lambda n: n % 5 > 0},
        {"vehicle": lambda n: ("train", "bus")[n % 2]},
    ],
    ids=lambda column: next(iter(column)),
)
def test_a_column_that_only_sounds_like_one_is_not(column):
    splits = load(write_table(**column))
    assert splits.held_out and not splits.train.groups


def test_several_group_columns_are_joined_and_an_empty_cell_is_in_no_group():
    table = write_table(patient_id=lambda n: n // 2, lesion_id=lambda n: ("", n // 4, n // 4, "NA")[n % 4])
    for seed in range(3):
        splits = load(table, f"data.split_seed={seed}", "data.val_fraction=0.2")
        assert all(whole_groups(rows_in(images.names())) for images in (splits.train, splits.val, splits.test))


@pytest.mark.parametrize(
    "columns",
    [
        {"Set": lambda n: "Training" if n < 40 else "TEST"},
        {"is_valid": lambda n: n >= 40},
        {"held_out": lambda n: n >= 40},
        {"Usage": lambda n: "Training" if n < 32 else "PublicTest" if n < 40 else "PrivateTest"},
        {"is_training_image": lambda n: int(n < 40)},
        {"is_train": lambda n: n < 32, "is_val": lambda n: 32 <= n < 40, "is_test": lambda n: n >= 40},
    ],
    ids=range(6),
)
def test_a_split_column_is_used(columns):
    splits = load(table := write_table(**columns))
    assert rows_in(splits.test.names()) == set(range(40, 48)) and "data.split_column=null" in splits.describe()
    assert load(table, "data.split_column=null").held_out


@pytest.mark.parametrize(
    "columns",
    [{"split": lambda n: n % 3}, {"a": lambda n: ("train", "test")[n % 2], "b": lambda n: ("test", "train")[n % 2]}],
)
def test_an_unclear_split_names_the_key(columns):
    with pytest.raises(UserError, match=r"data\.split_column"):
        load(write_table(**columns))


def test_a_given_split_wins_over_inferred_groups_and_typed_groups_over_an_inferred_split():
    table = write_table(patient=lambda n: n // 4, split=lambda n: "test" if n >= 38 else "train")
    succeed(*TRAIN, table, "run_dir=run")
    assert "2 test images whose patient also trains" in result_of("run")["departures"][0]
    succeed("task=evaluate", "checkpoint=run", "run_dir=again")
    assert scored("run") == scored("again") == set(range(38, 48))
    later = write_table("later", 100, patient=lambda n: n // 4, split=lambda n: "test")
    succeed("task=evaluate", "checkpoint=run", later, "run_dir=later")
    assert scored("later") == set(range(40, 48))
    assert whole_groups(rows_in(load(table, "data.group_column=patient").test.names()))


@pytest.mark.slow
def test_no_task_holds_out_a_group_that_was_learned_from():
    succeed(*TRAIN, write_table(patient_id=lambda n: n // 4), "run_dir=run")
    succeed("task=export", "checkpoint=run", "task.formats=safetensors", "run_dir=export")
    Path("photos/t.csv").unlink()
    unseen, later = scored("run"), write_table("later", 100, Patient=lambda n: n // 4 if n < 40 else 100 + n)
    unseen = {row for row in unseen if row < 40} | set(range(40, 48))
    succeed("task=evaluate", "checkpoint=export", "data.root=photos", later, "run_dir=evaluated")
    assert scored("evaluated") == unseen
    succeed("task=features", "checkpoint=run", later, "data.split_seed=3", "data.val_fraction=0.3", "run_dir=features")
    arrays = np.load("features/features.npz")
    assert len(arrays["files"]) == 48 and rows_in(arrays["files"][arrays["splits"] != "train"]) <= unseen
    _, data = convsmith.configure("checkpoint=run", later, "data.val_fraction=0.2", "data.test_fraction=0.4")
    assert rows_in([*data.splits.val.names(), *data.splits.test.names()]) <= unseen


def test_numbers_that_begin_anew_for_each_patient_join_nothing():
    assert list(load(write_table(series_number=lambda n: n % 4, patient_id=lambda n: n // 4)).train.groups) == [
        "patient"
    ]


def test_a_later_table_too_small_to_split_by_still_shows_its_groups():
    succeed(*TRAIN, write_table(patient_id=lambda n: n // 4), "run_dir=run")
    unseen, trained = min(scored("run")) // 4, min(set(range(48)) - scored("run")) // 4
    later = write_table("later", 100, label=lambda n: "ab"[n % 2], subject=lambda n: (trained, unseen)[n % 2])
    succeed("task=evaluate", "checkpoint=run", later, "run_dir=later")
    assert scored("later") == set(range(1, 48, 2))


def test_weights_validate_only_on_what_they_have_not_seen(digits_run):
    assert "validation" in refuse(f"checkpoint={digits_run}", "callbacks=early_stopping")
    succeed(*TINY, "recipe.epochs=1", "trainer.limit_train_batches=1", "data.val_fraction=0.1", "run_dir=run")
    first, tuned = (
        convsmith.configure(start, *TINY, f"data.val_fraction={share}")[1].splits.val
        for start, share in (("seed=0", 0.1), ("checkpoint=run", 0.3))
    )
    assert first.names() == tuned.names()
