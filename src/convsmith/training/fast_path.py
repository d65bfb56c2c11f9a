"""trainer.compile=auto: timing the ways to compute a step on this device and batch, and keeping the best."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from convsmith.config.root import Config
from convsmith.core.devices import DTYPES, synchronize, tf32_convolutions
from convsmith.core.messages import first_line
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import place
from convsmith.models.classifier import Classifier, copy_network
from convsmith.models.pyramidnet import PyramidNet

T = TypeVar("T")

_COMPILE_SECONDS = 20, 1  # a guess: to begin, and for each layer that has parameters
_MOST_SAVED = {"cpu": 0.15, "cuda": 0.5}  # the share of a run that compiling may save
_LEAST_GAIN = 1.03  # less is noise
_TIMED_SECONDS = 1


@dataclass(frozen=True)
class _Pass:
    loss: float
    gradient: Tensor

    def distance(self, other: "_Pass") -> float:
        gradients = (self.gradient - other.gradient).norm() / other.gradient.norm().clamp_min(1e-30)
        return abs(self.loss - other.loss) / max(other.loss, 1e-3) + float(gradients)


def choose_fast_path(config: Config, network: Classifier, ranks: Ranks, steps: int) -> tuple[Config, dict[str, Any]]:
    """The config with the winner's keys, and each candidate's seconds a pass or the reason why it was dropped.

    Every rank calls this and gets the same answer. `network` and the random state stay as they are.
    """
    gpus = [ranks.device] if ranks.device.type == "cuda" else []
    torch.backends.cudnn.benchmark = not config.trainer.deterministic  # as the Trainer will set it
    with torch.random.fork_rng(gpus), tf32_convolutions(config.trainer.tf32):
        return _Contest(config, network, ranks).run(steps)


class _Contest:
    def __init__(self, config: Config, network: Classifier, ranks: Ranks) -> None:
        self.config, self.network, self.ranks = config, network, ranks
        self.precision = config.trainer.training_precision()
        count = math.ceil(config.recipe.batch_size / ranks.world_size / config.trainer.accumulate)
        side, generator = config.data.image_size, torch.Generator().manual_seed(0)
        pixels = torch.randint(256, (count, side, side, 3), generator=generator, dtype=torch.uint8)
        self.images = config.normalizer()(pixels.to(ranks.device))
        self.labels = torch.randint(config.data.num_classes, (count,), generator=generator).to(ranks.device)
        self.outcomes: dict[str, Any] = {}
        self.best, self.best_name = config, ""

    def run(self, steps: int) -> tuple[Config, dict[str, Any]]:
        trainer = self.config.trainer
        eager = self.config.changed(trainer={"compile": False, "pad_widths": trainer.pad_widths is True})
        self._take_reference(eager)
        self._enter("eager", eager)
        can_pad = isinstance(self.network.backbone, PyramidNet) and self.network.spec.supports("padding")
        if trainer.pad_widths == "auto" and can_pad:
            self._enter("padded", eager.changed(trainer={"pad_widths": True}))
        candidates = {"compiled": self.best.changed(trainer={"compile": True})}
        if self.ranks.device.type == "cuda" and not self.config.repeats_passes:
            # Eagerly the host is the limit, and padding shows no gain. In a graph the tensor cores do.
            graphs = eager.changed(trainer={"compile": "reduce-overhead"})
            candidates["CUDA graphs"] = graphs
            if "padded" in self.outcomes:
                candidates["padded CUDA graphs"] = graphs.changed(trainer={"pad_widths": True})
        worthwhile = self._may_repay_compiling(steps)
        for name, config in candidates.items():
            if worthwhile:
                self._enter(name, config)
            else:
                self.outcomes[name] = "the run is too short to repay it"
        return self.best, {"chosen": self.best_name, "candidates": self.outcomes}

    def _take_reference(self, eager: Config) -> None:
        """How far rounding alone moves this network's gradient shows when its input is moved by one rounding."""
        one_pass = self._prepare(eager)
        self.reference = one_pass(self.images)
        in_tf32 = self.precision == "fp32" and self.images.is_cuda and eager.trainer.tf32
        rounding = torch.finfo(torch.float16 if in_tf32 else DTYPES[self.precision]).eps
        moved = one_pass(self.images * (1 + rounding * torch.randn_like(self.images)))
        self.tolerance = 0.02 + 3 * moved.distance(self.reference)

    def _may_repay_compiling(self, steps: int) -> bool:
        layers = sum(next(layer.parameters(recurse=False), None) is not None for layer in self.network.modules())
        passes = steps * self.config.trainer.accumulate * (2 if self.config.recipe.sam else 1)
        saved = _MOST_SAVED[self.ranks.device.type] * passes * self.outcomes[self.best_name]
        compilations = max(1, len(set(self.config.recipe.sizes)))
        return bool(saved > _COMPILE_SECONDS[0] + _COMPILE_SECONDS[1] * layers * compilations)

    def _enter(self, name: str, config: Config) -> None:
        mine: float | str
        try:
            mine = self._time(config, is_reference=not self.outcomes)
        except Exception as error:  # a compiler can raise anything
            if not self.outcomes:
                raise
            mine = f"it failed ({first_line(error)[:100]})"
        everyone = self.ranks.all_gather(mine)
        faults = [outcome for outcome in everyone if isinstance(outcome, str)]
        self.outcomes[name] = faults[0] if faults else max(everyone)
        if not faults and (not self.best_name or _LEAST_GAIN * self.outcomes[name] < self.outcomes[self.best_name]):
            self.best, self.best_name = config, name

    def _time(self, config: Config, is_reference: bool) -> float | str:
        one_pass = self._prepare(config)
        for _ in range(3 if config.trainer.compile else 1):  # CUDA graphs are replayed from the third pass on
            found = one_pass(self.images)
        if not (is_reference or found.distance(self.reference) <= self.tolerance):
            return "its loss or gradients differ from eager's"
        seconds: list[float] = []
        while len(seconds) < 3 or (sum(seconds) < _TIMED_SECONDS and len(seconds) < 50):
            synchronize(self.ranks.device)
            started = time.perf_counter()
            one_pass(self.images)
            seconds.append(time.perf_counter() - started)
        return statistics.median(seconds)

    def _prepare(self, config: Config) -> Callable[[Tensor], _Pass]:
        network = place(copy_network(self.network, config.seed), config, self.ranks.device).train()
        for layer in network.modules():  # compiled code draws other random numbers
            if "Drop" in type(layer).__name__ or "Stochastic" in type(layer).__name__:
                layer.eval()
        forward = compile_forward(network.forward, config.trainer.compile) if config.trainer.compile else network
        scale = 256 if self.precision == "fp16" else 1

        def one_pass(images: Tensor) -> _Pass:
            network.zero_grad()
            with torch.autocast(images.device.type, DTYPES[self.precision], enabled=self.precision != "fp32"):
                loss = F.cross_entropy(forward(images).float(), self.labels)
            (loss * scale).backward()
            gradient = torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])
            return _Pass(loss.item(), gradient)

        return one_pass


def compile_forward(forward: Callable[[Tensor], T], mode: bool | str) -> Callable[[Tensor], T]:
    return torch.compile(forward, mode=mode if isinstance(mode, str) else None, dynamic=False)
