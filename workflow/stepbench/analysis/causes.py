"""Turns a diagnosis and its trials into causes, each with what its cure would gain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from stepbench.analysis.statistics import Speedup, margin_of_the_mean
from stepbench.programs.window import GROWTH_DOUBT, ONE_LAUNCH_DOUBT
from stepbench.records.diagnosis import Diagnosis, Part
from stepbench.worker.diagnosis.protocol import CureName, Line, Sync, Trial, Trials

LEAST_SHARE = 0.05
_LEAST_GAIN = 1.03
"""A cause is named only if its whole interval lies above this."""
_MOST_SAVED = 0.99
_TRIED: dict[CureName, tuple[str, str | None]] = {
    "replay_batches": ("loader", "data"),
    "pause_collector": ("garbage", "collecting"),
    "fuse_optimizer": ("optimiser", "optimiser"),
    "no_anomaly_detection": ("anomaly_detection", None),
    "fewer_threads": ("threads", None),
    "skip_syncs": ("synchronisation", None),
}
"""Gives each cure's cause, and the phase that shows it. One that hides in all phases is always tried."""


@dataclass(frozen=True)
class Cause:
    name: str
    """Is a cause of `_TRIED`, a kind of chore, `graph_breaks`, `python`, `logging` or `waiting`."""
    share: float
    line: Line | None
    gain: Speedup | None
    """Is the speed-up of the whole run, or None where it could not be measured."""
    setting: str = ""


@dataclass(frozen=True)
class _Saving:
    ms: float = 0
    margin_ms: float = 0

    def plus(self, other: "_Saving") -> "_Saving":
        return _Saving(self.ms + other.ms, math.hypot(self.margin_ms, other.margin_ms))

    def gain(self, whole_ms: float) -> Speedup:
        ratio, low = (1 / (1 - min(_MOST_SAVED, ms / whole_ms)) for ms in (self.ms, self.ms - self.margin_ms))
        least_left_ms = whole_ms - self.ms - self.margin_ms
        return Speedup(ratio, low, whole_ms / least_left_ms if least_left_ms > 0 else math.inf)


def cures_to_try(found: Diagnosis) -> list[CureName]:
    shares = {part.kind: part.ms / found.whole_ms for part in found.phases}
    shares["collecting"] = shares.get("collecting", 0) + found.part("garbage").ms / found.whole_ms
    large = {kind for kind, share in shares.items() if share >= LEAST_SHARE}
    return [cure for cure, (_, phase) in _TRIED.items() if phase is None or phase in large]


def causes_of(found: Diagnosis, trials: Trials, is_on_gpu: bool) -> list[Cause]:
    """Gives those with the largest gain first, and those without a measured one last."""
    sound = [trial for trial in trials.trials if len(trial.with_ms) > 1]
    waits = sorted(trials.syncs, key=lambda sync: -host_ms(found, sync))
    tried = [_of_a_trial(found, trial, waits[0].line if waits else None) for trial in sound]
    if found.graph_breaks:
        share = found.between_graphs_ms / found.whole_ms
        tried.append(Cause("graph_breaks", share, found.graph_breaks[0].line, gain=None))
    if not any(trial.cure == "replay_batches" for trial in sound):
        data = found.part("data")
        tried.append(Cause("loader", data.ms / found.whole_ms, data.line, gain=None))
    chores = [
        Cause(part.kind, part.ms / found.whole_ms, part.line, _of_a_chore(part).gain(found.whole_ms))
        for part in found.chores
        if part.kind not in {cause.name for cause in tried}
    ]
    # A line that waits for the GPU is charged with the GPU's work, so only the trial can judge it.
    lines = [each for each in _of_lines(found, is_on_gpu) if all(each.line != sync.line for sync in waits)]
    named = [
        cause
        for cause in (*tried, *chores, *lines)
        if cause.share >= LEAST_SHARE and (not cause.gain or (cause.gain.low or 0) > _LEAST_GAIN)
    ]
    return sorted(named, key=lambda cause: (-cause.gain.ratio if cause.gain else 0, -cause.share))


def host_ms(found: Diagnosis, sync: Sync) -> float:
    """Gives the time of each step that the host spends in that line, or 0 if that is little."""
    return sum(part.ms for part in found.lines if part.line == sync.line)


def _of_a_trial(found: Diagnosis, trial: Trial, longest_wait: Line | None) -> Cause:
    name, phase = _TRIED[trial.cure]
    pairs = zip(trial.with_ms, trial.without_ms, strict=True)
    savings = [found.plain_ms * (1 - with_ms / without_ms) for with_ms, without_ms in pairs]
    saving = _Saving(sum(savings) / len(savings), margin_of_the_mean(savings))
    # The collector's cure also takes away its full collections, which are a chore.
    parts = [part for part in (*found.phases, *found.chores) if part.kind in (phase, name)]
    for chore in (part for part in parts if part in found.chores):
        saving = saving.plus(_of_a_chore(chore))
    taken_ms = sum(part.ms for part in parts) if phase else saving.ms
    line = max(parts, key=lambda part: part.ms).line if parts else trial.line
    line = longest_wait if name == "synchronisation" else line
    return Cause(name, taken_ms / found.whole_ms, line, saving.gain(found.whole_ms), trial.setting)


def _of_a_chore(part: Part) -> _Saving:
    """Training stands still for a chore, so its own time is what would be saved."""
    doubt_ms = (GROWTH_DOUBT if part.kind == "growth" else ONE_LAUNCH_DOUBT) * part.ms
    spread_ms = margin_of_the_mean(part.readings_ms) if len(part.readings_ms) > 2 else 0
    return _Saving(part.ms, max(doubt_ms, spread_ms))


def _with_its_garbage(part: Part, found: Diagnosis) -> Part:
    """Adds the collections that a line sets off by making many objects, which would go with it.

    Where they take longer than the line's own work, they are the cause, and are named as such.
    """
    collections = (*(each for each in found.lines if each.kind == "collecting"), found.part("garbage"))
    more_ms = sum(each.ms for each in collections if each.line == part.line and part.line)
    if more_ms > part.ms:
        return part
    return Part(part.kind, part.ms + more_ms, [each + more_ms for each in part.readings_ms], part.line)


def _of_lines(found: Diagnosis, is_on_gpu: bool) -> Iterator[Cause]:
    """Gives the lines that run outside torch. Their time is saved only if nothing else works meanwhile."""
    waits_ms = found.part("waiting").ms + (found.part("data").ms if found.loader_workers else 0)
    waits_for_helpers = waits_ms >= LEAST_SHARE * found.plain_ms
    own_lines = [_with_its_garbage(each, found) for each in found.lines if each.kind in ("python", "logging")]
    for part in (found.part("waiting"), *own_lines):
        is_overlapped = is_on_gpu or (waits_for_helpers and part.kind != "waiting")
        gain = None
        if len(part.readings_ms) > 1 and not is_overlapped:
            gain = _Saving(part.ms, margin_of_the_mean(part.readings_ms)).gain(found.whole_ms)
        yield Cause(part.kind, part.ms / found.whole_ms, part.line, gain)
