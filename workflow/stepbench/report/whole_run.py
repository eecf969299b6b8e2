"""Says in words what a script's whole run holds: its chores, how much of it was seen, and its forecast."""

from collections.abc import Iterator

from stepbench.analysis import units, whole_run
from stepbench.analysis.row import Row
from stepbench.records import ChoreKind
from stepbench.report.numbers import number, ratio, signed, time_span

NAMES: dict[ChoreKind, str] = {
    "evaluation": "evaluation",
    "saving": "saving",
    "compiling": "compiling",
    "inference": "calls without gradients",
    "epochs": "the starts of epochs",
    "garbage": "garbage collection",
    "pauses": "other pauses",
    "growth": "the growth of the step",
}
_LEAST_SHARE = 0.005
"""A smaller chore counts, and is not named."""


def remarks(row: Row) -> Iterator[str]:
    if not (row.samples and row.samples_per_s and row.whole_step_ms):
        return
    periods = row.survey.periods() if row.survey else {}
    parts = [
        f"{number(ms)} ms for {NAMES[kind]}"
        + (f" ({period})" if (period := how_often(periods.get(kind))) else "")
        for kind, ms in sorted(row.chores_ms.items(), key=lambda entry: -entry[1])
        if abs(ms) >= _LEAST_SHARE * row.whole_step_ms
    ]
    said = f"A step of '{row.label}' takes {number(row.whole_step_ms)} ms"
    if parts:
        said += f" on average: {number(row.step_ms)} ms for the plain step, {', '.join(parts)}"
    yield f"{said}. {how_far(row)}"


def forecast(row: Row, baseline: Row) -> str:
    """Gives a sentence that starts with a blank, or nothing where the length of a run is unknown."""
    ours, theirs = whole_run.forecast(row), whole_run.forecast(baseline)
    if not (ours and theirs):
        return ""
    other_steps = "" if ours.steps == theirs.steps else f"{theirs.steps:,} take "
    said = (
        f" With start-up, {ours.steps:,} steps take {time_span(ours.seconds)} with '{row.label}', and "
        f"{other_steps}{time_span(theirs.seconds)} with '{baseline.label}'"
    )
    if ours.cost and theirs.cost:
        verb = "saves" if ours.cost < theirs.cost else "adds"
        said += f"; that {verb} {number(abs(theirs.cost - ours.cost))} at your price"
    return f"{said}."


def cause(row: Row, baseline: Row) -> str:
    """Names the chore or the wait for data that changed most, if that changed more than the plain step."""
    if row.samples_per_step != baseline.samples_per_step:
        return ""
    changes = {NAMES[kind]: row.chores_ms.get(kind, 0) - baseline.chores_ms.get(kind, 0) for kind in NAMES}
    name = max(changes, key=lambda each: abs(changes[each]))
    plain_ms = (row.step_ms or 0) - (baseline.step_ms or 0)
    if abs(changes[name]) > abs(plain_ms):
        in_chore = f"{signed(changes[name])} ms for {name}"
        return f" A step changes by {in_chore}, and by {signed(plain_ms)} ms for the plain step."
    waiting_ms = _data_wait_ms(row) - _data_wait_ms(baseline)
    if plain_ms and waiting_ms / plain_ms > 0.5:
        return f" A step changes by {signed(plain_ms)} ms, and its wait for data by {signed(waiting_ms)} ms."
    return ""


def _data_wait_ms(row: Row) -> float:
    return (row.mean("data_wait_share") or 0) * (row.whole_step_ms or 0)


def unit(row: Row, baseline: Row) -> str:
    """Says what the speed-up counts, and gives it in samples too where that tells another story."""
    counted = units.shared(row, baseline)
    if counted == "samples" or not (row.speedup and row.samples_per_s and baseline.samples_per_s):
        return ""
    in_samples = row.samples_per_s / baseline.samples_per_s
    differs = abs(in_samples / ((row.rate(counted) or 0) / (baseline.rate(counted) or 1)) - 1) > 0.1
    return f" That counts {counted}{f'; in samples it is {ratio(in_samples)}x' if differs else ''}."


def how_often(every: float | None) -> str:
    return f"every {every:,.0f} steps" if every and every >= 1.5 else ""


def how_far(row: Row) -> str:
    if not (survey := row.survey):
        return f"Only its first {row.steps_seen:,} steps were seen; `steps: auto` looks further."
    if survey.total_steps == survey.steps_seen:
        seen = f"All its {survey.steps_seen:,} steps were seen"
    elif row.total_steps:
        whose = " on its progress bar" if row.total_steps == survey.total_steps else ""
        seen = f"The first {survey.steps_seen:,} of the {row.total_steps:,} steps{whose} were seen"
    else:
        seen = f"Its first {survey.steps_seen:,} steps were seen, and not its end"
    seen += f"; {survey.real_steps:,} were timed in full." if survey.real_steps < survey.steps_seen else "."
    if survey.real_steps < survey.steps_seen == survey.total_steps and not survey.is_real:
        seen += " If it stops early by its loss, the real run is shorter."
    if survey.is_real and survey.total_steps != survey.steps_seen:
        seen += " None was fast-forwarded, since `writes` lets it really save."
    if survey.stopped_by:
        seen += f" It was stopped there, since {survey.stopped_by}."
    return seen if row.total_steps else f"{seen} With `total_steps`, the whole run is forecast."
