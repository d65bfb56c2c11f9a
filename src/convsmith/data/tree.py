"""What a folder of images or a pack holds."""

from dataclasses import dataclass

from convsmith.data.image_set import ImageSet


@dataclass(frozen=True)
class Tree:
    classes: list[str]
    train: ImageSet | None
    test: ImageSet | None
    named: bool = True  # false where the label files give numbers only
    bare: bool = False  # class folders with neither train/ nor val/ above them
    packed: bool = False
    departures: tuple[str, ...] = ()
