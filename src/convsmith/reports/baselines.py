"""Comparing each row of a report with its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from convsmith.core.intervals import Difference
from convsmith.core.messages import UserError, suggest
from convsmith.reports.groups import Comparison, Group
from convsmith.runs.result import unlike_in
from convsmith.runs.stored import StoredRun

_MOST_SEEDS = 100


def compared(groups: Sequence[Group], chosen: str | None) -> list[Group]:
    """The groups with their comparisons. `chosen` is the baseline of all, in place of each one's own."""
    names = list(dict.fromkeys(name for group in groups for name in (group.row, group.name)))
    if chosen is not None and chosen not in names:
        raise UserError(f"task.baseline: there is no row '{chosen}'. {suggest(chosen, names[:12], 0.9)}")
    groups = [replace(group, comparison=_compare(group, chosen or group.baseline, groups)) for group in groups]
    firsts: dict[str, Group] = {}  # of each data set
    for group in groups:
        if group.finished and (config := group.finished[0].config):
            firsts.setdefault(config.data.name, group)
    return [_with_note_on_images(group, firsts) for group in groups]


def _with_note_on_images(group: Group, firsts: Mapping[str, Group]) -> Group:
    """A reader compares the rows of a table even without a baseline. Those of different data sets say so already."""
    if group.comparison or not (group.finished and (config := group.finished[0].config)):
        return group
    first = firsts[config.data.name]
    if same_test_images(group.finished[0], first.finished[0]):
        return group
    return replace(group, notes=[*group.notes, f"tested on other images than {first.name}"])


def _compare(group: Group, name: str | None, groups: Sequence[Group]) -> Comparison | None:
    if name is None or name in (group.row, group.name) or not group.values():
        return None
    candidates = [other for other in groups if name in (other.row, other.name) and other.size == group.size]
    candidates = [other for other in candidates if other.values()]
    if not candidates:
        return Comparison(name, None, f"{name} has no finished run")
    # A row that was run on several data sets has a group for each.
    identity = group.finished[0].data_identity
    baseline = next((other for other in candidates if other.finished[0].data_identity == identity), candidates[0])
    if not same_test_images(group.finished[0], baseline.finished[0]):
        return Comparison(name, None, f"tested on other images than {name}")
    if group.at_best_epoch != baseline.at_best_epoch:
        baseline = replace(baseline, published=group.published)  # so that both are read at the same kind of epoch
    if not baseline.values():
        return Comparison(name, None, f"{name} has no metrics.csv")
    difference = Difference.of(group.values(), baseline.values())
    verdict = _verdict(difference, name, min(len(group.values()), len(baseline.values())))
    further = {
        metric: Difference.of(group.values(metric), baseline.values(metric))
        for metric in group.further_metrics
        if group.estimate(metric) and baseline.estimate(metric)
        if not unlike_in(metric, [*group.results, *baseline.results])
    }
    return Comparison(name, difference, verdict, further, baseline.name)


def same_test_images(one: StoredRun, other: StoredRun) -> bool:
    """By their fingerprints, or where a result has none, by the data's name and place."""
    if not (one.result and other.result and one.config and other.config):
        return False
    if one.result.samples != other.result.samples:
        return False
    if one.result.test_fingerprint and other.result.test_fingerprint:
        return one.result.test_fingerprint == other.result.test_fingerprint
    data, its_data = one.config.data, other.config.data
    return data.name == its_data.name and (
        data.is_benchmark or (data.location, data.split_seed) == (its_data.location, its_data.split_seed)
    )


def _verdict(difference: Difference, baseline: str, seeds: int) -> str:
    if difference.low is None or difference.high is None or difference.samples_needed is None:
        return "one seed gives no interval" if seeds < 2 else "all seeds scored alike, which gives no interval"
    if difference.high < 0:
        return f"better than {baseline}"
    if difference.low > 0:
        return f"worse than {baseline}"
    needed = difference.samples_needed
    count = f"over {_MOST_SEEDS}" if needed > _MOST_SEEDS else f"about {needed}"
    return f"cannot be told from {baseline}; {count} seeds each would settle it"
