"""Hydra's flags that print and stop: --cfg, --package, --resolve and --info."""

import logging

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf, read_write

from convsmith.config.compose import Job
from convsmith.config.hydra_bridge import as_literal, hydra_for
from convsmith.core.messages import UserError, info


def show_config(job: Job, part: str, package: str | None, resolve: bool) -> None:
    """`part` is job, hydra or all. The job's part is always resolved: it shows what would run."""
    shown = OmegaConf.create({} if part == "hydra" else as_literal(job.config.plain()))
    if part != "job":
        with hydra_for(job.composed) as hydra:
            composed = hydra.compose_config("config", list(job.composed.overrides), RunMode.RUN, from_shell=False)
            HydraConfig.instance().set_config(composed)
            if resolve:
                with read_write(composed.hydra):
                    OmegaConf.resolve(composed.hydra)
            settings = OmegaConf.to_container(composed.hydra)
        shown.hydra = as_literal(settings)
    if package not in (None, "_global_"):
        absent = object()
        shown = OmegaConf.select(shown, str(package), default=absent)
        if shown is absent:
            raise UserError(f"The config has no {package}. --cfg job shows all of it.")
        if not OmegaConf.is_config(shown):
            info(str(shown))
            return
        info(f"# @package {package}")
    info(yaml.safe_dump(OmegaConf.to_container(shown, resolve=True), sort_keys=False).rstrip())


def show_info(job: Job, topic: str) -> None:
    root = logging.getLogger()  # Hydra prints through it
    level, handlers = root.level, list(root.handlers)
    try:
        with hydra_for(job.composed) as hydra:
            hydra.show_info(topic, "config", list(job.composed.overrides))
    finally:
        root.setLevel(level)
        root.handlers = handlers
