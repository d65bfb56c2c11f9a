"""What a network sees of one image, as (side, side, 3) uint8 pixels. Random choices follow from a seed."""

import math
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

Box = tuple[int, int, int, int]

_LONGEST = 50  # times the short side
_LEAST_SCALE = 0.8  # of an image that training keeps whole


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

    def __call__(self, image: Image.Image) -> Tensor:
        if self.keeps_whole:
            return self.whole(image)
        longest = _LONGEST * min(image.size)
        if self.fit == "crop" and max(image.size) > longest:  # enlarged whole, a thin strip could fill the memory
            image = image.crop(_centered(image, *(min(side, longest) for side in image.size)))
        short = round(self.size / self.crop)
        width, height = (int(short * side / min(image.size)) if self.fit == "crop" else short for side in image.size)
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        return _pixels(image.crop(_centered(image, self.size, self.size)))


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

    def pad(self, pixels: Tensor) -> Tensor:
        """(..., side, side, 3) pixels with the margin around them."""
        if self.crop != "reflect":
            return F.pad(pixels, (0, 0, *[self.margin] * 4))
        mirrored = torch.from_numpy(np.pad(np.arange(self.center.size), self.margin, "reflect")).to(pixels.device)
        return pixels.index_select(-3, mirrored).index_select(-2, mirrored)

    def shifts(self, seeds: Any) -> tuple[Any, Any, Any]:
        """The top and left of the crop from the padded image and whether it is mirrored, for a seed or an array."""
        choices = 2 * self.margin + 1
        rest, mirrored = divmod(seeds, 2)
        rest, top = divmod(rest, choices)
        return top, rest % choices, mirrored * self.flip

    def __call__(self, image: Image.Image, seed: int) -> Tensor:
        size = self.center.size
        top, left, mirrored = self.shifts(seed)
        if self.crop in ("resized", "aspect") and self.center.keeps_whole:  # it is shrunk and moved, and not cut
            random = Random(seed)
            whole = self.center.whole(image, random.uniform(_LEAST_SCALE, 1), random.random(), random.random())
            planes = whole[None].permute(0, 3, 1, 2)
        elif self.crop in ("resized", "aspect"):
            random = Random(seed)
            resized = self.crop == "resized"
            shape = _scale_and_aspect(random, image, self.least_area) if resized else self._aspect(random, image)
            planes = _pixels(image.crop(shape))[None].permute(0, 3, 1, 2)
            mode = "bicubic" if self.center.interpolation == "bicubic" else "bilinear"
            planes = F.interpolate(planes, (size, size), mode=mode, antialias=True)  # vectorised for uint8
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
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return left, top, left + width, top + height


def _place(random: Random, image: Image.Image, width: int, height: int) -> Box:
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    return left, top, left + width, top + height


def _pixels(image: Image.Image) -> Tensor:
    return torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8).view(image.height, image.width, 3)
