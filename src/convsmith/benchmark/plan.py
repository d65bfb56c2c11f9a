"""What one process of a benchmark is told, what it reports, and what its rate is set against."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, Self

import torch
from pydantic import Field

from convsmith.config.root import Config
from convsmith.core.devices import DTYPES, peak_megabytes, synchronize
from convsmith.core.intervals import half_width
from convsmith.core.schema import Schema

LEAST_ROUNDS = 4  # fewer may agree by chance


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


@dataclass
class Stopwatch:
    """A loop calls `start`, and then `lap` after each step until that returns true."""

    plan: Plan
    device: torch.device
    laps: int = 0
    marks: list[float] = field(default_factory=list)

    def start(self) -> None:
        synchronize(self.device)
        self.marks.append(time.time())

    def lap(self) -> bool:
        self.laps += 1
        timed = self.laps - self.plan.warmup
        if timed in (0, self.plan.steps):
            self.start()
        return timed == self.plan.steps

    def timing(self) -> Timing:
        plan, (first, warm, last) = self.plan, self.marks
        step = (last - warm) / plan.steps
        return Timing(
            images_per_second=plan.config.recipe.batch_size / step,
            startup_seconds=first - plan.launched,
            warmup_seconds=max(0.0, warm - first - plan.warmup * step),
            peak_memory_mb=peak_megabytes(self.device),
        )


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float | None  # the 95% interval; one round gives none
    high: float | None
    rounds: int

    @classmethod
    def of(cls, rates: Sequence[float], reference: Sequence[float]) -> Self:
        """Pairing by round cancels the machine's drift. The reference may have run for longer."""
        logs = [math.log(rate / other) for rate, other in zip(rates, reference, strict=False)]
        mean, width = statistics.fmean(logs), half_width(logs)
        if width is None:
            return cls(math.exp(mean), None, None, 1)
        return cls(math.exp(mean), math.exp(mean - width), math.exp(mean + width), len(logs))

    def is_within(self, share: float) -> bool:
        return self.rounds >= LEAST_ROUNDS and self.high is not None and self.high <= (1 + share) * self.value


@cache
def matrix_rate(device: torch.device, precision: str) -> float:
    """The multiply-adds a second of a large matrix product."""
    side = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(side, side, device=device, dtype=DTYPES[precision])
    # The same product as a 1×1 convolution goes through another library, which is faster on some processors.
    image, filters = matrix.view(1, 32, -1, side).permute(0, 3, 1, 2), matrix.view(side, side, 1, 1)
    seconds = []
    for work in (lambda: matrix @ matrix, lambda: torch.conv2d(image, filters)) * 6:
        synchronize(device)
        started = time.perf_counter()
        work()
        synchronize(device)
        seconds.append(time.perf_counter() - started)
    return side**3 / min(seconds)
