"""What was asked for on a command line, before it is composed. Importing this is quick."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from convsmith.core.errors import UserError
from convsmith.core.paths import HOME

GROUPS = ("task", "model", "conv", "head", "data", "recipe", "trainer", "logger")

_LISTS_OF_PATHS = ("checkpoint",)
_TEXT = (
    *("run_dir", "checkpoint", "resume", "input", "experiment", "data.root", "data.url", "hydra.sweep.dir"),
    *("logger.project", "logger.entity", "logger.group", "logger.run_name", "logger.id"),
)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(text: object) -> str:
    """`text` as a Hydra string that stays exactly that text."""
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", str(text))
    return "'" + re.sub(r"(\\*)('|$)", lambda found: found[1] * 2 + ("\\'" if found[2] else ""), literal) + "'"


def _protect(override: str, sweeping: bool) -> str:
    """Paths hold spaces, brackets and digits that Hydra's grammar would misread."""
    key, equals, value = override.partition("=")
    if not (equals or key.startswith("~")):
        raise UserError(f"'{override}' is not of the form key=value. --help lists the keys.")
    if key_of(key) not in _TEXT or value in ("", "null") or value.startswith(("'", '"')) or "${" in value:
        return override
    exists = Path(value).exists()
    if key_of(key) in _LISTS_OF_PATHS and value.startswith("[") and value.endswith("]") and not exists:
        items = [item.strip() for item in value[1:-1].split(",")]
        return override if "'" in value or '"' in value else f"{key}=[{','.join(map(quoted, items))}]"
    several = sweeping and not exists and key_of(key) != "hydra.sweep.dir"
    return f"{key}={','.join(map(quoted, value.split(',') if several else [value]))}"


@dataclass(frozen=True)
class Request:
    overrides: tuple[str, ...] = ()
    config_dirs: tuple[str, ...] = ()

    @classmethod
    def typed(cls, overrides: Iterable[str], config_dirs: Iterable[str] = (), sweeping: bool = False) -> Self:
        folders = tuple(str(Path(folder).expanduser().absolute()) for folder in config_dirs)
        for folder in folders:
            if not Path(folder).is_dir():
                raise UserError(f"--config-dir {folder} is not a folder.")
            if Path(folder, "config.yaml").exists():
                raise UserError(f"--config-dir {folder} may hold folders such as model/, but no config.yaml.")
        return cls(tuple(_protect(override, sweeping) for override in overrides), folders)

    def has(self, key: str) -> bool:
        return any(key_of(override) == key for override in self.overrides)

    def then(self, *overrides: str) -> Self:
        """With further overrides, which replace earlier ones of the same keys."""
        return replace(self, overrides=(*self.without(*map(key_of, overrides)).overrides, *overrides))

    def without(self, *keys: str) -> Self:
        """Without these keys. A key that ends in a dot stands for all below it."""
        below = tuple(key for key in keys if key.endswith("."))
        kept = (o for o in self.overrides if key_of(o) not in keys and not key_of(o).startswith(below))
        return replace(self, overrides=tuple(kept))

    def arguments(self) -> list[str]:
        return [*(f"--config-dir={folder}" for folder in self.config_dirs), *self.overrides]

    def choices(self, group: str) -> list[str]:
        folders = (HOME / "conf", *map(Path, self.config_dirs))
        return sorted({file.stem for folder in folders for file in (folder / group).glob("[!_.]*.yaml")})
