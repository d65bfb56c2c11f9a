"""What each folder of a sweep still needs. Planning writes nothing."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from convsmith.config.compose import Job, compose
from convsmith.config.files import CONFIG, read_config
from convsmith.config.loggers import ServiceConfig
from convsmith.config.request import Request, quoted
from convsmith.core.errors import UserError
from convsmith.models.convs import ConvConfig
from convsmith.runs.notes import JobNote, read_note
from convsmith.runs.result import has_finished
from convsmith.sweeps.inputs import Inputs
from convsmith.sweeps.jobs import SweepJob
from convsmith.sweeps.numbering import essentials

_FAST_OF_VERSION_1 = (
    *("optimizer=sgd", "recipe.batch_size=64", "recipe.lr=0.3", "recipe.schedule=cosine", "recipe.warmup=0.15"),
    *("recipe.lr_steps=null", "recipe.crop=pad", "recipe.alternate_flips=false", "recipe.label_smoothing=0.0"),
)


class Planner:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._inputs = Inputs()
        self._begun_by_version_1 = _begun_by_version_1(folder)

    def in_this_sweep(self, job: Job) -> Job:
        """With the defaults of the release that began the sweep."""
        return _with_version_1_defaults(job) if self._begun_by_version_1 and job.config.task["name"] == "train" else job

    def plan(self, job: Job, name: str, note: JobNote) -> SweepJob:
        """`job` has been checked. `name` is its folder's."""
        folder = self.folder / name
        if job.config.task["name"] != "train":
            return self._plan_task(job, folder, note)
        job = self.in_this_sweep(job)
        config, request = job.config, job.request
        resumes = (folder / CONFIG).is_file()
        if resumes:
            stored = read_config(folder)
            for key, (new, old) in config.with_num_classes(stored.data.num_classes).differences(stored).items():
                raise UserError(f"{folder} holds a run with {key} {old}, not {new}. Choose another sweep folder.")
        if has_finished(folder):
            self._inputs.require_as_trained(job, folder)
            return SweepJob(folder, note, None)
        if isinstance(config.logger, ServiceConfig):
            group, run_name = config.logger.group or self.folder.name, config.logger.run_name or note.name
            request = request.then(f"logger.group={quoted(group)}", f"logger.run_name={quoted(run_name)}")
        return SweepJob(
            folder, note, request.then(f"{'resume' if resumes else 'run_dir'}={quoted(folder)}").arguments()
        )

    def _plan_task(self, job: Job, folder: Path, note: JobNote) -> SweepJob:
        note = note.model_copy(update={"inputs": self._inputs.digests(job)})
        before = read_note(folder)
        if before is None or before.exit_code != 0:
            return SweepJob(folder, note, job.request.then(f"run_dir={quoted(folder)}").arguments())
        if essentials(before.command) != essentials(note.command):
            raise UserError(f"{folder} holds the output of another command. Choose another sweep folder.")
        if before.inputs not in (None, note.inputs):
            raise UserError(f"{folder} holds the output for other images or weights. Choose another sweep folder.")
        return SweepJob(folder, note, None)


def _begun_by_version_1(folder: Path) -> bool:
    for file in sorted(folder.glob(f"*/{CONFIG}"))[:1]:
        with suppress(UserError):
            config = read_config(file.parent)
            return config.data.split_version == 1 and not (config.recipe.share_last_batch or config.recipe.ema_warmup)
    return False


def _with_version_1_defaults(job: Job) -> Job:
    """The jobs that a sweep has left must use the method of those that it has done."""
    if job.request.value("recipe") == "fast":
        job = compose(Request(_FAST_OF_VERSION_1, job.request.config_dirs).then(*job.request.overrides))
    if job.config.recipe.name == "finetune" and not job.request.has("recipe"):
        job = compose(job.request.then("recipe=folder"))
    config = job.config
    defaults: dict[str, dict[str, object]] = {
        "data": {"split_version": 1, "decoding_version": 1, "fit": "crop"},
        "recipe": {"share_last_batch": False, "ema_warmup": False},
    }
    if config.trainer.precision == "auto" and not config.trainer.on_gpu:
        defaults["trainer"] = {"precision": "fp32"}
    if isinstance(config.conv, ConvConfig) and config.conv.kind == "steerable" and config.conv.sigma is None:
        defaults["conv"] = {"sigma": "narrow"}
    if config.head.name == "dct" and not (job.request.has("head.order") or config.checkpoint):
        defaults["head"] = {"order": 3}
    overrides = [f"++{group}.{key}={value}" for group, values in defaults.items() for key, value in values.items()]
    return replace(job, request=job.request.then(*overrides), config=config.changed(**defaults))
