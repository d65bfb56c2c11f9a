"""The commands that would train a folder's runs again, from what its sweeps have noted."""

import math
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from convsmith.config.request import Request, key_of, literal
from convsmith.core.messages import UserError
from convsmith.runs.added import read_added
from convsmith.runs.stored import StoredRun
from convsmith.sweeps.experiment import Experiment


def command(*arguments: str) -> str:
    return shlex.join(["convsmith", *map(_as_typed, arguments)])


def _as_typed(argument: str) -> str:
    """Without the quotes around a path, if reading the command would put them back."""
    bare = argument.replace("'", "")
    with suppress(UserError):
        if all(Request.parse([bare], sweeping=many).overrides == (argument,) for many in (False, True)):
            return bare
    return argument


def repeating_commands(
    source: Path, runs: Sequence[StoredRun], experiment: tuple[Experiment, Path] | None, report: Sequence[str]
) -> list[str]:
    """They write into a new folder beside `source`, and end with the report, which gets the overrides `report`."""
    again = source.with_name(f"{source.name}_again")
    runs = list({fold.folder: fold for run in runs for fold in run.folds or [run]}.values())
    if experiment:
        commands = [
            command("task=sweep", f"experiment={experiment[1]}", *_typed_for(experiment[0], runs), f"run_dir={again}")
        ]
    elif swept := _as_one_sweep(runs):
        commands = [command("-m", *swept, f"run_dir={again}")]
    else:
        commands = [_alone(run, again / run.folder.relative_to(source)) for run in runs if run.config and run.trains]
    if added := _added_metrics(runs):
        commands.append(command("task=evaluate", f"input={again}", *added))
    return [*commands, command("task=report", f"input={again}", *report)]


def _typed_for(experiment: Experiment, runs: Sequence[StoredRun]) -> list[str]:
    """The overrides that every job had beyond the experiment's own, and the rows and seeds that were run."""
    notes = [run.note for run in runs if run.note and run.config]
    if not notes:
        return []
    own = set.intersection(*(set(experiment.request(row, Request()).overrides) for row in experiment.rows))
    shared = set.intersection(*(set(note.command) for note in notes)) - own
    typed = [text for text in notes[0].command if text in shared and key_of(text) != "seed"]
    rows, seeds = list(dict.fromkeys(note.row for note in notes)), sorted({note.seed for note in notes})
    if len(rows) < len(experiment.rows):
        typed.append(f"task.rows={literal(rows)}")
    if seeds != sorted(experiment.seeds):
        typed.append(f"task.seeds={literal(seeds)}")
    return typed


def _added_metrics(runs: Sequence[StoredRun]) -> list[str]:
    """The overrides for the metrics that task=evaluate has added since."""
    added = {name: metric for run in runs if run.result for name, metric in read_added(run.folder, run.result).items()}
    keys = [
        f"metric.{name}.{key}={literal(value)}"
        for name, metric in added.items()
        for key, value in metric.details.settings.items()
        if value is not None
    ]
    return [f"metrics=[{','.join(added)}]", *keys] if added else []


def _as_one_sweep(runs: Sequence[StoredRun]) -> list[str] | None:
    """The overrides of a -m, if the jobs are every combination of its values."""
    commands = {frozenset(run.note.command) for run in runs if run.note and run.note.command}
    if len(commands) < len(runs) or len({frozenset(map(key_of, one)) for one in commands}) > 1:
        return None
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for override in (text for run in runs if run.note for text in run.note.command):
        key, _, value = override.partition("=")
        values[key][value] = None
    if math.prod(map(len, values.values())) != len(runs):
        return None
    return [f"{key}={','.join(found)}" if any(found) else key for key, found in values.items()]


def _alone(run: StoredRun, folder: Path) -> str:
    assert run.config is not None
    plugins = [f"plugins={literal(run.config.plugins)}"] if run.config.plugins else []
    return command(f"rerun={run.folder}", *plugins, f"run_dir={folder}")
