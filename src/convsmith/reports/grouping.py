"""Which runs share a row of a report, and what the row is called."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convsmith.config.request import Request, key_of
from convsmith.core.fingerprint import METRIC, describe, differences
from convsmith.reports.folds import with_folds_pooled
from convsmith.reports.groups import Group
from convsmith.reports.naming import group_by_method
from convsmith.runs.record import fewer_epochs
from convsmith.runs.stored import StoredRun, read_run
from convsmith.sweeps.experiment import Experiment
from convsmith.sweeps.planning import essentials

_LONGEST_NAME = 100


def _split_by_inputs(group: Group) -> list[Group]:
    """A row for each data set, file of starting weights and version of the code. A repeated seed counts once."""
    rows: dict[tuple[str | None, str | None, int], list[StoredRun]] = {}
    # A run whose data has no identity joins the first that has one.
    usual_data = next((run.data_identity for run in group.finished if run.data_identity), None)
    # If each seed starts from a file of its own, their weights differ by design.
    share_a_checkpoint = len({str(run.config.checkpoint) for run in group.finished if run.config}) == 1
    versions: list[list[StoredRun]] = []
    for run in group.finished:
        assert run.result is not None
        agreeing = (n for n, runs in enumerate(versions) if not any(code_differences(run, other) for other in runs))
        if (version := next(agreeing, len(versions))) == len(versions):
            versions.append([])
        versions[version].append(run)
        weights = run.result.checkpoint_digest if share_a_checkpoint else None
        members = rows.setdefault((run.data_identity or usual_data, weights, version), [])
        repeats = any(other.result and other.result.seed == run.result.seed for other in members)
        members.append(replace(run, status="repeated") if repeats else run)
    unfinished = [run for run in group.runs if run not in group.finished]
    groups: list[Group] = []
    for (data, weights, version), members in rows.items():
        config, qualifier, notes = members[0].config, group.qualifier, []
        if config and len({key[0] for key in rows}) > 1:
            qualifier += f" on {Path(config.data.root or config.data.name).name} ({(data or '')[-6:]})"
        if len({key[1] for key in rows}) > 1:
            qualifier += f" from weights {(weights or 'unknown')[:7]}"
        if len(versions) > 1:
            other = 0 if version else 1
            changes = next(
                filter(None, (code_differences(one, two) for one in versions[version] for two in versions[other]))
            )
            qualifier += f" with code {version + 1}"
            notes.append(f"differs from code {other + 1} in {changes}")
        runs = members if groups else members + unfinished
        groups.append(replace(group, qualifier=qualifier, runs=runs, notes=notes))
    return groups or [group]


def code_differences(one: StoredRun, other: StoredRun) -> str:
    """What differs in the users' code that decided two runs of one config. Empty if nothing does."""
    assert one.result is not None
    assert other.result is not None
    codes = [
        {label: digests for label, digests in (result.code or {}).items() if not label.startswith(METRIC)}
        for result in (one.result, other.result)
    ]
    if one.result.code is not None and other.result.code is not None:
        return describe(differences(*codes))
    # One of them has the hashes of whole files instead, and knows only the callbacks that its config names.
    files = one.result.plugins, other.result.plugins
    if one.config and one.config.needs_plugins and files[0] != files[1]:
        return ", ".join(name for name in files[0] | files[1] if files[0].get(name) != files[1].get(name))
    unnamed = [label for code in codes for label in code if "=" not in label]
    return "" if one.config and any(one.config.callbacks.values()) else ", ".join(unnamed)


def experiment_groups(experiment: Experiment, folder: Path) -> list[Group]:
    """Every row with every seed that the experiment names, and any further seed that was run."""
    groups = []
    for row in experiment.rows:
        extra = (re.fullmatch(rf"{re.escape(row.slug)}-seed(\d+)", path.name) for path in folder.glob("*-seed*"))
        seeds = sorted({*experiment.seeds, *(int(match[1]) for match in extra if match)})
        runs = [read_run(folder / row.folder_name(seed)) for seed in seeds]
        meant = experiment.request(row, Request())
        finished = [run for run in runs if run.status == "finished"]
        departures = dict.fromkeys(text for run in finished for text in _departures(run, meant))
        recipes = [run.config.recipe for run in finished if run.config]
        as_meant = (recipe for recipe in recipes if str(recipe.epochs) == meant.value("recipe.epochs"))
        whole = Group(
            row.name,
            runs,
            row.published,
            departures=list(departures),
            series=row.series,
            intended=next(map(fewer_epochs, as_meant), None),
            authors=experiment.setting_of(row),
            baseline=row.baseline or experiment.baseline,
        )
        groups.append(whole)
        if row.published_last_epoch:
            groups.append(replace(whole, published=row.published_last_epoch, qualifier=", last epoch", series=None))
        for size, published in row.published_at.items():
            groups.append(replace(whole, published=published, size=size, qualifier=f", at {size}"))
    return [part for group in groups for part in _split_by_inputs(group)]


def _departures(run: StoredRun, meant: Request) -> list[str]:
    """How a run differs from its row's overrides, by its stored config and command. Today's defaults play no part."""
    if run.config is None:
        return []
    note = run.note if run.note and run.note.exit_code is not None else None  # otherwise the sweep only planned it
    stored, found = run.config.flat(), [f"its own {file}" for file in note.replaced_files] if note else []
    typed = {text.lstrip("+") for text in (note.command if note else ())}
    for key in (key_of(text) for text in meant.overrides if text.lstrip("+") not in typed):
        value, wanted = stored.get(key, stored.get(f"{key}.name")), meant.parsed(key)
        found += [f"{key} {value} for {wanted}"] if value != wanted and run.config.decides_numbers(key) else []
    added = (text for text in sorted(typed) if key_of(text) != "seed" and not meant.has(key_of(text)))
    found += [text for text in added if run.config.decides_numbers(key_of(text))]
    return found or ([] if note else ["run outside the sweep, so its other settings are unchecked"])


def sweep_groups(runs: Sequence[StoredRun]) -> list[Group]:
    """Runs share a row when they differ in the seed alone. Rows that all have a validation error are ranked by it."""
    runs = with_folds_pooled(runs)
    swept = [*dict.fromkeys(key for run in runs if run.note for key in run.note.swept_keys() if key != "seed")]
    begun = [run for run in runs if run.config]
    configs = [run.config for run in begun if run.config]
    # A key that a sweep varied tells its rows apart even if no config has it any more.
    gone = [key for key in swept if not any(config.has(key) for config in configs)]
    apart = [Request(tuple(run.note.command)).only(*gone).overrides if run.note else () for run in begun]
    rows = group_by_method(configs, swept, apart)
    groups = _named_as_swept([Group(name, [begun[i] for i in places], settings=text) for name, text, places in rows])
    if len({_fixed_overrides(group.runs[0], swept) for group in groups}) == 1:  # or cells would hide other differences
        groups = [replace(group, cell=_cell(group.runs[0], swept)) for group in groups]
    by_note = {run.note.row: group for group in groups for run in group.runs if run.note}
    for run in (run for run in runs if not run.config):  # it has not begun, or is damaged
        row = run.note.row if run.note else run.folder.name
        if row not in by_note:
            groups.append(by_note.setdefault(row, Group(row or run.folder.name, [])))
        by_note[row].runs.append(run)
    groups = [part for group in groups for part in _split_by_inputs(group)]
    scored = [group for group in groups if group.results]
    # Ranking compares, and so it takes the same validation images.
    validated_on = {
        (group.finished[0].data_identity, (group.results[0].validation or {}).get("samples")) for group in scored
    }
    if all(group.validation for group in scored) and len(validated_on) == 1:
        groups.sort(key=lambda group: group.validation.mean if group.validation else math.inf)
    return groups


def _fixed_overrides(run: StoredRun, swept: Sequence[str]) -> frozenset[str]:
    assert run.config is not None
    return essentials(
        Request(tuple(run.note.command if run.note else ())).without("seed", *swept).overrides, run.config
    )


def _cell(run: StoredRun, keys: Sequence[str]) -> dict[str, str]:
    """Empty unless the run's command has all these keys."""
    command = Request(tuple(run.note.command if run.note else ()))
    return {key: str(command.value(key)).strip("'") for key in keys} if all(map(command.has, keys)) else {}


def _named_as_swept(groups: list[Group]) -> list[Group]:
    """What one sweep's command varied is the shortest name. Rows of several commands may differ in more."""
    if len({run.note and run.note.sweep for group in groups for run in group.runs}) > 1:
        return groups
    labels = [{run.note.row if run.note else "" for run in group.runs} for group in groups]
    names = [min(found) for found in labels if len(found) == 1]
    if len(set(names) - {""}) < len(groups) or max(map(len, names), default=0) > _LONGEST_NAME:
        return groups
    return [replace(group, row=name) for group, name in zip(groups, names, strict=True)]
