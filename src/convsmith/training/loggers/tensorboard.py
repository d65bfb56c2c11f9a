import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from lightning.pytorch import loggers
from PIL import Image

from convsmith.core.messages import info
from convsmith.training.loggers.base import DashboardLogger


class RunLogger(loggers.TensorBoardLogger, DashboardLogger):
    """Every start of a run writes to one folder, which TensorBoard shows as one curve."""

    def __init__(self, _: object, folder: Path, first_step: int) -> None:
        # purge_step hides what a killed run logged after its last checkpoint.
        super().__init__(folder, name="tensorboard", version="", default_hp_metric=False, purge_step=first_step)
        info(f"To watch: tensorboard --logdir {shlex.quote(self.log_dir)}")

    @property
    def log_dir(self) -> str:
        return self.root_dir  # Lightning's would expand any $ in the path

    def log_pictures(self, paths: Mapping[str, Path], step: int) -> None:
        for name, path in paths.items():
            with Image.open(path) as image:
                self.experiment.add_image(name, np.asarray(image.convert("RGB")), step, dataformats="HWC")
