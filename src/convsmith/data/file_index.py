"""What a data set holds, before any images are held out."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from convsmith.data.identity import MOST_BYTES_READ_WHOLE
from convsmith.data.image_set import ImageSet


@dataclass(frozen=True)
class FileIndex:
    classes: list[str]
    train: ImageSet | None
    test: ImageSet | None
    val: ImageSet | None = None
    named: bool = True  # false where the label files give numbers only
    bare: bool = False  # class folders with neither train/ nor val/ above them
    official: bool = False  # a benchmark's own split, which is scored whole even where it repeats a training image
    pack: dict[str, Any] | None = None  # the settings that it was packed with
    sampled: bool | None = None  # how its keys are made, once that is decided
    skipped: tuple[str, ...] = ()  # the unreadable images that packing left out
    departures: tuple[str, ...] = ()  # why errors on these images cannot be compared with published ones
    notes: tuple[str, ...] = ()  # on folders that are not used
    columns: dict[str, str] = field(default_factory=dict)  # of the table that labels it, by role

    @property
    def parts(self) -> dict[str, ImageSet]:
        parts = {"test": self.test, "val": self.val, "train": self.train}
        return {name: images for name, images in parts.items() if images is not None}

    def identified(self, sampled: bool | None = None) -> Self:
        """With each image's key. Unless `sampled` says otherwise, a small data set is read whole."""
        if self.sampled is not None:
            sampled = self.sampled
        elif sampled is None:
            sampled = sum(images.source.num_bytes() for images in self.parts.values()) > MOST_BYTES_READ_WHOLE
        parts: dict[str, Any] = {name: images.identified(sampled) for name, images in self.parts.items()}
        return replace(self, sampled=sampled, **parts)
