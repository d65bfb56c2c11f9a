"""task=evaluate"""

from pathlib import Path

from convsmith.analysis.complexity import describe_size
from convsmith.config.compose import Job
from convsmith.core.messages import info, show_fields
from convsmith.distributed.launcher import on_ranks
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.metrics import Scores
from convsmith.evaluation.trained import Evaluator, TrainedModel
from convsmith.runs.folder import ERROR_FILES, require_absent, require_no_run
from convsmith.runs.result import read_result
from convsmith.training.checks import check_metrics
from convsmith.training.progress import show_class_errors


def check(job: Job, _: object) -> None:
    job.weights()
    check_metrics(job.config)


def run(job: Job, _: object) -> None:
    require_no_run(job.config.run_dir)
    require_absent(job.config.run_dir, *ERROR_FILES)
    on_ranks(job, _evaluate)


def _evaluate(job: Job, ranks: Ranks) -> None:
    trained = TrainedModel.load(job)
    config, network = trained.config, trained.network
    evaluator = Evaluator.of(trained, ranks)
    if ranks.main:
        show_fields(
            {
                "Network": config.network.describe(),
                "Size": describe_size(config.network, config.data.evaluation_size),
                "Weights": config.checkpoints[0],
                "Data": config.data.describe(evaluator.splits),
            }
        )
    scores = evaluator.score(network)
    others = {size: evaluator.score(network, size) for size in config.data.extra_test_sizes}
    if ranks.main:
        for size, found in {config.data.evaluation_size: scores, **others}.items():
            info(f"Test error at {size}×{size}: {found.describe()} ({found.wrong:,} of {found.samples:,} wrong)")
        if departures := evaluator.departures(trained):
            info(f"Not comparable with published errors: {'; '.join(departures)}.")
    ranks.on_main(lambda: _report(trained, scores, evaluator.save(trained, scores, others)))


def _report(trained: TrainedModel, scores: Scores, folder: Path) -> None:
    assert scores.predictions is not None
    result = read_result(folder)
    show_class_errors(result, scores.predictions, trained.class_names)
    info(f"Wrote {folder / 'result.json'}")
    if trained.config.logger.name != "local":
        from convsmith.training.uploads import upload_evaluation  # Lightning takes seconds to import

        upload_evaluation(trained.config, folder, scores, result)
