"""What a network sees: each image as (side, side, 3) uint8 pixels, and then the normalized batch on the device.

An image's random choices follow from its seed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from random import Random
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

Box = tuple[int, int, int, int]

_LONGEST = 50  # times the short side
_LEAST_SCALES = {"resized": 0.8, "aspect": 0.8, "shift": 15 / 16}  # of an image that training keeps whole
# For pixels from 0 to 1, as fb.resnet.torch measured them. Each column is a component.
_COLOR_COMPONENTS = (-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203)
_COLOR_DEVIATIONS = 0.2175, 0.0188, 0.0045


@dataclass(frozen=True)
class EvalTransform:
    """An image as a square. `crop` takes the centre once the short side is `size / crop`, as torchvision does."""

    size: int
    crop: float
    interpolation: str = "bilinear"
    fit: str = "crop"
    fill: tuple[int, int, int] = (0, 0, 0)

    @property
    def keeps_whole(self) -> bool:
        return self.fit in ("pad", "squash")

    def whole(self, image: Image.Image, scale: float = 1, across: float = 0.5, down: float = 0.5) -> Tensor:
        """The image at `scale` of the largest size that fits, with these shares of the margin before it."""
        shares = (1, 1) if self.fit == "squash" else (side / max(image.size) for side in image.size)
        width, height = (max(1, round(self.size * scale * share)) for share in shares)
        canvas = Image.new("RGB", (self.size, self.size), self.fill)
        corner = round(across * (self.size - width)), round(down * (self.size - height))
        canvas.paste(image.resize((width, height), Image.Resampling[self.interpolation.upper()]), corner)
        return _pixels(canvas)

    def __call__(self, image: Image.Image, shift: tuple[float, float] = (0, 0)) -> Tensor:
        """`shift` moves the crop right and down, by shares from -1 to 1 of the margin beside it on the short side."""
        if self.keeps_whole:
            return self.whole(image)
        longest = _LONGEST * min(image.size)
        if self.fit == "crop" and max(image.size) > longest:  # enlarged whole, a thin strip could fill the memory
            image = image.crop(_centered(image, *(min(side, longest) for side in image.size)))
        short = round(self.size / self.crop)
        width, height = (int(short * side / min(image.size)) if self.fit == "crop" else short for side in image.size)
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        left, top, _, _ = _centered(image, self.size, self.size)
        right, down = (round(share * (max(0, short - self.size) // 2)) for share in shift)
        return _pixels(image.crop((left + right, top + down, left + right + self.size, top + down + self.size)))


@dataclass(frozen=True)
class TrainTransform:
    """Crop, then flip, then the policy and colour jitter."""

    center: EvalTransform
    crop: str = "none"
    padding: int = 0
    crop_fraction: float = 1
    flip: bool = False
    policy: str = "none"
    color_jitter: float = 0
    least_area: float = 0.08

    @property
    def changes_colors(self) -> bool:
        return self.policy != "none" or self.color_jitter > 0

    @property
    def margin(self) -> int:
        return self.padding if self.crop in ("pad", "reflect") else 0

    def pad(self, pixels: Tensor, out: Tensor | None = None) -> Tensor:
        """(..., side, side, 3) pixels with the margin around them."""
        margin, end = self.margin, self.margin + self.center.size
        out = pixels.new_empty(*pixels.shape[:-3], end + margin, end + margin, 3) if out is None else out
        if margin and self.crop != "reflect":
            out.zero_()
        out[..., margin:end, margin:end, :] = pixels
        if self.crop == "reflect":
            mirrored = margin + np.pad(np.arange(self.center.size), margin, "reflect")
            for axis, line in product((-2, -3), (*range(margin), *range(end, end + margin))):
                out.select(axis, line).copy_(out.select(axis, mirrored[line]))
        return out

    def shifts(self, seeds: Any) -> tuple[Any, Any, Any]:
        """The top and left of the crop from the padded image and whether it is mirrored, for a seed or an array."""
        choices = 2 * self.margin + 1
        rest, mirrored = divmod(seeds, 2)
        rest, top = divmod(rest, choices)
        return top, rest % choices, mirrored * self.flip

    def __call__(self, image: Image.Image, seed: int) -> Tensor:
        size = self.center.size
        top, left, mirrored = self.shifts(seed)
        if self.crop in _LEAST_SCALES and self.center.keeps_whole:  # it is shrunk and moved, and not cut
            random = Random(seed)
            whole = self.center.whole(
                image, random.uniform(_LEAST_SCALES[self.crop], 1), random.random(), random.random()
            )
            planes = whole[None].permute(0, 3, 1, 2)
        elif self.crop in ("resized", "aspect"):
            random = Random(seed)
            resized = self.crop == "resized"
            shape = _scale_and_aspect(random, image, self.least_area) if resized else self._aspect(random, image)
            planes = _pixels(image.crop(shape))[None].permute(0, 3, 1, 2)
            mode = "bicubic" if self.center.interpolation == "bicubic" else "bilinear"
            planes = F.interpolate(planes, (size, size), mode=mode, antialias=True)  # vectorised for uint8
        elif self.crop == "shift":
            random = Random(seed)
            planes = self.center(image, (random.uniform(-1, 1), random.uniform(-1, 1)))[None].permute(0, 3, 1, 2)
        else:
            padded = self.pad(self.center(image))
            planes = padded[None, top : top + size, left : left + size].permute(0, 3, 1, 2)
        pixels = (planes.flip(3) if mirrored else planes).permute(0, 2, 3, 1)[0]
        if not self.changes_colors:
            return pixels
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed >> 16)
            return _pixels(self._policy(Image.fromarray(pixels.contiguous().numpy())))

    def _aspect(self, random: Random, image: Image.Image) -> Box:
        aspect = math.exp(random.uniform(math.log(2 / 3), math.log(3 / 2)))
        width = self.crop_fraction * min(image.width, image.height * aspect)
        return _place(random, image, max(1, round(width)), max(1, round(width / aspect)))

    @cached_property
    def _policy(self) -> Any:
        from torchvision import transforms

        steps = []
        if self.policy == "trivialaugment":
            steps.append(transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR, fill=128))
        elif self.policy != "none":
            steps.append(transforms.AutoAugment(transforms.AutoAugmentPolicy(self.policy.partition("_")[2]), fill=128))
        if self.color_jitter:
            steps.append(transforms.ColorJitter(self.color_jitter, self.color_jitter, self.color_jitter))
        return transforms.Compose(steps)


def _scale_and_aspect(random: Random, image: Image.Image, least_area: float) -> Box:
    """Szegedy et al.'s crop: a share of the area, an aspect from 3/4 to 4/3, and the centre after ten misses."""
    for _ in range(10):
        area = image.width * image.height * random.uniform(least_area, 1)
        aspect = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < width <= image.width and 0 < height <= image.height:
            return _place(random, image, width, height)
    width, height = min(image.width, round(image.height * 4 / 3)), min(image.height, round(image.width * 4 / 3))
    return _centered(image, width, height)


def _centered(image: Image.Image, width: int, height: int) -> Box:
    """A box that is larger than the image reaches beyond it. Both cases are rounded as in torchvision."""
    spare = image.width - width, image.height - height
    left, top = (round(pixels / 2) if pixels >= 0 else -(-pixels // 2) for pixels in spare)
    return left, top, left + width, top + height


def _place(random: Random, image: Image.Image, width: int, height: int) -> Box:
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    return left, top, left + width, top + height


def _pixels(image: Image.Image) -> Tensor:
    return torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8).view(image.height, image.width, 3)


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


def resize(images: Tensor, side: int) -> Tensor:
    """A batch at one of `recipe.sizes`. It is antialiased below half its size, where pixels would be skipped."""
    if images.shape[3] == side:
        return images
    return F.interpolate(images, (side, side), mode="bilinear", antialias=2 * side < images.shape[3])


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
