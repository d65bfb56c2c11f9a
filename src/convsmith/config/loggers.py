"""The `logger` group."""

import os
import secrets
from typing import Annotated, Literal, Self

from pydantic import Field

from convsmith.core.schema import Schema


class LocalConfig(Schema):
    """A logger that writes into the run's folder."""

    name: Literal["local", "tensorboard"]

    def with_identity(self) -> Self:
        return self


class ServiceConfig(Schema):
    """A logger that keeps many runs in one place."""

    group: str | None
    run_name: str | None
    id: str | None

    def with_identity(self) -> Self:
        """With the keys that a new run fixes, so that it stays one run there when it is resumed."""
        return self if self.id else self.model_copy(update=self.identity())

    def identity(self) -> dict[str, str]:
        return {"id": secrets.token_hex(6)}


class MLflowConfig(ServiceConfig):
    name: Literal["mlflow"]
    experiment: Annotated[str, Field(min_length=1)]
    tracking_uri: str | None


class WandbConfig(ServiceConfig):
    name: Literal["wandb"]
    project: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")]
    entity: str | None
    tags: list[Annotated[str, Field(min_length=1, max_length=64)]]
    offline: bool

    def identity(self) -> dict[str, str]:
        """`wandb agent` has made the run already, and says which it is."""
        given = {"id": "WANDB_RUN_ID"}
        if os.environ.get("WANDB_SWEEP_ID"):
            given |= {"project": "WANDB_PROJECT", "entity": "WANDB_ENTITY"}
        return super().identity() | {key: os.environ[name] for key, name in given.items() if os.environ.get(name)}


LoggerConfig = Annotated[LocalConfig | MLflowConfig | WandbConfig, Field(discriminator="name")]
