"""task=train"""

from convsmith.config.callbacks import check_monitors, create_callbacks
from convsmith.config.compose import Job
from convsmith.core.errors import require_extra
from convsmith.distributed.launcher import on_ranks
from convsmith.distributed.ranks import Ranks
from convsmith.runs.folder import require_no_run


def check(job: Job, _: object) -> None:
    config = job.config
    config.check_network()
    config.check_batch(config.trainer.world_size)
    check_monitors(create_callbacks(config.callbacks), validated=True)  # whether it is shows once the data is read
    if config.logger.name in ("tensorboard", "mlflow"):
        require_extra(config.logger.name)


def run(job: Job, _: object) -> None:
    if not job.config.resume:
        require_no_run(job.config.run_dir)
    on_ranks(job, _train)


def _train(job: Job, ranks: Ranks) -> None:
    from convsmith.training.train import train  # a process that only starts the ranks needs no Lightning

    train(job, ranks)
