"""Finds where what a `command` printed is not its speed, or not comparable with what another printed."""

import math
import re
import statistics
from collections.abc import Iterator
from contextlib import suppress

from stepbench.analysis import log_pauses, settling
from stepbench.analysis.row import Objection, Row
from stepbench.analysis.statistics import LOOKS
from stepbench.readers import imports, log_warnings, units
from stepbench.records import Printed, Readout, Result

MOST_RUNS = 0.8
"""A script's fault shows in this share of its runs, which a busy machine's does not."""
LEAST_SHARE_OF_READINGS = 0.5
ENOUGH_READINGS = 10
LEAST_PULL = 0.05
_RANKS = re.compile(r"(?i)devices|gpus|ranks|procs?(?![a-z])|processes|world|nodes")
_WORK = re.compile(rf"{_RANKS.pattern}|batch|(?<![a-z])[mg]?bsz?(?![a-z])|accum|samples_per_step")
_SPACING = re.compile(rf"{_WORK.pattern}|every|interval|freq|logging")
_CHECKPOINT = re.compile(r"(?i)ckpt|checkpoint|snapshot|resume|\.(pth?|safetensors)$|model[^/]*\.bin$")
_PREPARED_DATA = re.compile(r"(?i)(token|data|feature|latent|vocab|index|stats)[^/]*$")
_OWN_FOLDER = "take that folder out of `writes`, or give each run one of its own with `{run_dir}`"

Found = Iterator[tuple[Row, Objection]]


def objections(row: Row) -> Iterator[Objection]:
    readout, outputs = _readout(row), _outputs(row)
    if any(output.loss_is_nan for output in outputs):
        yield Objection(log_warnings.NAN_LOSS)
    if readout.metric:
        yield from (Objection(why, voids_figure=True) for why in _misreadings(row, readout, outputs))
    trends = [settling.trend(rates) for rates in _series(row)]
    for sign, verb in ((1, "rise"), (-1, "fall")):
        if _has_enough_runs(row) and trends.count(sign) >= MOST_RUNS * len(trends) > 0:
            yield Objection(
                f"its readings never settle: they still {verb} at the end, as a running mean does; "
                "print each interval's own rate, or run longer and raise `warmup_steps`",
                voids_figure=True,
            )


def notes(row: Row) -> Iterator[str]:
    """Yields what is worth knowing about its readings, but leaves the verdict standing."""
    if not (readout := row.point.readout) or not row.can_be_judged:
        return
    if readout.counts_steps and not readout.samples_per_step:
        yield "a step counts as one sample; give `samples_per_step` unless all points' steps do the same work"
    if unit := _log_unit(row):
        yield f"its log counts no samples, so a {unit} counts as one; `log_batch` gives those of a step"
    if readout.samples_per_step and not readout.counts_steps:
        yield "`samples_per_step` does not scale its figure, since `metric_unit` is `samples/s`"
    for name in readout.taken:
        yield f"`{name}` fills a placeholder, so it is the script's own and does not say how `metric` is read"
    if carried := sorted({name for result in row.results for name in result.carried}):
        yield f"an earlier run wrote {', '.join(carried[:3])}, which it read; if that matters, {_OWN_FOLDER}"
    if (pull := _pull(row)) > row.stopping_rule.resolution:
        yield _warm_up_advice(row, pull)


def _misreadings(row: Row, readout: Readout, outputs: list[Printed]) -> Iterator[str]:
    is_time = units.pattern_looks_like_time(readout.metric) or any(each.looks_like_time for each in outputs)
    if is_time and not readout.unit:
        rename = ", and another name to the setting of your own" if "metric_unit" in readout.taken else ""
        yield f"`metric` looks like a time; give `metric_unit` (`s`, `ms`, or `samples/s` for a rate){rename}"
    for output in outputs:
        if (count := len(output.ranks)) > 1 and not readout.scope:
            yield (
                f"{count} ranks each print a rate; give `metric_scope: rank` and `devices: {count}`, "
                "or `metric_scope: global` if each prints the total"
            )
        if readout.scope == "rank" and count > readout.ranks:
            yield f"{count} ranks print a rate, and `devices` is {readout.ranks}"


def _resumed(rows: list[Row]) -> Found:
    said = {row: {output.resumed for output in _outputs(row)} for row in _commands(rows)}
    # Runs that all start from one fixed checkpoint say the same.
    is_shared = any(len(places) > 1 for places in said.values())
    for row, places in said.items():
        carried = sorted({name for result in row.results for name in result.carried})
        states = (name for name in carried if not _PREPARED_DATA.search(name))
        checkpoints = [name for name in states if _CHECKPOINT.search(name) or places != {None}]
        if checkpoints or (is_shared and places != {None}):
            source = f"{checkpoints[0]}, which" if checkpoints else "a checkpoint that"
            yield row, Objection(f"it resumed from {source} an earlier run left behind; {_OWN_FOLDER}")


def _of_unlike_steps(rows: list[Row]) -> Found:
    """Objects where steps may do unlike work, since steps per second then do not say which is faster."""
    for baseline, row in _against_the_first(rows):
        units, cure = {each: _unit(each) for each in (baseline, row)}, _count_setting(row)
        if len(set(units.values())) > 1:
            odd, other = sorted(units, key=lambda each: units[each] == "sample")
            why = f"'{odd.label}' counts {units[odd]}s, and the other {units[other]}s"
            yield row, Objection(f"{why}; give `{_count_setting(odd)}`")
        elif units[row] == "step" and (names := list(_factors(row, baseline, _WORK))):
            yield row, Objection(f"`{names[0]}` may change what a step does; give each point's `{cure}`")


def _printed_by_each_rank(rows: list[Row]) -> Found:
    """Objects where twice the ranks print twice the readings, though no line names its rank."""
    for pair in _against_the_first(rows):
        for few, many in (pair, pair[::-1]):
            readout, ratio = _readout(many), _typical_count(many) / _typical_count(few)
            if (
                readout.metric
                and not readout.scope
                and ratio > 1
                and ratio in _factors(many, few, _RANKS).values()
            ):
                why = (
                    f"it has {ratio:g} times the ranks and the readings of '{few.label}', so each rank "
                    "may print its own rate; give `metric_scope` (`rank` or `global`) and `devices`"
                )
                yield many, Objection(why, voids_figure=True)


def _ended_early(rows: list[Row]) -> Found:
    rows = _commands(rows)
    for row in rows:
        others = rows[:1]
        if row is rows[0]:  # a variant that runs for longer says nothing against a baseline of fair length
            is_brief = _typical_count(row) < ENOUGH_READINGS
            others = rows[1:2] if is_brief and all(_is_short(row, other) for other in rows[1:]) else []
        for other in (other for other in (*others, row) if _is_short(row, other)):
            where = "another of its runs" if other is row else f"'{other.label}'"
            fewest, most = min(_count(row, run) for run in row.results), _count(other, _longest(other, row))
            yield (
                row,
                Objection(
                    f"it may have ended early, with {fewest:g} readings against {most:g} of {where}; "
                    "let both print about as many, or give `samples_per_step` if its steps are larger"
                ),
            )


def _with_warm_up_left_in(rows: list[Row]) -> Found:
    """Objects to a slow start that moves the ratio by a good part of it. One that all share cancels."""
    pulls = {row: _pull(row) for row in _commands(rows) if _has_enough_runs(row) and _series(row)}
    ranked = sorted(pulls, key=pulls.__getitem__)
    for row in ranked[1:]:
        excess = pulls[row] - pulls[ranked[0]]
        if excess > LEAST_PULL and 4 * excess > abs(math.log(_settled_rate(row) / _settled_rate(ranked[0]))):
            yield row, Objection(_warm_up_advice(row, pulls[row]), voids_figure=True)


def _with_hidden_pauses(rows: list[Row]) -> Found:
    for baseline, row in _against_the_first(rows):
        if why := log_pauses.why_not_comparable(row, baseline):
            yield row, Objection(why)


AMONG_POINTS = (
    _resumed,
    _of_unlike_steps,
    _with_hidden_pauses,
    _printed_by_each_rank,
    _ended_early,
    _with_warm_up_left_in,
)


def _is_short(row: Row, other: Row) -> bool:
    most = _count(other, whole := _longest(other, row))
    spacing = math.prod(max(1, factor) for factor in set(_factors(row, other, _SPACING).values()))
    for result, output in zip(row.results, _outputs(row), strict=True):
        assert result.figures and whole.figures
        count, speed = _count(row, result), result.figures.samples_per_s / whole.figures.samples_per_s
        # Whatever prints by the clock, as a progress bar does, prints less when it is faster.
        fits_the_clock = count >= ENOUGH_READINGS and math.isclose(count * speed, most, rel_tol=0.2)
        is_cut = (output.bar_share or 1) < LEAST_SHARE_OF_READINGS * (
            (whole.printed or output).bar_share or 0
        )
        excuse = speed if (output.bar_units or fits_the_clock) and not is_cut else 1
        if (count + 1) * max(spacing, excuse) < LEAST_SHARE_OF_READINGS * most:
            return True
    return False


def _longest(other: Row, row: Row) -> Result:
    """Gives the run to measure `row` against: another point's median run, or else its own longest."""
    runs = sorted(other.results, key=lambda result: _count(other, result))
    return runs[-1 if other is row else len(runs) // 2]


def _count(row: Row, result: Result) -> float:
    """Counts one rank's readings in a run."""
    if result.log:
        return result.log.logged_steps or 1
    readings = sum(len(rank.steps.samples_per_s) for rank in result.ranks if rank.steps)
    return readings / _printing_ranks(row, result) or 1


def _printing_ranks(row: Row, result: Result) -> int:
    return result.printed.printing_ranks(_readout(row)) if result.printed else 1


def _typical_count(row: Row) -> float:
    return statistics.median(_count(row, result) for result in row.results)


def _factors(row: Row, other: Row, names: re.Pattern[str]) -> dict[str, float]:
    """Gives `row`'s value over `other`'s, for each numeric setting that matches `names` and differs."""
    factors = {}  # a count that is not given is 1
    for name, value in row.point.settings.items():
        with suppress(TypeError, ValueError, ZeroDivisionError):
            if (
                names.search(name)
                and (factor := float(value or 1) / float(other.point.settings.get(name) or 1)) != 1
            ):
                factors[name] = factor
    return factors


def _series(row: Row) -> list[list[float]]:
    steps = (rank.steps for result in row.results for rank in result.ranks if rank.steps)
    ranks = _printing_ranks(row, row.results[0])
    return [
        [_mean(rates[start : start + ranks]) for start in range(0, len(rates), ranks)] if ranks > 1 else rates
        for each in steps
        if (rates := each.samples_per_s[each.warmup :])
    ]


def _pull(row: Row) -> float:
    """Gives the log of the factor by which the first readings move the figure, at least, in every run."""
    pulls = (_mean(rates[settling.warm_up(rates) :]) / _mean(rates) for rates in _series(row))
    return min((abs(math.log(pull)) for pull in pulls), default=0)


def _settled_rate(row: Row) -> float:
    return _mean([_mean(rates[settling.warm_up(rates) :]) for rates in _series(row)])


def _mean(rates: list[float]) -> float:
    """Gives the harmonic mean in floats. The exact one is 100 times slower, and this runs every round."""
    return len(rates) / sum(1 / rate for rate in rates)


def _warm_up_advice(row: Row, pull: float) -> str:
    count = max(map(settling.warm_up, _series(row))) + _readout(row).warmup_steps
    return (
        f"its first readings had not settled, and move its figure by {1 - math.exp(-pull):.0%}; "
        f"give `warmup_steps: {count}`"
    )


def _has_enough_runs(row: Row) -> bool:
    """Says whether it reached the first look. An objection ends its rounds, so a noise-prone one waits."""
    return not row.stopping_rule.is_auto or len(row.runs) >= LOOKS[0]


def _unit(row: Row) -> str:
    """Names what its samples/s really count, such as steps."""
    is_bare = _readout(row).counts_steps and not _readout(row).samples_per_step
    return "step" if is_bare else _log_unit(row) or "sample"


def _log_unit(row: Row) -> str | None:
    return imports.unit_of(row.log, _readout(row)) if row.log else None


def _count_setting(row: Row) -> str:
    return "log_batch" if _readout(row).log_format else "samples_per_step"


def _commands(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.point.readout]


def _against_the_first(rows: list[Row]) -> Iterator[tuple[Row, Row]]:
    rows = _commands(rows)
    return ((rows[0], row) for row in rows[1:])


def _readout(row: Row) -> Readout:
    assert row.point.readout
    return row.point.readout


def _outputs(row: Row) -> list[Printed]:
    return [result.printed or Printed() for result in row.results]
