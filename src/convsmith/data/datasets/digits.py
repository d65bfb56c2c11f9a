"""The 1,797 handwritten 8×8 digits that scikit-learn ships (Alpaydin and Kaynak, 1998)."""

import numpy as np

from convsmith.core.registry import register
from convsmith.data.datasets.base import DataConfig
from convsmith.data.image_set import ArraySource, FileIndex, ImageSet


@register("data", "digits")
class DigitsConfig(DataConfig):
    usual_sizes = 1438, 359

    @property
    def is_benchmark(self) -> bool:
        return True

    @property
    def is_public_and_here(self) -> bool:
        return True

    def read(self, training: bool) -> FileIndex:
        from sklearn.datasets import load_digits

        digits = load_digits()
        gray = np.rint(digits.images * (255 / 16)).astype(np.uint8)
        images = ImageSet.whole(ArraySource(np.stack([gray] * 3, -1)), digits.target)
        train, test = images.identified(sampled=False).split(0.2, 0, "test")
        return FileIndex([str(digit) for digit in range(10)], train, test, official=True)
