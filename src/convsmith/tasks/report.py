"""task=report"""

from pathlib import Path

from convsmith.config.compose import Job
from convsmith.core.messages import UserError
from convsmith.core.schema import Name, Schema
from convsmith.reports.folder import FolderReport
from convsmith.runs.folder import input_folder
from convsmith.sweeps.experiment import find_experiment


class Options(Schema):
    baseline: Name | None = None
    photographs: bool = False


def run(job: Job, options: Options) -> None:
    config = job.config
    if not (config.input or config.experiment):
        raise UserError("task=report needs experiment=NAME, or input= with a sweep's folder.")
    file = find_experiment(config.experiment, job.request) if config.experiment else None
    source = Path("runs", file.stem).absolute() if file and not config.input else input_folder(config)
    FolderReport.of(source, file, options.baseline).publish(config, options.photographs)
