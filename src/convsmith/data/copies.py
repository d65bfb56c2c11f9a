"""Finding the images that show one picture, although one of them was re-encoded or resized.

Perceptual hashes propose pairs, and their pixels decide. The limits below lie between what JPEG at quality 50 or
halving does to an image, and the difference between the two most similar of the handwritten digits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import combinations

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from convsmith.core.files import atomic, cache_folder
from convsmith.core.messages import UserError
from convsmith.data.decoding import BrokenImage, in_threads
from convsmith.data.identity import key_of
from convsmith.data.image_set import ImageSet

_SIDE = 64  # images are compared at this size at most
_SIGNATURE = np.dtype([("hashes", np.uint8, (2, 8)), ("thumbnail", np.uint8, 64), ("readable", bool)])
_NEIGHBOURS = 12  # that each image is compared with, in each sorted order of the hashes
_MOST_CANDIDATES = 4  # for each image, whose pixels are then compared
# The largest differences between copies, in levels from 0 to 255.
_IN_QUARTERS, _IN_THUMBNAILS, _IN_COLOR, _IN_DETAIL, _IN_A_SPOT, _IN_A_PIXEL = 6, 14, 40, 48, 32, 160
_LEAST_IMAGES_CACHED = 500


def with_copies(parts: Sequence[ImageSet]) -> list[ImageSet]:
    """The same sets with their `copies`: for each image, the least key among its copies in any of the sets."""
    keys, firsts, places = np.unique(np.concatenate([part.keys for part in parts]), True, True)
    starts = np.cumsum([0, *map(len, parts)])

    def open_image(number: int) -> Image.Image:
        part = int(np.searchsorted(starts, firsts[number], "right")) - 1
        return parts[part].source.preview(int(parts[part].rows[firsts[number] - starts[part]]))

    def find() -> np.ndarray:
        signatures = np.empty(len(keys), _SIGNATURE)
        for part in parts:  # each is kept apart, since a test set is compared with several others
            numbers = np.unique(np.searchsorted(keys, part.keys))
            signatures[numbers] = _cached(keys[numbers], "hashes", partial(_signatures, open_image, numbers))
        return _least_copies(open_image, signatures)

    copies = np.split(keys[_cached(keys, "copies", find)][places], starts[1:-1])
    return [replace(part, copies=found) for part, found in zip(parts, copies, strict=True)]


def _cached(keys: np.ndarray, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """For something that follows from the content of the images with these keys."""
    path = cache_folder() / f"{key_of(keys):016x}-{name}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    values = compute()
    if len(keys) >= _LEAST_IMAGES_CACHED:
        with suppress(UserError), atomic(path, shared=True) as file:
            np.save(file, values)
    return values


def _reduced(image: Image.Image) -> Image.Image:
    return image.resize((min(image.width, _SIDE), min(image.height, _SIDE)), Image.Resampling.LANCZOS)


def _signatures(open_image: Callable[[int], Image.Image], numbers: np.ndarray) -> np.ndarray:
    def signature(place: int) -> tuple[object, object, bool]:
        try:
            return (*_hashes_and_thumbnail(_reduced(open_image(int(numbers[place])))), True)
        except BrokenImage:  # training and evaluation report those
            return 0, 0, False

    return np.fromiter(in_threads(signature, len(numbers), "Looking for copies"), _SIGNATURE, len(numbers))


def _least_copies(open_image: Callable[[int], Image.Image], signatures: np.ndarray) -> np.ndarray:
    """For each image, the lowest number among its copies and theirs."""
    from scipy.cluster.hierarchy import DisjointSet

    @lru_cache(maxsize=4096)
    def reduced(number: int) -> Image.Image:
        return _reduced(open_image(number))

    pairs = candidate_pairs(signatures)
    sets = DisjointSet(np.unique(pairs).tolist())
    for one, other in pairs.tolist():
        if sets.connected(one, other) or not show_one_picture(reduced(one), reduced(other)):
            continue
        if not _differ_in_a_spot(open_image(one), open_image(other)):
            sets.merge(one, other)
    least = np.arange(len(signatures))
    for members in sets.subsets():
        least[list(members)] = min(members)
    return least


def _hashes_and_thumbnail(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """pHash alone would miss smooth or symmetric pictures, many of whose bits are decided by rounding."""
    import imagehash

    gray = image.convert("L")
    bits = [function(gray).hash.ravel() for function in (imagehash.phash, imagehash.average_hash)]
    return np.packbits(bits, axis=1), np.asarray(gray.resize((8, 8), Image.Resampling.BILINEAR)).ravel()


def candidate_pairs(signatures: np.ndarray) -> np.ndarray:
    """(pairs, 2): the numbers of images whose hashes and thumbnails are alike, the most alike first."""
    thumbnails = signatures["thumbnail"].astype(np.int16)
    quarters = thumbnails.reshape(-1, 2, 4, 2, 4).sum((2, 4), np.int16).reshape(-1, 4) // 16
    by_brightness = np.argsort(thumbnails.sum(1), kind="stable")
    by_brightness = by_brightness[signatures["readable"][by_brightness]]
    best = np.empty((0, 2), np.int64)
    for order in _orders(signatures["hashes"], by_brightness):
        in_order, found = quarters[order].T.copy(), [best]
        for gap in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero(np.abs(in_order[:, gap:] - in_order[:, :-gap]).max(0) <= _IN_QUARTERS)
            pairs = np.sort(np.stack([order[near], order[near + gap]], 1))
            found.append(pairs[np.abs(thumbnails[pairs[:, 0]] - thumbnails[pairs[:, 1]]).max(1) <= _IN_THUMBNAILS])
        best = _nearest(np.concatenate(found), thumbnails)
    return best


def _orders(hashes: np.ndarray, images: np.ndarray) -> Iterator[np.ndarray]:
    """The `images` sorted by each hash, with each two of its eight bytes in front (Manku et al., 2007).

    Hashes that differ in six bits at most agree in two whole bytes, and so lie close together in one of the orders.
    """
    for one_hash in hashes[images].transpose(1, 0, 2):
        for front in combinations(range(8), 2):
            rearranged = one_hash[:, [*front, *(place for place in range(8) if place not in front)]]
            numbers = np.ascontiguousarray(rearranged).view(">u8")[:, 0].astype(np.uint64)
            yield images[np.argsort(numbers, kind="stable")]


def _nearest(pairs: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """The pairs that are among the nearest for either of their images. Frames of one scene would give far too many."""
    pairs = np.stack(np.divmod(np.unique(pairs[:, 0] * len(thumbnails) + pairs[:, 1]), len(thumbnails)), 1)
    pairs = pairs[np.argsort(np.abs(thumbnails[pairs[:, 0]] - thumbnails[pairs[:, 1]]).sum(1), kind="stable")]
    by_image = np.argsort(pairs.ravel(), kind="stable")
    images = pairs.ravel()[by_image]
    ranks = np.arange(len(images)) - np.searchsorted(images, images)
    return pairs[np.unique(by_image[ranks < _MOST_CANDIDATES] // 2)]


def show_one_picture(one: Image.Image, other: Image.Image) -> bool:
    """Whether the two agree in their colours and their details, as far as the smaller can tell."""
    size = min(one.width, other.width), min(one.height, other.height)
    images = [image.resize(size, Image.Resampling.LANCZOS) for image in (one, other)]

    def both(mode: str, size: tuple[int, int]) -> np.ndarray:
        return np.array(
            [np.asarray(image.convert(mode).resize(size, Image.Resampling.BILINEAR), int) for image in images]
        )

    colors, details = both("RGB", (4, 4)), both("L", (max(1, size[0] // 2), max(1, size[1] // 2)))
    contrast = np.ptp(details)  # in a faint picture, a faint difference is a large one
    in_color, in_detail = min(_IN_COLOR, 4 + contrast / 2), min(_IN_DETAIL, 1 + contrast / 4)
    if np.abs(colors[0] - colors[1]).max() > in_color or np.abs(details[0] - details[1]).max() > in_detail:
        return False
    return _textures_agree(*(np.asarray(image.convert("L"), float) for image in images))


def _differ_in_a_spot(one: Image.Image, other: Image.Image) -> bool:
    """A speck or a line of text may be all that an image is about, and no compression makes or moves one."""
    resized = one.size != other.size
    size = min(one.width, other.width), min(one.height, other.height)
    grays = [image.convert("L").resize(size, Image.Resampling.LANCZOS) for image in (one, other)]
    in_a_pixel = np.asarray(ImageChops.difference(*grays)).max()
    in_a_spot = np.asarray(ImageChops.difference(*(gray.filter(ImageFilter.BoxBlur(1)) for gray in grays))).max()
    return bool(in_a_spot > 2 * _IN_A_SPOT if resized else in_a_spot > _IN_A_SPOT or in_a_pixel > _IN_A_PIXEL)


def _textures_agree(one: np.ndarray, other: np.ndarray) -> bool:
    """Compression weakens a texture or erases it. Two shots of one scene have grain of their own in the same place."""
    rows, columns = max(1, len(one) // 8), max(1, one.shape[1] // 8)
    height, width = len(one) // rows, one.shape[1] // columns

    def tiles(gray: np.ndarray) -> np.ndarray:
        cut = gray[: rows * height, : columns * width].reshape(rows, height, columns, width)
        flat = cut.transpose(0, 2, 1, 3).reshape(rows * columns, -1)
        return flat - flat.mean(1, keepdims=True)

    first, second = tiles(one), tiles(other)
    deviations = first.std(1), second.std(1)
    both_textured = np.minimum(*deviations) > 1.5
    if not both_textured.any():  # nothing but their colour can tell flat images apart
        return bool(np.abs(one - other).max() <= 1)
    correlations = (first * second).mean(1)[both_textured] / np.multiply(*deviations)[both_textured]
    return bool((correlations < 0.3).mean() <= 0.1)
