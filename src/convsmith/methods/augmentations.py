"""The `augment` group. Its part gets a batch after the recipe's own augmentations."""

from typing import TypeVar

from convsmith.core.registry import register

T = TypeVar("T")


@register("augment", supports=["channels_last"])
def none(images: T, targets: T) -> tuple[T, T]:
    return images, targets
