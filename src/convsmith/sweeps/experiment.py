"""An experiment file: one table or figure of a paper."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from convsmith.config.request import Request, key_of
from convsmith.core.files import HOME, read_yaml
from convsmith.core.messages import UserError, suggest
from convsmith.core.plugins import absolute, is_file
from convsmith.core.schema import Schema, as_list, validate

COPY = "experiment.yaml"  # in a sweep's folder

RowName = Annotated[str, Field(min_length=1, max_length=100, strict=False, coerce_numbers_to_str=True)]
Match = Literal["parameters", "flops", "none"]
Percent = Annotated[float, Field(ge=0, le=100)]


def slug_of(name: str) -> str:
    """A row's name as part of a folder's."""
    return re.sub(r"[^\w.+-]+", "_", name).strip("._").lower() or "row"


class Published(Schema):
    top1_error: Percent
    deviation: NonNegativeFloat | None = None
    top5_error: Percent | None = None
    best_epoch: bool = False  # the source reports its best epoch, not its last


class Setting(Schema):
    """How the published runs were laid on their hardware, as far as that is known."""

    precision: Literal["fp32", "tf32", "bf16", "fp16"] | None = None
    batchnorm_images: PositiveInt | None = None  # that one BatchNorm call saw


class Row(Schema):
    name: RowName
    baseline: RowName | None = None  # in place of the experiment's
    overrides: list[str] = Field(default_factory=list)
    published: Published | None = None
    published_last_epoch: Published | None = None  # where `published` is a best epoch's
    published_at: dict[PositiveInt, Published] = Field(default_factory=dict)  # by test size
    authors: Setting = Setting()  # adds to the experiment's
    match: Match | None = None  # for task=compare, in place of task.match
    series: str | None = None  # rows of one series are joined by a line in the figure of error against parameters

    @property
    def slug(self) -> str:
        return slug_of(self.name)

    def folder_name(self, seed: int) -> str:
        return f"{self.slug}-seed{seed}"


class Experiment(Schema):
    title: str
    source: str = ""
    cost: str = ""
    note: str | None = None
    authors: Setting = Setting()
    baseline: RowName | None = None  # the row that the others are compared with
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = Field(default_factory=lambda: [0, 1, 2])
    compare: dict[str, Any] = Field(default_factory=dict)  # keys of task=compare, where the command gives no others
    plugins: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=list)
    overrides: list[str] = Field(default_factory=list)
    rows: Annotated[list[Row], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise UserError("seeds names a seed twice.")
        seen: dict[str, Row] = {}
        for row in self.rows:
            if seen.setdefault(row.slug, row) is not row:
                raise UserError(f"The rows '{seen[row.slug].name}' and '{row.name}' would share a folder. Rename one.")
            for override in Request.parse([*self.overrides, *row.overrides]).overrides:
                if key_of(override) in ("seed", "run_dir", "resume", "experiment"):
                    raise UserError(f"The row '{row.name}' sets {key_of(override)}, which the sweep decides.")
        self.select([name for name in (self.baseline, *(row.baseline for row in self.rows)) if name])
        return self

    def request(self, row: Row, typed: Request) -> Request:
        """The experiment's overrides, then the row's, then the command line's."""
        request = Request(config_dirs=typed.config_dirs)
        for overrides in (self.overrides, row.overrides):
            request = request.then(*Request.parse(overrides).overrides)
        plugins = [*self.plugins, *map(absolute, [*request.plugins(), *typed.plugins()])]
        request = request.then(*typed.overrides)
        return request.with_plugins(plugins) if plugins else request

    def setting_of(self, row: Row) -> Setting:
        return self.authors.model_copy(update=row.authors.model_dump(exclude_none=True))

    def select(self, names: list[str] | None) -> list[Row]:
        known = [row.name for row in self.rows]
        for name in names or ():
            if name not in known:
                raise UserError(f"This experiment has no row '{name}'. {suggest(name, known, 0.9)}")
        return [row for row in self.rows if names is None or row.name in names]


def find_experiment(name: str, request: Request) -> Path:
    if name.endswith((".yaml", ".yml")):
        return Path(name).expanduser()
    folders = (HOME, *map(Path, request.config_dirs))
    files = {file.stem: file for folder in folders for file in (folder / "experiments").glob("[!.]*.yaml")}
    if name not in files:
        raise UserError(f"There is no experiment={name}. {suggest(name, files)}")
    return files[name]


def _beside(path: Path, plugin: str) -> str:
    """A plugin's file is looked for beside the experiment's, and then in the working folder."""
    found = path.parent / plugin
    return absolute(str(found) if is_file(plugin) and found.is_file() else plugin)


def read_experiment(path: Path) -> Experiment:
    values = read_yaml(path)
    try:
        experiment = validate(Experiment, values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return experiment.model_copy(update={"plugins": [_beside(path, plugin) for plugin in experiment.plugins]})
