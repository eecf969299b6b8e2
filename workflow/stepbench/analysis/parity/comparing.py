"""Compares two points' parity passes: first the runs as they are, and then, if need be, the anchored ones."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from stepbench.analysis.parity import buffers, layers, one_step, scripts, verdict
from stepbench.analysis.parity.limits import ARITHMETIC, Side, arithmetic, coarsest
from stepbench.analysis.parity.stored import Probed, Unreadable
from stepbench.analysis.parity.trail_pair import TrailPair, places
from stepbench.analysis.statuses import what_happened
from stepbench.passes.parity import Probing, Trailing, Twin
from stepbench.records import Job, Parity, Values
from stepbench.records.probe import OneStep, Probe

Excuse = Callable[[Probe, Probe], str]
"""Gives the reason why two probes may differ with no fault in either, or an empty text."""
ANCHORED = (Twin.kind, Probing.kind)
_WORST_FIRST = ("fail", "error", "not checked", "pass")


class Waiting(NamedTuple):
    """Lists the passes that must run before a comparison can go on."""

    jobs: list[Job]


def compare(point: Probed, reference: Probed, excuse: Excuse | None = None) -> Parity | Waiting:
    if jobs := [*reference.left(Trailing.kind), *point.left(Trailing.kind)]:
        return Waiting(jobs)
    versions = {
        last.result.software.get("torch") for each in (point, reference) for last in each.ended.values()
    }
    excuse = excuse or (verdict.why_machines_differ if len(versions) > 1 else None)
    trails = TrailPair(point, reference) if point.trailed and reference.trailed else None
    try:
        if trails and (found := trails.decision()):
            return replace(found, is_as_it_runs=True, is_unverified=found.state == "not checked")
        anchored = _of_anchored_passes(point, reference, trails, excuse)
    except Unreadable as error:
        return Parity("error", f"a probe cannot be read ({error}); run the sweep again")
    if isinstance(anchored, Waiting):
        return anchored
    return replace(anchored, is_unverified=anchored.state == "not checked")


def worst(checks: Iterable[Parity]) -> Parity:
    """Gives the check with the worst state, and the first of equals."""
    return min(checks, key=lambda check: _WORST_FIRST.index(check.state))


def _of_anchored_passes(
    point: Probed, reference: Probed, trails: TrailPair | None, excuse: Excuse | None
) -> Parity | Waiting:
    for each in (point, reference):
        if failed := each.failure():
            why = f"the parity pass of '{each.label}' {what_happened(failed.status)}: {failed.reason}"
            return Parity("not checked" if failed.status in ("oom", "unsupported") else "error", why)
    if (own := point.left(*ANCHORED)) and trails and trails.match:
        inputs = {"trail": point.jobs[Trailing.kind].id, "reference": reference.jobs[Trailing.kind].id}
        own = [replace(job, needs=job.needs | inputs) for job in own]
    if jobs := [*reference.left(*ANCHORED), *own]:
        return Waiting(jobs)
    found = worst(_of_a_rank(point, reference, place, excuse) for place in places(point, reference))
    if found.state == "pass":
        how = "from shared weights and with dropout switched off for the check"
        if not trails:
            return _without_trails(found, how, point, reference)
        return trails.beyond_the_steps() or replace(found, seen=trails.seen(how))
    return trails.explained(found) if trails and found.state == "fail" else found


def _without_trails(passed: Parity, how: str, *sides: Probed) -> Parity:
    """Takes back a pass if a trail has failed, since only trails show the data and the learning rates."""
    steps = verdict.steps_in_words(len(passed.curves.losses) if passed.curves else 1)
    for each in sides:
        if failed := each.failure(Trailing.kind):
            why = f"the parity pass of '{each.label}' {what_happened(failed.status)}: {failed.reason}"
            return Parity("not checked", f"its data and learning rates were not compared, since {why}")
    return replace(passed, seen=f"in {steps} {how}. Nothing else was checked")


def _of_a_rank(point: Probed, reference: Probed, place: int, excuse: Excuse | None) -> Parity:
    assert point.own and reference.own
    ours, theirs = point.side(place), reference.side(place)
    if isinstance(ours, OneStep) and isinstance(theirs, OneStep):
        return _of_one_step(ours, theirs, point.settings, reference.settings)
    if not (isinstance(ours, Side) and isinstance(theirs, Side)):
        return Parity("not checked", "one of the two has the one-step probe of the first release")
    if point.repeats_itself:
        found = verdict.compare(ours, theirs)
    else:
        found = scripts.compare(ours, theirs, point.own.result, reference.own.result)
    if found.state == "pass" and place == 0:
        found = buffers.compare(ours, theirs) or found
    if found.state != "fail":
        return found
    if excuse and (why := excuse(ours.probe, theirs.probe)):
        return Parity("not checked", why)
    if ours.probe.is_guessed and not layers.first_losses_agree(ours, theirs):
        return Parity(
            "not checked",
            "the match between its weights and the other's is a guess, under which its first loss differs; "
            "`parity_map` can confirm or correct it",
        )
    return layers.with_the_place(found, ours, theirs)


def _of_one_step(probe: OneStep, reference: OneStep, *settings: Values) -> Parity:
    on_gpus = [ARITHMETIC["tf32"] for each in settings if each["device"] != "cpu"]
    kind = coarsest(*map(arithmetic, settings), *on_gpus)
    return verdict.unlike_models(probe.names, reference.names) or one_step.compare(
        probe, reference, kind.name
    )
