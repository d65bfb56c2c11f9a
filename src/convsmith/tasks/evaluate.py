"""task=evaluate"""

from convsmith.analysis.complexity import describe_size
from convsmith.config.compose import Job
from convsmith.core.console import info, show_fields
from convsmith.distributed.launcher import on_ranks
from convsmith.distributed.ranks import Ranks
from convsmith.runs.folder import require_no_run
from convsmith.training.trained import Evaluator, TrainedModel


def check(job: Job, _: object) -> None:
    job.weights()


def run(job: Job, _: object) -> None:
    require_no_run(job.config.run_dir)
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
                "Data": f"{config.data.name}: {evaluator.splits.describe()}",
            }
        )
    scores = evaluator.score(network)
    others = {size: evaluator.score(network, size) for size in config.data.extra_test_sizes}
    if ranks.main:
        for size, found in {config.data.evaluation_size: scores, **others}.items():
            info(f"Test error at {size}×{size}: {found.describe()} ({found.wrong:,} of {found.samples:,} wrong)")
        if departures := evaluator.departures(trained):
            info(f"Not comparable with published errors: {'; '.join(departures)}.")
    ranks.on_main(lambda: info(f"Wrote {evaluator.save(trained, scores, others) / 'result.json'}"))
