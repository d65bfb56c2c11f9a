"""Splits and classes, as users' folders hold them."""

import itertools
from pathlib import Path

import pytest
import torch

from convsmith import create_model
from convsmith.core.messages import UserError
from tests.support import FOLDER, SMALL, config_of, make_tree, picture, refuse, result_of, succeed

SEEDS = itertools.count()


def fill(layout):
    """'train/a:3' is three images in root/train/a; a folder without a count gets five."""
    for entry in layout.split():
        folder, _, count = entry.partition(":")
        Path("root", folder).mkdir(parents=True, exist_ok=True)
        for number in range(int(count or 5)):
            picture((99, 99, 99), next(SEEDS), (8, 8)).save(Path("root", folder, f"{number}.png"))


def load(*overrides, training=True):
    return config_of("data=folder", "data.root=root", *overrides).data.load(training)


@pytest.mark.parametrize(
    ("layout", "settings", "classes", "sizes", "note"),
    [
        ("Training/a Training/b Testing/a:2 Testing/b:1", "", "a b", (10, 0, 3), ""),
        (
            "seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a:2 seg_pred/x",
            "",
            "a b",
            (10, 0, 2),
            "seg_pred/",
        ),
        ("train/a train/b dev/a:2", "", "a b", (10, 0, 2), ""),
        ("TrainSet/a TrainSet/b eval/a:2", "", "a b", (10, 0, 2), ""),
        ("train/a train/b val/a:2 test/b:3", "", "a b", (10, 2, 3), ""),
        ("train/a train/b dev/a:2 eval/b:3", "data.val_fraction=auto", "a b", (10, 2, 3), ""),
        ("train/a train/b val/a:2 test", "", "a b", (10, 0, 2), "no labels: test/"),
        ("train/a train/b val/a:2 test/unknown", "", "a b", (10, 0, 2), "no labels: test/"),
        ("train/a train/b test", "", "a b", (8, 0, 2), "no labels: test/"),
        ("train/a train/b val/a:2 extra/a", "", "a b", (10, 0, 2), "not used: extra/"),
        ("a b test/a:1 test/b:2", "", "a b", (10, 0, 3), ""),
        ("valid invalid", "", "invalid valid", (8, 0, 2), ""),
        ("train car test_tube", "", "car test_tube train", (12, 0, 3), ""),
        ("cat/tabby cat/manx dog/pug dog/husky", "", "cat dog", (16, 0, 4), ""),
        ("control test", "data.layout=classes", "control test", (8, 0, 2), ""),
        ("a b test", "data.ignore=test", "a b", (8, 0, 2), ""),
        ("2019/a 2019/b 2020/a:2 2020/b:1", "data.train_folder=2019 data.test_folder=2020", "a b", (10, 0, 3), ""),
    ],
)
def test_a_layout_is_read(layout, settings, classes, sizes, note):
    fill(layout)
    splits = load(*settings.split())
    assert splits.classes == classes.split()
    assert tuple(len(images or ()) for images in (splits.train, splits.val, splits.test)) == sizes
    assert note in splits.describe() and bool(note) == bool(splits.notes)
    assert len(load(*settings.split(), training=False).test) == sizes[2]


@pytest.mark.parametrize(
    ("layout", "named"),
    [
        ("a b test", "test/ may be a class"),
        ("2019/a 2019/b 2020/a 2020/b", "2019/, 2020/ may be classes, or splits"),
        ("train/a train/b benchmark/a", "benchmark/"),
        ("train/steam train/diesel car boat", "boat/, car/"),
        ("train/a train/b train_old/a val/a", "train/, train_old/"),
        ("train/a train/b val/a valid/a", "val/, valid/"),
        ("train/a train/b val", "no labels"),
    ],
)
def test_two_readings_are_named(layout, named):
    fill(layout)
    with pytest.raises(UserError, match=named):
        load()


@pytest.mark.parametrize("link", ["val", "train/zebra", "train/a/more"])
def test_a_dangling_link_is_an_error(link):
    fill("train/a train/b")
    Path("root", link).symlink_to("/unmounted")
    with pytest.raises(UserError, match=link):
        load()


def test_val_chooses_and_test_is_reported():
    make_tree("tree", [("train", 11), ("val", 3), ("test", 1)])
    succeed(*FOLDER, "data.root=tree", "recipe.epochs=2", "run_dir=run")
    result = result_of("run")
    assert (result["samples"], result["validation"]["samples"], result["best"]["selected_on"]) == (3, 9, "validation")
    succeed("task=pack", "data=folder", "data.root=tree", "run_dir=pack")
    assert "33 training, 9 validation, 3 test" in succeed("task=check_data", *FOLDER, "data.root=pack")
    assert "of its own" in refuse(*FOLDER, "data.root=tree", "data.val_fraction=0.2")


def named_labels():
    splits = load()
    return [splits.classes[label] for label in splits.test.labels]


@pytest.mark.parametrize("first", [0, 1])
def test_a_label_names_the_folder_of_that_number(first):
    fill(" ".join(f"train/{number}:1" for number in range(first, first + 12)) + " val:3")
    Path("root/val.txt").write_text("0.png 2\n1.png 10\n2.png 11\n")
    assert named_labels() == ["2", "10", "11"]


def test_caffes_train_txt_says_what_the_numbers_mean():
    fill("train/cat:1 train/dog:1 val:2 test:2")
    Path("root/train.txt").write_text("dog/0.png 0\ncat/0.png 1\n")
    Path("root/val.txt").write_text("0.png 0\n1.png 1\n")
    Path("root/test.txt").write_text("0.png 0\n1.png 0\n")  # Caffe's placeholders
    assert named_labels() == ["dog", "cat"]
    Path("root/test.txt").write_text("0.png 1\n1.png 0\n")
    assert named_labels() == ["cat", "dog"]
    Path("root/train.txt").write_text("dog/0.png 0\ncat/0.png 0\n")
    with pytest.raises(UserError, match="line 2"):
        load()


def test_imagenets_numbered_folders_are_a_foreign_networks_outputs():
    fill(" ".join(f"val/{number}:{ {2: 1, 10: 3}.get(number, 0) }" for number in range(12)))
    network = *SMALL, "data=imagenet", "data.image_size=8", "data.num_classes=12"
    state = create_model("pyramidnet", *network).state_dict()
    state["head.classifier.weight"].zero_(), state["head.classifier.bias"].copy_(torch.eye(12)[10])
    torch.save(state, "w.pth")
    succeed("task=evaluate", "checkpoint=w.pth", *network, "data.root=root", "run_dir=out")
    assert result_of("out")["top1_error"] == 25
    Path("root/val/0").rename("root/val/12")
    assert "0 to 11" in refuse("task=evaluate", "checkpoint=w.pth", *network, "data.root=root")
