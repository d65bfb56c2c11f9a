import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convsmith.data.decoding import BrokenImage, Decoder
from tests.support import COLORS, FOLDER, call, config_of, make_tree, picture, refuse, result_of, rows_of, succeed


def load(root, *overrides, training=True):
    return config_of("data=folder", f"data.root={root}", *overrides).data.load(training)


def listing(images):
    return [(images.name(index), int(images.labels[index])) for index in range(len(images))]


def test_litter_changes_nothing(photos):
    root = make_tree("littered")
    for part in ("train", "val"):
        for name in (".ipynb_checkpoints/a.jpg", "__MACOSX/red/._0.jpg", "red/._0.jpg", "red/.ipynb_checkpoints/0.jpg"):
            (root / part / name).parent.mkdir(parents=True, exist_ok=True)
            picture((0, 0, 0)).save(root / part / name)
        for name in (".DS_Store", "README.md", "red/Thumbs.db", "red/README.txt"):
            (root / part / name).write_text("litter")
    clean, littered = load(photos), load(root)
    assert littered.classes == clean.classes == ["blue", "green", "red"]
    assert (listing(littered.train), listing(littered.test)) == (listing(clean.train), listing(clean.test))


def test_a_class_missing_from_val_shifts_no_label():
    shutil.rmtree(make_tree("tree") / "val/blue")
    assert set(load("tree").test.labels) == {1, 2}


def test_evaluation_needs_no_train_and_matches_classes_by_name(photos_run):
    make_tree("only", [("val", 3)], {"red": COLORS["red"]})
    succeed("task=evaluate", f"checkpoint={photos_run}", "data.root=only", "run_dir=out")
    assert (result_of("out")["samples"], result_of("out")["top1_error"]) == (3, 0)


def test_an_unknown_class_in_val_is_named():
    (make_tree("tree") / "val/red").rename("tree/val/rde")
    assert "rde" in refuse(*FOLDER, "data.root=tree")


@pytest.mark.parametrize("val", ["val", "valid", "validation", "Validation"])
@pytest.mark.parametrize("nesting", ["", "ILSVRC/Data/CLS-LOC"])
def test_usual_layouts_are_found(val, nesting):
    make_tree(Path("tree", nesting), [("train", 2), (val, 1)])
    splits = load("tree")
    assert (len(splits.train), len(splits.test), splits.held_out) == (6, 3, False)


@pytest.mark.parametrize("part", ["", "train"])
def test_without_val_the_split_is_stratified_and_seeded(part):
    make_tree("tree", [(part, 10)])
    splits = load("tree")
    assert np.bincount(splits.test.labels).tolist() == [2, 2, 2]
    assert len({*listing(splits.train), *listing(splits.test)}) == 30
    assert listing(load("tree", "seed=5", training=False).test) == listing(splits.test)
    assert listing(load("tree", "data.split_seed=5").test) != listing(splits.test)


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "GIF"), ("LA", "PNG"), ("RGB", "WEBP")]
)
def test_any_mode_under_any_extension_is_rgb(mode, kind):
    Image.new("RGB", (8, 6), (102, 102, 102)).convert(mode).save("x.JPEG", kind)
    np.testing.assert_allclose(Decoder().decode("x.JPEG", "x"), np.full((6, 8, 3), 102), atol=2)


def test_sixteen_bit_grey_is_scaled():
    Image.fromarray(np.full((4, 4), 257 * 100, np.uint16)).save("x.png")
    assert Decoder().decode("x.png", "x").getpixel((0, 0)) == (100, 100, 100)


def test_orientation_applies_to_folders_and_not_to_imagenet():
    exif = Image.Exif()
    exif[0x0112] = 6
    picture((9, 9, 9)).save(make_tree("tree") / "val/blue/0.jpg", exif=exif)
    picture((9, 9, 9)).save("tree/val/blue/1.jpg", exif=b"Exif\0\0II*\0\xff\xff\xff\xffbroken")
    assert [load("tree").test.open(index).size for index in (0, 1)] == [(30, 40), (40, 30)]
    assert load("tree", "data=imagenet").test.open(0).size == (40, 30)


def test_an_image_past_the_limit_is_refused_by_name():
    Image.new("1", (11_000, 11_000)).save("huge.png")
    with pytest.raises(BrokenImage, match=r"huge\.png is past the limit of 120,000,000"):
        Decoder().decode("huge.png", "huge.png")


def break_images(root, part):
    (root / part / "red/0.jpg").write_bytes(b"")
    (root / part / "red/1.jpg").write_bytes((root / part / "red/1.jpg").read_bytes()[:-100])


def test_broken_training_images_are_skipped_named_once_and_counted():
    break_images(make_tree("tree"), "train")
    code, _, errors = call(*FOLDER, "data.root=tree", "data.workers=2", "data.max_unreadable=0.1", "run_dir=run")
    assert (code, errors.count("red/0.jpg"), errors.count("red/1.jpg")) == (0, 1, 1)
    assert result_of("run")["skipped_images"] == 2
    assert {row["train_samples"] for row in rows_of("run/metrics.csv")} == {"31"}


def test_a_broken_evaluation_image_stops_before_training(photos_run):
    break_images(make_tree("tree"), "val")
    assert "val/red/0.jpg" in refuse(*FOLDER, "data.root=tree", "run_dir=run")
    assert "val/red/0.jpg" in refuse("task=evaluate", f"checkpoint={photos_run}", "data.root=tree", "run_dir=run")
    assert not Path("run").exists()


def test_a_last_image_on_its_own_is_trained_on(photos):
    succeed(*FOLDER, f"data.root={photos}", "head=fc", "head.width=8", "recipe.epochs=1", "run_dir=run")
    assert rows_of("run/metrics.csv")[0]["train_samples"] == "33"


@pytest.mark.draws
def test_check_data_lists_every_unreadable_file(photos):
    assert "33 training, 9 test images in 3 classes" in succeed("task=check_data", *FOLDER, f"data.root={photos}")
    break_images(root := make_tree("tree"), "train"), break_images(root, "val")
    assert "4" in refuse("task=check_data", *FOLDER, "data.root=tree", "recipe.cutmix=1", "run_dir=out")
    assert [row["set"] for row in rows_of("out/unreadable.csv")] == ["training", "training", "test", "test"]
    # The empty test file is a copy of the empty training file.
    assert rows_of("out/classes.csv")[2] == {"label": "2", "class": "red", "training": "11", "test": "2"}
    assert Image.open("out/batch.png").width > 500
