"""A method is all that decides a run but its seed: the config, the images, the starting weights and the code."""

from dataclasses import dataclass
from functools import cached_property

from convsmith.analysis.complexity import totals
from convsmith.config.callbacks import create_callbacks, is_harmless
from convsmith.config.compose import Job
from convsmith.config.hydra_bridge import STORED
from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.core.fingerprint import METRIC, Code, code_of_parts, differences
from convsmith.core.messages import UserError
from convsmith.core.registry import REGISTRY
from convsmith.data.image_set import ImageSet, Splits
from convsmith.evaluation.metrics import wanted_details
from convsmith.runs.provenance import SOURCE
from convsmith.runs.result import MetricDetails, Result
from convsmith.runs.stored import StoredRun
from convsmith.sweeps.planning import Check
from convsmith.training.inputs import fitted_to, load_training_splits


@dataclass(frozen=True, eq=False)
class Method:
    request: Request
    config: Config  # as its runs will store it
    splits: Splits
    code: Code
    recipe: str  # the choice of that group, typed or not
    identity: str  # of all but the user's code, whose fingerprints cannot be compared as text

    @cached_property
    def costs(self) -> dict[str, int]:
        """Its parameters and FLOPs."""
        return totals(self.config.network, self.config.data.evaluation_size)

    def images(self, split: str) -> ImageSet:
        images = self.splits.test if split == "test" else self.splits.val
        assert images is not None
        return images

    def has_code(self, code: Code | None) -> bool:
        changed = differences(self.code, code or {})
        return not any(_metrics_may_decide(self.config) or not label.startswith(METRIC) for label in changed)

    @cached_property
    def metrics(self) -> dict[str, MetricDetails]:
        return wanted_details(self.config)

    @property
    def needs_this_process(self) -> bool:
        """Whether it has a part that a script or notebook has registered, which no other process can import."""
        parts = [part.registered for part in self.config.parts if part.needs_plugin]
        unnamed = [part.factory.__module__.partition(".")[0] for part in parts if part.plugin is None]
        return any(package not in REGISTRY.packages for package in unnamed)


def _metrics_may_decide(config: Config) -> bool:
    """A callback may act on one. Otherwise they are no part of a method, and a finished run can still get them."""
    watched = {f"val/{name}" for name in config.metric}
    return any(not is_harmless(spec) or spec.get("monitor") in watched for spec in config.callbacks.values() if spec)


def _identity(config: Config, data: str | None, weights: str | None, precision: str, source: object) -> str:
    """Hardware counts where it changes more than the rounding: the precision, and the batch that BatchNorm sees."""
    settings = {key: value for key, value in config.method().items() if key != "seed"}
    if _metrics_may_decide(config):
        settings |= {f"metric.{name}": part.model_dump() for name, part in config.metric.items()}
    hardware = (
        precision.replace("tf32", "fp32"),
        config.trainer.tf32,
        config.trainer.world_size,
        config.trainer.accumulate,
    )
    return repr((sorted(settings.items()), data, weights, hardware, source))


def identity_of(run: StoredRun, result: Result) -> str:
    assert run.config is not None
    precision = str(result.provenance.get("hardware", {}).get("precision"))
    return _identity(
        run.config, result.data_fingerprint, result.checkpoint_digest, precision, result.provenance.get("source")
    )


class Methods:
    """Checks each request once, and reads each data set once."""

    def __init__(self, check: Check) -> None:
        self.check = check
        self._methods: dict[Request, Method] = {}
        self._splits: dict[str, tuple[Splits, str]] = {}

    def of(self, request: Request, validated: bool = False) -> Method:
        """If it must be `validated` and would have no such images, a tenth of the training images is held out."""
        if request not in self._methods:
            self._methods[request] = self._create(self.check(request, True))
        method = self._methods[request]
        return self.of(request.then("data.val_fraction=auto")) if validated and not method.splits.val else method

    def _create(self, job: Job) -> Method:
        config = job.config
        if config.task["name"] != "train" or config.resume or config.trainer.fast_dev_run:
            raise UserError("task=compare trains its rows whole. Leave out task=, resume= and trainer.fast_dev_run.")
        weights = job.weights().digest() if config.checkpoint else None
        key = repr((config.data, weights, config.part("loss").model_dump().get("teacher_digest")))
        if key not in self._splits:
            splits = load_training_splits(job)
            self._splits[key] = splits, splits.fingerprint()
        splits, fingerprint = self._splits[key]
        config = fitted_to(config, splits)
        code = code_of_parts(config.parts)
        if config.callbacks:
            from convsmith.training.callback_code import code_of_callbacks  # Lightning takes seconds to import

            code |= code_of_callbacks(create_callbacks(config.callbacks), config.parts)
        identity = _identity(config, fingerprint, weights, config.trainer.training_precision(), SOURCE)
        recipe = job.composed.value("recipe")
        return Method(
            job.request, config, splits, code, config.recipe.name if recipe == STORED else str(recipe), identity
        )
