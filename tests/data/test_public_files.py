"""Folders and label files as public data sets distribute them."""

from itertools import count
from pathlib import Path

import pytest
import torch
from PIL import Image

from convsmith.core.messages import UserError
from convsmith.data.class_names import match_names
from tests.support import COLORS, config_of, picture

SEEDS = count()


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        picture(COLORS["red"], next(SEEDS), (8, 8)).save(name)


def labels(*overrides, split="train"):
    index = config_of("data=folder", "data.root=p", *overrides).data.read(training=True)
    images = getattr(index, split)
    return {name: index.classes[label] for name, label in zip(images.names(), images.labels, strict=True)}


def table(text, *overrides, at="p/t.csv", **more):
    Path(at).write_text(text)
    return labels("data=table", f"data.labels={Path(at).absolute()}", *overrides, **more)


@pytest.mark.parametrize(
    "other",
    [
        "a/masks/1.png",
        "a/images/1_mask.png",
        "b/annotations/1.png",
        "unsup/1.png",
        "to_be_labeled/1.png",
        "a_masks/1.png",
        "b/images/mask_1.png",
    ],
)
@pytest.mark.parametrize("split", ["", "train/"])
def test_masks_and_unlabelled_images_are_no_part_of_a_class(split, other):
    touch(*(f"p/{split}{name}" for name in ("a/images/1.png", "b/images/1.png", other)))
    assert labels() == {"a/images/1.png": "a", "b/images/1.png": "b"}
    assert len(labels("data.keep=[*]")) == 3


def test_faces_with_masks_are_classes_and_ignoring_reaches_any_depth():
    touch("p/mask/1.png", "p/no_mask/1.png", "p/no_mask/old/2.png", "p/mask/thumb_1.png")
    assert labels("data.ignore=[old,thumb_*]") == {"mask/1.png": "mask", "no_mask/1.png": "no_mask"}
    with pytest.raises(UserError, match="no folder or image odl"):
        labels("data.ignore=[odl]")


def test_initials_and_a_folder_of_images_need_a_key():
    touch("p/a/arch/1.png", "p/a/attic/indoor/1.png", "p/b/barn/1.png")
    with pytest.raises(UserError, match=r"a/arch.*data\.layout=leaves"):
        labels()
    assert sorted(labels("data.layout=leaves").values()) == ["a/arch", "a/attic/indoor", "b/barn"]
    assert sorted(labels("data.layout=classes").values()) == ["a", "a", "b"]
    touch("p/images/1.png")
    with pytest.raises(UserError, match=r"data\.ignore=\[images\]"):
        labels()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("val/val_annotations.txt", "v1.png\t00002\t0\t3\t20\nv2.png\t00001\t1\t3\t20\n"),
        ("val/GT-final.csv", "Filename;Width;ClassId\nv1.png;1;2\nv2.png;2;1\n"),
        ("val.csv", "file,00001,00002\ntrain/v1.png,1,0\nv1.png,0,1\nv2.png,1,0\n"),
        ("val_labels.csv", ",label,file\n0,2.0,images/v1.png\n1,1.0,images/v2.png\n"),
    ],
)
def test_annotations_label_a_flat_folder_of_images(file, text):
    touch("p/train/00001/1.png", "p/train/00002/1.png", "p/val/images/v1.png", "p/val/images/v2.png")
    Path("p", file).write_text(text), Path("p/val/labels.txt").write_text("00001 first\n00002 second")
    assert labels(split="test") == {"v1.png": "00002", "v2.png": "00001"}


def test_a_table_of_other_facts_labels_nothing_and_unlabelled_rows_are_no_class():
    touch("p/train/a/1.png", "p/train/b/2.png", "p/val/a/3.png", "p/test/4.png", "p/test/5.png")
    Path("p/test_metadata.csv").write_text("image,sex\n4.png,male\n5.png,female")
    assert labels(split="test") == {"a/3.png": "a"}
    assert set(table("image,label\n1,a\n2,b\n3,Unlabeled").values()) == {"a", "b"}


def test_a_number_is_one_class_in_any_form_unless_another_claims_it():
    assert match_names(["7", "8.0", "x", "09"], ["007", "08", "x", "9"]) == {
        "7": "007",
        "8.0": "08",
        "x": "x",
        "09": "9",
    }
    assert match_names(["7"], ["007", "07"]) == {} and match_names(["7", "07"], ["07"]) == {"07": "07"}
    touch("p/train/01/1.png", "p/train/02/2.png", "p/val/2/003.png")
    assert labels(split="test") == {"2/003.png": "02"}
    assert table("image,label,split\n1,01,train\n2,02,train\n3,2,test", split="test") == {"val/2/003.png": "02"}


@pytest.mark.parametrize(
    "text",
    [
        "image,mole,wart,UNK\n1,1.0,0.0,0.0\n2,0.0,1.0,0.0",
        "image,mole,wart,test\n1,1,0,0\n2,0,1,0",
        "filename, mole, wart\n1.png, 1, 0\n2.png, 0, 1",
        "image_id,age,mole,wart,is_valid\n1,30,TRUE,,0\n2,41,,TRUE,0",
    ],
)
def test_a_column_for_each_class(text):
    touch("p/1.png", "p/2.png")
    assert table(text) == {"1.png": "mole", "2.png": "wart"}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("image,label\n1,a|b\n2,b|c\n3,c", "several labels"),
        ("image,label\n1,a\n2,b\n3,a b", "several labels"),
        ('image,label\n1,a\n2,b\n3,"a, b"', "several labels"),
        ("image,label\n1,\"['a', 'b']\"\n2,['b']\n3,['a']", "several labels"),
        ("image,label\n1,16 0\n2,7 1 2\n3,5", "several labels"),
        ('image,label\n1,spot\n2,"spot, mould"\n3,"rust, mould"', "several labels"),
        ("image,diagnosis,male,female\n1,a,1,0\n2,b,0,1", "no column named label"),
        ("image,a,b\n1,1,0\n2,1,1", "line 3: it has several labels"),
        ("image,a,b\n1,1,0\n2,0,0", "line 3: it has no 1"),
        ("1.png,a\n2.png,b", "no headings"),
        ("1.png 0\n2.png 1", "no headings"),
    ],
)
def test_what_cannot_be_read_as_one_label_each_is_said(text, named):
    touch("p/1.png", "p/2.png", "p/3.png")
    with pytest.raises(UserError, match=named):
        table(text)


def test_names_with_commas_and_spaces_are_classes_and_combinations_can_be():
    touch("p/1.png", "p/2.png", "p/3.png")
    assert len(set(table('image,label\n1,"crane, bird"\n2,crane\n3,red shirt').values())) == 3
    assert table("image,label\n1,a|b\n2,a", "data.combined_labels=true") == {"1.png": "a|b", "2.png": "a"}


@pytest.mark.parametrize(
    ("at", "cell", "file"),
    [
        ("p/fit/t.csv", "a b.png", "fit/a b.png"),
        ("p/fit/t.csv", "../exam/a b", "exam/a b.png"),
        ("p/fit/t.csv", "exam/a b.png", "exam/a b.png"),
        ("t.csv", "p/fit/a b.png", "fit/a b.png"),
        ("t.csv", "other/fit/a b.png", "../other/fit/a b.png"),
        ("t.csv", "file://{}/other/fit/a%20b.png", "../other/fit/a b.png"),
        ("p/t.csv", "https://example.org/files/exam/a%20b.png?size=2", "exam/a b.png"),
        ("p/t.csv", "D:\\work\\fit\\a b.png", "fit/a b.png"),
        ("p/t.csv", "https://example.org/other/fit/a%20b.png", None),
        ("p/t.csv", "gone/fit/a b.png", None),
        ("p/t.csv", "/far/away/other/fit/a b.png", None),
        ("p/fit/t.csv", "only_in_exam.png", None),
    ],
)
def test_a_cell_names_one_file(at, cell, file):
    touch("p/fit/a b.png", "p/exam/a b.png", "other/fit/a b.png", "p/fit/z.png", "p/exam/only_in_exam.png")
    text = f"image,label\n{cell.format(Path.cwd())},x\nz.png,y"
    if file:
        assert table(text, at=at) == {file: "x", "fit/z.png": "y"}
    else:
        with pytest.raises(UserError, match=r"line 2.*no image"):
            table(text, at=at)


@pytest.mark.parametrize("choices", ["model=resnet18", "model=pyramidnet_fast", "recipe=finetune", "recipe=cifar"])
def test_on_own_images_training_neither_mirrors_nor_stretches_nor_cuts_much(choices):
    config = config_of("data=folder", "data.image_size=32", choices)
    image = Image.new("RGB", (128, 128))
    image.paste("white", (24, 56, 56, 72))
    centre = config.data.eval_transform()(image)[..., 0] > 127
    for seed in range(50):
        shown = config.train_transform()(image, seed * 7919)[..., 0] > 127
        assert shown.sum() == centre.sum()
        assert (shown.nonzero().float().mean(0) - centre.nonzero().float().mean(0)).abs().max() <= 2
    assert any(not torch.equal(config.train_transform()(image, seed)[..., 0] > 127, centre) for seed in range(9))
    assert config_of("recipe=fast").recipe.flip and config_of("data=folder", choices, "recipe.flip=true").recipe.flip
