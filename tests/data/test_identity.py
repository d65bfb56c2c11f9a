"""Images are known by their content."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from convsmith.data import identity
from convsmith.data.image_set import ImageSet
from tests.support import COLORS, FOLDER, checkpoint_of, config_of, make_tree, picture, refuse, result_of, succeed

ONE_EPOCH = (*FOLDER, "recipe.epochs=1")


def load(root, *overrides):
    return config_of("data=folder", f"data.root={root}", *overrides).data.load(training=True)


def contents(images):
    return {images.open(index).tobytes() for index in range(len(images))}


def rename_all(root):
    for number, file in enumerate(sorted(Path(root).rglob("*.jpg"), reverse=True)):
        file.rename(file.with_name(f"renamed{number}.jpg"))


def evaluate(checkpoint, root, *overrides):
    shutil.rmtree("out", ignore_errors=True)
    succeed("task=evaluate", f"checkpoint={checkpoint}", f"data.root={root}", *overrides, "run_dir=out")
    return result_of("out")


@pytest.fixture(scope="module")
def pool(once):
    """Ten images a class without a val/, and a run on them."""

    def make(folder):
        make_tree(folder / "images", [("", 10)])
        succeed(*ONE_EPOCH, f"data.root={folder}/images", "data.val_fraction=0.2", f"run_dir={folder}/run")

    return once("pool", make)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1), st.floats(0.05, 0.95), st.randoms())
def test_a_split_keeps_copies_together_in_any_order(entries, fraction, random):
    def held_out(entries):
        keys, labels = np.array(entries).T
        kept, held = ImageSet(None, np.arange(len(keys)), labels, keys.astype(np.uint64)).split(fraction, 0, "test")
        assert len(kept) + len(held) == len(keys) and not set(kept.keys) & set(held.keys)
        return sorted(held.keys)

    assert held_out(entries) == held_out(random.sample(entries, len(entries)))


def test_copies_stay_on_one_side():
    for file in list(make_tree("tree", [("", 10)]).rglob("*.jpg")):
        shutil.copy(file, file.with_stem(f"{file.stem} (1)"))
    splits = load("tree", "data.val_fraction=0.25")
    assert [len(images) for images in (splits.train, splits.val, splits.test)] == [36, 12, 12]
    assert len(contents(splits.train) | contents(splits.val) | contents(splits.test)) == 18 + 6 + 6


def test_a_test_image_that_is_also_a_training_image_is_left_out_and_counted():
    shutil.copy(make_tree("tree") / "train/red/3.jpg", "tree/val/red/leak.jpg")
    succeed(*ONE_EPOCH, "data.root=tree", "run_dir=run")
    for result in (result_of("run"), evaluate("run", "tree")):
        assert (result["samples"], result["left_out_images"]) == (9, 1) and "left out" in str(result["departures"])
    assert len(load("tree", "data=imagenet", "data.official_counts=[3,33,10]").test) == 10


@pytest.mark.parametrize("duplicate", [os.symlink, shutil.copytree])
def test_a_val_that_is_train_is_an_error(duplicate):
    duplicate(make_tree("tree", [("train", 3)]).absolute() / "train", "tree/val")
    assert "train" in refuse(*FOLDER, "data.root=tree") and not Path("runs").exists()


@pytest.mark.parametrize("source", ["run", "run/checkpoints/best.ckpt", "export", "compressed", "pack"])
def test_evaluation_scores_the_held_out_images_whatever_they_are_called(pool, source):
    rename_all(shutil.copytree(pool / "images", "moved"))
    checkpoint, root = pool / source, "moved"
    if source == "export":
        succeed(
            "task=export", f"checkpoint={pool}/run", "task.formats=safetensors", f"run_dir={(checkpoint := 'copy')}"
        )
    elif source == "compressed":
        succeed("task=compress", f"checkpoint={pool}/run", f"run_dir={(checkpoint := 'copy')}")
    elif source == "pack":
        succeed("task=pack", "data=folder", "data.root=moved", f"run_dir={(root := 'pack')}")
        checkpoint = pool / "run"
    result = evaluate(checkpoint, root)
    assert (result["samples"], result["left_out_images"]) == (6, 24)
    if source.startswith("run"):
        assert result["loss"] == pytest.approx(result_of(pool / "run")["loss"])


def test_evaluation_scores_all_that_the_run_did_not_train_on(pool):
    make_tree("new", [("", 30)])
    assert evaluate(pool / "run", "new")["samples"] == 90
    assert evaluate(pool / "run", "new", "data.test_fraction=0.1")["samples"] == 9
    shutil.copytree(pool / "images/red", "new/red/old")
    assert evaluate(pool / "run", "new")["samples"] == 92


def test_fine_tuning_tests_on_nothing_that_the_weights_have_seen(pool):
    succeed(f"checkpoint={pool}/run", "data.test_fraction=0.9", "data.val_fraction=0", "recipe.epochs=1", "run_dir=run")
    first = load(pool / "images", "data.val_fraction=0.2")
    second = load(pool / "images", "data.test_fraction=0.9")
    unseen = len(contents(second.test) - contents(first.train))
    assert result_of("run")["samples"] == evaluate("run", pool / "images")["samples"] == unseen < 27
    succeed("resume=run", "recipe.epochs=2")
    assert result_of("run")["samples"] == unseen


def test_a_renamed_copy_is_the_same_data_and_other_pictures_are_not(pool):
    shutil.copytree(pool / "run", "a"), shutil.copytree(pool / "run", "b")
    rename_all(shutil.copytree(pool / "images", "moved"))
    succeed("resume=a", "recipe.epochs=2"), succeed("resume=b", "recipe.epochs=2", "data.root=moved")
    torch.testing.assert_close(*(checkpoint_of(run)["state_dict"] for run in "ab"), rtol=0, atol=0)
    picture(COLORS["red"], seed=99).save(next(Path("moved/red").iterdir()))
    assert "not the ones" in refuse("resume=b", "recipe.epochs=3")


@pytest.fixture
def large(monkeypatch):
    """Any data set counts as large. Returns the sizes of the reads."""
    monkeypatch.setattr("convsmith.data.image_set.MOST_BYTES_READ_WHOLE", 0)
    monkeypatch.setattr(identity, "_LEAST_FILES_CACHED", 0)
    reads, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda file, size, offset: reads.append(size) or pread(file, size, offset))
    return reads


def test_a_large_data_set_is_sampled_once_and_then_remembered(large):
    for name, color in COLORS.items():
        Path("tree", name).mkdir(parents=True)
        for number in range(4):
            picture(color, number, (200, 200)).save(f"tree/{name}/{number}.png")
    before = load("tree").fingerprint()
    assert sum(large) == 12 * 3072 < sum(file.stat().st_size for file in Path("tree").rglob("*.png")) / 20
    large.clear()
    assert load("tree").fingerprint() == before and not large
    assert load(shutil.copytree("tree", "copy")).fingerprint() == before

    file = Path("tree/red/0.png")
    data, times = file.read_bytes(), file.stat()
    file.write_bytes(data[:-20] + bytes(20))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert load("tree").fingerprint() != before


def test_files_that_differ_outside_the_sample_are_not_copies(large):
    for name in "ab":
        Path("tree", name).mkdir(parents=True)
        for number in range(5):
            image = Image.new("RGB", (100, 100))
            image.putpixel((number, 20 + ord(name) % 2), (255, 255, 255))
            image.save(f"tree/{name}/{number}.bmp")
    splits = load("tree")
    assert (len(splits.train), len(splits.test), len({*splits.train.keys, *splits.test.keys})) == (8, 2, 10)
