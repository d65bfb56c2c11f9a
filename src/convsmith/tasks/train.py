"""task=train"""

from convsmith.compose import Job
from convsmith.config import Config
from convsmith.runs.folder import require_no_run
from convsmith.runs.launch import on_ranks
from convsmith.training.ranks import Ranks


def check(job: Job, _: object) -> None:
    job.config.check_network()
    job.config.trainer.check_machine()
    job.config.check_batch()


def run(job: Job, _: object) -> None:
    if not job.config.resume:
        require_no_run(job.config.run_dir)
    on_ranks(job, _train)


def _train(config: Config, ranks: Ranks) -> None:
    from convsmith.runs.training import train  # a process that only starts the ranks needs no Lightning

    train(config, ranks)
