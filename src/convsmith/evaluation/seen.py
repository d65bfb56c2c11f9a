"""Loading data for a network that has been trained before, so that none of its training images is scored."""

from contextlib import suppress
from dataclasses import replace

from convsmith.config.compose import Job
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.data.datasets.folders import FoldersConfig
from convsmith.data.identity import SeenImages, no_keys
from convsmith.data.splits import Splits
from convsmith.weights.files import Weights


def load_training_splits(job: Job, last: Weights | None = None) -> Splits:
    """`last` is the checkpoint of a run that goes on."""
    seen = None
    if last and last.seen:
        seen = replace(last.seen, train=no_keys(), val=no_keys())
    elif job.config.checkpoint and not last:
        seen = seen_by(job.weights())
    return job.config.data.load(training=True, seen=seen)


def load_test_splits(job: Job) -> Splits:
    """All the images that the network has not learned from, unless data.test_fraction asks for a share."""
    data, weights = job.config.data, job.weights()
    share_given = job.request.has("data.test_fraction")
    if data.split_version > 1 or data.kind != "folders":
        known = weights.seen is not None or weights.config is None
        return data.load(training=False, seen=weights.seen, whole=known and not share_given)

    # Format version 1 knew its images by name. Where the names are still there, it is scored as it was.
    as_it_was = None
    with suppress(UserError):
        splits = data.load(training=False)
        as_it_was = splits if _has_its_test_names(weights, splits) else None
    if as_it_was and (share_given or not as_it_was.held_out):
        return as_it_was
    seen = seen_by(weights)
    if as_it_was:
        return data.load(training=False, seen=seen, whole=True) if seen else as_it_was
    splits = data.model_copy(update={"split_version": 2}).load(training=False, seen=seen, whole=not share_given)
    if splits.held_out and seen is None and not share_given:
        raise UserError(
            f"{weights.source} does not record its training images, and {data.place} is not the folder that it knew. "
            "If it learned from none of these images, add data.test_fraction=1."
        )
    return splits


def seen_by(weights: Weights) -> SeenImages | None:
    """What the checkpoint says. For one of format version 1, what its folder holds, if that is as it was."""
    if weights.seen or weights.config is None:
        return weights.seen
    data = Config.from_stored(weights.config, weights.source).data
    if isinstance(data, FoldersConfig) and data.split_version == 1 and not data.official_counts:
        with suppress(UserError):
            splits = data.load(training=True)
            if _has_its_test_names(weights, splits):
                return splits.seen
    return None


def _has_its_test_names(weights: Weights, splits: Splits) -> bool:
    """Taken for true of best.ckpt and exports, which do not say."""
    history = weights.checkpoint.get("history")
    return history is None or str(history["data_fingerprint"]).endswith(splits.test.fingerprint_of_names())
