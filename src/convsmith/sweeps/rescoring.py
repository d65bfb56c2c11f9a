"""Adding metrics to finished runs, on the very images that they were scored on."""

import math
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from convsmith.config.compose import Job, compose
from convsmith.config.request import Request, quoted
from convsmith.core.messages import UserError, counted, info, warn
from convsmith.data.image_set import Splits
from convsmith.distributed.ranks import Ranks
from convsmith.evaluation.loop import TrainedModel, evaluate
from convsmith.evaluation.measuring import Split, validation_scores, with_network_metrics
from convsmith.evaluation.metric_files import write_metric_files
from convsmith.evaluation.metrics import Scores, final_details, wanted_details
from convsmith.runs.added import ADDED, AddedMetric, write_added
from convsmith.runs.folder import input_folder, locked
from convsmith.runs.result import Result
from convsmith.runs.stored import StoredRun, find_runs, read_run
from convsmith.training.inputs import check_metrics, load_training_splits

# What may be typed for the runs: the metrics, the hardware, and where the code and the images are now.
KEYS = (
    *("metrics", "metric.", "trainer", "trainer.", "plugins", "allow_changed_code"),
    *("data.root", "data.labels", "data.workers"),
)


def request_for(typed: Request, folder: Path) -> Request:
    """The command that adds the `typed` metrics to one run."""
    return typed.only(*KEYS).then("task=evaluate", f"input={quoted(folder)}")


def add_metrics(job: Job, ranks: Ranks) -> int:
    """To every finished run below `input`. Returns how many failed, which hold up no other. Every rank calls this."""
    runs = ranks.on_main(lambda: _finished_runs(input_folder(job.config)))
    scorer, failed = _Scorer(job, ranks), 0
    for run in runs:
        try:
            outcome = scorer.add_to(run)
        except UserError as error:
            if len(runs) == 1 or not scorer.ranks_are_in_step:
                raise
            failed += 1
            if ranks.main:
                warn(f"{run.folder} was not scored: {error}")
        else:
            if ranks.main:
                info(f"{run.folder}: {outcome}")
    return failed


def _finished_runs(folder: Path) -> list[StoredRun]:
    found = find_runs(folder, at_any_depth=True)
    finished = [run for run in found if run.status == "finished" and run.result and run.trains]
    if not finished:
        raise UserError(f"{folder} holds no finished training run.")
    if len(finished) < len(found):
        info(f"Left out {counted(len(found) - len(finished), 'folder')} that are no finished training runs.")
    return finished


class _Scorer:
    def __init__(self, job: Job, ranks: Ranks) -> None:
        self.typed, self.ranks = job.request.only(*KEYS).then("task=evaluate"), ranks
        self.ranks_are_in_step = True  # not while each reads its own images, and so may fail alone
        self.wanted = wanted_details(job.config)
        self._last_splits: tuple[object, Splits] | None = None  # a sweep's runs mostly share theirs

    def add_to(self, run: StoredRun) -> str:
        """Returns a line on the outcome."""
        with ExitStack() as held:
            result = self.ranks.on_main(lambda: _locked_result(run.folder, held))
            # Times are comparable only if they are taken together, so they are always taken again.
            names = [name for name in self.wanted if name == "latency_ms" or name in result.lacks(self.wanted)]
            if self.wanted and not names:
                return "has these metrics already"
            trained = TrainedModel.load(compose(self.typed.then(f"checkpoint={quoted(run.folder)}"))).with_its_data()
            config = trained.config.changed(metric={name: trained.config.metric[name] for name in names})
            check_metrics(config)
            splits = self._splits_of(trained)

            self.ranks_are_in_step = self.ranks.world_size == 1
            test = Split(splits.test.take(np.arange(result.samples)), config, self.ranks)
            scores = evaluate(trained.network, test.images, config, self.ranks)
            # Another device rounds otherwise, and no more than that.
            if result.loss is not None and not math.isclose(scores.loss, result.loss, rel_tol=0.01, abs_tol=1e-3):
                self.ranks_are_in_step = True
                raise self.ranks.shared_error(
                    f"Its checkpoint has the loss {scores.loss:.4f}, and its result {result.loss:.4f}, so the file or "
                    "its code has changed. task=evaluate checkpoint=RUN scores it as it is now."
                )
            scores = with_network_metrics(scores, trained.network, test)
            validation = None
            if names and splits.val and result.validation:
                images = splits.val.take(np.arange(int(result.validation["samples"])))
                validation = validation_scores(trained.network, Split(images, config, self.ranks, False), scores)
            self.ranks_are_in_step = True
            if names:
                self.ranks.on_main(lambda: _write(run.folder, result, test, scores, validation))
        return scores.describe()

    def _splits_of(self, trained: TrainedModel) -> Splits:
        """As resuming would make them."""
        data, weights = trained.config.data, trained.weights
        fingerprint = weights.checkpoint.get("history", {}).get("data_fingerprint")
        if self._last_splits is None or self._last_splits[0] != (data, fingerprint):
            splits = self.ranks.on_main(lambda: load_training_splits(trained.job, weights))
            if splits.fingerprint() != fingerprint:
                raise self.ranks.shared_error(
                    f"The images or labels in {data.place} are not the ones that the run had. Restore them, or set "
                    "data.root. task=evaluate checkpoint=RUN scores a network on other images."
                )
            self._last_splits = (data, fingerprint), splits
        return self._last_splits[1]


def _locked_result(folder: Path, held: ExitStack) -> Result:
    held.enter_context(locked(folder))
    run = read_run(folder)
    if run.result is None or run.status != "finished":
        raise UserError("It has been resumed meanwhile.")
    return run.result


def _write(folder: Path, result: Result, test: Split, scores: Scores, validation: Scores | None) -> None:
    details = final_details(test.config, scores, validation)
    added = {
        name: AddedMetric(
            test=scores.metrics.get(name),
            validation=validation.metrics.get(name) if validation else None,
            higher_is_better=part.registered.higher_is_better,
            details=details[name],
            plugin=part.registered.plugin,
        )
        for name, part in test.config.metric.items()
    }
    write_metric_files(folder / ADDED, details)
    write_added(folder, result, added)
