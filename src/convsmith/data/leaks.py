"""Keeping what a network has learned from out of its score, and saying what a user's own split leaves in it."""

from dataclasses import replace

import numpy as np

from convsmith.core.messages import UserError, counted
from convsmith.data.copies import with_copies
from convsmith.data.image_set import FileIndex, ImageSet, Splits
from convsmith.data.seen import KnownImages, SeenImages


def with_all_tied_to(known: KnownImages, index: FileIndex, seen: SeenImages, near_copies: bool) -> KnownImages:
    """`known`, and each image that we may hold out and that a group or a copy ties to one of them."""
    images = index.train
    if images is None or not len(known.keys):
        return known
    marked = known.holds(images) | known.holds_group_of(images)
    if seen.originals and near_copies and not index.official:
        compared, *originals = with_copies([images, *seen.originals])
        marked |= np.isin(compared.copies, np.concatenate([part.copies for part in originals]))
    return known | KnownImages(images.keys[images.tied_to(marked)])


def seen_in_training(splits: Splits, unused: ImageSet | None, learned: KnownImages, seen: SeenImages) -> SeenImages:
    """What a network will have seen once it is trained on these splits. A benchmark's images need no listing.

    `unused` training images are listed with the validation images, so that a later evaluation scores neither.
    """
    index = splits.index
    if index.official:
        return SeenImages(bool(index.sampled), earlier=learned, exempt=seen.exempt)
    train, val = KnownImages.of(splits.train), KnownImages.of(splits.val)
    val = val if unused is None else val | KnownImages.of(unused)
    given = [images for images in (index.val, index.test) if images is not None]
    exempt = [images.keys[(train | val).holds_group_of(images) & ~seen.covers(learned, images)] for images in given]
    return SeenImages(bool(index.sampled), train, val, learned, np.concatenate([seen.exempt, *exempt]))


def without_learned(splits: Splits, learned: KnownImages, seen: SeenImages, place: str) -> Splits:
    test = splits.test if splits.index.official else splits.test.take(~seen.covers(learned, splits.test))
    left_out = len(splits.test) - len(test)
    if not left_out:
        return splits
    if not len(test):
        grouped = ", or in the group of one" if splits.test.groups or splits.test.mentioned else ""
        advice = " If the groups' names mean others here, set data.group_column=null." if grouped else ""
        raise UserError(f"Every test image in {place} is also a training image{grouped}, so none is scored.{advice}")
    text = f"{counted(left_out, 'image')} that the network learns from left out of the score"
    # Where the test images are all that the run did not train on, this is the split itself and no departure.
    departures = splits.departures if splits.held_out and splits.train is None else (*splits.departures, text)
    return replace(splits, test=test, left_out=left_out, departures=departures, notes=(*splits.notes, text))


def require_known_training_images(splits: Splits, seen: SeenImages, place: str, lost_keys: bool) -> None:
    """Refuses to score a whole folder in which the network's training images could not be recognized."""
    any_found = seen.train.holds(splits.test).any()
    remedy = "If it learned from none of these images, add data.test_fraction=1."
    if not seen.recorded:
        raise UserError(
            f"The checkpoint does not record its training images, and {place} is not the folder that it knew. {remedy}"
        )
    if not len(seen.train.keys):
        return
    if seen.sampled != splits.index.sampled or (lost_keys and not any_found):
        raise UserError(f"The pack {place} cannot be checked for training images. Use the original files.")
    if seen.same_place and not any_found:
        raise UserError(f"The network was trained in {place}, and all its files there have changed since. {remedy}")


def with_overlaps(splits: Splits, seen: SeenImages, near_copies: bool) -> Splits:
    """With the groups and near copies that the user's own split has on two sides. Their images stay in the score."""
    if splits.held_out or splits.index.official:
        return splits
    known = KnownImages.of(splits.train) | seen.learned
    trained = [] if splits.train is None else [splits.train]
    held = {"test": splits.test} | ({"validation": splits.val} if splits.val and splits.index.val else {})
    if seen.originals and near_copies:
        compared = with_copies([*held.values(), *trained, *seen.originals])
        held, trained = dict(zip(held, compared, strict=False)), compared[len(held) :]
    departures, notes, pairs = [], [], []
    for name, images in held.items():
        if shared := int(known.holds_group_of(images).sum()):
            kinds = " or ".join(kind or "group" for kind in images.groups)
            departures.append(f"the given split has {counted(shared, f'{name} image')} whose {kinds} also trains")
        if found := [pair for part in trained for pair in _copies(images, part)]:
            what = counted(len(found), f"{name} image")
            notes.append(f"near copies of training images: {what}, such as {found[0][0]} of {found[0][1]}")
            pairs += found
    notes = [*splits.notes, *departures, *notes]
    return replace(splits, near_copies=tuple(pairs), departures=(*splits.departures, *departures), notes=tuple(notes))


def _copies(images: ImageSet, trained: ImageSet) -> list[tuple[str, str]]:
    """The name of each of `images` that has a copy among the `trained`, and the name of that."""
    repeated = np.flatnonzero(np.isin(trained.pictures, images.pictures))
    originals = dict(zip(trained.pictures[repeated].tolist(), repeated.tolist(), strict=True))
    places = np.flatnonzero(np.isin(images.pictures, trained.pictures)).tolist()
    return [(images.name(place), trained.name(originals[int(images.pictures[place])])) for place in places]


def note_on_copies(index: FileIndex) -> tuple[str, ...]:
    if index.test is not None or index.train is None:
        return ()
    count = len(np.unique(index.train.keys)) - len(np.unique(index.train.pictures))
    text = f"{counted(count, 'image')} kept with another of the same picture (data.near_copies=false turns that off)"
    return (text,) if count else ()


def too_few(images: ImageSet) -> str:
    """Why none of these images can be held out."""
    if images.groups:
        return "Every group holds all the images of some class (data.group_column chooses the groups)."
    if (images.pictures != images.keys).any():
        return "No class has two different pictures (data.near_copies=false takes only identical files as copies)."
    return "No class has two different images."
