"""The root of the config, and the checks that span its groups."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, SerializeAsAny

from convsmith.config.loggers import LoggerConfig
from convsmith.config.optimizers import OptimizerConfig
from convsmith.config.recipe import RecipeConfig
from convsmith.config.trainer import TrainerConfig
from convsmith.core.errors import UserError, suggest
from convsmith.core.plugins import absolute
from convsmith.core.registry import by_kind
from convsmith.core.schema import Name, PathText, Schema, as_list, validate
from convsmith.data.batch_transforms import Normalize
from convsmith.data.datasets.base import DataConfig
from convsmith.data.shapes import choose_fit
from convsmith.data.splits import Splits
from convsmith.formats.configs import FORMAT_VERSION, migrate_config
from convsmith.models.backbone import Execution
from convsmith.models.budget import meet_budget
from convsmith.models.classifier import AnyConv, AnyHead, AnyModel, NetworkSpec, build_on_meta
from convsmith.models.pyramidnet import PyramidNetConfig

AnyData = Annotated[SerializeAsAny[DataConfig], by_kind("data", "convsmith.data.datasets")]
AnyOptimizer = Annotated[SerializeAsAny[OptimizerConfig], by_kind("optimizer", "convsmith.config")]
Plugins = Annotated[list[Annotated[str, AfterValidator(absolute)]], BeforeValidator(lambda value: as_list(value) or [])]
Source = Annotated[
    str,
    Field(min_length=1),
    AfterValidator(lambda text: text if text.startswith("hf:") else str(Path(text).expanduser().absolute())),
]

# What decides a run's numbers. The rest is hardware, logging and where things lie.
_METHOD = (
    *(
        "task",
        "model",
        "conv",
        "head",
        "data",
        "recipe",
        "optimizer",
        "callbacks",
        "seed",
        "checkpoint",
        "checkpoint_key",
    ),
    *("trainer.limit_train_batches", "trainer.limit_val_batches", "trainer.fast_dev_run"),
)
_NOT_METHOD = (
    *(
        "model.recipes",
        "data.recipe",
        "recipe.full_epochs",
        "optimizer.default_lr",
        "optimizer.default_weight_decay",
        "data.class_names",
    ),
    *(
        "data.root",
        "data.labels",
        "data.encoding",
        "data.auto_fit",
        "data.workers",
        "data.url",
        "data.md5",
        "data.max_unreadable",
    ),
)


class Config(Schema):
    task: dict[str, Any]  # each task validates its own options
    model: AnyModel
    conv: AnyConv
    head: AnyHead
    data: AnyData
    recipe: RecipeConfig
    optimizer: AnyOptimizer
    trainer: TrainerConfig
    logger: LoggerConfig
    callbacks: dict[str, dict[str, Any] | None]  # each has Hydra's _target_
    seed: Annotated[NonNegativeInt, Field(lt=2**32)]
    plugins: Plugins  # in a stored config they are a record, and are never loaded from there
    run_dir: PathText | None
    checkpoint: Source | Annotated[list[Source], Field(min_length=1)] | None
    checkpoint_key: Name | None
    resume: PathText | None
    experiment: str | None
    input: PathText | Annotated[list[PathText], Field(min_length=1)] | None

    @property
    def network(self) -> NetworkSpec:
        return NetworkSpec(
            model=self.model,
            conv=self.conv,
            head=self.head,
            image_size=self.data.image_size,
            num_classes=self.data.num_classes,
            shakedrop=self.recipe.shakedrop,
            stochastic_depth=self.recipe.stochastic_depth,
        )

    @property
    def checkpoints(self) -> list[str]:
        return [self.checkpoint] if isinstance(self.checkpoint, str) else self.checkpoint or []

    @property
    def inputs(self) -> list[str]:
        return [self.input] if isinstance(self.input, str) else self.input or []

    @property
    def plugin_parts(self) -> dict[str, str]:
        """The registered parts that it uses, by group."""
        groups = {group: getattr(self, group) for group in ("model", "conv", "head", "data", "optimizer")}
        parts = {group: values.part for group, values in groups.items() if values.kind == "plugin"}
        if isinstance(self.model, PyramidNetConfig) and not self.model.is_own:
            parts["unit"] = str(self.model.unit)
        return parts

    @property
    def channels_last(self) -> bool:
        """Users' layers get contiguous maps, on which `x.view(len(x), -1)` works as it does anywhere else."""
        return self.plugin_parts.keys() <= {"data", "optimizer"}

    @property
    def repeats_passes(self) -> bool:
        """Whether one step runs the network more than once."""
        return self.trainer.accumulate > 1 or self.trainer.activation_checkpointing or bool(self.recipe.sam)

    def execution(self, device: torch.device) -> Execution:
        execution = self.trainer.execution(device)
        return execution if self.network.is_own else replace(execution, pad_widths_to=1, fuse_shortcuts=False)

    def normalizer(self) -> Normalize:
        return Normalize(self.data.mean, self.data.std, self.channels_last)

    def changed(self, **groups: Any) -> Self:
        """A copy with other values. A mapping changes some keys of its group."""
        for key, value in groups.items():
            if isinstance(value, Mapping) and isinstance(group := getattr(self, key), Schema):
                groups[key] = group.model_copy(update=value)
        return self.model_copy(update=groups)

    def with_num_classes(self, num_classes: int | None = None) -> Self:
        """With the number of classes that the data turned out to have, and α solved if there is a budget."""
        config = self.changed(data={"num_classes": num_classes or self.data.num_classes})
        return config.changed(model=meet_budget(config.network).model)

    def fitted_to(self, splits: Splits) -> Self:
        """With all that the data decides: the number of classes, and what `data.fit=auto` stands for."""
        config = self.with_num_classes(len(splits.classes))
        if self.data.fit != "auto" or splits.train is None:
            return config
        return config.changed(data={"auto_fit": choose_fit(splits.train)})

    def check_network(self) -> None:
        """Build the network without its memory, and try the sizes that it will be given."""
        network = build_on_meta(self.with_num_classes().network)
        network.freeze(self.recipe.freeze)
        for size in (self.data.evaluation_size, *self.data.extra_test_sizes):
            network.check_size(size)
        network.backbone.execute(self.execution(torch.device("cpu")))
        if self.optimizer.kind == "plugin":
            self.optimizer.build(network, self.recipe)

    def check_layer_orders(self, layer_orders: dict[str, int]) -> None:
        layers = dict(build_on_meta(self.with_num_classes().network).backbone.steerable_layers())
        for name in layer_orders.keys() - layers.keys():
            advice = suggest(name, layers, 0.5, f"They begin {', '.join(list(layers)[:3])}.")
            raise UserError(f"conv.layer_orders: {name} is not one of the steerable layers. {advice}")

    def check_batch(self, world_size: int) -> None:
        trainer = self.trainer
        if self.recipe.batch_size < 2 * world_size * trainer.accumulate:
            raise UserError(
                f"recipe.batch_size={self.recipe.batch_size} is too small for {world_size} devices with "
                f"trainer.accumulate={trainer.accumulate}: BatchNorm needs two images in each pass. "
                "Lower trainer.devices or trainer.accumulate."
            )
        if trainer.uses_cuda_graphs and self.repeats_passes:
            raise UserError(
                f"trainer.compile={trainer.compile} uses CUDA graphs, whose next pass overwrites the gradients of the "
                "last. With trainer.accumulate, activation_checkpointing or recipe.sam, set trainer.compile=true."
            )

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def to_stored(self) -> dict[str, Any]:
        """What run folders, checkpoints and exports hold."""
        return {"format_version": FORMAT_VERSION, **self.plain()}

    @classmethod
    def from_stored(cls, stored: Any, source: object) -> Self:
        """The config that any release stored. `source` names its file in errors."""
        values = migrate_config(stored, source)
        try:
            return validate(cls, values)
        except UserError as error:
            raise UserError(f"{source} is damaged ({error}).") from error

    def method(self) -> dict[str, Any]:
        """The keys that decide its numbers. Where a key of release 0.1 has no effect, it gets today's value."""
        values = {key: value for key, value in self.flat().items() if is_method(key)}
        official = self.data.usual_training_images
        if not self.recipe.ema:
            values["recipe.ema_warmup"] = True
        batch = self.recipe.batch_size
        if official and not self.data.val_fraction and not 1 < official % batch < batch / 2:
            values["recipe.share_last_batch"] = True
        if official and not (self.data.kind == "folders" and self.data.val_fraction):
            values |= {"data.split_version": 2, "data.decoding_version": 2}
        if values.get("conv.sigma") == "narrow":
            layers = build_on_meta(self.network).backbone.steerable_layers()
            if all(layer.kernel_size == (3, 3) for _, layer in layers):
                values["conv.sigma"] = None
        return values

    def flat(self) -> dict[str, Any]:
        """Each value under the key that a user types."""
        return dict(_flatten(self.plain()))

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """The keys of the method in which the two differ, with both values. Another choice of a group is one key."""
        mine, theirs = self.method(), other.method()
        found = {key: (mine.get(key), theirs.get(key)) for key in mine | theirs if mine.get(key) != theirs.get(key)}
        groups = {key.removesuffix(".name"): values for key, values in found.items() if key.endswith(".name")}
        return groups | {key: values for key, values in found.items() if not _is_under(key, tuple(groups))}


def is_method(key: str) -> bool:
    return _is_under(key, _METHOD) and not _is_under(key, _NOT_METHOD)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _is_under(key: str, roots: tuple[str, ...]) -> bool:
    return any(key == root or key.startswith(root + ".") for root in roots)
