"""The commands that would train a folder's runs again, from what its sweeps have noted."""

import math
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from convsmith import __version__
from convsmith.config.callbacks import is_harmless
from convsmith.config.request import Request, key_of, literal
from convsmith.core.messages import UserError
from convsmith.core.plugins import where_they_are
from convsmith.runs.added import read_added
from convsmith.runs.stored import StoredRun
from convsmith.sweeps.experiment import Experiment


def command(*arguments: str) -> str:
    """Without a logger, whose keys may hold an account or a password."""
    kept = Request(arguments).without_groups("logger").overrides
    return shlex.join(["convsmith", *map(_unquoted, kept)])


def _unquoted(argument: str) -> str:
    """Without the quotes around a path, if reading the command would put them back."""
    bare = argument.replace("'", "")
    with suppress(UserError):
        if all(Request.parse([bare], sweeping=many).overrides == (argument,) for many in (False, True)):
            return bare
    return argument


def repeating_commands(
    source: Path, runs: Sequence[StoredRun], experiment: tuple[Experiment, Path] | None, baseline: str | None
) -> list[str]:
    """They write into a new folder beside `source`, and end with its report. Empty if no run was trained."""
    again, runs = new_place(source), list({run.folder: run for run in runs}.values())
    begun = [run for run in runs if run.config and run.trains]
    if not begun:
        return []
    sweep = None
    if all(map(_follows_from_its_command, begun)):
        sweep = _as_experiment(*experiment, begun) if experiment else _as_multirun(runs)
    if sweep:
        folders = dict.fromkeys(folder for run in begun if run.note for folder in run.note.config_dirs)
        commands = [command(*(f"--config-dir={folder}" for folder in folders), *sweep, f"run_dir={again}")]
    else:
        commands = [_as_rerun(run, again / run.folder.relative_to(source)) for run in begun]
    if added := _added_metrics(begun):
        commands.append(command("task=evaluate", f"input={again}", *added))
    keeps_its_names = sweep or not any(run.note for run in begun)
    typed = [f"task.baseline={baseline}"] if baseline and keeps_its_names else []
    return [*commands, command("task=report", f"input={again}", *typed)]


def new_place(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}_again")


def _follows_from_its_command(run: StoredRun) -> bool:
    """Not so if it had another release's defaults, or if epochs were added to it."""
    assert run.config is not None
    versions = run.result.starts[0].get("versions") if run.result else None
    is_of_today = isinstance(versions, dict) and versions.get("convsmith") == __version__
    return bool(run.note and run.note.command and is_of_today and not run.config.recipe.schedule_epochs)


def _as_experiment(experiment: Experiment, file: Path, runs: Sequence[StoredRun]) -> list[str] | None:
    """The overrides of a task=sweep, if one command gives every job what it had."""
    notes, rows = [run.note for run in runs if run.note], {row.name: row for row in experiment.rows}
    if not all(note.row in rows for note in notes):
        return None
    own = experiment.request(rows[notes[0].row], Request()).overrides
    typed = Request(tuple(text for text in notes[0].command if text not in own)).without("seed")
    for note in notes:
        if {*experiment.request(rows[note.row], typed).then(f"seed={note.seed}").overrides} != {*note.command}:
            return None
    names, seeds = list(dict.fromkeys(note.row for note in notes)), sorted({note.seed for note in notes})
    part = [f"task.rows={literal(names)}"] if len(names) < len(rows) else []
    part += [f"task.seeds={literal(seeds)}"] if seeds != sorted(experiment.seeds) else []
    return ["task=sweep", f"experiment={file}", *typed.overrides, *part]


def _as_multirun(runs: Sequence[StoredRun]) -> list[str] | None:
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
    return ["-m", *(f"{key}={','.join(found)}" if any(found) else key for key, found in values.items())]


def _as_rerun(run: StoredRun, folder: Path) -> str:
    """With the code that a stored file may not name by itself."""
    assert run.config is not None
    specs = {name: spec for name, spec in run.config.callbacks.items() if not is_harmless(spec)}
    callbacks = [f"+callbacks.{name}={literal(spec)}" for name, spec in specs.items()]
    return command(f"rerun={run.folder}", *_naming(_plugins_of(run)), *callbacks, f"run_dir={folder}")


def _added_metrics(runs: Sequence[StoredRun]) -> list[str]:
    """The overrides for the metrics that task=evaluate has added since."""
    added = {name: metric for run in runs if run.result for name, metric in read_added(run.folder, run.result).items()}
    if not added:
        return []
    plugins = [*(metric.plugin for metric in added.values() if metric.plugin), *chain(*map(_plugins_of, runs))]
    first_by_name = {Path(plugin).name: plugin for plugin in reversed(plugins)}
    keys = [
        f"metric.{name}.{key}={literal(value)}"
        for name, metric in added.items()
        for key, value in metric.details.settings.items()
        if value is not None
    ]
    return [*_naming(list(first_by_name.values())), f"metrics=[{','.join(added)}]", *keys]


def _plugins_of(run: StoredRun) -> list[str]:
    return where_they_are(run.config.plugins, run.folder) if run.config else []


def _naming(plugins: list[str]) -> list[str]:
    return [f"plugins={literal(plugins)}"] if plugins else []
