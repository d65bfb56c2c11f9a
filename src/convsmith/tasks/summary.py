"""task=summary"""

from convsmith.analysis.complexity import costs, describe_network
from convsmith.config.compose import Job
from convsmith.core.files import write_csv
from convsmith.core.messages import info, show_fields, show_table
from convsmith.evaluation.loop import TrainedModel
from convsmith.runs.folder import task_outputs
from convsmith.training.inputs import check_network


def check(job: Job, _: object) -> None:
    check_network(job.config)


def run(job: Job, _: object) -> None:
    config = (TrainedModel.load(job).config if job.config.checkpoint else job.config).with_num_classes()
    network, size = config.network, config.data.evaluation_size
    rows = costs(network, size)
    show_fields(describe_network(network, size) | {"Recipe": config.recipe.describe()})
    info()
    show_table(rows)
    if config.run_dir:
        with task_outputs(config.run_dir, "summary", ("summary", network, size), ["summary.csv"]) as folder:
            write_csv(folder / "summary.csv", rows)
