"""data.fit=auto: whether a square crop would lose most of each image."""

from contextlib import suppress

import numpy as np

from convsmith.data.decoding import BrokenImage
from convsmith.data.image_set import ImageSet

_SAMPLE = 101


def choose_fit(images: ImageSet) -> str:
    """From a sample that follows from the images' content, whatever their classes and names."""
    sample = np.argsort(images.keys, kind="stable")[:_SAMPLE].tolist()
    long = other = 0
    for index in sample:
        with suppress(BrokenImage):  # training reports those
            size = images.open(index).size
            is_long = max(size) > 2 * min(size)
            long, other = long + is_long, other + (not is_long)
        if max(long, other) > len(sample) / 2:
            break
    return "pad" if long > other else "crop"
