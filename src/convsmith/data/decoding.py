"""Turning an image file into RGB pixels."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from convsmith.core.console import progress
from convsmith.core.errors import UserError, first_line
from convsmith.core.machine import cores
from convsmith.data.image_set import ImageSet

PIXEL_LIMIT = 120_000_000

# Decided by content, not by name. Formats that start another program, such as EPS, are left out.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class BrokenImage(UserError):
    """One image cannot be used. The message names it."""


def decode(file: str | IO[bytes], name: str, upright: bool) -> Image.Image:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > PIXEL_LIMIT:
                raise Image.DecompressionBombError
            image.decodermaxblock = 1 << 22  # most files then decode in one call
            image.load()
            return to_rgb(image, upright)
    except Image.DecompressionBombError:
        raise BrokenImage(f"{name} is past the limit of {PIXEL_LIMIT:,} pixels") from None
    except UnidentifiedImageError:
        raise BrokenImage(f"{name} is empty, or not an image in a supported format") from None
    except Exception as error:  # decoders raise many kinds on damaged files
        raise BrokenImage(f"{name} cannot be read ({first_line(error)})") from None


def to_rgb(image: Image.Image, upright: bool) -> Image.Image:
    turn = _orientation(image) if upright else None
    rgb = _convert(image)
    return rgb if turn is None else rgb.transpose(turn)


def _orientation(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # the pixels are good even where the EXIF block is not
        return _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _convert(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers of unknown range")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def find_broken(images: ImageSet, label: str) -> Iterator[str]:
    """Decode every image, and say what is wrong with each one that fails."""

    def fault(index: int) -> str | None:
        try:
            images.open(index)
        except BrokenImage as error:
            return str(error)
        return None

    def faults() -> Iterator[str | None]:
        with ThreadPoolExecutor(cores()) as pool:
            for start in range(0, len(images), 1024):
                yield from pool.map(fault, range(start, min(start + 1024, len(images))))

    return filter(None, progress(faults(), label, len(images)))
