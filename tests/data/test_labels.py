from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from convsmith.core.messages import UserError
from convsmith.data.datasets.labels import find_labels
from tests.support import config_of, picture

WNIDS = ["n01000001", "n02000002", "n03000003"]
LABELS = [2, 0, 1, 2]
NAMES = [f"ILSVRC2012_val_{number:08d}" for number in range(1, 5)]
CAFFE = "".join(f"{name}.JPEG {label}\n" for name, label in zip(NAMES, LABELS, strict=True))
KAGGLE = "ImageId,PredictionString\n" + "".join(f"{n},{WNIDS[i]} 1 2 3 4\n" for n, i in zip(NAMES, LABELS, strict=True))
SAVED_AS = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "unicode text": lambda text: text.replace(",", "\t").replace(".JPEG ", ".JPEG\t").encode("utf-16"),
    "semicolons": lambda text: (text.replace(",", ";") + ";\n\n").encode(),
    "quoted": lambda text: "\n".join('"' + line.replace(",", '","') + '"' for line in text.splitlines()).encode(),
}


@pytest.fixture(autouse=True)
def flat_val(isolated):
    Path("val").mkdir()
    for name in NAMES:
        picture((1, 2, 3)).save(f"val/{name}.JPEG")


def labels():
    return config_of("data=imagenet", "data.root=.").data.load(training=False).test.labels.tolist()


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize(
    ("file", "text"), [("val.txt", CAFFE), ("LOC_val_solution.csv", KAGGLE)], ids=["caffe", "kaggle"]
)
def test_label_files_as_people_save_them(file, text, saved_as):
    Path(file).write_bytes(SAVED_AS[saved_as](text))
    assert labels() == LABELS


def test_the_devkits_ids_are_not_in_the_order_of_the_classes():
    (data := Path("ILSVRC2012_devkit_t12/data")).mkdir(parents=True)
    rows = [(1, WNIDS[2], 0), (2, WNIDS[0], 0), (3, WNIDS[1], 0), (4, "n00000000", 3)]
    savemat(
        data / "meta.mat", {"synsets": np.array(rows, [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("num_children", "O")])}
    )
    (data / "ILSVRC2012_validation_ground_truth.txt").write_text("1\n2\n3\n1\n")
    assert labels() == LABELS


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (None, "no labels were found"),
        (CAFFE.partition("\n")[2], NAMES[0]),
        (CAFFE + f"{NAMES[0]}.JPEG 1\n", "line 5"),
        (CAFFE.replace(" 1\n", " one\n"), "line 3"),
        (CAFFE.replace(" 1\n", " 1000\n"), "counted from 0"),
    ],
)
def test_missing_or_contradictory_labels_are_named(text, named):
    if text:
        Path("val.txt").write_text(text)
    with pytest.raises(UserError, match=named):
        labels()


@given(
    st.dictionaries(
        st.from_regex(r"[a-zé飞][a-z0-9_é飞 ]{0,8}[a-z0-9]", fullmatch=True), st.integers(0, 2), min_size=1
    ),
    st.sampled_from(["val.txt", "LOC_val_solution.csv"]),
    st.sampled_from(list(SAVED_AS)),
)
def test_any_table_of_labels_is_read_back(table, file, saved_as):
    if file == "val.txt":
        text = "".join(f"{name}.JPEG {label}\n" for name, label in table.items())
    else:
        text = "ImageId,PredictionString\n" + "".join(f"{name},{WNIDS[i]} 1 2 3 4\n" for name, i in table.items())
    Path(file).write_bytes(SAVED_AS[saved_as](text))
    found = find_labels(Path("val"), [Path()], WNIDS).by_image
    Path(file).unlink()
    assert found == {name: WNIDS[label] for name, label in table.items()}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("val.txt", "label,file\n" + "".join(f"{i},{n}.JPEG\n" for n, i in zip(NAMES, LABELS, strict=True))),
        (
            "LOC_val_solution.csv",
            ",PredictionString,ImageId\n"
            + "".join(f"{k},{WNIDS[i]} 1 2 3 4,{n}\n" for k, (n, i) in enumerate(zip(NAMES, LABELS, strict=True))),
        ),
    ],
    ids=["caffe", "kaggle"],
)
def test_columns_may_come_in_another_order(file, text):
    Path(file).write_text(text)
    assert labels() == LABELS


def test_names_with_spaces_and_accents():
    for old, new in zip(
        NAMES, ["avio\u0301n0", "plane 0", "plane, 1", "飞机"], strict=True
    ):  # the first as macOS has it
        Path(f"val/{old}.JPEG").rename(f"val/{new}.png")
    text = "avión0.png 2\nplane 0.png 0\nplane, 1.png 1\n飞机.png 2\n"
    Path("val.txt").write_text(text, "utf-8")
    assert labels() == LABELS
    Path("val.txt").write_text(text, "cp1252", "replace")
    with pytest.raises(UserError, match="UTF-8"):
        labels()
