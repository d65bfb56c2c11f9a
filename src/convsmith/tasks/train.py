"""task=train"""

from convsmith.config.compose import Job
from convsmith.config.root import Config
from convsmith.distributed.launcher import on_ranks
from convsmith.distributed.ranks import Ranks
from convsmith.runs.folder import require_no_run


def check(job: Job, _: object) -> None:
    job.config.check_network()
    job.config.trainer.check_machine()
    job.config.check_batch()


def run(job: Job, _: object) -> None:
    if not job.config.resume:
        require_no_run(job.config.run_dir)
    on_ranks(job, _train)


def _train(config: Config, ranks: Ranks) -> None:
    from convsmith.training.train import train  # a process that only starts the ranks needs no Lightning

    train(config, ranks)
