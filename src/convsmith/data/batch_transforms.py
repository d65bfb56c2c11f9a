"""What happens to whole batches on the device: normalisation, lighting noise, Cutout, Mixup and CutMix."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

# For pixels from 0 to 1, as fb.resnet.torch measured them. Each column is a component.
_COLOR_COMPONENTS = (-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203)
_COLOR_DEVIATIONS = 0.2175, 0.0188, 0.0045


class Normalize:
    """(images, height, width, 3) uint8 pixels to normalised float NCHW images."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], channels_last: bool = True) -> None:
        self.memory_format = torch.channels_last if channels_last else torch.contiguous_format
        self.mean, self.std = tuple(mean), tuple(std)

    def __call__(self, pixels: Tensor) -> Tensor:
        # Whole rows of pixels vectorise; an innermost axis of three channels does not.
        mean, std = (_row(values, pixels.shape[2], pixels.device) for values in (self.mean, self.std))
        images = pixels.flatten(2).float().sub_(mean).div_(std).view(pixels.shape).permute(0, 3, 1, 2)
        return images.contiguous(memory_format=self.memory_format)

    def undo(self, images: Tensor) -> Tensor:
        mean, std = images.new_tensor(self.mean), images.new_tensor(self.std)
        return (images.permute(0, 2, 3, 1) * std + mean).round().clamp(0, 255).to(torch.uint8)


@lru_cache(maxsize=16)
def _row(values: tuple[float, ...], width: int, device: torch.device) -> Tensor:
    return torch.tensor(values * width, dtype=torch.float32, device=device)


def add_lighting(images: Tensor, deviation: float, std: Sequence[float]) -> Tensor:
    """Krizhevsky et al. (2012): shift each normalised image along the principal components of ImageNet's colours."""
    components = _row(tuple(value for row in _COLOR_COMPONENTS for value in row), 1, images.device).view(3, 3)
    draws = torch.randn(len(images), 1, 3, device=images.device) * deviation * _row(_COLOR_DEVIATIONS, 1, images.device)
    shifts = 255 * (components * draws).sum(2) / _row(tuple(std), 1, images.device)
    return images.add_(shifts[:, :, None, None])


def cut_out(images: Tensor, side: int) -> Tensor:
    """DeVries and Taylor (2017): zero one square in each normalised image. Its centre is uniform: it may overhang."""

    def inside(length: int) -> Tensor:
        start = torch.randint(length, (len(images), 1), device=images.device) - side // 2
        axis = torch.arange(length, device=images.device)
        return (axis >= start) & (axis < start + side)

    return images.masked_fill_(inside(images.shape[2])[:, None, :, None] & inside(images.shape[3])[:, None, None], 0)


class Mix:
    """Mixup or CutMix on a share of the batches; either one with even odds where both are on."""

    def __init__(self, mixup: float, cutmix: float, probability: float, classes: int) -> None:
        self.probability = probability
        self.methods = []
        if mixup or cutmix:
            from torchvision.transforms.v2 import CutMix, MixUp

            kinds = (MixUp, mixup), (CutMix, cutmix)
            self.methods = [kind(alpha=alpha, num_classes=classes) for kind, alpha in kinds if alpha]

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The images, and their targets: the labels, or class probabilities if the batch was mixed."""
        if not (self.methods and len(images) and torch.rand(()) < self.probability):
            return images, labels
        images, targets = self.methods[int(torch.randint(len(self.methods), ()))](images, labels)
        return images, targets
