"""The `trainer` group: the hardware, how the work is laid on it, and aids to debugging."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from convsmith.core.messages import UserError
from convsmith.core.schema import Incidental, Schema

if TYPE_CHECKING:
    import torch

Precision = Literal["fp32", "bf16", "fp16"]

BatchLimit = PositiveInt | Annotated[float, Field(gt=0, le=1)] | None  # a count or a share

_LIGHTNING_SPELLINGS = {"32": "fp32", "32-true": "fp32", "bf16-mixed": "bf16", "16": "fp16", "16-mixed": "fp16"}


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
