"""result.json"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from convsmith.core.files import write_json
from convsmith.core.fingerprint import Code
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
    def diverged(self) -> bool:
        return (self.error or "").startswith(DIVERGED)

    @property
    def no_better_than_guessing(self) -> bool:
        return self.guessing_error is not None and (self.top1_error or 0) >= self.guessing_error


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
