"""Decides how a round is run: its points in turns or one after the other, and for how many steps."""

import math
import statistics
from dataclasses import dataclass, field

from stepbench import backends
from stepbench.analysis.row import Row
from stepbench.readers.figures import DATA_WAIT_LIMIT
from stepbench.records import Result

WINDOW_S = 2.0
"""`steps: auto` gives the average point a timed window of this length."""
LEAST_STEPS = 3
LEAST_SURVEYED_STEPS = 10
_SHARE_OF_A_SURVEY = 0.6
TURN_S = 0.02
SURVEYED_TURN_S = 0.25
"""A survey has no trials of cold starts, so the turns are long enough to hide one."""
GPU_TURN_S = 1.0
GPU_TURN_STEPS = 10
"""A turn starts with an idle GPU, so its first step cannot hide the host's work behind an earlier one."""
DEVICE_SHARE = 0.9
TOLERATED_BIAS = 0.25
"""Turns may move a ratio by this share of the resolution. They may move a throughput by all of it."""
_BEYOND_DOUBT = 4
"""A cost is beyond doubt at this many standard errors, which ten trials give only roughly."""
_LONGER_ON_A_HINT = 4
_MEDIAN_ERROR = 1.253 * 1.483
"""Gives a median's standard error, in median absolute deviations over the root of the count."""


@dataclass(frozen=True)
class InterleavePlan:
    together: list[Row] = field(default_factory=list)
    """Lists the points that take turns. The rest run alone."""
    turns: int = 0
    host_mb: float = 0
    why_not: str = ""


def objection(rows: list[Row]) -> str:
    """Says why the points cannot take turns, as far as that is known without a pilot."""
    if not rows[0].stopping_rule.turns:
        return "`turns` is false"
    if rows[0].point.race_setup:
        return "a race times each run undisturbed"
    if not rows[0].program.has_worker:
        return "a command cannot be paused between its steps"
    if any(row.point.nodes > 1 for row in rows):
        return "a point spans several nodes"
    if any(row.program.is_surveyed and not row.survey for row in rows):
        return "a script's first run is left undisturbed"
    for row in rows:
        if row.turns.slow_down:
            return f"'{row.label}' had another pace in turns than undisturbed"
    crowded = (round.why_not for row in rows for round, _ in row.rounds.values() if round.was_crowded)
    return next(crowded, "")


def interleave_plan(rows: list[Row], steps: int) -> InterleavePlan:
    """Decides which points of a round take turns, and how many. `steps` stands for `steps: auto`."""
    if len(rows) < 2 or (why := objection(rows)):
        return InterleavePlan(why_not=why if len(rows) > 1 else "")
    pilots = {row: pilot for row in rows if (pilot := row.undisturbed) and pilot.status == "ok"}
    if len(pilots) < 2:
        return InterleavePlan(why_not="a point's pilot run failed")
    for row, pilot in pilots.items():
        waits = max(_data_wait(each) for each in (pilot, *row.results))
        if waits > DATA_WAIT_LIMIT and any(
            rank.footprint and rank.footprint.has_helpers for rank in pilot.ranks
        ):
            return InterleavePlan(
                why_not=f"'{row.label}' waits for its loader's workers, which could catch up between turns"
            )
    ranks = [[rank.footprint for rank in pilot.ranks if rank.footprint] for pilot in pilots.values()]
    if sum(max(each.device_share for each in point) for point in ranks) > DEVICE_SHARE:
        return InterleavePlan(why_not="they do not fit in the GPU's memory together")
    most = backends.of_vendor(next(iter(pilots.values())).hardware.gpu_vendor).most_processes
    if most and sum(any(each.device_share for each in point) for point in ranks) > most:
        return InterleavePlan(
            why_not=f"over {most} processes on this GPU slow each other even while they wait"
        )
    counts = {row: _steps_of(row, steps) for row in pilots}
    turns = min(_turns(row, pilot, counts[row]) for row, pilot in pilots.items())
    colds = [_cold_shares(pilot, counts[row]) for row, pilot in pilots.items()]
    turns = warm_turns(turns, colds, rows[0].stopping_rule.resolution)
    return InterleavePlan(list(pilots), max(1, turns), sum(each.host_mb for point in ranks for each in point))


def step_count(rows: list[Row]) -> int | None:
    """Gives what `steps: auto` stands for in a comparison. Once a run is stored, its count stays."""
    rows = [row for row in rows if row.point.has_auto_steps]
    if surveyed := next((row.undisturbed for row in rows if row.survey), None):
        # A window is about half as long as the survey's, which grows with the time that a launch takes.
        assert surveyed.figures and surveyed.figures.step_ms
        window_s = max(WINDOW_S, (surveyed.ranks[0].window_s or 0) * _SHARE_OF_A_SURVEY)
        return max(LEAST_SURVEYED_STEPS, math.ceil(1000 * window_s / surveyed.figures.step_ms))
    if runs := [result for row in rows for result in row.results if result.figures]:
        return int(max(runs, key=lambda result: result.started).settings["steps"])
    if not (seconds := [_step_s(row.pilot) for row in rows if row.pilot and row.pilot.figures]):
        return None
    saves = (row.point.ours("checkpoint_every") or 0 for row in rows)
    least = max([LEAST_STEPS, *saves])
    return max(least, math.ceil(WINDOW_S / statistics.fmean(seconds)))


def warm_turns(most: int, colds: list[list[float]], resolution: float) -> int:
    """Gives so few turns that cold starts, which cost some points more than others, decide nothing.

    `colds` has each point's trials of what a turn adds to its window, as a share. A noisy machine hints at
    such a cost by chance, and needs turns most. So only a cost beyond doubt may take nearly all of them away.
    """

    def allowed(errors: float) -> int:
        lows, highs = zip(*(_bounds(trials, errors) for trials in colds), strict=True)
        each_turn = max(max(lows), (max(lows) - min(highs)) / TOLERATED_BIAS)
        return min(most, int(resolution / each_turn)) if each_turn > 0 else most

    return max(allowed(1), min(allowed(_BEYOND_DOUBT), most // _LONGER_ON_A_HINT))


def _steps_of(row: Row, auto_steps: int) -> int:
    if row.survey:
        return min(auto_steps, row.survey.most_steps)
    return row.point.steps if isinstance(row.point.steps, int) else auto_steps


def _bounds(trials: list[float], errors: float) -> tuple[float, float]:
    """Gives the bounds that lie `errors` standard errors below and above the median."""
    if len(trials) < 3:
        return 0, 0
    middle = statistics.median(trials)
    error = _MEDIAN_ERROR * statistics.median(abs(each - middle) for each in trials) / math.sqrt(len(trials))
    return middle - errors * error, max(0, middle + errors * error)


def _cold_shares(pilot: Result, steps: int) -> list[float]:
    extra = next(rank.footprint.cold_ms for rank in pilot.ranks if rank.footprint)
    window_ms = 1000 * steps * _step_s(pilot)
    return [ms / window_ms for ms in extra]


def _turns(row: Row, pilot: Result, steps: int) -> int:
    """Gives the largest number of turns that leaves each turn long enough."""
    if pilot.ranks[0].device == "cpu":
        return int(steps / max(1, (SURVEYED_TURN_S if row.survey else TURN_S) / _step_s(pilot)))
    hides_waits = _data_wait(pilot) / (TOLERATED_BIAS * row.stopping_rule.resolution)
    return int(steps / max(GPU_TURN_STEPS, GPU_TURN_S / _step_s(pilot), hides_waits))


def _step_s(pilot: Result) -> float:
    """Gives the slowest rank's median step time. A mean would count steps that a busy neighbour slowed."""
    times = (rank.steps.step_ms[rank.steps.warmup :] for rank in pilot.ranks if rank.steps)
    return max(1e-6, *(statistics.median(each) / 1000 for each in times))


def _data_wait(result: Result) -> float:
    return (result.figures and result.figures.data_wait_share) or 0
