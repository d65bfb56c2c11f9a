"""What a network has learned from: images by their content, and the groups that they belong to."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from convsmith.data.groups import NO_GROUP, Groups, may_be_same_kind
from convsmith.data.identity import no_keys

if TYPE_CHECKING:
    from convsmith.data.image_set import ImageSet

_ROLES = ("train", "val", "earlier")


@dataclass(frozen=True)
class KnownImages:
    """The keys of some images, and of their groups. `a | b` is the union."""

    keys: np.ndarray = field(default_factory=no_keys)
    groups: Groups = field(default_factory=dict)

    @classmethod
    def of(cls, images: "ImageSet | None") -> Self:
        if images is None:
            return cls()
        return cls(images.keys, {kind: np.setdiff1d(keys, NO_GROUP) for kind, keys in images.groups.items()})

    def __or__(self, other: "KnownImages") -> "KnownImages":
        kinds = self.groups | other.groups
        groups = {kind: np.union1d(*(one.groups.get(kind, no_keys()) for one in (self, other))) for kind in kinds}
        return KnownImages(np.union1d(self.keys, other.keys), groups)

    def holds(self, images: "ImageSet") -> np.ndarray:
        """For each image, whether it is one of these."""
        return np.isin(images.keys, self.keys)

    def holds_group_of(self, images: "ImageSet") -> np.ndarray:
        """For each image, whether it shares a group with one of these."""
        found = np.zeros(len(images), bool)
        for kind, keys in (images.mentioned | images.groups).items():
            for known_kind, known in self.groups.items():
                if kind == known_kind or (kind not in self.groups and may_be_same_kind(kind, known_kind)):
                    found |= np.isin(keys, known)
        return found


@dataclass(frozen=True)
class SeenImages:
    """What a network has learned from. It travels in its checkpoints, so that no evaluation scores those images."""

    sampled: bool = False  # how the keys were made
    train: KnownImages = field(default_factory=KnownImages)
    val: KnownImages = field(default_factory=KnownImages)
    earlier: KnownImages = field(default_factory=KnownImages)  # what its starting weights or its teacher had seen
    # The images that the user's own split held out although they share a group with a training image.
    exempt: np.ndarray = field(default_factory=no_keys)
    recorded: bool = True  # false if all this is empty only because it is unknown
    # These two are not stored.
    originals: tuple["ImageSet", ...] = ()  # its training files that lie elsewhere, to find copies of
    same_place: bool = False  # whether the data that is about to be read lies where its own did

    @property
    def learned(self) -> KnownImages:
        return self.train | self.earlier

    def covers(self, known: KnownImages, images: "ImageSet") -> np.ndarray:
        """For each image, whether `known` has it or its group, so that it can test nothing."""
        return known.holds(images) | (known.holds_group_of(images) & ~np.isin(images.keys, self.exempt))

    def state_dict(self) -> dict[str, Any]:
        import torch

        def signed(keys: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(keys.view(np.int64))

        known: dict[str, KnownImages] = {role: getattr(self, role) for role in _ROLES}
        return {
            "sampled": self.sampled,
            **{role: signed(images.keys) for role, images in known.items()},
            "groups": {role: {kind: signed(keys) for kind, keys in known[role].groups.items()} for role in _ROLES},
            "exempt": signed(self.exempt),
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        def unsigned(keys: Any) -> np.ndarray:
            return np.asarray(keys, np.int64).view(np.uint64)

        def known(role: str) -> KnownImages:
            groups = state.get("groups", {}).get(role, {})
            return KnownImages(unsigned(state[role]), {kind: unsigned(keys) for kind, keys in groups.items()})

        train, val, earlier = map(known, _ROLES)
        return cls(bool(state["sampled"]), train, val, earlier, unsigned(state.get("exempt", ())))
