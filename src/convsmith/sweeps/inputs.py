"""Whether a finished job read the same data and weights as its command would now."""

from dataclasses import replace

from convsmith.config.compose import Job
from convsmith.core.messages import UserError
from convsmith.core.plugins import require_same_plugins
from convsmith.data.decoding import Decoder
from convsmith.data.index import unlabelled_images
from convsmith.data.splits import FileIndex
from convsmith.runs.folder import LAST
from convsmith.runs.stored import StoredRun
from convsmith.training.inputs import load_training_splits
from convsmith.weights.files import read_weights

_READ_IMAGES = ("evaluate", "compress", "lesion", "check_data", "pack")


class Inputs:
    """Remembers its answers, since most jobs of a sweep share their data."""

    def __init__(self) -> None:
        self._fingerprints: dict[str, str] = {}

    def require_as_trained(self, job: Job, run: StoredRun) -> None:
        config, result, folder = job.config, run.result, run.folder
        assert result is not None
        assert run.config is not None
        if config.needs_plugins:  # a baseline stays valid when the idea beside it is edited
            require_same_plugins(config.plugins, result.plugins, folder)
        digest = job.weights().digest() if config.checkpoint else None
        if result.checkpoint_digest not in (None, digest):
            raise UserError(f"{folder} began from another file than {config.checkpoint} is now. Choose another folder.")
        stored = result.data_fingerprint
        if stored is None:  # the checkpoint has it too
            if not (folder / LAST).is_file():
                return
            stored = read_weights(folder / LAST).checkpoint["history"]["data_fingerprint"]
        # The run's own split, of the files where they lie now.
        places = {key: value for key, value in config.data if not config.data.decides_numbers(key)}
        config = config.changed(data=run.config.data.model_copy(update=places))
        key = f"{config.data.model_dump_json()} {digest} {config.part('loss').model_dump_json()}"
        if key not in self._fingerprints:
            self._fingerprints[key] = load_training_splits(replace(job, config=config)).fingerprint()
        if self._fingerprints[key] != stored:
            raise UserError(
                f"{folder} holds a run on other images than {config.data.place} has. Choose another folder."
            )

    def digests(self, job: Job) -> list[str]:
        """For a task other than training."""
        config = job.config
        found = [one.weights().digest() for one in job.per_checkpoint()] if config.checkpoint else []
        if config.task["name"] in _READ_IMAGES or (config.task["name"] == "features" and not config.inputs):
            key = config.data.model_dump_json()
            if key not in self._fingerprints:
                self._fingerprints[key] = _fingerprint(config.data.read(config.task["name"] in ("pack", "features")))
            found.append(self._fingerprints[key])
        if config.task["name"] in ("predict", "features") and config.inputs:
            images = unlabelled_images(config.inputs, Decoder())
            found.append(_fingerprint(FileIndex([], None, images)))
        return found


def _fingerprint(index: FileIndex) -> str:
    return "-".join(images.in_content_order().fingerprint() for images in index.identified().parts.values())
