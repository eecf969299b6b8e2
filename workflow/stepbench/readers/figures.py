"""Turns the ranks' reports into one run's figures, status and warnings."""

import math
import statistics
from collections.abc import Iterable
from itertools import zip_longest

from stepbench.records import Evidence, Failure, Figures, Parity, RankReport, Readout, Steps

DRIFT_LIMIT = 0.1
DRIFTED = f"the step time drifted by over {DRIFT_LIMIT:.0%} within the timed window"
DATA_WAIT_LIMIT = 0.05


def of_command(steps: Steps, readout: Readout) -> Figures:
    """Gives total work over total time, on the assumption that every rate covers equal work."""
    rate = statistics.harmonic_mean(steps.samples_per_s[steps.warmup :])
    return Figures(rate, 1000 * (readout.samples_per_step or 1) / rate if readout.counts_steps else None)


def of_ranks(ranks: list[RankReport]) -> Figures:
    """Gives a run's figures. The throughput is all ranks' work over the slowest rank's time."""
    window_s = max(rank.window_s or 0 for rank in ranks)
    work = [rank.work for rank in ranks if rank.work]
    steps = [rank.steps for rank in ranks if rank.steps]
    timed = len(steps[0].step_ms) - steps[0].warmup
    counted = timed - sum(map(any, zip_longest(steps[0].disturbed, steps[0].set_aside)))
    whole_s = window_s + counted * sum(ranks[0].chores_ms.values()) / 1000
    samples = sum(each.samples for each in work)
    flops = sum(each.flops or 0 for each in work) if all(each.flops for each in work) else 0
    units = [unit for unit in work[0].counts if all(unit in each.counts for each in work)]
    powers = [rank.power_w for rank in ranks if rank.power_w is not None]
    return Figures(
        samples_per_s=samples / whole_s,
        step_ms=1000 * window_s / counted,
        rates={unit: sum(each.counts[unit] for each in work) / whole_s for unit in units},
        metrics=ranks[0].metrics,
        first_loss=_mean_loss(steps, 0),
        final_loss=_mean_loss(steps, -1),
        flops_per_sample=flops / samples if flops else None,
        params=ranks[0].params,
        peak_memory_mb=_largest(rank.peak_memory_mb for rank in ranks),
        tensor_memory_mb=_largest(rank.tensor_memory_mb for rank in ranks),
        data_wait_share=_largest(
            min(1, rank.data_wait_s / whole_s) for rank in ranks if rank.data_wait_s is not None
        ),
        first_step_s=_largest(rank.first_step_s for rank in ranks),
        compile_s=_largest(rank.compile_s for rank in ranks),
        skipped_share=sum(steps[0].skipped[steps[0].warmup :]) / timed,
        skipped_updates=sum(steps[0].skipped) if steps[0].skipped else None,
        power_w=sum(powers) if len(powers) == len(ranks) else None,
        evaluation_s=ranks[0].evaluation_s,
        chores_ms=ranks[0].chores_ms,
        doubt_ms=ranks[0].doubt_ms,
        checkpoint_s=statistics.fmean(ranks[0].checkpoints_s) if ranks[0].checkpoints_s else None,
    )


def evidence(ranks: list[RankReport]) -> dict[str, Evidence]:
    """Gives the first rank's evidence for each switch, unless the switch failed to act on another."""
    missed = {
        name: seen for rank in ranks for name, seen in rank.evidence.items() if seen.state == "no_effect"
    }
    return (ranks[0].evidence if ranks else {}) | missed


def worst_parity(checks: Iterable[Parity | None]) -> Parity | None:
    def badness(check: Parity) -> tuple[int, float]:
        errors = [math.inf if error is None else error for error in check.errors.values()]
        return ("pass", "error", "fail").index(check.state), max(errors, default=0)

    return max((check for check in checks if check), key=badness, default=None)


def finding(ranks: list[RankReport]) -> Failure | None:
    """Says why a run that reached its end is not `ok`, or gives None if it is."""
    for rank in ranks:
        if rank.steps and (why := rank.steps.divergence()):
            return Failure("diverged", why)
    missed = [f"{name}: {seen.seen}" for name, seen in evidence(ranks).items() if seen.state == "no_effect"]
    return Failure("no_effect", "; ".join(missed)) if missed else None


def warnings(ranks: list[RankReport], figures: Figures | None) -> list[str]:
    found = list(dict.fromkeys(warning for rank in ranks for warning in rank.warnings))
    if figures is None or not ranks or not (steps := ranks[0].steps):
        return found
    timed = steps.step_ms[steps.warmup :] or [1 / rate for rate in steps.samples_per_s[steps.warmup :]]
    if (half := len(timed) // 2) >= 4:
        drift = statistics.median(timed[-half:]) / statistics.median(timed[:half]) - 1
        if abs(drift) > DRIFT_LIMIT:
            found.append(DRIFTED)
    if (figures.data_wait_share or 0) > DATA_WAIT_LIMIT:
        found.append(f"over {DATA_WAIT_LIMIT:.0%} of the time went to waiting for data")
    if figures.skipped_share:
        found.append(f"{figures.skipped_share:.0%} of the timed updates were skipped after an overflow")
    return found


def _mean_loss(steps: list[Steps], index: int) -> float | None:
    losses = [loss for each in steps if each.loss and (loss := each.loss[index]) is not None]
    return statistics.fmean(losses) if len(losses) == len(steps) else None


def _largest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)
