"""Pooling the folds of a cross-validation. They share training images, so a seed's folds count as one sample."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from convsmith.config.request import Request, key_of
from convsmith.core.fingerprint import METRIC
from convsmith.runs.result import MetricDetails, Result, fields_of_scores, mean_table, unlike_in
from convsmith.runs.stored import StoredRun

FOLD = "data.fold"


def with_folds_pooled(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """One run for each seed of a method that was run on several folds. A seed that lacks one is `incomplete`."""
    planned: dict[object, set[str]] = {}  # the folds of each row that a sweep has planned, begun or not
    methods: dict[object, list[StoredRun]] = {}
    for place, run in enumerate(runs):
        methods.setdefault(_method(run) or place, []).append(run)
        if run.note and FOLD in run.note.swept_keys():
            planned.setdefault(_sweep_and_row(run), set()).add(str(Request(tuple(run.note.command)).value(FOLD)))
    found = []
    for members in methods.values():
        folds = {str(run.config.data.fold) for run in members if run.config}
        folds = folds.union(*(planned.get(_sweep_and_row(run), ()) for run in members))
        if len(folds) < 2 or (members[0].config and not _method(members[0])):
            found += members
        elif members[0].config is None:  # it has not begun
            found.append(_without_fold(members[0]))
        else:
            for seed in dict.fromkeys(run.config.seed for run in members if run.config):
                found += _pool_seed([run for run in members if run.config and run.config.seed == seed], len(folds))
    return found


def _sweep_and_row(run: StoredRun) -> object:
    note = _without_fold(run).note
    return note and (note.sweep, note.row)


def _method(run: StoredRun) -> str | None:
    """What the folds and seeds of one row share, swept hardware and code included. None if the run has no folds."""
    config = run.config
    if not (config and config.data.folds):
        return None
    settings = {key: value for key, value in config.method().items() if key not in (FOLD, "seed")}
    hardware = [key for key in (run.note.swept_keys() if run.note else ()) if not config.decides_numbers(key)]
    settings |= {key: config.flat().get(key) for key in hardware}
    code = (run.result and run.result.code) or {}
    deciding = {  # by each digest's last field, that of the source, which is the same under any Python
        label: {name: digest.split()[-1] for name, digest in digests.items()}
        for label, digests in code.items()
        if not label.startswith(METRIC)
    }
    return repr((sorted(settings.items()), config.data.location, deciding))


def _pool_seed(runs: Sequence[StoredRun], count: int) -> list[StoredRun]:
    finished = [run for run in runs if run.status == "finished"]
    by_fold = {run.config.data.fold: run for run in reversed(finished) if run.config}
    chosen = [by_fold[fold] for fold in sorted(by_fold)]
    is_whole = len(chosen) == count
    others = []
    for run in (run for run in runs if not (is_whole and run in chosen)):
        status = run.status if run not in finished else "incomplete" if run in chosen else "repeated"
        others.append(replace(_without_fold(run), status=status))
    return [pooled(chosen), *others] if is_whole else others


def _without_fold(run: StoredRun) -> StoredRun:
    note = run.note and run.note.model_copy(
        update={
            "row": " ".join(word for word in run.note.row.split(" ") if key_of(word) != FOLD),
            "command": list(Request(tuple(run.note.command)).without(FOLD).overrides),
        }
    )
    return replace(run, config=run.config and run.config.changed(data={"fold": 0}), note=note)


def pooled(folds: Sequence[StoredRun]) -> StoredRun:
    """The finished runs of one seed as one. Each fold counts by its number of scored images."""
    if len(folds) == 1:
        return folds[0]
    results = [run.result for run in folds if run.result]
    tested = {result.test_fingerprint: result.samples for result in results}  # one set, if the data has its own
    validations = [result.validation for result in results if result.validation]
    guesses = [{"error": result.guessing_error or 100, "samples": result.samples} for result in results]
    scores = _weighted([result.scores() | {"samples": result.samples} for result in results])
    details = _pooled_details(results)
    # Where the folds share the test images out, the mean of their ECEs would be too large, since each has more noise.
    if "ece" in scores and "ece" in details and len(tested) > 1:
        bins = [[float(row[key]) for key in ("images", "confidence", "accuracy")] for row in details["ece"].table]
        scores["ece"] = (
            sum(images * abs(confidence - accuracy) for images, confidence, accuracy in bins) / scores["samples"]
        )
    fields = {
        **fields_of_scores({name: value for name, value in scores.items() if not unlike_in(name, results)}),
        "samples": sum(tested.values()),
        "guessing_error": _weighted(guesses)["error"],
        "validation": _weighted(validations) if len(validations) == len(results) else None,
        "other_sizes": {},
        "metric_details": details,
        "seconds": sum(result.seconds or 0 for result in results),
        "departures": list(dict.fromkeys(text for result in results for text in result.departures)),
        "data_fingerprint": _joined(result.data_fingerprint for result in results),
        "test_fingerprint": _joined(tested) if len(tested) > 1 else results[0].test_fingerprint,
    }
    return replace(_without_fold(folds[0]), result=results[0].model_copy(update=fields), folds=tuple(folds))


def _pooled_details(results: Sequence[Result]) -> dict[str, MetricDetails]:
    return {
        name: details.model_copy(update={"table": mean_table([one.metric_details[name].table for one in results])})
        for name, details in results[0].metric_details.items()
        if all(name in one.metric_details for one in results) and not unlike_in(name, results)
    }


def _weighted(scores: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    total = sum(one["samples"] for one in scores)
    names = [name for name in scores[0] if all(name in one for one in scores)]
    return {name: sum(one[name] * one["samples"] for one in scores) / total for name in names} | {"samples": total}


def _joined(fingerprints: Iterable[str | None]) -> str:
    return hashlib.blake2b(ascii(list(fingerprints)).encode(), digest_size=16).hexdigest()
