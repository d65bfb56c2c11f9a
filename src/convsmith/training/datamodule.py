"""The one LightningDataModule, for every data set."""

from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningDataModule

from convsmith.config.root import Config
from convsmith.core.messages import UserError
from convsmith.core.processes import cores
from convsmith.data.image_set import Splits
from convsmith.data.loaders import Batch, EvalLoader, TrainLoader, create_reader
from convsmith.data.samplers import TrainingSampler


class ImageDataModule(LightningDataModule):
    """Training, validation and test images. `trainer.predict` takes the test images."""

    def __init__(
        self, config: Config, splits: Splits, test_every_epoch: bool = False, rank_cores: int | None = None
    ) -> None:
        """The command sets `test_every_epoch` to draw the test error's curve, and knows which cores its ranks share."""
        super().__init__()
        self.config, self.splits = config.data, splits
        self.test_every_epoch, self.rank_cores = test_every_epoch, rank_cores
        self.transform = config.train_transform()
        count, recipe, limit = len(splits.training_images), config.recipe, config.trainer.limit_train_batches
        labels = splits.training_images.labels if recipe.balance == "sample" else None
        self.sampler = TrainingSampler(count, recipe.batch_size, config.seed, limit, recipe.alternate_flips, labels)
        self._train_loader: TrainLoader | None = None

    def setup(self, stage: str) -> None:
        if stage == "validate" and self.splits.val is None:
            raise UserError("There are no validation images. Hold some out with data.val_fraction=0.1.")

    def train_dataloader(self) -> TrainLoader:
        new_reader = partial(create_reader, self.splits.training_images, self.transform, self._device, self._workers)
        self._train_loader = TrainLoader(new_reader, self.sampler)
        return self._train_loader

    def val_dataloader(self) -> list[EvalLoader]:
        loaders = [self.test_dataloader()] if self.test_every_epoch else []
        if self.splits.val is not None:
            transform = self.config.eval_transform()
            loaders.append(EvalLoader(self.splits.val, transform, self._device, self._workers, "val"))
        return loaders

    def test_dataloader(self) -> EvalLoader:
        return EvalLoader(self.splits.test, self.config.eval_transform(), self._device, self._workers)

    predict_dataloader = test_dataloader

    def state_dict(self) -> dict[str, Any]:
        """Every checkpoint says which images it has learned from. Nothing is restored: the data decides it."""
        return {"seen": self.splits.seen.state_dict(), "departures": list(self.splits.departures)}

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch  # the loaders have done that

    def teardown(self, stage: Any = None) -> None:
        if self._train_loader is not None:
            self._train_loader.close()
            if stage == "fit":  # a Trainer keeps its loaders long after its last step
                self._train_loader.reader = None

    on_exception: Any = teardown

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    @property
    def _workers(self) -> int:
        ranks_per_node = self.trainer.num_devices if self.trainer else 1
        return self.config.num_workers(self.rank_cores or max(1, cores() // ranks_per_node))
