import pickle

import pytest

from convsmith.core.messages import UserError
from tests.support import COLORS, config_of, make_tree, write_plugin

HEADER = """
import random, numpy as np
from PIL import Image
from torch.utils.data import ConcatDataset, Subset, random_split
from torchvision.datasets import ImageFolder
class Wrapper:
    def __init__(self, inner): self.inner = inner
    def __len__(self): return len(self.inner)
    def __getitem__(self, row): return self.inner[row]
class Raw(list):
    def __init__(self, labels, classes):
        super().__init__((Image.new("RGB", (8, 8), (99 * n, row, len(labels))), n) for row, n in enumerate(labels))
        self.classes = classes
@convsmith.register("data")
def mine():
"""


def data_of(body, *overrides):
    return config_of(write_plugin(f"{HEADER}    {body}"), "data=mine", *overrides).data


def colors_by_class(splits, images):
    strongest = ("red", "green", "blue")
    pixels = (images.open(index).getpixel((0, 0)) for index in range(len(images)))
    return {(splits.classes[label], strongest[p.index(max(p))]) for label, p in zip(images.labels, pixels, strict=True)}


@pytest.mark.parametrize(
    "test",
    [
        "ImageFolder('b/val')",
        "Subset(ImageFolder('b/val'), [0, 4])",
        "ConcatDataset([ImageFolder('b/val'), ImageFolder('c/val')])",
        "Wrapper(ImageFolder('b/val'))",
        "ImageFolder('b/val', target_transform=lambda label: label + 1)",
    ],
)
def test_splits_are_matched_by_class_name(test):
    make_tree("a", [("train", 5)])
    make_tree("b", [("val", 3)], {name: COLORS[name] for name in ("green", "red")})
    make_tree("c", [("val", 2)], {"red": COLORS["red"]})
    splits = data_of(f"return dict(train=Subset(ImageFolder('a/train'), range(15)), test={test})").load(training=True)
    assert splits.classes == list(COLORS)
    assert colors_by_class(splits, splits.test) == {("green", "green"), ("red", "red")}


@pytest.mark.parametrize("classes", [("np.unique([0, 1, 2])", "np.unique([1, 2])"), ("[2, 0, 1]", "[1, 2]"), (3, 2)])
def test_labels_that_are_their_own_names_stay_as_they_are(classes):
    body = "return dict(train=Raw([2, 0, 1] * 3, {}), test=Raw([1, 2], {}))".format(*classes)
    splits = data_of(body).load(training=True)
    assert splits.classes == ["0", "1", "2"]
    for images in (splits.train, splits.test):
        assert [images.open(row).getpixel((0, 0))[0] // 99 for row in range(len(images))] == images.labels.tolist()


def test_a_class_that_training_lacks_is_named():
    make_tree("a", [("val", 3)])
    make_tree("b", [("train", 3)], {name: COLORS[name] for name in ("green", "red")})
    with pytest.raises(UserError, match="has the class blue"):
        data_of("return dict(train=ImageFolder('b/train'), test=ImageFolder('a/val'))")


LARGE = "items = [(Image.new('RGB', (70, 70), (9 * n, 0, 0)), n % 2) for n in range(20)]"


@pytest.mark.parametrize(
    "shuffle", ["random.shuffle(items)", "np.random.shuffle(items)", "items = random_split(items, [20])[0]"]
)
def test_a_drawn_split_follows_from_the_split_seed_alone(shuffle):
    body = f"{LARGE}; {shuffle}; return dict(train=Subset(items, range(14)), test=Subset(items, range(14, 20)))"
    found = [data_of(body, key).load(training=True).fingerprint() for key in ("seed=0", "seed=1", "data.split_seed=1")]
    assert found[0] == found[1] != found[2]


def test_another_rank_gets_the_first_ones_split_even_if_no_seed_decides_it():
    body = f"{LARGE}; random.SystemRandom().shuffle(items); return dict(train=items[:14], test=items[14:])"
    mine = data_of(body).load(training=True)
    theirs = pickle.loads(pickle.dumps(mine))  # as a rank receives it
    for one, other in ((mine.train, theirs.train), (mine.test, theirs.test)):
        assert [one.open(index) for index in range(len(one))] == [other.open(index) for index in range(len(one))]
