import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits, load_sample_images

from convsmith.data.copies import with_copies
from convsmith.data.decoding import Decoder
from convsmith.data.image_set import ImageSet, Source
from convsmith.data.index import unlabelled_images
from tests.support import FOLDER, config_of, refuse, result_of, rows_of, succeed


class Listed(Source):
    def __init__(self, images):
        self.images = images

    def open(self, row):
        return self.images[row]

    def keys(self, sampled):
        return np.arange(1, len(self.images) + 1, dtype=np.uint64) + np.uint64(id(self))


def pictures_of(images):
    return with_copies([ImageSet.whole(Listed(images), [0] * len(images)).identified(False)])[0].copies


def encoded(image, kind, **settings):
    image.save(buffer := io.BytesIO(), kind, **settings)
    return Image.open(buffer).convert("RGB")


def blob(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)).resize((32, 32))


@pytest.mark.parametrize(
    "change",
    [
        lambda image: encoded(image, "JPEG", quality=50),
        lambda image: encoded(image, "WEBP"),
        lambda image: encoded(image.resize((image.width // 2, image.height // 2)), "JPEG", quality=90),
        lambda image: image.resize((150, 100), Image.Resampling.BILINEAR),
    ],
)
def test_a_re_encoded_or_resized_picture_is_a_copy(change):
    photograph = Image.fromarray(load_sample_images().images[0])
    images = [*(photograph.crop((x, 280, x + 96, 376)) for x in range(0, 500, 25)), *map(blob, range(20))]
    originals, copies = pictures_of([*images, *map(change, images)]).reshape(2, -1)
    assert (originals == copies).all() and len(set(originals)) == len(images)


@pytest.mark.parametrize("side", [8, 32])
def test_no_two_digits_are_copies(side):
    digits = np.rint(load_digits().images * 255 / 16).astype(np.uint8)
    assert (
        len(set(pictures_of([Image.fromarray(digit).resize((side, side)).convert("RGB") for digit in digits]))) == 1797
    )


def test_one_scene_with_other_grain_or_a_small_mark_is_no_copy():
    random, images = np.random.default_rng(0), []
    for place in range(30):
        images.append(shot := Image.fromarray(random.integers(40, size=(32, 32, 3), dtype=np.uint8)))
        ImageDraw.Draw(shot).ellipse((8, 8, 24, 24), "white")
        images.append(marked := blob(0).point(lambda value: value // 2).resize((64, 64)))
        ImageDraw.Draw(marked).rectangle(
            (10 * (place % 6), 10 * (place // 6), 10 * (place % 6) + 2, 10 * (place // 6) + 2), "white"
        )
    assert len(set(pictures_of(images))) == len(images)


@pytest.mark.slow
@pytest.mark.skipif(
    "CONVSMITH_PHOTOS" not in os.environ, reason="CONVSMITH_PHOTOS names a folder of distinct photographs"
)
def test_no_two_real_photographs_are_copies():
    images = unlabelled_images([os.environ["CONVSMITH_PHOTOS"]], Decoder()).identified(False)
    assert len(set(with_copies([images])[0].copies)) == len(set(images.keys))


def save(root, numbers, name="{}.png", change=lambda image: image):
    for number in numbers:
        Path(root, "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        change(blob(number)).save(Path(root, "ab"[number % 2], name.format(number)))


def numbers_in(images):
    return {int(Path(name).stem.partition("_")[0]) for name in images.names()}


def test_copies_stay_on_one_side_of_our_splits_and_of_a_packs():
    save("photos", range(40))
    save("photos", range(40), "{}_small.jpg", lambda image: image.resize((24, 24)))
    succeed("task=pack", "data=folder", "data.root=photos", "run_dir=pack")
    sides = []
    for root in ("photos", "pack"):
        splits = config_of("data=folder", f"data.root={root}", "data.val_fraction=0.2").data.load(training=True)
        sides.append([numbers_in(images) for images in (splits.train, splits.val, splits.test)])
    assert sides[0] == sides[1] and sorted(number for side in sides[0] for number in side) == list(range(40))
    assert "40 images kept with another" in splits.describe()
    apart = config_of("data=folder", "data.root=photos", "data.near_copies=false").data.load(training=True)
    assert numbers_in(apart.train) & numbers_in(apart.test)


def test_in_the_users_split_they_are_named_and_scored():
    save("photos/train", range(10))
    save("photos/test", range(8, 14), "{}.jpg")
    out = succeed(*FOLDER, "recipe.epochs=1", "data.root=photos", "run_dir=run")
    assert result_of("run")["samples"] == 6 and "near copies of training images: 2 test images" in out
    assert result_of("run")["near_copies"] == [["a/8.jpg", "a/8.png"], ["b/9.jpg", "b/9.png"]]


def test_a_converted_folder_is_not_scored_on_what_was_trained():
    save("photos", range(20))
    succeed(*FOLDER, "recipe.epochs=1", "data.root=photos", "run_dir=run")
    save("converted", range(20), "{}.jpg")
    succeed("task=evaluate", "checkpoint=run", "data.root=converted", "run_dir=again")
    first, again = ({Path(row["file"]).stem for row in rows_of(f"{run}/predictions.csv")} for run in ("run", "again"))
    assert first == again
    shutil.rmtree("photos"), shutil.move("converted", "photos")
    assert "have changed since" in refuse("task=evaluate", "checkpoint=run")
