"""A run folder's config.yaml."""

from pathlib import Path

import yaml

from convsmith.config.root import Config
from convsmith.core.errors import UserError, first_line
from convsmith.core.files import write_text
from convsmith.core.yaml_limits import check_yaml

CONFIG = "config.yaml"


def write_config(folder: Path, config: Config) -> None:
    write_text(folder / CONFIG, yaml.safe_dump(config.to_stored(), sort_keys=False))


def read_config(folder: Path) -> Config:
    path = folder / CONFIG
    if not path.is_file():
        raise UserError(f"There is no run in {folder}: it has no {CONFIG}.")
    try:
        text = path.read_bytes()
        check_yaml(text, path)
        stored = yaml.safe_load(text)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"{path} is damaged ({first_line(error)}).") from error
    return Config.from_stored(stored, path)
