from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convsmith.core.messages import UserError
from convsmith.data.datasets.matching import FileFinder
from convsmith.data.groups import held_out_groups, join
from tests.support import COLORS, SMALL, config_of, picture, refuse, result_of, rows_of, succeed

CLASSES = ["007", "7", "NA", "café, noir"]
ROWS = [(f"{number:03d}", CLASSES[number % 4], f"s{number // 4}") for number in range(32)]
TEXT = "image,label,sender\n" + "".join(f'{image},"{label}",{sender}\n' for image, label, sender in ROWS)
TABLE = ("data=table", "data.root=photos", "data.labels=table.csv")
TRAIN = (*SMALL, "data.image_size=16", "data.workers=0", "recipe.epochs=1")


def with_delimiter(text, mark):
    return text.replace(",", mark).replace(f"café{mark}", "café,")


SAVED_AS = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").replace("é", "e\u0301").encode(),
    "unicode text": lambda text: with_delimiter(text, "\t").replace('"', "").encode("utf-16"),
    "semicolons": lambda text: f"sep=;\n{with_delimiter(text, ';')};;\n".replace('"', "").encode(),
    "titled": lambda text: ("My photos,,\n,,\n" + text.replace("image,label", " Image , LABEL")).encode(),
    "indexed": lambda text: "".join(f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())).encode(),
    "twice": lambda text: (text + text).encode(),
    "whole paths": lambda text: text.replace("\n0", "\nC:\\photos\\all\\0").replace(',"', '.PNG,"').encode(),
}


@pytest.fixture(autouse=True)
def photos(isolated):
    Path("photos/all").mkdir(parents=True)
    for number, (image, _, _) in enumerate(ROWS):
        picture(COLORS["red"], number, (8, 8)).save(f"photos/all/{image}.png")
    Path("photos/table.csv").write_text(TEXT, "utf-8")


def labels(*overrides):
    tree = config_of(*TABLE, *overrides).data.read(training=True)
    return {tree.train.name(index): tree.classes[label] for index, label in enumerate(tree.train.labels)}


def senders(images):
    return {int(Path(images.name(index)).stem) // 4 for index in range(len(images))}


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_a_table_as_people_save_it(saved_as):
    Path("photos/table.csv").write_bytes(SAVED_AS[saved_as](TEXT))
    assert labels() == {f"all/{image}.png": label for image, label, _ in ROWS}


def test_a_code_page_is_asked_for_only_where_it_matters():
    Path("photos/table.csv").write_text(TEXT, "cp1252")
    with pytest.raises(UserError, match=r"line 5.*data\.encoding"):
        labels()
    assert labels("data.encoding=cp1252")["all/003.png"] == "café, noir"
    assert labels("data.label_column=sender")["all/003.png"] == "s0"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (TEXT + "999,7,s0\n", "line 34.*no image for 999"),
        (TEXT + "000.png,NA,s0\n", "all/000.png under two labels: 007 in line 2 and NA in line 34"),
        (TEXT + "000,,s0\n", "line 34: its label is empty"),
        (TEXT.replace('"', ""), "line 5.*more cells"),
        (TEXT.replace('031,"café, noir"', '031,"café'), "line 33.*quotation"),
        (TEXT.replace('002,"NA"', "002,na"), "differ only in case"),
        (TEXT.replace("label", "class"), "no column named label.*image, class, sender"),
        (TEXT.replace("sender", "Label"), "two columns named label"),
        ("image,label\n", "no rows"),
        ("", "no column named image"),
    ],
    ids=range(10),
)
def test_a_fault_in_the_table_is_named(text, named):
    Path("photos/table.csv").write_text(text, "utf-8")
    with pytest.raises(UserError, match=named):
        labels()


@pytest.mark.parametrize(
    ("cell", "found"),
    [
        ("a/1.jpg", [0]),
        ("./A/1", [0]),
        ("/home/me/b/a/1.jpg", [1]),
        ("1", [0, 1]),
        ("c/1.jpg", []),
        ("a/1.png", []),
        ("cat.2", [2]),
        ("cat", []),
        ("X.png", [3]),
        ("x", [4]),
    ],
)
def test_a_name_may_lack_parts_and_never_contradicts_its_file(cell, found):
    files = ["a/1.jpg", "b/a/1.jpg", "cat.2.jpg", "X.png", "x.png"]
    assert FileFinder(Path("root"), files, Path("root")).find(cell) == [files[place] for place in found]


def test_a_split_column_decides_and_must_keep_groups_apart():
    splits = ["Train"] * 24 + ["valid"] * 4 + ["TEST"] * 4
    lines = (f"{line},{split}\n" for line, split in zip(TEXT.splitlines(), ["part", *splits], strict=True))
    Path("photos/table.csv").write_text(text := "".join(lines), "utf-8")
    data = config_of(*TABLE, "data.split_column=Part", "data.group_column=sender").data
    found = data.load(training=True)
    assert [senders(images) for images in (found.train, found.val, found.test)] == [set(range(6)), {6}, {7}]
    for changed, named in ((text.replace("s7", "S0"), "group s0 in train"), (text.replace("TEST", "2"), "split '2'")):
        Path("photos/table.csv").write_text(changed, "utf-8")
        with pytest.raises(UserError, match=named):
            data.load(training=True)


@given(st.lists(st.tuples(*(st.integers(0, most) for most in (3, 60, 12))), min_size=1), st.floats(0.05, 0.9))
def test_no_group_or_copy_is_on_both_sides_and_every_class_still_trains(rows, fraction):
    labels, keys, groups = np.array(rows).T
    held = held_out_groups(labels, keys.astype(np.uint64), join([keys + 1, groups + 1], len(rows)), fraction, salt=0)
    assert not {*groups[held]} & {*groups[~held]} and not {*keys[held]} & {*keys[~held]}
    assert {*labels[~held]} == {*labels}
    units = join([keys[::-1] + 1, 99 - groups[::-1]], len(rows))
    reordered = held_out_groups(labels[::-1], keys[::-1].astype(np.uint64), units, fraction, salt=0)
    assert (reordered[::-1] == held).all()


def test_groups_are_held_out_in_each_classs_share():
    random = np.random.default_rng(0)
    labels, groups = random.choice(3, 6000, p=[0.8, 0.15, 0.05]), random.integers(600, size=6000)
    held = held_out_groups(labels, np.arange(6000, dtype=np.uint64), join([groups + 1], 6000), 0.2, salt=0)
    assert np.bincount(labels, held) / np.bincount(labels) == pytest.approx([0.2] * 3, abs=0.03)


def test_groups_hold_through_packing_training_and_evaluation():
    grouped = (*TABLE, "data.group_column=sender")
    succeed("task=pack", *grouped, "run_dir=pack")
    sides = []
    for data in (grouped, ("data=folder", "data.root=pack")):
        splits = config_of(*data, "data.val_fraction=0.2").data.load(training=True)
        sides.append([senders(images) for images in (splits.train, splits.val, splits.test)])
    assert sides[0] == sides[1] and sorted(sender for side in sides[0] for sender in side) == list(range(8))
    assert "label_column=sender" in refuse(*TRAIN, "data=table", "data.root=pack", "data.label_column=sender")

    succeed(*TRAIN, *grouped, "run_dir=run")
    # A new photograph by a sender that the network has learned from is no test of it.
    picture(COLORS["blue"], size=(8, 8)).save("photos/new.png")
    Path("photos/table.csv").write_text(f"{TEXT}new,7,s{min(sides[0][0])}\n", "utf-8")
    succeed("task=evaluate", "checkpoint=run", "run_dir=again")
    tested = [sorted(row["file"] for row in rows_of(f"{run}/predictions.csv")) for run in ("run", "again")]
    assert tested[0] == tested[1] and len(tested[0]) == result_of("run")["samples"]
