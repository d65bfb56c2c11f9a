"""task=evaluate"""

from convsmith.analysis.complexity import describe_network
from convsmith.config.compose import Job
from convsmith.core.messages import info, show_fields
from convsmith.distributed.ranks import Ranks, on_ranks
from convsmith.evaluation.loop import Evaluator, TrainedModel
from convsmith.evaluation.metrics import show_result
from convsmith.runs.folder import ERROR_FILES, require_no_run
from convsmith.runs.result import read_result
from convsmith.training.inputs import check_metrics


def check(job: Job, _: object) -> None:
    job.weights()
    check_metrics(job.config)


def run(job: Job, _: object) -> None:
    require_no_run(job.config.run_dir, *ERROR_FILES)
    on_ranks(job, _evaluate)


def _evaluate(job: Job, ranks: Ranks) -> None:
    trained = TrainedModel.load(job)
    config, evaluator = trained.config, Evaluator.of(trained, ranks)
    if ranks.main:
        about = describe_network(config.network, config.data.evaluation_size)
        show_fields(about | {"Weights": config.checkpoints[0], "Data": config.data.describe(evaluator.splits)})
    scores = evaluator.score(trained.network)
    other_sizes = {size: evaluator.score(trained.network, size) for size in config.data.extra_test_sizes}

    def write() -> None:
        folder = evaluator.save(scores, other_sizes)
        result = read_result(folder)
        show_result(result, scores, other_sizes, evaluator.class_names)
        info(f"Wrote {folder / 'result.json'}")
        if config.logger.name != "local":
            from convsmith.training.loggers.base import upload_evaluation  # Lightning takes seconds to import

            upload_evaluation(config, folder, scores, result)

    ranks.on_main(write)
