"""Forecasts a script's whole run."""

from dataclasses import dataclass

from stepbench.analysis import costs
from stepbench.analysis.row import Row


@dataclass(frozen=True)
class Forecast:
    steps: int
    seconds: float
    cost: float | None


def forecast(row: Row) -> Forecast | None:
    """Gives the time of a complete run with its start-up, where its length is known."""
    if not (row.survey and row.total_steps and row.samples_per_s and (step_ms := row.whole_step_ms)):
        return None
    seconds = row.survey.startup_s + max(0, row.total_steps - row.survey.warmup) * step_ms / 1000
    hourly = costs.hourly(row)
    return Forecast(row.total_steps, seconds, hourly and hourly * seconds / 3600)
