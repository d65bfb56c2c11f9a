"""Training the runs that a comparison lacks: in warm workers, within its time, with a line for each."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout

from convsmith.config.request import Request
from convsmith.core.messages import UserError, duration, info, progress
from convsmith.distributed.ranks import on_ranks
from convsmith.reports.tables import metric_name, metric_style
from convsmith.runs.stored import read_run
from convsmith.sweeps.jobs import JobRunner, SweepJob, show_failure
from convsmith.sweeps.planning import Check
from convsmith.sweeps.rescoring import add_metrics
from convsmith.verdicts.options import Options
from convsmith.verdicts.store import Run, Store


class OutOfTime(Exception):
    """`task.minutes` have passed."""


class Training:
    """`environments` are those of the workers. Without any, the runs are trained in this process."""

    def __init__(self, store: Store, environments: Sequence[dict[str, str]], options: Options, check: Check) -> None:
        self.store, self.options, self.check = store, options, check
        self.slots = max(1, len(environments))
        self._runner = JobRunner(environments, quiet=True) if environments else None
        self._deadline = time.monotonic() + 60 * (options.minutes or math.inf)

    def close(self) -> None:
        if self._runner:
            self._runner.close()

    def require(self, title: str, runs: Iterable[Run], likely: Iterable[Run] = ()) -> None:
        """Returns once all `runs` have finished or diverged. Slots that would be idle take the first `likely` ones."""
        missing = self._missing(runs)
        if not missing:
            return
        chosen = dict(missing)
        for key, run in self._missing(likely).items():
            has_idle_slot = len(chosen) % self.slots != 0  # beside the last of the chosen runs
            if has_idle_slot:
                chosen.setdefault(key, run)
        jobs = [self.store.job_for(run) for run in chosen.values()]
        by_folder = {job.folder: run for job, run in zip(jobs, chosen.values(), strict=True)}
        info(title)
        failed: list[str] = []
        in_time = (job for job in jobs if time.monotonic() < self._deadline and not failed)
        ended = self._runner.run(in_time) if self._runner else self._run_here(in_time)
        for job, code in progress(ended, "Runs", len(jobs)):
            run = by_folder[job.folder]
            self.store.add(read_run(job.folder))
            if self.store.has_ended(run):
                info(f"  {run.label}, seed {run.seed}: {self._describe(run)}")
            elif code:
                show_failure(job, code, logged=True)
                failed.append(f"The run in {job.folder} failed; its output.log says more. Repeat the command to go on.")
            else:
                failed.append(f"The code, images or config of {run.label} changed meanwhile. Repeat the command.")
        if failed:
            raise UserError(failed[0])
        if self._missing(missing.values()):
            raise OutOfTime

    def _missing(self, runs: Iterable[Run]) -> dict[object, Run]:
        """Two rows may need the same run."""
        missing: dict[object, Run] = {}
        for run in (run for run in runs if not self.store.has_ended(run)):
            missing.setdefault((run.method.identity, repr(run.method.code), run.seed), run)
        return missing

    def _describe(self, run: Run) -> str:
        if self.store.has_diverged(run):
            return "diverged"
        result = self.store.scored(run).result
        assert result is not None
        metric = self.options.metric if self.options.metric in result.scores() else self.options.tuning_metric
        value = format(result.scores().get(metric, math.nan), metric_style(metric))
        return f"{metric_name(metric, run.split)} {value} ({duration(result.seconds or 0)})"

    def _run_here(self, jobs: Iterable[SweepJob]) -> Iterator[tuple[SweepJob, int]]:
        from convsmith.training.train import train  # Lightning takes seconds to import

        for job in jobs:
            job.write_note(None)
            with (job.folder / "output.log").open("a", encoding="utf-8") as log, redirect_stdout(log):
                try:
                    checked = self.check(Request.of_arguments(job.arguments or ()), True)
                    on_ranks(checked, train if checked.config.task["name"] == "train" else add_metrics)
                    code = 0
                except UserError as error:
                    info(f"Error: {error}")
                    code = 1
            job.write_note(code)
            yield job, code
