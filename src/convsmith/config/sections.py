"""The groups that name no part: the recipe, which is the method; the trainer, which is the hardware; the logger."""

import os
import re
import secrets
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from convsmith.core.messages import UserError, counted
from convsmith.core.schema import Fraction, Incidental, Listed, ProperFraction, Schema
from convsmith.methods.schedules import gain

if TYPE_CHECKING:
    import torch

Precision = Literal["fp32", "bf16", "fp16"]
BatchLimit = PositiveInt | Annotated[float, Field(gt=0, le=1)] | None  # a count or a share
_LIGHTNING_SPELLINGS = {"32": "fp32", "32-true": "fp32", "bf16-mixed": "bf16", "16": "fp16", "16-mixed": "fp16"}


def _frozen_part(value: Any) -> str:
    text = "none" if value is None else f"stage{value}" if type(value) is int else str(value)
    if not re.fullmatch(r"none|stem|stage[1-9]\d{0,2}|backbone", text):
        raise UserError(f"There is no recipe.freeze={value}. Choose none, stem, stage1, stage2 and so on, or backbone.")
    return text


class RecipeConfig(Schema):
    name: str
    epochs: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    lr: NonNegativeFloat
    momentum: ProperFraction
    nesterov: bool
    weight_decay: NonNegativeFloat | None  # None leaves it to a registered optimizer
    decay_bn_and_bias: bool | Literal["outside_units"]
    clip_grad_norm: PositiveFloat | None

    schedule: str
    milestones: list[Fraction]
    decay: Annotated[float, Field(gt=0, le=1)]
    warmup: ProperFraction
    schedule_epochs: PositiveInt | None

    crop: Literal["pad", "reflect", "shift", "resized", "aspect", "none"]
    padding: Annotated[NonNegativeInt, Field(le=256)]
    crop_fraction: Annotated[float, Field(gt=0, le=1)]
    flip: bool

    policy: Literal["none", "autoaugment_cifar10", "autoaugment_imagenet", "trivialaugment"]
    cutout: NonNegativeInt
    mixup: NonNegativeFloat
    cutmix: NonNegativeFloat
    mix_probability: Fraction
    label_smoothing: ProperFraction
    shakedrop: ProperFraction
    stochastic_depth: ProperFraction
    ema: ProperFraction
    sam: NonNegativeFloat
    sync_batchnorm: bool

    restarts: list[PositiveInt] = Field(default_factory=list)
    color_jitter: ProperFraction = 0.0
    lighting: NonNegativeFloat = 0.0
    lr_steps: PositiveInt | None = None
    lr_images: PositiveInt | None = None
    statistics_images: NonNegativeInt = 0
    alternate_flips: bool = False
    full_epochs: Incidental[PositiveInt | None] = None
    begun_without: str | None = None  # what a stored run lacked of today's method. It gets a row of its own.
    sizes: Annotated[list[PositiveInt], Listed] = Field(default_factory=list)
    least_area: Annotated[float, Field(gt=0, le=1)] = 0.08
    balance: Literal["none", "logits", "sample", "loss"] = "none"
    freeze: Annotated[str, BeforeValidator(_frozen_part)] = "none"
    freeze_statistics: bool = False
    fit_classifier: bool = False
    mirror_filters: bool = False

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.nesterov and not self.momentum:
            raise UserError("recipe.momentum=0 needs recipe.nesterov=false.")
        if self.shakedrop and self.stochastic_depth:
            raise UserError("recipe.shakedrop and recipe.stochastic_depth exclude each other. Set one of them to 0.")
        return self

    @property
    def is_probe(self) -> bool:
        """Whether the regression on fixed features is all that it learns."""
        return self.fit_classifier and self.freeze == "backbone" and not self.lr

    def size_at(self, step: int, steps_per_epoch: int) -> int | None:
        """The side of a step's images, if there are `sizes`. Added epochs keep the last."""
        if not self.sizes:
            return None
        steps = (self.schedule_epochs or self.epochs) * steps_per_epoch
        return self.sizes[min(step, steps - 1) * len(self.sizes) // steps]

    def describe(self, steps_per_epoch: int | None = None) -> str:
        """With the highest rate of a run, if its `steps_per_epoch` are known."""
        multiple = gain(self, self.schedule_epochs or self.epochs, steps_per_epoch) if steps_per_epoch else 1
        rate = f"{self.lr * multiple:.4g}"
        if self.lr_steps and not steps_per_epoch:
            rate += f" for {self.lr_steps:,} steps"
        parts = [counted(self.epochs, "epoch"), f"batch {self.batch_size}", f"rate {rate} ({self.schedule})"]
        if self.is_probe:
            parts = ["a logistic regression"]
        elif self.fit_classifier:
            parts.insert(0, "from a logistic regression")
        if self.sizes:
            parts.append(f"at {'/'.join(map(str, self.sizes))} pixels")
        if self.mirror_filters:
            parts.append("filters in mirrored pairs")
        augmentations = "color_jitter", "lighting", "cutout", "mixup", "cutmix"
        switches = *augmentations, "label_smoothing", "shakedrop", "stochastic_depth", "ema", "sam"
        parts += [f"{name} {getattr(self, name):g}" for name in switches if getattr(self, name)]
        if self.policy != "none":
            parts.append(self.policy)
        if self.balance != "none":
            parts.append(f"classes balanced by {self.balance}")
        if self.freeze != "none":
            parts.append("frozen backbone" if self.freeze == "backbone" else f"frozen up to {self.freeze}")
        if self.freeze_statistics and self.freeze != "backbone":
            parts.append("frozen BatchNorm statistics")
        if self.sync_batchnorm:
            parts.append("synchronised BatchNorm")
        return f"{self.name}: {', '.join(parts)}"


def _spelling(value: Any) -> Any:
    return "gpu" if value == "cuda" else _LIGHTNING_SPELLINGS.get(str(value), value)


class TrainerConfig(Schema):
    """Only the methods that ask about the machine import PyTorch."""

    accelerator: Incidental[Annotated[Literal["auto", "cpu", "gpu"], BeforeValidator(_spelling)]]
    devices: Incidental[Annotated[int, Field(ge=1, le=64)] | Literal["auto"]]
    num_nodes: Incidental[PositiveInt]
    precision: Incidental[Annotated[Literal["auto", "fp32", "bf16", "fp16"], BeforeValidator(_spelling)]]
    accumulate: Incidental[PositiveInt]
    compile: Incidental[bool | Literal["auto", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]]
    pad_widths: Incidental[bool | Literal["auto"]]
    activation_checkpointing: Incidental[bool]
    checkpoint_minutes: Incidental[PositiveFloat]
    limit_train_batches: BatchLimit
    tf32: Incidental[bool] = True
    limit_val_batches: BatchLimit = None
    fast_dev_run: bool | NonNegativeInt = False
    log_every_n_steps: Incidental[PositiveInt] = 50
    profiler: Incidental[Literal["simple", "advanced", "pytorch"] | None] = None
    deterministic: Incidental[bool | Literal["warn"]] = False

    @property
    def on_gpu(self) -> bool:
        from convsmith.core.devices import has_cuda

        return self.accelerator == "gpu" or (self.accelerator == "auto" and has_cuda())

    @property
    def ranks_per_node(self) -> int:
        if self.devices == "auto":
            import torch

            return max(1, torch.cuda.device_count()) if self.on_gpu else 1
        return self.devices

    @property
    def world_size(self) -> int:
        return self.ranks_per_node * self.num_nodes

    @property
    def uses_cuda_graphs(self) -> bool:
        return self.compile in ("reduce-overhead", "max-autotune") and self.on_gpu

    def check_machine(self) -> None:
        import torch

        from convsmith.core.devices import cuda_fault

        if self.accelerator != "cpu" and (fault := cuda_fault()):
            raise UserError(
                f"The GPU cannot be used. {fault} task=check says more; trainer.accelerator=cpu goes on without it."
            )
        if self.on_gpu and self.ranks_per_node > (present := torch.cuda.device_count()):
            hint = " Under SLURM, ask for --gpus-per-node, not --gpus-per-task." if "SLURM_JOB_ID" in os.environ else ""
            raise UserError(
                f"trainer.devices={self.ranks_per_node} asks for more GPUs than the {present} that this machine has. "
                f"Lower it, or set trainer.accelerator=cpu.{hint}"
            )
        if self.precision == "fp16" and not self.on_gpu:
            raise UserError("trainer.precision=fp16 needs a GPU. Use fp32 or bf16.")

    def device(self, local_rank: int = 0) -> "torch.device":
        import torch

        return torch.device("cuda", local_rank) if self.on_gpu else torch.device("cpu")

    def training_precision(self) -> Precision:
        from convsmith.core.devices import has_native_bf16

        if self.precision != "auto":
            return self.precision
        if has_native_bf16(self.device()):
            return "bf16"
        return "fp16" if self.on_gpu else "fp32"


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
