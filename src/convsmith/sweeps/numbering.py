"""Which numbered folder each job of a repeated -m has: the one that holds its config, or else the next free one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from convsmith.config.compose import Job
from convsmith.config.files import read_config
from convsmith.config.request import Request, key_of
from convsmith.config.root import Config, is_method
from convsmith.core.errors import UserError
from convsmith.runs.notes import read_note

_DEFAULTS = ("seed=0", "task=train")


def number_jobs(sweep: Path, jobs: Sequence[Job], swept: Collection[str]) -> list[str]:
    """Of the keys that are not part of the method, such as the hardware's, the `swept` ones alone tell jobs apart."""
    hardware = [key for key in swept if not is_method(key)]
    folders = sorted((path for path in sweep.iterdir() if path.name.isdecimal()), key=lambda path: int(path.name))
    commands = {folder: Request(tuple(note.command)) for folder in folders if (note := read_note(folder))}
    configs: dict[Path, Config] = {}
    holding: dict[object, list[Path]] = defaultdict(list)
    for folder in folders:
        with suppress(UserError):  # a job that has not begun has no config
            if (config := read_config(folder)).task["name"] == "train":
                configs[folder] = config
                holding[_method(config)].append(folder)
        if folder in commands and folder not in configs:
            holding[essentials(commands[folder].overrides, hardware)].append(folder)

    def has_its_hardware(folder: Path, job: Job, key: str) -> bool:
        if folder in commands and commands[folder].has(key):
            return commands[folder].value(key) == job.request.value(key)
        return folder in configs and configs[folder].flat().get(key) == job.config.flat().get(key)

    class_counts = {config.data.num_classes for config in configs.values()}  # which a job learns from its data
    free = count(int(folders[-1].name) + 1 if folders else 0)
    names = []
    for job in jobs:
        keys = [_method(job.config.with_num_classes(classes)) for classes in class_counts]
        found = (
            (key, folder) for key in (*keys, essentials(job.request.overrides, hardware)) for folder in holding[key]
        )
        fitting = (pair for pair in found if all(has_its_hardware(pair[1], job, key) for key in hardware))
        if pair := next(fitting, None):
            holding[pair[0]].remove(pair[1])
        names.append(pair[1].name if pair else str(next(free)))
    return names


def _method(config: Config) -> str:
    return repr(sorted(config.method().items()))


def essentials(overrides: Iterable[str], hardware: Collection[str] = ()) -> frozenset[str]:
    """What a job without a training config is known by: the overrides that matter, in any order."""
    kept = (text for text in overrides if is_method(key_of(text)) or key_of(text) in ("input", *hardware))
    return frozenset(text.lstrip("+") for text in kept if text not in _DEFAULTS)
