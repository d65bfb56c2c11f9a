"""Knowing images by their content. Each has a 64-bit key that no name, move or copy changes."""

import hashlib
import os
import zlib
from collections.abc import Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import chain

import numpy as np

from convsmith.core.files import atomic, cache_folder
from convsmith.core.messages import UserError, progress

MOST_BYTES_READ_WHOLE = 4 * 2**30  # of a larger data set, each file's size and three pieces are read
_PIECE = 1024
_LEAST_BYTES_CACHED = 64 * 2**20
_LEAST_FILES_CACHED = 5000
_THREADS = 16  # they wait for the disk


def key_of(data: bytes | np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")  # type: ignore[arg-type]


def no_keys() -> np.ndarray:
    return np.empty(0, np.uint64)


class StoredImages:
    """The bytes of images on a disk: whole files, or parts of a pack's."""

    folder: str
    names: Sized

    def locate(self, row: int) -> tuple[str, int, int | None]:
        """An image's file, its offset there, and its length or else None for the whole file."""
        raise NotImplementedError

    @cached_property
    def _sizes_and_stamps(self) -> tuple[np.ndarray, np.ndarray]:
        """A stamp changes whenever the bytes may have: no program can put a file's ctime back."""
        facts = np.empty((len(self.names), 4), np.int64)
        for row in range(len(self.names)):
            path, offset, length = self.locate(row)
            try:
                found = os.stat(path)
            except OSError as error:
                raise UserError(f"Cannot read {path}: {error.strerror}. Restore or remove it.") from error
            place = zlib.crc32(os.fsencode(path)) + (offset << 24)
            facts[row] = found.st_size if length is None else length, found.st_mtime_ns, found.st_ctime_ns, place
        stamps = np.zeros(len(self.names), np.uint64)
        for column in facts.view(np.uint64).T:  # mixed as in SplitMix64
            stamps = (stamps ^ (stamps >> np.uint64(31)) ^ column) * np.uint64(0xBF58476D1CE4E5B9)
        return facts[:, 0].copy(), stamps

    def num_bytes(self) -> int:
        return int(self._sizes_and_stamps[0].sum())

    def keys(self, sampled: bool) -> np.ndarray:
        keys = self._keys(np.arange(len(self.names)), sampled)
        if sampled:  # equal samples need not mean equal files, as with uncompressed pictures of one scene
            _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
            alike = np.flatnonzero(sizes[groups] > 1)
            whole = self._keys(alike, sampled=False)
            pairs = np.unique(np.stack([keys[alike], whole], 1), axis=0)
            samples, versions = np.unique(pairs[:, 0], return_counts=True)
            differ = np.isin(keys[alike], samples[versions > 1])
            keys[alike[differ]] = whole[differ]
        del vars(self)["_sizes_and_stamps"]  # or they would be sent to every rank
        return keys

    def _keys(self, rows: np.ndarray, sampled: bool) -> np.ndarray:
        stamps = self._sizes_and_stamps[1][rows]
        keys, known = np.zeros(len(rows), np.uint64), np.zeros(len(rows), bool)
        cache = cache_folder() / f"{key_of(os.fsencode(self.folder)):016x}-{'sampled' if sampled else 'whole'}.npy"
        with suppress(OSError, ValueError, EOFError, IndexError):  # without a cache, the files are read again
            cached_stamps, cached_keys = np.load(cache)
            places = np.searchsorted(cached_stamps, stamps).clip(max=len(cached_stamps) - 1)
            keys, known = cached_keys[places], cached_stamps[places] == stamps
        unknown = np.flatnonzero(~known)
        if not len(unknown):
            return keys

        chunks = np.array_split(rows[unknown], -(-len(unknown) // 500))
        pool = ThreadPoolExecutor(_THREADS)
        try:
            found = pool.map(lambda chunk: [self._read_key(row, sampled) for row in chunk.tolist()], chunks)
            keys[unknown] = list(chain.from_iterable(progress(found, "Identifying the images", len(chunks))))
        finally:
            pool.shutdown(cancel_futures=True)
        if len(self.names) >= _LEAST_FILES_CACHED or self.num_bytes() >= _LEAST_BYTES_CACHED:
            with suppress(UserError), atomic(cache, shared=True) as file:
                np.save(file, np.stack([stamps, keys])[:, np.argsort(stamps)])
        return keys

    def _read_key(self, row: int, sampled: bool) -> int:
        path, offset, _ = self.locate(row)
        size = int(self._sizes_and_stamps[0][row])
        try:
            with open(path, "rb", buffering=0) as file:
                if not sampled or size <= 3 * _PIECE:
                    return key_of(os.pread(file.fileno(), size, offset))
                if hasattr(os, "posix_fadvise"):  # or the system would read ahead through the whole file
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
                pieces = [os.pread(file.fileno(), _PIECE, offset + start) for start in (0, size // 2, size - _PIECE)]
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}. Restore or remove it.") from error
        return key_of(b"".join([size.to_bytes(8, "little"), *pieces]))
