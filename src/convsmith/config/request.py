"""What was asked for on a command line, before it is composed. Importing this is quick."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import OverrideParseException
from omegaconf import OmegaConf

from convsmith.core import registry
from convsmith.core.files import HOME, MOST_DEPTH, check_yaml
from convsmith.core.messages import UserError
from convsmith.core.registry import REGISTRY
from convsmith.core.schema import as_list

# The groups that Hydra composes: those of the network, those of the whole method, and all.
NETWORK_GROUPS = tuple(name for name, group in registry.GROUPS.items() if not (group.for_training or group.chosen_by))
METHOD_GROUPS = (*NETWORK_GROUPS, *(name for name, group in registry.GROUPS.items() if group.for_training), "recipe")
GROUPS = ("task", *METHOD_GROUPS, "metric", "trainer", "logger", "callbacks")

_LISTS_OF_PATHS = ("checkpoint", "plugins", "input")
_FOLDERS_TO_WRITE = ("run_dir", "hydra.run.dir", "hydra.sweep.dir")  # a sweep has one, whatever commas it holds
_TEXT = (
    *("run_dir", "checkpoint", "resume", "input", "experiment", "plugins", "data.root", "data.url"),
    *("hydra.run.dir", "hydra.sweep.dir", "checkpoint_key", "data.train_folder", "data.val_folder", "data.test_folder"),
    *("data.labels", "data.image_column", "data.label_column", "data.split_column", "data.group_column"),
    *("logger.project", "logger.entity", "logger.group", "logger.run_name", "logger.id"),
    *("logger.experiment", "logger.tracking_uri", "task.baseline", "loss.teacher"),
    *("metric.corruption_error.root", "rerun", "task.filter"),
)

# What users of Lightning and its templates type, and our key for it.
_KEYS_OF_OTHERS = {
    "trainer.max_epochs": "recipe.epochs, which also sets the schedule's length",
    "trainer.max_steps": "recipe.epochs and trainer.limit_train_batches",
    "trainer.accumulate_grad_batches": "trainer.accumulate, which splits recipe.batch_size",
    "trainer.gradient_clip_val": "recipe.clip_grad_norm",
    "trainer.default_root_dir": "run_dir",
    "metric": "metrics=[NAME]",
    "ckpt_path": "resume= to continue a run, or checkpoint= to start from its weights",
}


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def escape_interpolations(text: str) -> str:
    """OmegaConf then reads each ${ as text. Backslashes before one are doubled, so that they stay too."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(text: object) -> str:
    """`text` as a Hydra string that stays exactly that text."""
    literal = escape_interpolations(str(text))
    literal = re.sub(r"(\\+)(?='|\Z)", r"\1\1", literal)  # Hydra halves the backslashes before a quote
    return "'" + literal.replace("'", "\\'") + "'"


def literal(value: object) -> str:
    """A config's value in the grammar of overrides."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(literal, value))}]"
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def _protect(override: str, sweeping: bool) -> str:
    """The override with its paths quoted, since Hydra's grammar would misread them. Others' keys are refused."""
    key, equals, value = override.partition("=")
    name = key_of(key)
    if not (equals or key.startswith("~")):
        raise UserError(f"'{override}' is not of the form key=value. --help lists the keys.")
    if name in _KEYS_OF_OTHERS:
        raise UserError(f"{name} is not a setting. Use {_KEYS_OF_OTHERS[name]}.")
    if name in ("schedule", "schedule.name"):  # what the other groups would lead one to type
        return f"recipe.schedule={value}"
    if name in _TEXT and value not in ("", "null") and _begins_with_existing_path(value):
        return f"{key}={quoted(value)}"
    if max(accumulate((char in "[{(") - (char in "]})") for char in value), default=0) > MOST_DEPTH:
        raise UserError(f"{name} is nested more than {MOST_DEPTH} deep, which is the limit.")
    if name not in _TEXT or value in ("", "null") or value.startswith(("'", '"')):
        return override
    if "${" in value:
        return f"{key}='{value}'" if name in _FOLDERS_TO_WRITE and "'" not in value else override
    if name in _LISTS_OF_PATHS and value.startswith("[") and value.endswith("]"):
        if "'" in value or '"' in value:
            return override
        return f"{key}=[{','.join(quoted(item.strip()) for item in value[1:-1].split(','))}]"
    if sweeping and name not in _FOLDERS_TO_WRITE:
        return f"{key}={','.join(item if item == 'null' else quoted(item) for item in value.split(','))}"
    return f"{key}={quoted(value)}"


def _begins_with_existing_path(value: str) -> bool:
    """Whether the path exists, at least as far as any ${ in it."""
    last = value.rfind("${")
    end = value.find("/", last) if last >= 0 else -1
    return os.path.exists(os.path.expanduser(value[:end] if end >= 0 else value))


@dataclass(frozen=True)
class Request:
    overrides: tuple[str, ...] = ()
    config_dirs: tuple[str, ...] = ()

    @classmethod
    def parse(cls, overrides: Iterable[str], config_dirs: Iterable[str] = (), sweeping: bool = False) -> Self:
        """From what a user typed."""
        folders = tuple(str(Path(folder).expanduser().absolute()) for folder in config_dirs)
        for folder in folders:
            if not Path(folder).is_dir():
                raise UserError(f"--config-dir {folder} is not a folder.")
            if Path(folder, "config.yaml").exists():
                raise UserError(f"--config-dir {folder} may hold folders such as model/, but no config.yaml.")
            for file in (file for group in (*GROUPS, "hydra") for file in Path(folder, group).rglob("*.yaml")):
                with suppress(OSError, yaml.YAMLError):  # Hydra names these faults, if the file is chosen
                    check_yaml(file.read_bytes(), file)
        request = cls(tuple(_protect(override, sweeping) for override in overrides), folders)
        if request.has("hydra.sweep.dir") and not (sweeping or request.has("hydra.run.dir")):
            raise UserError("run_dir=FOLDER says where a task writes. hydra.sweep.dir applies to -m alone.")
        if not request.has("hydra.run.dir"):
            return request
        if request.has("run_dir"):
            raise UserError("hydra.run.dir is another name for run_dir. Give one of them.")
        if sweeping and request.has("hydra.sweep.dir"):
            return request.without("hydra.run.dir")
        return request.without("hydra.run.dir").then(f"run_dir={request.value('hydra.run.dir')}")

    @classmethod
    def of_arguments(cls, arguments: Sequence[str]) -> Self:
        """The one that has these `arguments`."""
        folders = [text.partition("=")[2] for text in arguments if text.startswith("--config-dir=")]
        return cls(tuple(text for text in arguments if not text.startswith("--config-dir=")), tuple(folders))

    def has(self, key: str) -> bool:
        return self.value(key) is not None

    def value(self, key: str) -> str | None:
        """The text after the last `key=`."""
        values = [override.partition("=")[2] for override in self.overrides if key_of(override) == key]
        return values[-1] if values else None

    def then(self, *overrides: str) -> Self:
        """With further overrides, which replace earlier ones of the same keys."""
        return replace(self, overrides=(*self.without(*map(key_of, overrides)).overrides, *overrides))

    def only(self, *keys: str) -> Self:
        """With these keys alone. A key that ends in a dot stands for all below it."""
        return replace(self, overrides=tuple(override for override in self.overrides if _matches(override, keys)))

    def without(self, *keys: str) -> Self:
        return replace(self, overrides=tuple(override for override in self.overrides if not _matches(override, keys)))

    def without_groups(self, *names: str) -> Self:
        """Without the choices of these groups, and without their keys."""
        return self.without(*names, *(f"{name}." for name in names))

    def without_code(self) -> Self:
        """For overrides that come from a stored file, which must never cause an import."""
        harmless = (text for text in self.overrides if not key_of(text).strip().startswith(("plugins", "hydra")))
        return replace(self, overrides=tuple(harmless))

    def arguments(self) -> list[str]:
        return [*(f"--config-dir={folder}" for folder in self.config_dirs), *self.overrides]

    def choices(self, group: str) -> list[str]:
        folders = (HOME / "conf", *map(Path, self.config_dirs))
        files = {file.stem for folder in folders for file in (folder / group).glob("[!_.]*.yaml")}
        return sorted(files | set(REGISTRY.choices(group) if group in registry.GROUPS else ()))

    def replaced_files(self) -> list[str]:
        """The files of the method in conf/ that --config-dir has others for."""
        files = (file.relative_to(root) for root in self.config_dirs for file in Path(root).glob("*/*.yaml"))
        return [str(file) for file in files if file.parts[0] in METHOD_GROUPS and (HOME / "conf" / file).exists()]

    def parsed(self, key: str) -> Any:
        """The value after the last `key=`, as Hydra reads it."""
        try:
            override = OverridesParser.create().parse_override(f"{key}={self.value(key)}")
        except OverrideParseException as error:
            raise UserError(f"Cannot read {key}=. Write one value, or a list as {key}=[a,b].") from error
        if override.is_sweep_override():
            raise UserError(f"A command has one value of {key}. Write a list as {key}=[a,b].")
        return override.value()

    def plugins(self) -> list[str]:
        items = as_list(self.parsed("plugins")) if self.has("plugins") else None
        return [str(item) for item in OmegaConf.create(items or [])]  # which undoes the escapes

    def with_plugins(self, plugins: Iterable[str]) -> Self:
        return self.then(f"plugins={literal(list(dict.fromkeys(plugins)))}")


def _matches(override: str, keys: tuple[str, ...]) -> bool:
    name = key_of(override)
    return any(name.startswith(key) if key.endswith(".") else name == key for key in keys)
