"""The images that a benchmark feeds."""

from pathlib import Path

import numpy as np
from PIL import Image

from convsmith.config.root import Config
from convsmith.data.datasets.files import FilesConfig
from convsmith.data.decoding import Decoder
from convsmith.data.file_index import FileIndex
from convsmith.data.image_set import ArraySource, ImageSet
from convsmith.data.index import FileSource, Names
from convsmith.data.pack.reader import read_pack
from convsmith.data.pack.writer import write_pack

_MOST_PACKED = 2000


def synthetic_images(config: Config, scratch: Path) -> ImageSet:
    """Noise in memory, or JPEG files of ImageNet's usual size where the data set is made of files."""
    random, side = np.random.default_rng(0), config.data.image_size
    labels = random.integers(config.data.num_classes, size=256)
    if not isinstance(config.data, FilesConfig):
        return ImageSet.whole(ArraySource(random.integers(256, size=(256, side, side, 3), dtype=np.uint8)), labels)
    names = [f"{number}.jpg" for number in range(len(labels))]
    for name in names:
        noise = Image.fromarray(random.integers(256, size=(75, 100, 3), dtype=np.uint8))
        noise.resize((500, 375), Image.Resampling.BICUBIC).save(scratch / name, quality=90)
    return ImageSet.whole(FileSource(str(scratch), Names(names), Decoder(upright=False)), labels)


def packed_copy(images: ImageSet, folder: Path) -> ImageSet:
    """Some of `images`, as task=pack stores them by default."""
    some = images.take(np.random.default_rng(0).permutation(len(images))[:_MOST_PACKED])
    write_pack(
        FileIndex([], some, None), folder, size=256, quality=90, shard_images=_MOST_PACKED, decoder=Decoder(False)
    )
    packed = read_pack(folder, upright=False).train
    assert packed is not None
    return packed
