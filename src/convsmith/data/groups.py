"""Holding out whole groups, such as all the photographs of one patient."""

import hashlib

import numpy as np


def held_out_groups(labels: np.ndarray, keys: np.ndarray, groups: np.ndarray, share: float, salt: object) -> np.ndarray:
    """Which images are held out: near a `share` of each class, and never a class's last training images.

    Groups come in a random order, and one is taken if that brings the classes nearer to their shares. scikit-learn's
    StratifiedGroupKFold would allow only shares of 1/k, and takes minutes for many groups.
    """
    from scipy.sparse import csr_matrix

    units = _joined_by_copies(keys, groups)
    counts = csr_matrix((np.ones(len(labels), np.int64), (units, labels)))  # of each class in each unit
    starts, classes, numbers = counts.indptr.tolist(), counts.indices.tolist(), counts.data.tolist()
    totals, held = np.bincount(labels).tolist(), [0] * counts.shape[1]

    def members(unit: int) -> list[tuple[int, int]]:
        return [(classes[place], numbers[place]) for place in range(starts[unit], starts[unit + 1])]

    def cost(unit: int) -> float:
        """How much taking it adds to the sum of (held - wanted)² / total over the classes."""
        if any(held[label] + count == totals[label] for label, count in members(unit)):
            return np.inf
        return sum(count * ((2 * held[label] + count) / totals[label] - 2 * share) for label, count in members(unit))

    order, taken = _shuffled(units, keys, salt), np.zeros(counts.shape[0], bool)
    for unit in order:
        if cost(unit) < 0:
            taken[unit] = True
            for label, count in members(unit):
                held[label] += count
    if not taken.any():  # every group is far larger than the share
        nearest = min(order, key=cost)
        taken[nearest] = cost(nearest) < np.inf
    return taken[units]


def _joined_by_copies(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each image's unit: its group, together with any that holds a copy of one of its images."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    group_numbers = np.unique(groups, return_inverse=True)[1]
    _, first_copies, contents = np.unique(keys, return_index=True, return_inverse=True)
    links = group_numbers, group_numbers[first_copies[contents]]
    graph = coo_matrix((np.ones(len(keys)), links), (group_numbers.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][group_numbers]


def _shuffled(units: np.ndarray, keys: np.ndarray, salt: object) -> list[int]:
    """By their images' content, so that neither the groups' names nor the rows' order matter."""
    least_keys = np.full(units.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least_keys, units, keys)
    draws = [hashlib.blake2b(ascii((salt, key)).encode(), digest_size=8).digest() for key in least_keys.tolist()]
    return sorted(range(len(draws)), key=draws.__getitem__)
