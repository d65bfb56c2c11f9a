"""Small images as they were decoded, sorted and hashed, kept in the cache folder. Further runs map them into memory."""

import mmap
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from convsmith.core.files import atomic, cache_folder
from convsmith.core.messages import UserError
from convsmith.data.identity import key_of
from convsmith.data.image_set import ArraySource, ImageSet

Decoded = tuple[ImageSet, list[str]]  # all rows of an array, and what is to be said of its files
_LAYOUT = 1  # raise it when the file, the order or the keys change
_LEAST_BYTES_KEPT = 16 * 2**20


@dataclass(frozen=True)
class _MappedSource(ArraySource):
    mapping: mmap.mmap = field(kw_only=True)

    def __reduce__(self) -> tuple[object, ...]:
        return ArraySource, (self.pixels, self.known_keys)  # another rank may be on another machine

    def copy_of(self, rows: np.ndarray) -> np.ndarray:
        pixels = super().copy_of(rows)
        self.mapping.madvise(mmap.MADV_DONTNEED)  # or the process would count the images twice
        return pixels


def decoded_once(files: Sequence[Path], split: str, decode: Callable[[], Decoded]) -> Decoded:
    """What `decode` makes of these files. It is called again once any of them may have changed."""
    path = cache_folder() / f"{key_of(os.fsencode(files[0].absolute())):016x}-{split}-{_LAYOUT}.images"
    stamp = [
        (found.st_size, found.st_mtime_ns, found.st_ctime_ns) for found in map(os.stat, filter(Path.exists, files))
    ]
    if kept := _read(path, stamp):
        return kept
    images, remarks = decode()
    assert isinstance(images.source, ArraySource)
    pixels = images.source.pixels
    if pixels.nbytes >= _LEAST_BYTES_KEPT:
        with suppress(UserError), atomic(path, shared=True) as file:  # the disk may be full
            for values in (stamp, pixels.shape, images.source.keys(sampled=False), images.labels, remarks):
                np.save(file, np.array(values))
            file.write(np.ascontiguousarray(pixels).data)
    return _read(path, stamp) or (images, remarks)


def _read(path: Path, stamp: Sequence[tuple[int, ...]]) -> Decoded | None:
    """None unless there is a whole one with this stamp."""
    with suppress(OSError, ValueError, EOFError), path.open("rb") as file:
        its_stamp, shape, keys, labels, remarks = (np.load(file) for _ in range(5))
        if np.array_equal(its_stamp, stamp):
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            pixels = np.frombuffer(mapping, np.uint8, offset=file.tell()).reshape(shape)
            return ImageSet.whole(_MappedSource(pixels, keys, mapping=mapping), labels), remarks.tolist()
    return None
