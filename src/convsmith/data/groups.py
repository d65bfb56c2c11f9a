"""Groups of images, such as all the photographs of one patient: their kinds, joining them, and holding them out."""

import hashlib
import re
from collections.abc import Callable, Iterable

import numpy as np

Groups = dict[str, np.ndarray]  # by kind, such as "patient": the keys of groups
NO_GROUP = np.uint64(0)  # the key of an empty cell

# A column with one of these words in its heading names groups. The first are words for the same thing.
PEOPLE = ("patient", "subject", "participant", "person", "individual", "donor", "volunteer")
KINDS_OF_GROUP = (
    *(*PEOPLE, "sender", "speaker", "writer", "photographer", "author", "owner", "uploader", "contributor", "signer"),
    *("user", "customer", "client", "driver", "identity", "lesion", "nodule", "case", "study", "series", "exam"),
    *("scan", "slide", "specimen", "animal", "video", "clip", "sequence", "session", "visit", "camera", "scene"),
    *("burst", "album", "group"),
)
_SHORT_FORMS = {
    **dict.fromkeys(("pid", "pat", "pt", "ptid", "mrn"), "patient"),
    "subj": "subject",
    "seq": "sequence",
    "wsi": "slide",
    "vid": "video",
}
_IDENTIFIER = "ids?|u?uid|instanceuid|no|nr|nbr|num|number|code|barcode|key|idx|index|name|hash|email"
_HEADING = re.compile(
    rf"(?:anon(?:ymi[sz]ed)?|dicom|unique|id)?(?P<kind>{'|'.join([*KINDS_OF_GROUP, *_SHORT_FORMS])})(?:{_IDENTIFIER})?"
    rf"|[a-z]*?(?P<qualified>{'|'.join(KINDS_OF_GROUP)})u?id"
)


def kind_of(heading: str) -> str:
    """patient for `Patient ID` or `pat_no`. A heading that names no kind of group stays as it is."""
    found = _HEADING.fullmatch(re.sub(r"[\W_]", "", heading.casefold()))
    word = found and (found["kind"] or found["qualified"])
    return _SHORT_FORMS.get(word, word) if word else heading


def may_be_same_kind(one: str, other: str) -> bool:
    """Whether two tables' columns may name the same groups. Patient 5 is not lesion 5, but may be subject 5."""
    are_unknown = (kind not in KINDS_OF_GROUP and not kind.endswith("_id") for kind in (one, other))
    return one == other or (one in PEOPLE and other in PEOPLE) or any(are_unknown)


def join(columns: Iterable[np.ndarray], count: int) -> np.ndarray:
    """A number for each of `count` images. Images that share a key in any column get the same, as do their links."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    images, firsts = [], []
    for keys in columns:
        _, first_with_key, key_numbers = np.unique(keys, return_index=True, return_inverse=True)
        images.append(np.flatnonzero(keys != NO_GROUP))
        firsts.append(first_with_key[key_numbers][images[-1]])
    links = np.concatenate(images), np.concatenate(firsts)
    return connected_components(coo_matrix((np.ones(len(links[0])), links), (count, count)), directed=False)[1]


def held_out_groups(labels: np.ndarray, keys: np.ndarray, units: np.ndarray, share: float, salt: object) -> np.ndarray:
    """Which images are held out: near a `share` of each class, and never a class's last training images.

    `units` are the joined groups. They come in a random order, and one is taken if that brings the classes nearer to
    their shares. scikit-learn's StratifiedGroupKFold would allow only shares of 1/k, and takes minutes for many groups.
    """
    members, totals = _counting_members(labels, units), np.bincount(labels).tolist()
    held = [0] * len(totals)

    def cost(unit: int) -> float:
        """How much taking it adds to the sum of (held - wanted)² / total over the classes."""
        if any(held[label] + count == totals[label] for label, count in members(unit)):
            return np.inf
        return sum(count * ((2 * held[label] + count) / totals[label] - 2 * share) for label, count in members(unit))

    order, taken = _shuffled(units, keys, salt), np.zeros(units.max() + 1, bool)
    for unit in order:
        if cost(unit) < 0:
            taken[unit] = True
            for label, count in members(unit):
                held[label] += count
    if not taken.any():  # every group is far larger than the share
        nearest = min(order, key=cost)
        taken[nearest] = cost(nearest) < np.inf
    return taken[units]


def folds_of(labels: np.ndarray, keys: np.ndarray, units: np.ndarray, count: int, salt: object) -> np.ndarray:
    """Each image's fold. The largest `units` come first, and each goes to the fold that has least of its classes."""
    members, totals, sizes = _counting_members(labels, units), np.bincount(labels).tolist(), np.bincount(units).tolist()
    held, filled, chosen = [[0] * len(totals) for _ in range(count)], [0] * count, np.empty(len(sizes), int)
    for unit in sorted(_shuffled(units, keys, salt), key=lambda unit: -sizes[unit]):
        classes = members(unit)
        overlaps = [sum(number * fold[label] / totals[label] for label, number in classes) for fold in held]
        *_, best = min(zip(overlaps, filled, range(count), strict=True))
        chosen[unit] = best
        filled[best] += sizes[unit]
        for label, number in classes:
            held[best][label] += number
    return np.asarray(chosen[units])


def _counting_members(labels: np.ndarray, units: np.ndarray) -> Callable[[int], list[tuple[int, int]]]:
    """A function from a unit to its classes, each with its number of images there."""
    from scipy.sparse import csr_matrix

    counts = csr_matrix((np.ones(len(labels), np.int64), (units, labels)))
    starts, classes, numbers = counts.indptr.tolist(), counts.indices.tolist(), counts.data.tolist()
    return lambda unit: [(classes[place], numbers[place]) for place in range(starts[unit], starts[unit + 1])]


def places_in_classes(labels: np.ndarray, keys: np.ndarray, units: np.ndarray, salt: object) -> np.ndarray:
    """For each image, how far into its class it comes, from 0 to 1, when the `units` are in a random order.

    A unit's images share the mean of their places. The first unit of each class has 0, so no share lacks a class.
    """
    turns = np.argsort(_shuffled(units, keys, salt))[units]
    order, totals = np.lexsort((turns, labels)), np.bincount(labels)
    ranks = np.argsort(order) - (np.cumsum(totals) - totals)[labels]  # within the class
    of_units = np.bincount(units, (ranks + 0.5) / totals[labels]) / np.bincount(units)
    of_units[units[ranks == 0]] = 0
    return np.asarray(of_units[units])


def _shuffled(units: np.ndarray, keys: np.ndarray, salt: object) -> list[int]:
    """By their images' content, so that neither the groups' names nor the rows' order matter."""
    least_keys = np.full(units.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least_keys, units, keys)
    draws = [hashlib.blake2b(ascii((salt, key)).encode(), digest_size=8).digest() for key in least_keys.tolist()]
    return sorted(range(len(draws)), key=draws.__getitem__)
