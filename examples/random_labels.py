"""Training labels at random (Zhang et al., 2017): plugins=random_labels.py data=random_labels data.share=0.5"""

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import convsmith


@convsmith.register("data")
def random_labels(share: float = 0.2):
    digits, random = load_digits(), np.random.default_rng(0)
    images = [Image.fromarray((pixels * 15).astype(np.uint8)) for pixels in digits.images]
    noisy = np.where(random.random(len(images)) < share, random.integers(10, size=len(images)), digits.target)
    train = list(zip(images[:1400], noisy[:1400], strict=True))
    return {"train": train, "test": list(zip(images[1400:], digits.target[1400:], strict=True))}
