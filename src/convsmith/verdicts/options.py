"""The keys of task=compare."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from convsmith.core.schema import Listed, Schema
from convsmith.sweeps.experiment import Match
from convsmith.verdicts.sequential import FIRST_LOOK, LAST_LOOK

_DEFAULT_MARGINS = {"top1_error": 0.3, "top5_error": 0.3, "mean_class_error": 0.3, "loss": 0.01}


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
    dry_run: bool

    @property
    def chosen_margin(self) -> float:
        """Nothing says what matters in a metric of the user's."""
        return _DEFAULT_MARGINS.get(self.metric, 0.0) if self.margin is None else self.margin
