"""The `logger` group."""

from typing import Annotated, Literal

from pydantic import Field

from convsmith.core.schema import Schema


class LocalConfig(Schema):
    name: Literal["local"]


class TensorBoardConfig(Schema):
    name: Literal["tensorboard"]


class ServiceConfig(Schema):
    """A logger that keeps many runs in one place."""

    group: str | None
    run_name: str | None
    id: str | None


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


LoggerConfig = Annotated[LocalConfig | TensorBoardConfig | MLflowConfig | WandbConfig, Field(discriminator="name")]
