"""Works out a script's whole run from its survey: where it settles, what recurs, and how long it lasts."""

import statistics
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stepbench.programs import chores
from stepbench.programs.chores import SplitStep
from stepbench.records import Chore, ChoreKind, Survey
from stepbench.worker.protocol import FEWEST_STEPS, UNSETTLED, LookAhead, Step, WorkerReport

STEPS_AFTER_THE_WINDOW = 6
"""A run takes up to so many for its evidence and FLOPs."""
_FINE_PARTS, _GROWN_STEADILY = 8, 1.5
"""A smaller growth than `_GROWN` counts if it shows from each of so many stretches to the next."""
_GROWN = 2
"""A machine's own speed drifts by less than this factor."""
_STEADY = 0.25
_BATCHES_AHEAD = 2
"""Each of a loader's workers usually keeps so many batches ready."""

Occurrences = dict[int, float]
"""Gives the milliseconds of each occurrence of a chore, by the index of its step."""


class _Pace(NamedTuple):
    warmup: int
    grown_step_ms: float | None = None
    grew_by: float = 1


def survey_of(reports: list[WorkerReport]) -> Survey:
    first, real = reports[0], len(reports[0].steps)
    ahead, steps = _look_ahead_of(reports), _steps_by_place(reports)
    seen, observed = first.warmup + len(steps), range(real, real + ahead.slowed)
    by_place, in_full = split_steps(reports)
    pace = _pace_of({place: by_place[place].plain_ms for place in in_full}, first.warmup, real, seen)
    warmup, total = pace.warmup, seen if ahead.tail else ahead.declared_steps

    found = _occurrences({place: own for place, own in by_place.items() if place >= warmup}, observed)
    once_ms = 1000 * first.began_s + sum(step.ms for step in first.steps[1:warmup])
    elapsed_ms = left_over_ms = 0.0
    if tail := ahead.tail:
        after_ms = _after_the_last_step(tail, found, seen)
        once_ms += after_ms
        elapsed_ms = tail.ms + sum(step.ms for place, step in steps.items() if place >= warmup)
        left_over_ms = max(0, min(after_ms, tail.ms - 1000 * (tail.evaluation_s + sum(tail.saves_s))))
    recurring = []
    for kind, occurrences in found.items():
        is_a_late_start = kind == "compiling" and len(occurrences) == 1
        if not is_a_late_start and (every := _period(occurrences, warmup, seen, total)):
            recurring.append(_chore(kind, occurrences, every, real))
        else:
            once_ms += sum(occurrences.values())

    last = min(real, seen - STEPS_AFTER_THE_WINDOW) if ahead.tail or ahead.stopped_by else real
    return Survey(
        warmup=warmup,
        most_steps=max(FEWEST_STEPS, last - warmup),
        real_steps=real,
        steps_seen=seen,
        total_steps=total,
        startup_s=once_ms / 1000,
        chores=recurring,
        pauses=[place for place in found.get("pauses", ()) if place < real],
        grown_step_ms=pace.grown_step_ms,
        tokens_per_step=statistics.fmean(step.counts.get("tokens", 0) for step in steps.values()),
        grew_by=pace.grew_by,
        stopped_by=ahead.stopped_by,
        was_kept_inside=ahead.was_kept_inside,
        is_real=ahead.is_real,
        elapsed_s=elapsed_ms / 1000,
        left_over_s=left_over_ms / 1000,
    )


def split_steps(reports: list[WorkerReport]) -> tuple[dict[int, SplitStep], list[int]]:
    """Gives the steps by their index, and the indexes of those that we neither fast-forwarded nor slowed."""
    first, steps = reports[0], _steps_by_place(reports)
    observed = range(len(first.steps), len(first.steps) + _look_ahead_of(reports).slowed)
    hidden_ms = _BATCHES_AHEAD * first.batches.loader_workers * _usual_ms(reports)
    by_place = dict(zip(steps, chores.split(list(steps.values()), hidden_ms=hidden_ms), strict=True))
    return by_place, [
        place for place, step in steps.items() if not (step.replayed_calls or place in observed)
    ]


def _look_ahead_of(reports: list[WorkerReport]) -> LookAhead:
    """Gives the first rank's look ahead, with the reason for which any rank was stopped."""
    aheads = [each.ahead or LookAhead() for each in reports]
    stopped = next((each for each in aheads if each.stopped_by), aheads[0])
    ahead = replace(aheads[0], stopped_by=stopped.stopped_by, was_kept_inside=stopped.was_kept_inside)
    seen = len(reports[0].steps) + min(len(each.steps) for each in aheads)
    if ahead.tail and ahead.declared_steps and seen < 0.9 * ahead.declared_steps and not ahead.is_real:
        why = "it ended early under fast-forward, in which its loss does not fall"
        return replace(ahead, tail=None, stopped_by=why)
    return ahead


def _steps_by_place(reports: list[WorkerReport]) -> dict[int, Step]:
    """Gives the steps after the warm-up, by their index in the run."""
    aheads, usual_ms = [each.ahead or LookAhead() for each in reports], _usual_ms(reports)
    later, slowed = chores.of_all_ranks([each.steps for each in aheads]), aheads[0].slowed
    later[:slowed] = (_as_if_unobserved(step, usual_ms) for step in later[:slowed])
    return dict(enumerate(chores.of_all_ranks([each.timed for each in reports]) + later, reports[0].warmup))


def _usual_ms(reports: list[WorkerReport]) -> float:
    return statistics.median(step.ms for step in chores.of_all_ranks([each.timed for each in reports]))


def _pace_of(plain_ms: dict[int, float], warmup: int, real: int, seen: int) -> _Pace:
    """Finds where the plain step settles, from the times of the steps that were not fast-forwarded."""
    settled = warmup + unsettled_steps([plain_ms[place] for place in range(warmup, real)])
    # Steps that grow all through the timed ones would otherwise pass for a long warm-up.
    if not _grows_gradually(list((levels := _levels(plain_ms, warmup, real, _FINE_PARTS)).values())):
        if not _keeps_changing(list(_levels(plain_ms, settled, real).values())):
            return _Pace(settled)
        levels = _levels(plain_ms, warmup, real)
    mean_ms = np.interp(np.arange(warmup, seen), list(levels), list(levels.values())).mean()
    return _Pace(warmup, float(mean_ms), levels[max(levels)] / levels[min(levels)])


def _as_if_unobserved(step: Step, usual_ms: float) -> Step:
    """Takes our own work out of a step that gave evidence or FLOPs. Its marks stay."""
    return replace(
        step, ms=usual_ms + 1000 * (step.evaluation_s + sum(step.saves_s)), collecting_s=0, graphs=0
    )


def _occurrences(by_place: dict[int, SplitStep], observed: range) -> dict[ChoreKind, Occurrences]:
    """Lists the chores by kind. One in an `observed` step is taken to cost what the others do."""
    found: dict[ChoreKind, Occurrences] = {}
    for place, own in by_place.items():
        for kind, ms in own.chores_ms.items():
            found.setdefault(kind, {})[place] = ms
    for occurrences in found.values():
        if others := [ms for place, ms in occurrences.items() if place not in observed]:
            occurrences |= {place: statistics.fmean(others) for place in observed if place in occurrences}
    return found


def unsettled_steps(times: list[float]) -> int:
    """Counts the first steps that are unlike the rest, by the marginal standard error rule (MSER)."""
    backwards, counts = np.array(times[::-1]), np.arange(1, len(times) + 1)
    variances = np.cumsum(backwards**2) / counts - (np.cumsum(backwards) / counts) ** 2
    dropped = int(np.argmin((variances / counts)[::-1][: 2 * len(times) // 3]))
    if dropped < FEWEST_STEPS:
        return 0
    ratio = statistics.median(times[:dropped]) / statistics.median(times[dropped:])
    return 0 if 1 / UNSETTLED < ratio < UNSETTLED else dropped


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
    gap = float(np.median(np.diff(sorted(occurrences)))) if len(occurrences) > 1 else None
    # A later launch finds what this one has compiled in the cache.
    return Chore(kind, each_ms, every, min(occurrences), is_steady and kind != "compiling", gap)


def _levels(plain_ms: dict[int, float], warmup: int, real: int, parts: int = 3) -> dict[float, float]:
    """Gives the plain step's time at several places of the run, from the times of the real steps."""
    stretches: dict[int, list[int]] = {}
    for place in (each for each in plain_ms if each >= warmup):
        # These are equal parts of the timed steps, and then a stretch for each doubling.
        stretch = (
            parts * (place - warmup) // (real - warmup)
            if place < real
            else parts - 1 + (place // real).bit_length()
        )
        stretches.setdefault(stretch, []).append(place)
    return {
        statistics.fmean(places): statistics.median(plain_ms[each] for each in places)
        for places in stretches.values()
        if len(places) >= FEWEST_STEPS
    }


def _grows_gradually(times: list[float]) -> bool:
    """Says whether the step rises in every stretch, and not in one jump, as it does when a queue runs dry."""
    if len(times) < _FINE_PARTS or times[-1] < _GROWN_STEADILY * times[0]:
        return False
    return all(0 < rise < (times[-1] - times[0]) / 2 for rise in np.diff(times))


def _keeps_changing(times: list[float]) -> bool:
    """Says whether the step rises or falls for good, and by more than a machine's own speed does."""
    if len(times) < 4:
        return False
    if times[-1] < times[0]:
        times = [1 / each for each in times]
    never_turns = all(later > 0.8 * max(times[:place]) for place, later in enumerate(times[1:], 1))
    before = statistics.fmean(times[:2])
    return never_turns and times[-1] > _GROWN * before and times[-2] > 1.4 * times[0]
