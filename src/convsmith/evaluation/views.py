"""`data.test_views`: the mean of a network's logits over mirrored and shifted views of each image."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor


def logits_over_views(network: Callable[[Tensor], Tensor], images: Tensor, views: int) -> Tensor:
    """Two views are an image and its mirror image. Six add both, shifted by a pixel up and left, and down and right.

    The unshifted pair then counts as much as the two shifted ones together, as in Jordan's cifar10-airbench.
    """
    if views == 1:
        return network(images)

    def with_mirror_image(view: Tensor) -> Tensor:
        return (network(view) + network(view.flip(3))) / 2

    unshifted = with_mirror_image(images)
    if views == 2:
        return unshifted
    padded = F.pad(images, (1, 1, 1, 1), "reflect")
    down, up = padded[:, :, :-2, :-2].clone(), padded[:, :, 2:, 2:].clone()  # dense, and in the images' memory format
    return unshifted / 2 + (with_mirror_image(down) + with_mirror_image(up)) / 4
