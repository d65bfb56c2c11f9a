"""The keys of task=compare."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from convsmith.core.schema import Listed, Schema
from convsmith.reports.tables import is_in_percent
from convsmith.sweeps.experiment import Match
from convsmith.verdicts.sequential import FIRST_LOOK, LAST_LOOK

BLIND_TO_LEARNING = {"ece", "latency_ms"}  # an untrained network can be the best in these


class Options(Schema):
    match: Match
    tune: Annotated[list[str], Listed]
    metric: str
    split: Literal["test", "validation"]
    margin: NonNegativeFloat | None
    max_seeds: Annotated[int, Field(ge=FIRST_LOOK, le=LAST_LOOK)]
    minutes: PositiveFloat | None
    parallel: Annotated[PositiveInt, Field(le=256)] | Literal["auto"]
    lengths: Annotated[list[Annotated[float, Field(gt=0, le=100)]], Listed]
    photographs: bool
    dry_run: bool

    @property
    def tuning_metric(self) -> str:
        return "top1_error" if self.metric in BLIND_TO_LEARNING else self.metric

    @property
    def chosen_margin(self) -> float:
        """Nothing says what matters in a time, or in a metric of the user's."""
        if self.margin is not None:
            return self.margin
        return 0.3 if is_in_percent(self.metric) else 0.01 if self.metric == "loss" else 0.0
