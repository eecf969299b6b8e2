"""Follows a script beyond its timed steps, to find the chores that come later and the length of its run."""

from __future__ import annotations

import sys

from stepbench.worker import clock, ranks
from stepbench.worker.attach.fast_forward import FastForward
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.protocol import WorkerReport, WorkerRequest
from stepbench.worker.recorder import Steps

MOST_STEPS = 20_000
_PROBE_STEPS, _PROBE_S = 5, 0.3
"""Whenever the count of steps has doubled, so many real ones show whether they are getting slower."""
_PROBES_SHARE = 0.1
"""A probe is left out if it would take more than this share of the time."""


def look_ahead(watcher: Watcher, report: WorkerReport, request: WorkerRequest) -> Steps:
    seconds = request.look_ahead_s
    recorder, fast_forward = watcher.recorder, FastForward(watcher)
    step_s = sum(step.ms for step in report.timed) / len(report.timed) / 1000
    has_probes = ranks.largest(_PROBE_STEPS * step_s, recorder.device) < _PROBES_SHARE * seconds
    assert report.ahead
    report.ahead.slowed = recorder.count - len(report.steps)
    report.ahead.declared_steps = length_of_its_bar(watcher)
    report.ahead.is_real = not request.may_fast_forward
    deadline = clock.now() + seconds
    while recorder.count < MOST_STEPS and not ranks.on_any_rank(clock.now() > deadline, recorder.device):
        fast_forward.is_on = request.may_fast_forward
        most = min(max(recorder.count, _PROBE_STEPS), MOST_STEPS - recorder.count)
        yield from recorder.time(most, deadline - clock.now())
        fast_forward.is_on = False
        if has_probes:
            yield from recorder.time(_PROBE_STEPS)
            yield from recorder.time(10 * _PROBE_STEPS, _PROBE_S)
        recorder.read()  # It lets go of the steps' tensors.


def sum_up(watcher: Watcher, report: WorkerReport, has_ended: bool, stopped_by: str) -> None:
    """Adds all steps after the timed ones to the report."""
    found = report.ahead
    assert found
    found.steps, found.stopped_by = watcher.recorder.read(len(report.steps)), stopped_by
    found.slowed = found.slowed or len(found.steps)
    found.declared_steps = found.declared_steps or length_of_its_bar(watcher)
    if has_ended:
        found.tail = watcher.finder.step
        found.tail.ms = 1000 * (clock.now() - watcher.recorder.last_ended)


def length_of_its_bar(watcher: Watcher) -> int | None:
    """Gives the total of a progress bar that has counted every step, unless that is the bar of one epoch."""
    bars = getattr(getattr(sys.modules.get("tqdm.std"), "tqdm", None), "_instances", ())
    count = watcher.recorder.count
    for bar in list(bars) if len(bars) == 1 else ():  # Of two, the outer one counts epochs.
        total = getattr(bar, "total", None)
        is_of_a_loader = hasattr(getattr(bar, "iterable", None), "dataset")
        # A bar that is iterated over updates its count only when it is drawn.
        if total and 0.9 * count <= bar.n <= count + 1 and not is_of_a_loader:
            lasts_an_epoch = total <= watcher.batches_in_an_epoch < total * 2
            return None if lasts_an_epoch or total == float("inf") else int(total)
    return None
