"""The runs of a comparison's folder. A run is found by its method and seed, so any later comparison can use it."""

import secrets
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from convsmith.config.request import quoted
from convsmith.config.root import CONFIG
from convsmith.core.registry import ERRORS_OF_CHANGED_IMAGES
from convsmith.evaluation.metrics import registered_metrics
from convsmith.runs.folder import PLUGINS, RESULT
from convsmith.runs.result import fields_of_scores
from convsmith.runs.stored import JobNote, StoredRun, find_runs
from convsmith.sweeps.experiment import slug_of
from convsmith.sweeps.jobs import SweepJob
from convsmith.sweeps.planning import logger_names
from convsmith.sweeps.rescoring import request_for
from convsmith.verdicts.methods import Method, identity_of

_LONGEST_SLUG = 60


@dataclass(frozen=True)
class Run:
    """One that a comparison needs."""

    method: Method
    seed: int
    label: str
    split: str  # whose scores it is for


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self._token = folder, secrets.token_hex(4)
        self._runs: dict[tuple[str, int], dict[Path, StoredRun]] = {}  # by identity and seed, with any code
        self._claimed: set[Path] = set()
        for run in find_runs(folder):
            self.add(run)

    def add(self, run: StoredRun) -> None:
        if run.config and run.result:
            self._runs.setdefault((identity_of(run, run.result), run.config.seed), {})[run.folder] = run

    def find(self, run: Run) -> StoredRun | None:
        """Finished or not. The most advanced one, if there are several."""
        candidates = self._runs.get((run.method.identity, run.seed), {}).values()
        return max(
            (one for one in candidates if one.result and run.method.has_code(one.result.code)),
            key=_has_ended,
            default=None,
        )

    def has_ended(self, run: Run) -> bool:
        """Whether it has diverged, or has finished and has every metric that is asked for."""
        stored = self.find(run)
        if not (stored and stored.result and _has_ended(stored)):
            return False
        return stored.result.diverged or not stored.result.lacks(run.method.metrics)

    def has_diverged(self, run: Run) -> bool:
        stored = self.find(run)
        return bool(stored and stored.result and stored.result.diverged)

    def seconds(self, method: Method) -> float | None:
        """Those of a finished run's epochs."""
        runs = (
            run for (identity, _), runs in self._runs.items() if identity == method.identity for run in runs.values()
        )
        return next((run.result.seconds for run in runs if run.result and run.result.status == "finished"), None)

    def job_for(self, run: Run) -> SweepJob:
        """The job that begins it in a new folder, goes on with it, or adds the metrics that it lacks."""
        stored, request = self.find(run), run.method.request.then(f"seed={run.seed}")
        note = JobNote(row=run.label, seed=run.seed, command=list(request.overrides), sweep=self._token)
        note.config_dirs = list(request.config_dirs)
        if stored and _has_ended(stored):
            return SweepJob(stored.folder, stored.note or note, request_for(request, stored.folder).arguments())
        folder = stored.folder if stored else self._new_folder(run)
        place = f"{'resume' if stored else 'run_dir'}={quoted(folder)}"
        names = logger_names(run.method.config, self.folder.parent.name, note)
        return SweepJob(folder, note, request.then(place, *names).arguments())

    def _new_folder(self, run: Run) -> Path:
        name = f"{slug_of(run.label)[:_LONGEST_SLUG]}-seed{run.seed}"
        for number in count(1):
            folder = self.folder / (name if number == 1 else f"{name}-{number}")
            if folder not in self._claimed and not any((folder / file).exists() for file in (CONFIG, RESULT, PLUGINS)):
                break
        self._claimed.add(folder)
        return folder

    def scored(self, run: Run) -> StoredRun:
        """An ended run as a finished one whose scores are those of `run.split`. One that diverged gets a guess's."""
        stored = self.find(run)
        assert stored is not None
        assert stored.result is not None
        result, wanted = stored.result, run.method.metrics  # it may have others, from an earlier comparison
        details = {name: found for name, found in result.metric_details.items() if name in wanted}
        if result.diverged or run.split == "validation":
            numbers = scores_of_guessing(run.method, run.split) if result.diverged else result.validation or {}
            result = result.model_copy(update={**fields_of_scores(numbers), "validation": None, "guessing_error": None})
            details = {name: one.model_copy(update={"table": one.validation_table}) for name, one in details.items()}
        known = self._latency_of(run.method) | result.metrics if result.diverged else result.metrics
        metrics = {name: known[name] for name in wanted if name in known}
        result = result.model_copy(update={"metrics": metrics, "metric_details": details})
        return replace(stored, status="finished", result=result)

    def _latency_of(self, method: Method) -> dict[str, float]:
        """That of its first seed that has one. It does not depend on the weights, so it serves a diverged seed too."""
        seeds = sorted(key for key in self._runs if key[0] == method.identity)
        results = (run.result for key in seeds for run in self._runs[key].values() if run.result)
        timed = (result for result in results if "latency_ms" in result.metrics and method.has_code(result.code))
        return next(({"latency_ms": result.metrics["latency_ms"]} for result in timed), {})

    def scores(self, run: Run) -> dict[str, float]:
        result = self.scored(run).result
        assert result is not None
        return result.scores()


def _has_ended(run: StoredRun) -> bool:
    return run.result is not None and (run.result.status == "finished" or run.result.diverged)


def scores_of_guessing(method: Method, split: str) -> dict[str, Any]:
    """Those of a network that gives every image the classes' shares, and so answers with the commonest class."""
    labels = method.images(split).labels
    shares = np.bincount(labels, minlength=method.config.data.num_classes) / len(labels)
    logits = np.log(shares.clip(min=1e-12)).astype(np.float32)
    commonest_first = np.sort(shares)[::-1]
    error = float(100 * (1 - commonest_first[0]))
    measured = registered_metrics(method.config, np.broadcast_to(logits, (len(labels), len(logits))), labels)
    # The classes' shares are perfectly calibrated. So that diverging does not pay, it is sure of its answer there.
    as_the_error = [name for name in (*ERRORS_OF_CHANGED_IMAGES, "ece") if name in method.config.metric]
    return {
        "top1_error": error,
        "top5_error": float(100 * commonest_first[5:].sum()),
        "mean_class_error": 100 * (1 - 1 / int(np.count_nonzero(shares))),
        "loss": float(-shares @ logits),
        "samples": len(labels),
        **{name: found.value for name, found in measured.items()},
        **dict.fromkeys(as_the_error, error),
    }
