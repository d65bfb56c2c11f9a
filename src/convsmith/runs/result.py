"""result.json"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from convsmith.core.files import write_json
from convsmith.core.fingerprint import Code, differences
from convsmith.core.messages import UserError, damaged_on, require_format
from convsmith.core.registry import OUR_METRICS
from convsmith.core.schema import validate
from convsmith.formats import FORMAT_VERSION
from convsmith.runs.folder import RESULT

Status = Literal["finished", "interrupted", "failed"]
DIVERGED = "The loss became NaN or infinite"  # begins the error of such a run


class Best(BaseModel):
    epoch: int
    selected_on: Literal["validation", "last", "test"]  # a stored result may say "test"
    top1_error: float  # on the test images, whichever set chose the epoch
    top5_error: float


Table = list[dict[str, str | int | float]]


class MetricDetails(BaseModel):
    """How one of `metrics=` was measured, and the table that its number sums up."""

    model_config = ConfigDict(allow_inf_nan=False, strict=True)

    settings: dict[str, Any] = Field(default_factory=dict)  # its keys
    code: dict[str, str] = Field(default_factory=dict)  # its fingerprint, if it is the user's
    device: str | None = None  # if it is a time
    table: Table = Field(default_factory=list)  # each row says how many `images` it stands for
    validation_table: Table = Field(default_factory=list)

    def difference_from(self, other: "MetricDetails") -> str | None:
        """Why the two numbers cannot be averaged or compared. None if they can."""
        if differences({"": self.code}, {"": other.code}):
            return "code"
        if self.settings != other.settings:
            return "setting"
        return "device" if self.device and other.device and self.device != other.device else None


def mean_table(tables: Sequence[Table]) -> Table:
    """Row by row, over seeds or folds, each weighted by its images. Text is taken from the first."""
    means: Table = []
    for rows in zip(*tables, strict=False):
        images = [float(row["images"]) for row in rows]
        weights = images if any(images) else None
        columns = (key for key, value in rows[0].items() if not isinstance(value, str))
        mean = {key: fmean([float(row[key]) for row in rows], weights) for key in columns}
        means.append(rows[0] | mean | {"images": round(sum(images))})
    return means


class Result(BaseModel):
    """The errors are in percent, from the last epoch. A run is `interrupted` until it ends in some other way."""

    model_config = ConfigDict(allow_inf_nan=False, strict=True)

    format_version: int = FORMAT_VERSION
    status: Status
    error: str | None = None
    top1_error: float | None = None
    top5_error: float | None = None
    mean_class_error: float | None = None
    guessing_error: float | None = None  # of always answering with the test images' commonest class
    loss: float | None = None
    samples: int = 0
    metrics: dict[str, float] = Field(default_factory=dict)  # the registered ones
    higher_is_better: list[str] = Field(default_factory=list)  # those of them that are scores, and not errors
    metric_details: dict[str, MetricDetails] = Field(default_factory=dict)  # also of one that gave no finite value
    epochs: int | None
    parameters: int
    flops: int
    test_size: int
    other_sizes: dict[str, dict[str, int | float]] = Field(default_factory=dict)
    validation: dict[str, int | float] | None = None
    best: Best | None = None
    schedule_epochs: int | None = None
    batchnorm_images: list[int] = Field(default_factory=list)  # one entry for each layout that the run has had
    skipped_images: int = 0
    skipped: list[str] = Field(default_factory=list)
    left_out_images: int = 0  # test images that the network had learned from
    near_copies: list[list[str]] = Field(default_factory=list)  # scored images, each with the training image it repeats
    packed_data: bool
    data_fingerprint: str | None = None
    checkpoint_digest: str | None = None
    test_fingerprint: str | None = None  # of the scored images and their labels alone
    plugins: dict[str, str] = Field(default_factory=dict)  # each file's SHA-256
    code: Code | None = None  # the fingerprint of the user's parts and callbacks
    departures: list[str]  # why the errors cannot be compared with published ones; empty if they can
    seed: int
    seconds: float | None = None
    provenance: dict[str, Any]
    earlier_provenance: list[dict[str, Any]] = Field(default_factory=list)  # before each resume=

    def scores(self, size: int | None = None) -> dict[str, float]:
        """Every metric that it has, by name: at the usual size, or at one of `other_sizes`."""
        if size is not None:
            return {name: value for name, value in self.other_sizes.get(str(size), {}).items() if name != "samples"}
        return {name: value for name in OUR_METRICS if (value := getattr(self, name)) is not None} | self.metrics

    @property
    def starts(self) -> list[dict[str, Any]]:
        """The provenance of its first start, and of each resume=."""
        return [*self.earlier_provenance, self.provenance]

    def lacks(self, wanted: Mapping[str, MetricDetails]) -> list[str]:
        """The metrics that it has not measured in this way."""
        own = self.metric_details
        return [name for name, details in wanted.items() if name not in own or own[name].difference_from(details)]

    @property
    def diverged(self) -> bool:
        return (self.error or "").startswith(DIVERGED)

    @property
    def no_better_than_guessing(self) -> bool:
        return self.guessing_error is not None and (self.top1_error or 0) >= self.guessing_error


def unlike_in(metric: str, results: Sequence[Result]) -> str | None:
    """What differs in how these results measured a metric: its code, a setting or the device. None if nothing does."""
    details = [result.metric_details[metric] for result in results if metric in result.metric_details]
    return next(filter(None, (details[0].difference_from(other) for other in details[1:])), None)


def fields_of_scores(numbers: Mapping[str, Any]) -> dict[str, Any]:
    """Our own metrics have a field each, and registered ones share `metrics`."""
    ours = {name: numbers[name] for name in (*OUR_METRICS, "samples") if name in numbers}
    return {**ours, "metrics": {name: value for name, value in numbers.items() if name not in ours}}


def write_result(folder: Path, result: Result) -> None:
    write_json(folder / RESULT, result.model_dump())


def read_result(folder: Path) -> Result:
    path = folder / RESULT
    with damaged_on(path, OSError, ValueError, KeyError, TypeError, RecursionError):
        values = json.loads(path.read_bytes())
        version = values["format_version"]
    require_format(path, version, FORMAT_VERSION)
    with damaged_on(path, UserError):
        result = validate(Result, values)
    if result.status == "finished" and None in (result.top1_error, result.top5_error):
        raise UserError(f"{path} is damaged: it is finished, and has no errors.")
    return result


def has_finished(folder: Path) -> bool:
    try:
        return read_result(folder).status == "finished"
    except UserError:  # resuming writes it again from the checkpoint
        return False
