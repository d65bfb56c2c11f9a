"""The root of the config, and its stored form. Validating it does not import PyTorch; some of its methods do."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import yaml
from pydantic import AfterValidator, Field, NonNegativeInt, SerializeAsAny, create_model

from convsmith.config.sections import LoggerConfig, RecipeConfig, TrainerConfig
from convsmith.core.files import read_yaml, write_file
from convsmith.core.messages import UserError, damaged_on
from convsmith.core.plugins import absolute
from convsmith.core.registry import GROUPS, PartConfig, default_part, part_of
from convsmith.core.schema import Incidental, Listed, Name, PathText, Schema, Source, as_list, validate
from convsmith.data.datasets.base import DataConfig
from convsmith.formats import FORMAT_VERSION
from convsmith.formats.data import with_earlier_rules
from convsmith.formats.migrations import migrate_config
from convsmith.methods.optimizers import OptimizerConfig
from convsmith.models.configs import BackboneConfig
from convsmith.models.spec import EDIT_GROUPS, ConvConfig, HeadConfig, NetworkSpec

CONFIG = "config.yaml"  # in a run's folder

if TYPE_CHECKING:
    from convsmith.data.transforms import Normalize, TrainTransform

    _GroupsWithDefaults = Schema
else:  # a field for each row of the table that has a default part, which `Config.part` reads
    _GroupsWithDefaults = create_model(
        "_GroupsWithDefaults",
        __base__=Schema,
        **{
            name: (
                Annotated[SerializeAsAny[PartConfig], part_of(name)],
                Field(default_factory=partial(default_part, name)),
            )
            for name, group in GROUPS.items()
            if group.default
        },
    )


class Config(_GroupsWithDefaults):
    task: dict[str, Any]  # each task validates its own options
    model: Annotated[SerializeAsAny[BackboneConfig], part_of("model")]
    conv: Annotated[SerializeAsAny[ConvConfig], part_of("conv")]
    head: Annotated[SerializeAsAny[HeadConfig], part_of("head")]
    data: Annotated[SerializeAsAny[DataConfig], part_of("data"), AfterValidator(with_earlier_rules)]
    recipe: RecipeConfig
    optimizer: Annotated[SerializeAsAny[OptimizerConfig], part_of("optimizer")]
    schedule: Annotated[PartConfig, part_of("schedule")]  # the one that recipe.schedule names
    metrics: Incidental[Annotated[list[str], Listed]]
    metric: Incidental[dict[str, Annotated[PartConfig, part_of("metric")]]]  # those that `metrics` names
    trainer: TrainerConfig
    logger: Incidental[LoggerConfig]
    callbacks: dict[str, dict[str, Any] | None]  # each has Hydra's _target_
    seed: Annotated[NonNegativeInt, Field(lt=2**32)]
    plugins: Incidental[Annotated[list[Annotated[str, AfterValidator(absolute)]], Listed]]  # never loaded from a file
    run_dir: Incidental[PathText | None]
    checkpoint: Source | Annotated[list[Source], Field(min_length=1)] | None
    checkpoint_key: Name | None
    resume: Incidental[PathText | None]
    rerun: Incidental[PathText | None] = None
    experiment: Incidental[str | None]
    input: Incidental[PathText | Annotated[list[PathText], Field(min_length=1)] | None]
    allow_changed_code: Incidental[bool] = False  # it holds for one command, and is never stored

    def part(self, group: str) -> PartConfig:
        part: PartConfig = getattr(self, group)
        return part

    @property
    def parts(self) -> list[PartConfig]:
        """The chosen part of every group."""
        unit = [self.model.registered_unit] if self.model.registered_unit else []
        return [*(value for _, value in self if isinstance(value, PartConfig)), *unit, *self.metric.values()]

    @property
    def network_parts(self) -> list[PartConfig]:
        return [part for part in self.parts if not GROUPS[part.its_group].for_training and part.its_group != "metric"]

    @property
    def steps_need_plugins(self) -> bool:
        """Whether a user's part runs within a training step."""
        return any(part.needs_plugin for part in self.parts if part.its_group not in ("data", "metric"))

    @property
    def needs_plugins(self) -> bool:
        return any(part.needs_plugin for part in self.parts)

    @property
    def network(self) -> NetworkSpec:
        parts: dict[str, Any] = {group: self.part(group) for group in ("model", "conv", "head", *EDIT_GROUPS)}
        return NetworkSpec(
            **parts,
            image_size=self.data.image_size,
            num_classes=self.data.num_classes,
            shakedrop=self.recipe.shakedrop,
            stochastic_depth=self.recipe.stochastic_depth,
        )

    @property
    def checkpoints(self) -> list[str]:
        return as_list(self.checkpoint) or []

    @property
    def inputs(self) -> list[str]:
        return as_list(self.input) or []

    @property
    def repeats_passes(self) -> bool:
        """Whether one step runs the network more than once."""
        return self.trainer.accumulate > 1 or self.trainer.activation_checkpointing or bool(self.recipe.sam)

    def normalizer(self) -> "Normalize":
        from convsmith.data.transforms import Normalize

        return Normalize(self.data.mean, self.data.std, self.network.supports("channels_last"))

    def train_transform(self) -> "TrainTransform":
        from convsmith.data.transforms import TrainTransform

        keys = {"crop", "padding", "crop_fraction", "flip", "policy", "color_jitter", "least_area"}
        return TrainTransform(self.data.eval_transform(self.data.image_size), **self.recipe.model_dump(include=keys))

    def changed(self, **groups: Any) -> Self:
        """A copy with other values. A mapping changes some keys of its group."""
        for key, value in groups.items():
            if isinstance(value, Mapping) and isinstance(group := getattr(self, key), Schema):
                groups[key] = group.model_copy(update=value)
        return self.model_copy(update=groups)

    def with_num_classes(self, num_classes: int | None = None) -> Self:
        """With the number of classes that the data turned out to have, and the width that then meets any budget."""
        from convsmith.analysis.complexity import meet_budget

        config = self.changed(data={"num_classes": num_classes or self.data.num_classes})
        return config.changed(model=meet_budget(config.network, config.data.evaluation_size).model)

    def plain(self) -> dict[str, Any]:
        values = self.model_dump(mode="json")
        return {key: values[key] for key in ("task", *GROUPS) if key in values} | values

    def to_stored(self) -> dict[str, Any]:
        """What run folders, checkpoints and exports hold."""
        return {"format_version": FORMAT_VERSION, **self.plain(), "allow_changed_code": False}

    @classmethod
    def from_stored(cls, stored: Any, source: object) -> Self:
        """The config that `to_stored` gave. `source` names its file in errors."""
        values = migrate_config(stored, source)
        with damaged_on(source, UserError):
            return validate(cls, values)

    def flat(self) -> dict[str, Any]:
        """Each value under the key that a user types."""
        return dict(_flatten(self.plain()))

    def has(self, key: str) -> bool:
        """Whether this is one of its keys, or a group of them."""
        return any(f"{name}.".startswith(f"{key}.") for name in self.flat())

    def method(self) -> dict[str, Any]:
        """The keys that decide its numbers, without those of the schedule that repeat the recipe's."""
        shared = () if self.schedule.needs_plugin else ("milestones", "decay")
        repeated = {f"schedule.{key}" for key in ("name", "kind", *shared)}
        return {key: value for key, value in self.flat().items() if self.decides_numbers(key) and key not in repeated}

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """The keys of the method in which the two differ, with both values. Another choice of a group is one key."""
        mine, theirs = self.method(), other.method()
        found = {key: (mine.get(key), theirs.get(key)) for key in mine | theirs if mine.get(key) != theirs.get(key)}
        groups = {key.removesuffix(".name"): values for key, values in found.items() if key.endswith(".name")}
        within_groups = tuple(f"{group}." for group in groups)
        return groups | {key: values for key, values in found.items() if not key.startswith(within_groups)}


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def write_config(folder: Path, config: Config) -> None:
    write_file(folder / CONFIG, yaml.safe_dump(config.to_stored(), sort_keys=False))


def read_config(folder: Path) -> Config:
    path = folder / CONFIG
    if not path.is_file():
        raise UserError(f"There is no run in {folder}: it has no {CONFIG}.")
    return Config.from_stored(read_yaml(path), path)
