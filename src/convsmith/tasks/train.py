"""task=train. Printing the config needs no PyTorch, and starting the ranks no Lightning, so the imports wait."""

from typing import TYPE_CHECKING

from convsmith.config.callbacks import check_monitors, create_callbacks
from convsmith.config.compose import Job
from convsmith.runs.folder import require_no_run

if TYPE_CHECKING:
    from convsmith.distributed.ranks import Ranks


def check(job: Job, _: object) -> None:
    from convsmith.training.inputs import check_batch, check_metrics, check_network

    config = job.config
    check_network(config)
    check_batch(config, config.trainer.world_size)
    check_metrics(config, knows_classes=config.data.is_benchmark)
    check_monitors(create_callbacks(config.callbacks), validated=True)  # missing validation images show later


def run(job: Job, _: object) -> None:
    from convsmith.distributed.ranks import on_ranks

    if not job.config.resume:
        require_no_run(job.config.run_dir)
    on_ranks(job, _train)


def _train(job: Job, ranks: "Ranks") -> None:
    from convsmith.training.train import train

    train(job, ranks)
