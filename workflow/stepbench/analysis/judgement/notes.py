"""Writes the notes on a point's runs, on its figure, and on its comparison with the baseline."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from stepbench.analysis import costs, pairing, readings, scripts, units, utilisation
from stepbench.analysis.row import Note, Row
from stepbench.analysis.statuses import what_happened
from stepbench.readers.figures import DRIFTED
from stepbench.switches.precision import EMULATED

SAME_DAY = timedelta(hours=12)
UNPAIRED = "it shares too few rounds with the baseline to be paired, so drift may count as a difference"


def of_its_runs(row: Row) -> Iterator[Note]:
    runs = len(row.runs)
    if row.point.checkout and (edited := row.point.checkout.edited):
        names = ", ".join(edited[:3]) + (" and more" if len(edited) > 3 else "")
        yield Note("caveat", f"it ran as it was committed, without your edits to {names}")
    for warning, count in Counter(warning for result in row.results for warning in result.warnings).items():
        if warning == DRIFTED and 2 * count < runs:  # That is the machine's noise, which the interval holds.
            continue
        text = warning if count == runs else f"{warning} ({count} of {runs} runs)"
        yield Note("emulated" if EMULATED in warning else "run", text)
    if row.search and row.search.batch:
        failed = ", ".join(str(batch) for batch in sorted(row.search.trials) if batch > row.search.batch)
        largest = f"its largest batch is {row.search.batch} per rank"
        if row.status == "oom":
            largest += " in short trials, but a longer run needs a smaller one"
        yield Note("run", f"{largest}; {failed} ran out of memory")
    if row.rounding > row.stopping_rule.resolution / 2:
        text = "its script always printed the same rounded rate, which widens the interval; print more digits"
        yield Note("counting", text)
    if row.log:
        yield from (Note("counting", text) for text in row.log.notes)
    if factor := row.turns.slow_down:
        slowed = f"taking turns with the others made its steps {factor:.2f} times as long"
        yield Note("run", f"{slowed}, so the points ran one after the other, which is noisier")
    if row.leak:
        yield Note("leak", str(row.leak))
    if shared := sum(bool(run.shared_cache and run.figures and run.figures.compile_s) for run in row.results):
        yield Note("run", f"{shared} of its {runs} runs reused what an earlier launch had compiled")


def of_its_figure(row: Row) -> Iterator[Note]:
    if row.objection:
        yield Note("objection", f"no verdict: {row.objection.why}")
    if utilisation.passes_the_peak(row):
        why = f"the FLOPs that were counted are more than this device can do in {row.precision}"
        yield Note("counting", f"it has no MFU, since {why}")
    for text in (
        *(() if row.point.race_setup else readings.notes(row)),
        *scripts.notes(row),
        *costs.notes(row),
    ):
        yield Note("counting", text)


def why_unfit(row: Row) -> str:
    """Says why it cannot be judged, in words that follow its name."""
    return "is without a verdict" if row.objection else what_happened(row.status)


def is_unpaired(row: Row) -> bool:
    """Says whether its interval is unpaired, though it or its baseline was measured in rounds."""
    found = row.speedup
    return bool(
        found and found.low and not found.rounds and row.baseline and (row.rounds or row.baseline.rounds)
    )


def caveats(row: Row, baseline: Row) -> list[str]:
    found = [] if row.race else list(scripts.caveats(row, baseline))
    ours, theirs = row.point.checkout, baseline.point.checkout
    if ours and ours == theirs and row.point.ours("commit") != baseline.point.ours("commit"):
        found.append("it is the same commit as the baseline")
    if row.member.work != baseline.member.work:
        found.append("its model, data, shape or rank count differs from the baseline's")
    if {result.host for result in row.results} != {result.host for result in baseline.results}:
        found.append("it was measured on another host than the baseline")
    elif {str(result.hardware.gpus) for result in row.results} != {
        str(result.hardware.gpus) for result in baseline.results
    }:
        found.append("it was measured with other GPUs than the baseline")
    if row.race:
        rounds = [{run.round.id for run in each.results if run.round} for each in (row, baseline)]
        return [*found, UNPAIRED] if rounds[0].isdisjoint(rounds[1]) else found
    if count := pairing.left_out(row, baseline):
        found.append(f"an interrupt split {count} of its rounds, which count in the throughputs alone")
    if row.speedup and row.speedup.rounds:
        unit = units.shared(row, baseline)
        in_table = (row.rate(unit) or 0) / (baseline.rate(unit) or 1)
        is_apart = abs(in_table / row.speedup.ratio - 1) > row.stopping_rule.resolution
        if is_apart and len(baseline.rates) > row.speedup.rounds + count:
            found.append(
                "the machine's speed differed in rounds that it did not share with the baseline, "
                "so go by the speed-up and not by the two throughputs"
            )
        return found
    if is_unpaired(row):
        found.append(UNPAIRED)
    mine, other = (
        [datetime.fromisoformat(result.started) for result in each.results] for each in (row, baseline)
    )
    if max(abs(min(mine) - min(other)), abs(max(mine) - max(other))) > SAME_DAY:
        found.append(
            "it was measured on another day than the baseline; `--config tag=NAME` measures both afresh"
        )
    return found
