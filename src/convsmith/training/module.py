"""The one LightningModule, for every network and recipe."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn

from convsmith.config.recipe import RecipeConfig
from convsmith.config.trainer import TrainerConfig
from convsmith.data.batch_transforms import Mix, Normalize, cut_out
from convsmith.data.loaders import Batch, Feed
from convsmith.data.samplers import TrainingSampler, split_evenly
from convsmith.distributed.ranks import Ranks
from convsmith.layers.norm import frozen_running_stats
from convsmith.models.classifier import Classifier
from convsmith.training.metrics import Errors
from convsmith.training.optimizers import WeightAverage, ascended, create_optimizer


@dataclass
class _Stretch:
    """The rest of an epoch, cut from the stream of batches that serves the whole run."""

    stream: Iterator[Batch]
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        return islice(self.stream, self.length)


class Training(LightningModule):
    """One training step is one global batch, whatever the number of ranks and accumulation passes.

    `step` counts them over the whole run. Order, augmentation, noise and the learning rate all follow from it and the
    seed, which is why a run resumes exactly.
    """

    def __init__(
        self,
        network: Classifier,
        feed: Feed,
        sampler: TrainingSampler,
        normalize: Normalize,
        recipe: RecipeConfig,
        hardware: TrainerConfig,
        ranks: Ranks,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network, self.sampler, self.normalize = network, sampler, normalize
        self.recipe, self.hardware, self.ranks = recipe, hardware, ranks
        self.feed, self.step = feed, 0
        self.errors = Errors().to(ranks.device)
        self.mix = Mix(recipe.mixup, recipe.cutmix, recipe.mix_probability, network.spec.num_classes)
        self.average = WeightAverage(network, recipe.ema) if recipe.ema else None
        # The fused kernel leaves its momentum undefined if fp16's loss scaler skips the first step.
        self.optimizer = create_optimizer(network, recipe, fused=hardware.training_precision() != "fp16")
        self._scaler_state: dict[str, Any] = {}
        self._stream = self.feed.batches(())

        # An epoch's last, shorter batch runs eagerly, which saves compiling a second time.
        self._compiled: dict[int, Callable[[Tensor], Tensor]] = {}
        if hardware.compile:
            mode = None if hardware.compile is True else hardware.compile
            share = split_evenly(recipe.batch_size, ranks.world_size)[ranks.rank]
            compiled = torch.compile(network.forward, mode=mode, dynamic=False)
            self._compiled = dict.fromkeys(split_evenly(share, hardware.accumulate), compiled)

    @property
    def total_steps(self) -> int:
        return self.recipe.epochs * self.sampler.steps_per_epoch

    @property
    def epochs_done(self) -> int:
        return self.step // self.sampler.steps_per_epoch

    @property
    def at_epoch_end(self) -> bool:
        return self.step % self.sampler.steps_per_epoch == 0

    @property
    def evaluated(self) -> Classifier:
        """The network whose errors are reported and whose weights a checkpoint offers."""
        return self.average.network if self.average else self.network

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def on_fit_start(self) -> None:
        self._stream = self.feed.batches(self.sampler.draws(self.step, self.total_steps))
        if self._scaler_state:
            self.trainer.precision_plugin.load_state_dict(self._scaler_state)

    def close(self) -> None:
        """Stop the loader's workers."""
        self._stream.close()

    def train_dataloader(self) -> _Stretch:
        return _Stretch(self._stream, self.sampler.steps_per_epoch - self.step % self.sampler.steps_per_epoch)

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch  # the feed has done that

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.recipe.learning_rate(self.step, self.sampler.steps_per_epoch)
        self._reseed(0)
        usable = len(batch.labels) if len(batch.labels) > 1 else 0  # BatchNorm needs two; the others were broken
        images, labels = self.normalize(batch.pixels[:usable]), batch.labels[:usable]
        if self.recipe.cutout:
            images = cut_out(images, self.recipe.cutout)
        images, targets = self.mix(images, labels)

        self._find_gradient(images, targets, batch.total, labels)
        if self.recipe.sam:
            with ascended(list(self.network.parameters()), self.recipe.sam), frozen_running_stats(self.network):
                self._find_gradient(images, targets, batch.total, None)
        self.trainer.strategy.optimizer_step(self.optimizer, lambda: None)
        if self.average:
            self.average.update(self.network, first=self.step == 0)
        self.step += 1

    def _find_gradient(self, images: Tensor, targets: Tensor, total: int, labels: Tensor | None) -> None:
        """The gradient of the mean loss over the global batch. The pass is scored if `labels` are given."""
        self.optimizer.zero_grad()
        self._reseed(1)  # both passes of SAM see the same dropout and ShakeDrop
        torch.clear_autocast_cache()  # it would hand SAM's second pass the weights of the first
        largest_share = split_evenly(total, self.ranks.world_size)[0]
        passes = sum(map(bool, split_evenly(largest_share, self.hardware.accumulate)))  # fewer in a short last batch
        start = 0
        for number, size in enumerate(split_evenly(len(images), passes), 1):
            part, start = slice(start, start + size), start + size
            with self._gradients_shared(number == passes):
                logits = self._compiled.get(size, self.network)(images[part]).float()
                smoothing = self.recipe.label_smoothing
                loss = F.cross_entropy(logits, targets[part], reduction="none", label_smoothing=smoothing).sum()
                with torch.autocast(self.ranks.device.type, enabled=False):
                    self.manual_backward(loss * (self.ranks.world_size / total))  # DDP divides by the ranks
            if labels is not None:
                self.errors.update(logits.detach(), labels[part], loss.detach())

    def _gradients_shared(self, share: bool) -> AbstractContextManager[Any]:
        strategy = self.trainer.strategy
        return strategy.block_backward_sync() if isinstance(strategy, DDPStrategy) and not share else nullcontext()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.recipe.clip_grad_norm:  # here, fp16's gradients are already unscaled
            nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.clip_grad_norm)

    def _reseed(self, stream: int) -> None:
        words = [self.sampler.seed, 1 + stream, self.step, self.ranks.rank]
        seed = int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def capture(self) -> dict[str, Any]:
        """What resuming needs besides the evaluated weights. Every rank must call this."""
        return {
            "step": self.step,
            "weights": self.network.state_dict() if self.average else None,
            "momentum": self.optimizer.state_dict()["state"],
            "loss_scaler": self.trainer.precision_plugin.state_dict(),
            "epoch_totals": self.errors.compute(),
        }

    def restore(self, evaluated_weights: dict[str, Tensor], captured: dict[str, Any]) -> None:
        self.step = captured["step"]
        self.evaluated.load_state_dict(evaluated_weights)
        self.network.load_state_dict(captured["weights"] or evaluated_weights)
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": captured["momentum"]})
        self._scaler_state = captured["loss_scaler"]
        if self.ranks.main:
            self.errors.totals += captured["epoch_totals"].to(self.ranks.device)
