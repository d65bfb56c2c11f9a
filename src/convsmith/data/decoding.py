"""Turning image files into RGB pixels, and what shows only then: which are broken, and which shape they have."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from convsmith.core.messages import UserError, first_line, progress
from convsmith.core.processes import cores
from convsmith.data.image_set import ImageSet

PIXEL_LIMIT = 120_000_000

# Decided by content, not by name. Formats that start another program, such as EPS, are left out.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")

_TAG = ExifTags.Base
_WHITE_IS_ZERO, _PLANAR, _SIGNED = 0, 2, 2  # values of TIFF's tags
_TIMED, _LEAST_SECONDS_IN_THREADS = 16, 1e-3  # on smaller images, threads spend their time handing over the lock
_SAMPLE = 101
_PREVIEW = 128  # pixels at least

T = TypeVar("T")


class BrokenImage(UserError):
    """One image cannot be used. The message names it."""


class MissingImage(BrokenImage):
    """An image that was there is gone or altered. Unlike a bad file, it is never skipped in training."""


@dataclass(frozen=True)
class Decoder:
    upright: bool = True
    bit_depth: int | None = None  # of files that store more than 8 bits

    def decode(self, file: str | IO[bytes], name: str, preview: bool = False) -> Image.Image:
        """A `preview` of a large JPEG is decoded at a fraction of its size."""
        try:
            with Image.open(file, formats=_FORMATS) as image:
                if image.width * image.height > PIXEL_LIMIT:
                    raise Image.DecompressionBombError
                if preview:
                    image.draft(None, (_PREVIEW, _PREVIEW))
                image.decodermaxblock = 1 << 22  # most files then decode in one call
                return self.to_rgb(image)
        except Image.DecompressionBombError:
            raise BrokenImage(f"{name} is past the limit of {PIXEL_LIMIT:,} pixels") from None
        except UnidentifiedImageError:
            raise BrokenImage(f"{name} is empty, or not an image in a supported format") from None
        except Exception as error:  # decoders raise many kinds on damaged files
            if isinstance(error, OSError) and error.errno:  # the system's error, and not a decoder's
                raise MissingImage(f"{name} cannot be opened ({error.strerror})") from None
            raise BrokenImage(f"{name} cannot be read ({first_line(error)})") from None

    def to_rgb(self, image: Image.Image) -> Image.Image:
        """Raises ValueError where the file's pixels cannot be known."""
        tiles = getattr(image, "tile", ())  # how the pixels are stored; loading forgets it
        image.load()
        if image.mode == "F":
            raise ValueError("its pixels are floating-point numbers of unknown range")
        orientation = _orientation(image) if self.upright else 1
        image = self.as_it_looks(image, str(tiles[:1]))
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        if orientation == 1:
            return rgb
        bare = Image.frombytes("RGB", rgb.size, rgb.tobytes())  # without the rest of an EXIF block that may be damaged
        bare.getexif()[_TAG.Orientation] = orientation
        return ImageOps.exif_transpose(bare)

    def as_it_looks(self, image: Image.Image, storage: str) -> Image.Image:
        """With 8 bits a channel, and with white behind what is transparent. `storage` is Pillow's note on the file."""
        tags = getattr(image, "tag_v2", {})
        bits = tags.get(_TAG.BitsPerSample, (16,))[0]
        if tags.get(_TAG.PlanarConfiguration) == _PLANAR and not _pillow_reads_planes(image, bits, storage):
            raise ValueError("it is a TIFF with separate planes of this kind; save it with interleaved ones")
        if bits == 8 and _SIGNED in tags.get(_TAG.SampleFormat, ()):
            raise ValueError("its pixels are signed numbers of unknown range")
        if image.mode.startswith("I"):
            pixels = np.asarray(image)
            white = self._white(pixels, bits)
            inverted = tags.get(_TAG.PhotometricInterpretation) == _WHITE_IS_ZERO
            return to_8_bits(white - pixels.astype(np.int64) if inverted else pixels, white)
        if ";16" in storage and image.format in ("PNG", "TIFF"):  # colour, of which Pillow keeps the upper 8 bits
            faint = np.asarray(image.convert("RGB")).max() < 16 and self.bit_depth is None
            if faint or self.bit_depth not in (None, 16):
                raise ValueError(
                    "it is 16-bit colour with fewer bits in use; scale it to the full range, "
                    "or set data.bit_depth=16 if it is just dark"
                )
        if image.has_transparency_data:
            return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image

    def _white(self, pixels: np.ndarray, bits: int) -> int:
        """The value of white. Scaling each image by its own brightest pixel would make images incomparable."""
        least, most = int(pixels.min()), int(pixels.max())
        if least < 0:
            raise ValueError("its pixels are signed numbers of unknown range")
        if self.bit_depth is None and (bits > 16 or (bits == 16 and 0 < most < 4096)):
            raise ValueError(
                f"it stores {bits} bits and its largest value is {most}; say how many it uses, as in data.bit_depth=12"
            )
        white = 2 ** min(bits, self.bit_depth or bits) - 1
        if most > white:
            raise ValueError(f"its largest value, {most}, does not fit data.bit_depth={self.bit_depth}")
        return int(white)


def _pillow_reads_planes(image: Image.Image, bits: int, storage: str) -> bool:
    tags = image.tag_v2  # type: ignore[attr-defined]
    color = image.mode in ("RGB", "RGBA", "CMYK")
    if "libtiff" in storage:  # the decoder of compressed files
        return color or tags.get(_TAG.SamplesPerPixel, 1) == 1
    plain_gray = image.mode == "L" and tags.get(_TAG.PhotometricInterpretation) != _WHITE_IS_ZERO
    return bits == 8 and (color or plain_gray)


def to_8_bits(pixels: np.ndarray, white: int) -> Image.Image:
    return Image.fromarray(np.rint(pixels / (white / 255)).clip(0, 255).astype(np.uint8))


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # the pixels are good even where the EXIF block is not
        return int(image.getexif().get(_TAG.Orientation, 1))
    return 1


def find_broken(images: ImageSet, label: str) -> Iterator[str]:
    """Decode every image, and say what is wrong with each one that fails."""

    def fault(index: int) -> str | None:
        try:
            images.open(index)
        except BrokenImage as error:
            return str(error)
        return None

    return filter(None, in_threads(fault, len(images), label))


def in_threads(work: Callable[[int], T], count: int, label: str) -> Iterable[T]:
    """`work` for each number below `count`, with a progress bar. Pillow releases the interpreter lock as it decodes."""

    def results() -> Iterator[T]:
        seconds = []
        for number in range(min(count, _TIMED)):
            start = time.perf_counter()
            found = work(number)
            seconds.append(time.perf_counter() - start)
            yield found
        if count <= _TIMED or statistics.median(seconds) < _LEAST_SECONDS_IN_THREADS:
            yield from map(work, range(_TIMED, count))
            return
        with ThreadPoolExecutor(cores()) as pool:
            for first in range(_TIMED, count, 1024):
                yield from pool.map(work, range(first, min(first + 1024, count)))

    return progress(results(), label, count)


def choose_fit(images: ImageSet) -> str:
    """Whether a square crop would lose most of each image. The sample follows from the images' content alone."""
    sample = np.argsort(images.keys, kind="stable")[:_SAMPLE].tolist()
    long = other = 0
    for index in sample:
        with suppress(BrokenImage):  # training reports those
            size = images.open(index).size
            is_long = max(size) > 2 * min(size)
            long, other = long + is_long, other + (not is_long)
        if max(long, other) > len(sample) / 2:
            break
    return "pad" if long > other else "crop"
