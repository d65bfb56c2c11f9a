"""task=evaluate"""

from convsmith.analysis.complexity import describe_network
from convsmith.config.compose import Job
from convsmith.config.root import CONFIG
from convsmith.core.messages import UserError, counted, info, show_fields
from convsmith.distributed.ranks import Ranks, on_ranks
from convsmith.evaluation.loop import Evaluator, TrainedModel
from convsmith.evaluation.measuring import Split, with_network_metrics
from convsmith.evaluation.metrics import show_result
from convsmith.runs.folder import input_folder, require_no_run, scoring_files
from convsmith.runs.result import read_result
from convsmith.sweeps.rescoring import KEYS, add_metrics
from convsmith.training.inputs import check_metrics


def check(job: Job, _: object) -> None:
    if job.config.input:
        input_folder(job.config)
        if others := job.request.without(*KEYS, "task", "input", "run_dir", "logger", "logger.").overrides:
            raise UserError(
                f"task=evaluate input= scores each run as it was scored, so it cannot take {others[0]}. "
                "For other settings, use -m task=evaluate checkpoint=A,B."
            )
    else:
        job.weights()
    check_metrics(job.config, knows_classes=False)


def run(job: Job, _: object) -> None:
    require_no_run(job.config.run_dir, *scoring_files(job.config))
    on_ranks(job, _evaluate_folder if job.config.input else _evaluate)


def _evaluate_folder(job: Job, ranks: Ranks) -> None:
    failed, folder = add_metrics(job, ranks), input_folder(job.config)
    if job.config.run_dir or not (folder / CONFIG).exists():  # one run needs no table
        from convsmith.reports.folder import FolderReport

        ranks.on_main(lambda: FolderReport.of(folder).publish(job.config))
    if failed:
        raise ranks.shared_error(f"{counted(failed, 'run')} could not be scored. The causes are above.")


def _evaluate(job: Job, ranks: Ranks) -> None:
    trained = TrainedModel.load(job)
    check_metrics(trained.config)
    config, evaluator = trained.config, Evaluator.of(trained, ranks)
    if ranks.main:
        about = describe_network(config.network, config.data.evaluation_size)
        show_fields(about | {"Weights": config.checkpoints[0], "Data": config.data.describe(evaluator.splits)})
    scores = evaluator.score(trained.network)
    scores = with_network_metrics(scores, trained.network, Split(evaluator.images, config, ranks))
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
