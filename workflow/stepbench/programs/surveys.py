"""Works out a script's whole run from its survey: where it settles, what recurs, and how long it lasts."""

import statistics
from collections import Counter

import numpy as np

from stepbench.programs import chores
from stepbench.programs.chores import SplitStep
from stepbench.records import Chore, ChoreKind, Survey
from stepbench.worker.protocol import FEWEST_STEPS, LookAhead, Step, WorkerReport

STEPS_AFTER_THE_WINDOW = 6
"""A run takes up to so many for its evidence and FLOPs."""
_UNSETTLED = 1.3
"""The first steps join the warm-up if they differ from the rest by this factor, as while a queue drains."""
_GROWN = 1.5
"""A machine's own speed drifts by less than this factor."""
_STEADY = 0.25

Occurrences = dict[int, float]
"""Gives the milliseconds of each occurrence of a chore, by the index of its step."""


def survey_of(reports: list[WorkerReport]) -> Survey:
    first, real = reports[0], len(reports[0].steps)
    aheads = [each.ahead or LookAhead() for each in reports]
    later = chores.of_all_ranks([each.steps for each in aheads])
    steps = chores.of_all_ranks([each.timed for each in reports]) + later
    begins = aheads[0].first or real
    places = [*range(first.warmup, real), *range(begins, begins + len(later))]
    by_place = dict(zip(places, chores.split(steps), strict=True))
    seen, tail = begins + len(later), aheads[0].tail

    timed = [by_place[place].plain_ms for place in range(first.warmup, real)]
    warmup, numbered = first.warmup + unsettled_steps(timed), dict(zip(places, steps, strict=True))
    levels = _levels(numbered, by_place, warmup, real)
    if _keeps_growing(list(levels.values())):  # It never settles.
        warmup, levels = first.warmup, _levels(numbered, by_place, first.warmup, real)
        grown_step_ms = float(np.interp(np.arange(warmup, seen), list(levels), list(levels.values())).mean())
    else:
        grown_step_ms = None

    found: dict[ChoreKind, Occurrences] = {}
    for place, own in by_place.items():
        for kind, ms in own.chores_ms.items() if place >= warmup else ():
            found.setdefault(kind, {})[place] = ms
    once_ms = 1000 * first.began_s + sum(step.ms for step in first.steps[1:warmup])
    once_ms += _after_the_last_step(tail, found, seen) if tail else 0
    total = seen if tail else aheads[0].declared_steps
    recurring = []
    for kind, occurrences in found.items():
        if every := _period(occurrences, warmup, seen, total):
            recurring.append(_chore(kind, occurrences, every, real))
        else:
            once_ms += sum(occurrences.values())

    last = min(real, seen - STEPS_AFTER_THE_WINDOW) if tail or aheads[0].stopped_by else real
    return Survey(
        warmup=warmup,
        most_steps=max(FEWEST_STEPS, last - warmup),
        real_steps=real,
        steps_seen=seen,
        total_steps=total,
        startup_s=once_ms / 1000,
        chores=recurring,
        pauses=[place for place in found.get("pauses", ()) if place < real],
        grown_step_ms=grown_step_ms,
        grew_by=max(levels.values()) / next(iter(levels.values())) if grown_step_ms else 1,
        stopped_by=next((each.stopped_by for each in aheads if each.stopped_by), ""),
    )


def unsettled_steps(times: list[float]) -> int:
    """Counts the first steps that are unlike the rest, by the marginal standard error rule (MSER)."""
    backwards, counts = np.array(times[::-1]), np.arange(1, len(times) + 1)
    variances = np.cumsum(backwards**2) / counts - (np.cumsum(backwards) / counts) ** 2
    dropped = int(np.argmin((variances / counts)[::-1][: len(times) // 2 + 1]))
    if dropped < FEWEST_STEPS:
        return 0
    ratio = statistics.median(times[:dropped]) / statistics.median(times[dropped:])
    return 0 if 1 / _UNSETTLED < ratio < _UNSETTLED else dropped


def _after_the_last_step(tail: Step, found: dict[ChoreKind, Occurrences], end: int) -> float:
    """Adds the chores that were due after the last step to the earlier ones. Gives the milliseconds left."""
    left_ms = tail.ms
    for kind, occurrences in found.items():
        *_, before, last = 0, *occurrences
        if last - before == end - last and kind != "epochs":
            occurrences[end] = min(left_ms, statistics.fmean(occurrences.values()))
            left_ms -= occurrences[end]
    return left_ms


def _period(occurrences: Occurrences, warmup: int, seen: int, total: int | None) -> float | None:
    """Gives the mean steps between a chore's occurrences, or None if it belongs to the start of the run."""
    places = sorted(occurrences)
    if total == seen:
        return (seen - warmup) / len(places)
    gaps = np.diff(places) if len(places) > 1 else np.array(places)
    if seen - places[-1] <= 2 * gaps.max():
        # Before the first one, there may have been a stretch without any.
        return float(max(gaps.mean(), places[-1] / len(places)))
    return (total - warmup) / len(places) if total else None


def _chore(kind: ChoreKind, occurrences: Occurrences, every: float, real: int) -> Chore:
    each_ms = statistics.fmean(occurrences.values())
    in_full = [ms for place, ms in occurrences.items() if place < real]
    is_steady = bool(in_full) and abs(statistics.median(in_full) - each_ms) <= _STEADY * each_ms
    # A later launch finds what this one has compiled in the cache.
    return Chore(kind, each_ms, every, min(occurrences), is_steady and kind != "compiling")


def _levels(
    steps: dict[int, Step], by_place: dict[int, SplitStep], warmup: int, real: int
) -> dict[float, float]:
    """Gives the plain step's time at several places of the run, from real steps of the commonest shape."""
    shape = Counter(tuple(step.shape) for step in steps.values()).most_common(1)[0][0]
    stretches: dict[int, list[int]] = {}
    for place, step in steps.items():
        if place >= warmup and tuple(step.shape) == shape and not step.replayed_calls:
            # These are the thirds of the timed steps, and then a stretch for each doubling.
            stretch = (
                3 * (place - warmup) // (real - warmup) if place < real else 2 + (place // real).bit_length()
            )
            stretches.setdefault(stretch, []).append(place)
    return {
        statistics.fmean(places): statistics.median(by_place[each].plain_ms for each in places)
        for places in stretches.values()
        if len(places) >= FEWEST_STEPS
    }


def _keeps_growing(times: list[float]) -> bool:
    never_falls = all(later > 0.9 * max(times[:place]) for place, later in enumerate(times[1:], 1))
    return len(times) > 3 and never_falls and times[-1] > _GROWN * times[0] and times[-2] > 1.2 * times[0]
