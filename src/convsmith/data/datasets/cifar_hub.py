"""The University of Toronto's copies of CIFAR on Hugging Face. Their content is checked, in any order."""

import tempfile
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from convsmith.core.files import atomic
from convsmith.core.messages import UserError, damaged_on, first_line, info, progress
from convsmith.data.datasets.decoded import decoded_once
from convsmith.data.decoding import Decoder
from convsmith.data.image_set import ArraySource, ImageSet

_SOURCES = {  # the data set, its folder and its column of labels
    "cifar-10": ("uoft-cs/cifar10", "plain_text", "label"),
    "cifar-100": ("uoft-cs/cifar100", "cifar100", "fine_label"),
}
_SIZES = {"train": 50_000, "test": 10_000}
# `ImageSet.fingerprint` of the official archive's images, sorted by content.
_CIFAR_10 = {"train": "282d18fdb6e16ae6809837c6a9e0eb23", "test": "877c6c094594e920be2497e72f6a166e"}
# CIFAR-100 is known by the sums of its training images' channels, and by one image of each class in each split: the
# last three hexadecimal digits of its key.
_CIFAR_100_SUMS = [6_620_373_279, 6_352_382_090, 5_756_623_363]
_CIFAR_100_IMAGES = {
    "train": (
        "643a7169cf67427fffcf87e3001cd937e97cafb008a97d2965cb28db66f4f8c116a3da78c019a0a2467bc1db764d75f444f681"
        "d05c853dd3bc12ab4e6ccebb6cdb236bf0c6d8656251487810ab396e5d1aa34c7cf13bab155d5318f3206b27e3dd5af035bbf5"
        "a0e90cdc95a9e7c0ee995ce2d0b9c42955c7748a6be0a9025a165cb14b8944be19ea3f5a60da7cba05b714b716751161"
    ),
    "test": (
        "26b4160a7e486040ffa58f2208c298d552e2955012bb039fa4ad36024ef7f5a90ca8c3f040d314f864d18741e504e1d4beaabe"
        "61c9620d5d9dd013f324146e0098ba575daf405ebbbd06aff2adbef0f41b4c161cab6d41edfc905f07e5a6e53cc86ebf08e5f4"
        "e00cc494d5d0e099840044ae958be7cce271dd21b83152b8fc75034e948df450c568aae367031c5a5411ed0c14b1cfd2"
    ),
}


def sorted_by_content(pixels: np.ndarray, labels: np.ndarray) -> ImageSet:
    """The one order of these images, whichever source they came from. It mixes the classes."""
    keys = ArraySource(pixels).keys(sampled=False)
    order = np.lexsort((labels, keys))
    return ImageSet.whole(ArraySource(pixels[order], keys[order]), labels[order])


def is_official(edition: str, split: str, images: ImageSet) -> bool:
    """For images that are `sorted_by_content`."""
    images = images.identified(sampled=False)
    assert isinstance(images.source, ArraySource)
    if edition == "cifar-10":
        return images.fingerprint() == _CIFAR_10[split]
    if np.bincount(images.labels).tolist() != [_SIZES[split] // 100] * 100:
        return False
    if split == "train" and images.source.pixels.sum((0, 1, 2), np.int64).tolist() != _CIFAR_100_SUMS:
        return False
    present = set(zip(images.labels.tolist(), (images.keys % np.uint64(4096)).tolist(), strict=True))
    digits = _CIFAR_100_IMAGES[split]
    return all((label, int(digits[3 * label : 3 * label + 3], 16)) in present for label in range(100))


def fetch_copy(edition: str, path: Path) -> None:
    """Downloads and checks both splits, and writes them to `path` for `read_copy`."""
    from huggingface_hub import hf_hub_download

    name, folder, label_column = _SOURCES[edition]
    info(f"Downloading {name} from Hugging Face to {path.parent}")
    arrays: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".downloading-") as scratch:
        for split in ("test", "train"):
            wanted = f"{folder}/{split}-00000-of-00001.parquet"
            try:
                file = hf_hub_download(name, wanted, repo_type="dataset", local_dir=scratch)
            except Exception as error:  # the client raises its HTTP library's errors too
                raise UserError(f"{name} cannot be fetched from Hugging Face ({first_line(error)}).") from error
            with damaged_on(f"The download of {name}", OSError, ValueError, KeyError, TypeError):
                images = _read_parquet(file, label_column, split)
            if not is_official(edition, split, images):
                raise UserError(f"The {split} images or labels of {name} are not the official {edition.upper()}'s.")
            assert isinstance(images.source, ArraySource)
            arrays |= {split: images.source.pixels, f"{split}_labels": images.labels}
    with atomic(path) as copy:
        np.savez(copy, **arrays)


def _read_parquet(file: str, label_column: str, split: str) -> ImageSet:
    from pyarrow.parquet import read_table

    table, decoder = read_table(file, columns=["img", label_column]), Decoder()
    encoded = progress(table["img"].to_pylist(), f"Decoding the {split} images")
    pixels = np.stack([np.asarray(decoder.decode(BytesIO(image["bytes"]), "an image")) for image in encoded])
    return sorted_by_content(pixels, table[label_column].to_numpy().astype(np.int64))


def read_copy(path: Path, split: str) -> ImageSet:
    return decoded_once([path], split, lambda: (_read_split(path, split), []))[0]


def _read_split(path: Path, split: str) -> ImageSet:
    try:
        with np.load(path) as arrays:  # its checksums are verified as it is read
            return ImageSet.whole(ArraySource(arrays[split]), arrays[f"{split}_labels"])
    except Exception as error:  # a damaged archive can raise anything
        raise UserError(f"{path} is damaged ({first_line(error)}). Delete it to get a fresh copy.") from error
