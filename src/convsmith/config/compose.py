"""From a request to a validated config: defaults, then what a checkpoint or run carries, then the command line."""

from dataclasses import dataclass, replace
from pathlib import Path

from convsmith.config.defaults import compose_config
from convsmith.config.from_checkpoint import METHOD_GROUPS, with_checkpoint
from convsmith.config.hydra_bridge import compose_values
from convsmith.config.parts import offer_parts
from convsmith.config.request import Request, quoted
from convsmith.config.resume import ONLY_TRAINING, resumed_config
from convsmith.config.root import Config
from convsmith.core.errors import UserError
from convsmith.data.datasets.base import DataConfig
from convsmith.data.datasets.folders import FoldersConfig
from convsmith.weights.files import Weights, read_weights


@dataclass(frozen=True)
class Job:
    """What a task is given."""

    request: Request
    config: Config
    composed: Request  # what Hydra was given: with the recipe chosen and the stored groups
    first_weights: Weights | None = None  # composing had to read them, and no task reads them again

    def weights(self) -> Weights:
        """Those of the one checkpoint."""
        if len(self._sources()) > 1:
            task = self.config.task["name"]
            raise UserError(f"task={task} takes one checkpoint. With -m, checkpoint=a,b runs it on each.")
        return self.first_weights or read_weights(self._sources()[0], self.config.checkpoint_key)

    def per_checkpoint(self) -> list["Job"]:
        """One job for each of the checkpoints, which may hold different networks."""
        first, *others = self._sources()
        jobs = [replace(self, config=self.config.changed(checkpoint=first))]
        return jobs + [compose(self.request.then(f"checkpoint={quoted(source)}")) for source in others]

    def data_for_prediction(self) -> DataConfig:
        """ImageNet ignores EXIF orientation for its published figures' sake, which new photographs need not."""
        data = self.config.data
        if isinstance(data, FoldersConfig) and data.official_counts and not self.request.has("data.upright"):
            return data.model_copy(update={"upright": True})
        return data

    def _sources(self) -> list[str]:
        if not self.config.checkpoints:
            task = self.config.task["name"]
            raise UserError(f"task={task} needs checkpoint=: a run folder, a weights file or hf:OWNER/NAME.")
        return self.config.checkpoints


def compose(request: Request) -> Job:
    request = offer_parts(request)
    if request.has("model.alpha") and request.value("model.parameters") not in (None, "null"):
        raise UserError("model.alpha and model.parameters exclude each other: the budget decides α.")
    if request.value("resume") not in (None, "null") and request.value("task") not in (None, "train"):
        raise UserError(ONLY_TRAINING)
    if request.value("task") == "sweep":  # these overrides are for the rows, and are checked there
        for_rows = [key for group in (*METHOD_GROUPS, "callbacks") for key in (group, f"{group}.")]
        return Job(request, *compose_config(request, request.without(*for_rows)))
    if not (request.has("resume") or request.has("checkpoint")):
        return Job(request, *compose_config(request, request))

    top = compose_values(request.only("task", "resume", "checkpoint", "checkpoint_key"))
    if top["resume"] is not None:
        return Job(request, *resumed_config(request, Path(str(top["resume"])).expanduser().absolute()))
    sources = top["checkpoint"] if isinstance(top["checkpoint"], list) else [top["checkpoint"]]
    if not sources or not sources[0]:
        return Job(request, *compose_config(request, request))
    weights = read_weights(str(sources[0]), top["checkpoint_key"])
    was_trained_with = Config.from_stored(weights.config, weights.source).plugins if weights.config else []
    config, composed = compose_config(request, with_checkpoint(request, weights, top["task"]["name"]), was_trained_with)
    return Job(request, config, composed, weights)
