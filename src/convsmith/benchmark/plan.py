"""What one process of a benchmark is told, and what it reports."""

import time
from dataclasses import dataclass, field
from typing import Literal

import torch
from pydantic import Field

from convsmith.config.root import Config
from convsmith.core.devices import peak_megabytes, synchronize
from convsmith.core.machine import peak_resident_megabytes
from convsmith.core.schema import Schema


class Contender(Schema):
    loop: Literal["peer", "lightning", "bare"]
    tuned: bool = False  # peer: channels-last, torch.compile, and our precision
    keep_memory: bool = True
    packed: bool = False
    overrides: list[str] = Field(default_factory=list)


class Plan(Schema):
    config: Config
    contender: Contender
    steps: int
    warmup: int
    measure: Literal["step", "input"] = "step"
    images: str = ""  # the file of a pickled ImageSet
    launched: float = Field(default_factory=time.time)


class Timing(Schema):
    images_per_second: float
    startup_seconds: float  # from launching the process to its first step
    warmup_seconds: float  # what the first steps took beyond steady ones: compiling and autotuning
    peak_memory_mb: float
    memory_growth_mb: float  # of the process's peak, over the second half of the timed steps


@dataclass
class Stopwatch:
    """A loop calls `start`, and then `lap` after each step until that returns true."""

    plan: Plan
    device: torch.device
    laps: int = 0
    marks: list[float] = field(default_factory=list)
    halfway_megabytes: float = 0.0

    def start(self) -> None:
        synchronize(self.device)
        self.marks.append(time.time())

    def lap(self) -> bool:
        self.laps += 1
        timed = self.laps - self.plan.warmup
        if timed in (0, self.plan.steps):
            self.start()
        if timed == self.plan.steps // 2:
            self.halfway_megabytes = peak_resident_megabytes()
        return timed == self.plan.steps

    def timing(self) -> Timing:
        plan, (first, warm, last) = self.plan, self.marks
        step = (last - warm) / plan.steps
        return Timing(
            images_per_second=plan.config.recipe.batch_size / step,
            startup_seconds=first - plan.launched,
            warmup_seconds=max(0.0, warm - first - plan.warmup * step),
            peak_memory_mb=peak_megabytes(self.device),
            memory_growth_mb=peak_resident_megabytes() - self.halfway_megabytes,
        )
