"""Metrics that were added to a finished run. They lie in a folder of their own, so the run's files stay as they are."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from convsmith.core.files import write_json
from convsmith.formats import FORMAT_VERSION
from convsmith.runs.result import MetricDetails, Result

ADDED = "added_metrics"
_FILE = "metrics.json"


class AddedMetric(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    test: float | None  # None if it was not finite
    validation: float | None
    higher_is_better: bool
    details: MetricDetails
    plugin: str | None = None  # that brought it. It is shown in a report's commands, and never loaded.


class _File(BaseModel):
    format_version: int = FORMAT_VERSION
    epochs: int | None  # these two tell whether the run has trained further since
    loss: float | None
    metrics: dict[str, AddedMetric]


def read_added(folder: Path, result: Result) -> dict[str, AddedMetric]:
    """Those of the run's present weights. A damaged file counts as none, so they are measured again."""
    with suppress(OSError, ValidationError):
        stored = _File.model_validate_json((folder / ADDED / _FILE).read_bytes())
        if (stored.epochs, stored.loss) == (result.epochs, result.loss):
            return stored.metrics
    return {}


def write_added(folder: Path, result: Result, metrics: dict[str, AddedMetric]) -> None:
    """Keeps those that were added before, under other names."""
    stored = _File(epochs=result.epochs, loss=result.loss, metrics=read_added(folder, result) | metrics)
    write_json(folder / ADDED / _FILE, stored.model_dump())


def with_added(result: Result, added: dict[str, AddedMetric]) -> Result:
    """An added metric takes the place of the run's own of that name."""
    if not added:
        return result

    def merged(own: dict[str, float], new: dict[str, float | None]) -> dict[str, float]:
        return {name: value for name, value in (own | new).items() if value is not None}

    on_validation = {name: metric.validation for name, metric in added.items()}
    scores = [name for name in result.higher_is_better if name not in added]
    fields = {
        "metrics": merged(result.metrics, {name: metric.test for name, metric in added.items()}),
        "validation": result.validation and merged(result.validation, on_validation),
        "higher_is_better": scores + [name for name, metric in added.items() if metric.higher_is_better],
        "metric_details": result.metric_details | {name: metric.details for name, metric in added.items()},
    }
    return result.model_copy(update=fields)
