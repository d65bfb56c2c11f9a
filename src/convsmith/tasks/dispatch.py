"""From a request to the task that it names."""

from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from convsmith.config.compose import Job, compose
from convsmith.config.request import Request
from convsmith.core.errors import UserError
from convsmith.core.schema import Schema, validate
from convsmith.distributed.launcher import as_launched

# The top-level keys that only some tasks read. Elsewhere they would be ignored without a word.
_READERS = {"experiment": ("sweep", "report"), "input": ("predict", "report")}


@dataclass(frozen=True)
class Task:
    module: ModuleType
    job: Job
    options: Schema

    def check(self) -> Job:
        """Refuse what can be refused without reading data."""
        if hasattr(self.module, "check"):
            self.module.check(self.job, self.options)
        return self.job

    def run(self) -> None:
        self.module.run(self.check(), self.options)


def prepare(request: Request) -> Task:
    job = compose(request)
    config = as_launched(job.config, request)
    settings = dict(config.task)
    name = str(settings.pop("name", None))
    if not name.isidentifier() or find_spec(f"convsmith.tasks.{name}") is None:
        raise UserError(f"There is no task named {name}. --help lists the tasks.")
    for key, readers in _READERS.items():
        if getattr(config, key) is not None and name not in readers:
            raise UserError(f"task={name} does not read {key}=. Add task={' or task='.join(readers)}.")
    module = import_module(f"convsmith.tasks.{name}")
    options = validate(getattr(module, "Options", Schema), settings, "task.")
    return Task(module, replace(job, config=config), options)
