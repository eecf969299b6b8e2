"""Defines the keys that make an experiment a race, and what follows from them."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, FiniteFloat, model_validator

from stepbench.plan.stopping_keys import StoppingKeys, in_seconds
from stepbench.readers import race_metric
from stepbench.records import RaceSetup, Target
from stepbench.settings.base import Text

_RUNS_IN_A_BUDGET = 8
"""Without `length`, the budget pays for so many runs of each point."""


class RaceKeys(StoppingKeys):
    target: FiniteFloat | Literal["baseline"] | None = None
    metric: Text | None = None
    higher_is_better: bool | None = None
    length: Annotated[float, BeforeValidator(in_seconds)] | None = None

    @model_validator(mode="after")
    def _belong_to_a_race(self) -> Self:
        for name in ("metric", "higher_is_better", "length") if self.target is None else ():
            if getattr(self, name) is not None:
                raise ValueError(f"`{name}` belongs to a race; give a `target` too, or move it to `settings`")
        if self.metric:
            race_metric.pattern_of(self.metric)
        if self.higher_is_better and not self.metric:
            raise ValueError("`higher_is_better` needs a `metric`, since a lower training loss is better")
        if (
            self.metric
            and self.higher_is_better is None
            and race_metric.is_higher_better(self.metric) is None
        ):
            raise ValueError(
                "the name of `metric` does not tell whether higher is better; give `higher_is_better`, "
                "or --higher or --lower"
            )
        return self

    def race_target(self) -> Target | None:
        if self.target is None:
            return None
        value = None if self.target == "baseline" else self.target
        if not self.metric:
            return Target(value)
        name = "metric" if race_metric.pattern_of(self.metric) == self.metric else self.metric.rstrip(" :=")
        is_higher = self.higher_is_better
        return Target(
            value, name, bool(race_metric.is_higher_better(self.metric) if is_higher is None else is_higher)
        )

    def race_setup(self, points: int) -> RaceSetup | None:
        if self.target is None:
            return None
        runs = self.repeats if isinstance(self.repeats, int) else _RUNS_IN_A_BUDGET
        length_s = self.length or self.stopping_rule().whole_budget_s / points / runs
        return RaceSetup(length_s, race_metric.pattern_of(self.metric) if self.metric else "")
