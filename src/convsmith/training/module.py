"""The one LightningModule, for every network and recipe."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from io import BytesIO
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from convsmith.config.root import Config
from convsmith.core.devices import tf32_convolutions
from convsmith.core.fingerprint import KEY, changed_code, changes_in, code_of_parts
from convsmith.core.messages import UserError
from convsmith.core.seeding import seed_generators
from convsmith.data.image_set import ImageSet
from convsmith.data.loaders import Batch, rank_and_world_size, upload
from convsmith.data.samplers import split_evenly
from convsmith.data.transforms import resize
from convsmith.evaluation.loop import evaluating, place, require_readable
from convsmith.evaluation.metrics import ErrorMetrics, EvaluationMetrics
from convsmith.evaluation.views import logits_over_views
from convsmith.layers.foreign import has_hooks
from convsmith.layers.norm import convert_sync_batchnorm, frozen_running_stats, share_running_state
from convsmith.methods.mirroring import MirrorTies
from convsmith.methods.muon import BatchedMuon
from convsmith.methods.objective import Objective
from convsmith.methods.wrappers import ascended, start_momentum_at_zero, update_average
from convsmith.models.classifier import Classifier, copy_network, create_network
from convsmith.training.callback_code import may_take_views, starting_values
from convsmith.training.fast_path import compile_forward
from convsmith.training.inputs import Teacher, check_batch
from convsmith.training.lightning_internals import loop_state, start_epoch_afresh
from convsmith.training.probe import fit_classifier
from convsmith.training.scored import ScoredWeights, State, differing, rebuild
from convsmith.training.statistics import FinalStatistics
from convsmith.training.users_trainer import check_length, check_settings, check_sizes
from convsmith.weights.files import header, read_weights


class ClassifierModule(LightningModule):
    """A network and its recipe. One training step is one global batch, on any number of ranks and passes.

    Order, augmentation, noise and the learning rate follow from the seed and `global_step`, which is why a run
    resumes exactly. Optimization is manual, because SAM and uneven accumulation need several backward passes a step.
    """

    def __init__(
        self, config: dict[str, Any], classes: list[str] | None = None, network: Classifier | None = None
    ) -> None:
        """`config` is in its stored form, which is plain enough for `weights_only=True`."""
        super().__init__()
        self.save_hyperparameters(config)
        self.automatic_optimization = False
        self.config = Config.from_stored(config, "The module's config")
        self.recipe = recipe = self.config.recipe
        self.classes = classes
        self.network = network or create_network(self.config.network, self.config.seed)
        self.network.freeze(recipe.freeze, recipe.freeze_statistics)
        self.average = copy_network(self.network, self.config.seed).requires_grad_(False) if recipe.ema else None
        self.normalize = self.config.normalizer()
        self.objective: Objective | None = None  # only training needs its plugins and its teacher
        self.has_unused_parameters = False
        self.train_metrics = ErrorMetrics()
        self.val_metrics = EvaluationMetrics(self.config)
        self.test_metrics = EvaluationMetrics(self.config)
        self.last_lr = 0.0
        self.departures: list[str] = []  # of the run so far, for the evaluations of its checkpoints
        self.code = code_of_parts(self.config.parts)
        self.allows_changed_code = False
        self.others_may_draw = True  # between the passes: callbacks, or a registered optimizer
        # Users' code may change the network in any way. The command sets None where there is no such code.
        self.scored: ScoredWeights | None = ScoredWeights(self.config)
        self._statistics = FinalStatistics()
        self._features: Tensor | None = None  # of each training image, if the run is a probe
        self._ties: MirrorTies | None = None
        self._objective_state: dict[str, Any] = {}  # from a checkpoint that was loaded before the objective was built
        self._compiled: dict[int, Callable[[Tensor], tuple[Tensor, Tensor | None]]] = {}

    def build_objective(self) -> Objective:
        """Builds the loss, the augmentation and the schedule once, and tries any that come from a plugin."""
        if self.objective is None:
            teacher = Teacher.of(self.config.changed(allow_changed_code=self.allows_changed_code), self.classes)
            self.objective = Objective(self.config, teacher and teacher.to(self.device)).to(self.device)
            if self.config.needs_plugins or self.config.trainer.world_size > 1:
                self.has_unused_parameters = self.objective.rehearse(self.network)
            if self._objective_state:
                self.objective.load_state_dict(self._objective_state)
        return self.objective

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning notes its current hook here forty times a step, and `nn.Module` would search each for tensors."""
        if name in ("_current_fx_name", "last_lr"):
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    @property
    def evaluated(self) -> Classifier:
        """The network whose errors are reported and whose weights a checkpoint offers."""
        return self.average or self.network

    def forward(self, images: Tensor) -> Tensor:
        """Normalised NCHW images to logits."""
        return self.network(images) if self.training else self.evaluated(images)

    def setup(self, stage: str) -> None:
        device, hardware = self.trainer.strategy.root_device, self.config.trainer
        check_settings(self.trainer)
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        if stage == "fit":
            if not self.trainer.checkpoint_callbacks:  # nothing is saved
                self.scored = None
            check_batch(self.config, self.trainer.world_size)
            if not self.training:  # as it is after load_from_checkpoint
                self.train()
            self.build_objective()
            self._seed_for_users_code(stream=5)
            if self.scored:
                self.scored.starting_values = starting_values(callbacks, self.config.parts)
            if self.recipe.sync_batchnorm and self.trainer.world_size > 1:
                convert_sync_batchnorm(self.network, on_gpu=device.type == "cuda")
                self.network.freeze(self.recipe.freeze, self.recipe.freeze_statistics)  # the new layers too
        needs_plain_weights = may_take_views(callbacks)
        for network in {self.network, self.evaluated}:
            place(network, self.config, device)
            if needs_plain_weights:
                network.to(memory_format=torch.contiguous_format)
        if stage == "fit" and hardware.compile not in (False, "auto"):  # the command has replaced auto by its choice
            compiled = compile_forward(self._forward_for_loss, hardware.compile)
            # An epoch's last batch has another size. It runs eagerly, which saves compiling a second time.
            share = split_evenly(self.recipe.batch_size, self.trainer.world_size)[self.global_rank]
            self._compiled = dict.fromkeys(split_evenly(share, hardware.accumulate), compiled)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.build_objective()
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = self.config.optimizer.optimize(trained, self.network, self.recipe)
        if isinstance(optimizer, BatchedMuon):  # our other optimizers are fused, and launch next to nothing
            optimizer.as_graph = self.config.trainer.uses_cuda_graphs
        for group in optimizer.param_groups:  # a registered optimizer may give its groups different rates
            group["lr_scale"] = float(group["lr"]) / self.recipe.lr if self.recipe.lr else 1.0
        return optimizer

    # Training

    def on_train_start(self) -> None:
        start_epoch_afresh(self.trainer)
        objective = self.build_objective()
        if isinstance(objective.teacher, Teacher):
            objective.teacher = objective.teacher.to(self.device)
        if self.recipe.balance != "none":
            objective.balance_classes(self._training_images.labels, self.device)
        if self.recipe.mirror_filters:
            self._ties = MirrorTies(self.network)
        if self._ties and self.global_step == 0:
            self._ties.tie_weights()
        self._set_learning_rate()
        start_momentum_at_zero(self.trainer.optimizers[0])
        check_length(self.trainer, self.recipe)
        check_sizes(self.trainer, self.recipe)
        if self.scored:  # the callbacks have made their changes by now
            for network in {self.network, self.evaluated}:
                self.scored.checked_state_of(network, with_hooks=True)
        self._seed_for_users_code(stream=6)

    @property
    def _training_images(self) -> ImageSet:
        images: ImageSet = self.trainer.datamodule.splits.training_images  # type: ignore[attr-defined]
        return images

    def on_train_epoch_start(self) -> None:
        if self.recipe.fit_classifier and self.global_step == 0:
            most = int(self.trainer.num_training_batches) * self.recipe.batch_size + 1  # a last image joins a batch
            self._features = fit_classifier(self.network, self._training_images, self.config, most)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        if batch_idx == 0:
            self.train_metrics.reset()
        if self.recipe.statistics_images and (
            batch_idx == 0 or self._statistics.layers is None or self.trainer.is_last_batch
        ):
            self._statistics.note_learning_layers(self.network)
        if self.trainer.world_size > 1 and self.config.steps_need_plugins:
            share_running_state(self)
        with tf32_convolutions(self.config.trainer.tf32):
            loss = self._compute_gradient(batch, count_errors=True)
            if self.recipe.sam:
                with ascended(list(self.parameters()), self.recipe.sam), frozen_running_stats(self):
                    self._compute_gradient(batch, count_errors=False)

        optimizer = self.optimizers()
        assert not isinstance(optimizer, list)
        self.last_lr = optimizer.param_groups[0]["lr"]
        self._seed_for_users_code(stream=7)
        with torch.autocast(self.device.type, enabled=False):
            if self._ties:
                self._ties.tie_gradients()
            optimizer.step()
            if self._ties:  # or the pairs would drift apart by rounding
                self._ties.tie_weights()
        if self.average:
            update_average(self.average, self.network, self.recipe.ema, self.global_step - 1)
        self._set_learning_rate()
        return loss

    def _compute_gradient(self, batch: Batch, count_errors: bool) -> Tensor:
        """The gradient of the mean loss over the global batch. Both of SAM's calls get the same random draws."""
        world_size, objective, total = self.trainer.world_size, self.build_objective(), batch.total
        self.trainer.optimizers[0].zero_grad()
        torch.clear_autocast_cache()  # it would hand SAM's second pass the weights of the first
        if objective.augmentation_draws:
            self._seed(stream=1, rank=self.global_rank)
        images, labels = self.normalize(batch.pixels), batch.labels
        if len(labels) == 1:  # unreadable files can leave one image, on which BatchNorm cannot train
            images, labels = images[:0], labels[:0]
        images, targets = objective.augment(images, labels)
        if size := self.recipe.size_at(self.global_step, int(self.trainer.num_training_batches)):
            images = resize(images, size)
        images = images.contiguous(memory_format=self.normalize.memory_format)
        labels = labels if targets.ndim > 1 else targets

        self._seed(stream=2, rank=self.global_rank)
        progress = min(1.0, self.global_step / (self.recipe.epochs * self.trainer.num_training_batches))
        # Every rank takes as many passes as the one with the most images. A short last batch needs fewer.
        largest_share = split_evenly(total, world_size)[0]
        passes = sum(size > 0 for size in split_evenly(largest_share, self.config.trainer.accumulate))
        no_sync = getattr(self.trainer.strategy, "block_backward_sync", nullcontext)
        start, losses = 0, []
        for number, count in enumerate(split_evenly(len(images), passes), 1):
            part = slice(start, start + count)
            start += count
            with no_sync() if number < passes else nullcontext():
                outputs = self._training_outputs(images[part], batch.indices[part])
                summed = objective.summed_loss(self.network, outputs, images[part], targets[part], progress)
                loss = summed * (world_size / total)  # DDP divides by the ranks
                with torch.autocast(self.device.type, enabled=False):
                    # All passes go back through the one graph of a trainable augmentation.
                    self.manual_backward(loss, retain_graph=images.requires_grad or targets.requires_grad)
            losses.append(loss.detach())
            if count_errors:
                self.train_metrics.update(outputs[0].detach().float(), labels[part], summed.detach())
        return sum(losses[1:], losses[0])

    def _forward_for_loss(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.config.part("loss").supports("logits_alone"):
            return self.network(images), None
        return self.network.logits_and_features(images)

    def _training_outputs(self, images: Tensor, indices: np.ndarray) -> tuple[Tensor, Tensor | None]:
        if self._features is not None:  # a probe's steps only measure its training error
            return self.network.classifier(upload(self._features[indices], self.device)), None
        # SyncBatchNorm accepts an empty batch, and dummy images would skew its statistics.
        if len(images) or self.recipe.sync_batchnorm:
            if len(images) not in self._compiled or has_hooks(self.network):  # compiled code would not call new hooks
                return self._forward_for_loss(images)
            self.network.backbone.step_aside_for_hooks()
            return self._compiled[len(images)](images)
        # A rank without images still joins the exchange of gradients, and many networks refuse an empty batch.
        with frozen_running_stats(self.network):
            return self.network(images.new_empty(2, *images.shape[1:]).normal_())[:0], None

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if not self.recipe.clip_grad_norm:
            return
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if scaler and getattr(optimizer, "_step_supports_amp_scaling", False):  # Lightning leaves that to its step
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(self.parameters(), self.recipe.clip_grad_norm)

    def _set_learning_rate(self) -> None:
        if self.config.schedule.needs_plugin:
            self._seed(stream=4, rank=0)  # all ranks must take the same rate, even if it is drawn
        rate = self.build_objective().learning_rate(self.global_step, int(self.trainer.num_training_batches))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = rate * group["lr_scale"]

    def _seed(self, stream: int, rank: int) -> None:
        """Each `stream` has draws of its own. The sampler has the streams 0 and 3."""
        words = [self.config.seed, stream, self.global_step, rank]
        seed_generators(int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0]), self.device)

    def _seed_for_users_code(self, stream: int) -> None:
        """A callback or an optimizer that draws must do the same to the weights on every rank."""
        if self.others_may_draw:
            self._seed(stream, rank=0)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self._seed_for_users_code(stream=6)
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if (every and self.global_step % every == 0) or self.trainer.should_stop:  # the steps that Lightning logs
            loss = self.trainer.strategy.reduce(outputs["loss"].clone(), reduce_op="mean")
            self.log("train/loss_step", loss.cpu(), prog_bar=True)  # a progress bar reads it again at every step
            self.log("trainer/lr", torch.tensor(self.last_lr, dtype=torch.float64))

    def on_train_epoch_end(self) -> None:
        if self._is_last_step and self._statistics.step != self.global_step:  # there was no validation
            self._estimate_statistics(self.evaluated)
        self._log_scores("train", self.train_metrics)
        self.log_numbers({"trainer/lr": self.last_lr})

    # Evaluation

    def on_validation_epoch_start(self) -> None:
        self.val_metrics.reset()
        self.test_metrics.reset()
        if self.trainer.world_size > 1:  # rank 0's BatchNorm statistics are the ones that a checkpoint keeps
            for tensor in (*self.evaluated.buffers(), *(self.evaluated.parameters() if self.scored else ())):
                dist.broadcast(tensor.detach(), 0)
        if self.trainer.state.fn != "fit" or self.trainer.sanity_checking:
            return
        # A callback may have lent the network other weights for the scoring, such as their average.
        if self._is_last_step and self._statistics.step != self.global_step:
            self._estimate_statistics(self.evaluated)
        if self.scored:
            if self.average:  # whose weights are trained in the other network
                self.scored.checked_state_of(self.network)
            self.scored.step, self.scored.state = self.global_step, self.scored.checked_state_of(self.evaluated)

    def on_validation_end(self) -> None:
        if self.scored and self.scored.step == self.global_step and self.trainer.state.fn == "fit":
            self.scored.afterwards = self.scored.state_of(self.evaluated)

    @property
    def _is_last_step(self) -> bool:
        return self.global_step == self.trainer.estimated_stepping_batches or self.trainer.should_stop

    def _estimate_statistics(self, network: Classifier) -> bool:
        splits = getattr(getattr(self.trainer, "datamodule", None), "splits", None)
        return self._statistics.estimate(network, self.config, splits, self.global_step, self.scored)

    def final_network(self, device: torch.device, saved: State | None) -> tuple[Classifier, bool]:
        """After `fit`: the network that the run ends with, and whether it is another than was scored and saved.

        It is another if a callback stopped the run after the scoring, or changed the weights. `saved` are the weights
        of a resumed run that had no step left.
        """
        network, changed = self.evaluated.to(device), False
        if saved:
            network = rebuild(self.config, saved, device)
            self._statistics.note_learning_layers(self.network)
        elif self.scored:
            now = self.scored.checked_state_of(network)
            changed = bool(differing(now, self.scored.afterwards) and differing(now, self.scored.state))
            changed = self.trainer.strategy.reduce_boolean_decision(changed, all=False)
            network = rebuild(
                self.config, self.trainer.strategy.broadcast(now) if changed else self.scored.state, device
            )
        if changed or self._statistics.step != self.global_step:
            changed |= self._estimate_statistics(network)
        return network, changed

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        logits = self.predict_step(batch)
        require_readable(batch)
        is_checked = self.scored and self.trainer.state.fn == "fit" and self.scored.step == self.global_step
        if self.scored and is_checked and batch_idx == 0 and len(logits) and has_hooks(self.evaluated):
            self.scored.check_hooks(self.normalize(batch.pixels), logits)
        (self.val_metrics if batch.split == "val" else self.test_metrics).record(batch, logits)
        return logits

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val", self.val_metrics)
        self._log_scores("test", self.test_metrics)

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, batch: Batch) -> Tensor:
        if not len(batch.pixels):
            return torch.empty(0, self.network.spec.num_classes, device=self.device)
        with evaluating(self.evaluated):
            return logits_over_views(self.evaluated, self.normalize(batch.pixels), self.config.data.test_views)

    def _log_scores(self, split: str, metrics: ErrorMetrics) -> None:
        scores = metrics.scores()
        if scores.samples:
            self.log_numbers({f"{split}/{name}": value for name, value in scores.numbers().items()})

    def log_numbers(self, numbers: Mapping[str, float]) -> None:
        """`self.log` at an epoch's end, without its rounding to float32. The ranks' largest value counts."""
        for name, number in numbers.items():
            value = torch.tensor(number, dtype=torch.float64, device=self.device)
            self.log(name, value, reduce_fx="max", sync_dist=True)

    # Checkpoints: weights/files.py lists their keys

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        epoch, batch = divmod(self.global_step, self.trainer.num_training_batches)
        checkpoint |= header(self.config.to_stored(), self.classes)
        checkpoint["position"] = {"epoch": int(epoch), "batch": int(batch)}
        checkpoint["departures"] = self.departures
        checkpoint["code"] = self.code
        whole, prefix = checkpoint["state_dict"], "average." if self.average else "network."  # as callbacks left it
        own = {key.removeprefix(prefix): value for key, value in whole.items() if key.startswith(prefix)}
        checkpoint["state_dict"] = offered = self._offered(own)
        if "optimizer_states" in checkpoint:  # and not weights alone
            strategy = self.trainer.strategy
            totals = self.train_metrics.totals.to(strategy.root_device, copy=True)
            checkpoint["epoch_totals"] = strategy.reduce(totals, reduce_op="sum").cpu()
            replaced = self._statistics.replaced if self._statistics.step == self.global_step else {}
            checkpoint["unscored_state"] = differing(own | (replaced if not differing(own, offered) else {}), offered)
            checkpoint["other_state"] = {key: value for key, value in whole.items() if not key.startswith(prefix)}

    def _offered(self, own: State) -> State:
        """The weights that loading the checkpoint gives: those that were scored at this step, if any were."""
        if self.scored is None:
            return own
        if self.scored.step == self.global_step and not self.trainer.state.finished:
            return self.scored.state
        return {key: own.get(key, value) for key, value in self.scored.state_of(self.evaluated).items()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        resumes = self._trainer is not None and self.trainer.state.fn == "fit"
        parts = (
            [part for part in self.config.parts if part.its_group != "metric"] if resumes else self.config.network_parts
        )
        if not self.allows_changed_code and (changes := changes_in(parts, checkpoint.get("code", {}))):
            raise changed_code(changes, "this checkpoint", f"or give {KEY} to convsmith.configure or load_model")
        self.classes = checkpoint["classes"]
        prefixes = ("network.", "average.") if self.average else ("network.",)
        state = {prefix + key: value for prefix in prefixes for key, value in checkpoint["state_dict"].items()}
        state |= checkpoint.get("other_state", {})
        if resumes:
            state |= {prefixes[-1] + key: value for key, value in checkpoint.get("unscored_state", {}).items()}
            present = self.state_dict().keys()  # a parametrized layer has no `weight` of its own
            state = {key: value for key, value in state.items() if key in present or not key.startswith(prefixes)}
        if self.objective is None:
            names = [name for name in state if name.startswith("objective.")]
            self._objective_state = {name.removeprefix("objective."): state.pop(name) for name in names}
        elif "other_state" not in checkpoint:  # weights alone
            state |= self.objective.state_dict(prefix="objective.")
        checkpoint["state_dict"] = state
        if "optimizer_states" not in checkpoint:
            return
        checkpoint["loops"] = loop_state(checkpoint["global_step"], **checkpoint["position"])
        if "param_groups" not in checkpoint["optimizer_states"][0]:  # they follow from the config
            checkpoint["optimizer_states"][0]["param_groups"] = self.configure_optimizers().state_dict()["param_groups"]
        self.train_metrics.reset()
        if rank_and_world_size()[0] == 0:  # the stored totals are those of all ranks
            self.train_metrics.totals = checkpoint["epoch_totals"].to(self.train_metrics.device)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """As in Lightning, for a checkpoint, a run folder or an export. The module is in evaluation mode."""
        checkpoint = read_weights(checkpoint_path).checkpoint
        if not checkpoint:
            raise UserError(f"{checkpoint_path} is another project's file. convsmith.load_model reads those.")
        migrated = BytesIO()
        torch.save(checkpoint, migrated)
        migrated.seek(0)
        return super().load_from_checkpoint(migrated, *args, **kwargs).eval()
