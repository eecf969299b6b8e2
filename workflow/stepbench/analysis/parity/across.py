"""Checks whether a point computes in a new sweep what it did in an old one."""

import numpy as np

from stepbench.analysis.parity.comparing import Waiting, compare
from stepbench.analysis.parity.stored import Probed
from stepbench.analysis.parity.verdict import why_machines_differ
from stepbench.analysis.row import Row
from stepbench.passes.parity import Probing
from stepbench.records import Parity, Plan

GROSS = 0.25
"""The share by which timed runs' losses may differ. They have dropout and drift, so it must be gross."""


def check(new: Row, new_plan: Plan, old: Row, old_plan: Plan) -> Parity:
    ours, theirs = Probed.of(new, new_plan), Probed.of(old, old_plan)
    if new.parity and new.parity.state == "fail" and old.parity and old.parity.state == "pass":
        return Parity("fail", "it passed parity in the old sweep, and fails it in the new one")
    if new.parity and new.parity.state == "pass" and not ours:
        return Parity("pass", "it checks its own result")
    was_asked_for = bool(ours and theirs)
    data = [plan.features.get(row.point.features or "") for row, plan in ((new, new_plan), (old, old_plan))]
    if len({each and each.id for each in data}) > 1:
        return Parity("not checked", "its dataset has changed", is_unverified=was_asked_for)
    found = _of_probes(ours, theirs)
    if found.state in ("pass", "fail"):
        return found
    return _of_timed_losses(new, old) or Parity("not checked", found.detail, is_unverified=was_asked_for)


def _of_probes(new: Probed | None, old: Probed | None) -> Parity:
    if not (new and old and new.ended and old.ended):
        lacking = [name for name, each in (("old", old), ("new", new)) if not (each and each.ended)]
        whose = f"the {lacking[0]} sweep has no" if len(lacking) == 1 else "neither sweep has a"
        return Parity("not checked", f"{whose} parity pass of it")
    if len({each.jobs[Probing.kind].id.split("-")[1] for each in (new, old)}) > 1:
        return Parity(
            "not checked", "the two sweeps took different kinds of probe; measure the old one again"
        )
    places = {
        (
            result.ranks[0].device if result.ranks else result.settings["device"],
            *result.hardware.gpus[:1],
            result.hardware.cpu,
            result.software.get("torch"),
        )
        for result in (next(iter(each.ended.values())).result for each in (new, old))
    }
    found = compare(new, old, why_machines_differ if len(places) > 1 else None)
    if isinstance(found, Waiting):
        return Parity("not checked", "its two runs cannot decide as they are, and one has no anchored pass")
    return found


def _of_timed_losses(new: Row, old: Row) -> Parity | None:
    curves = [steps.loss if (steps := row.first_steps) else [] for row in (new, old)]
    pairs = [pair for pair in zip(*curves, strict=False) if None not in pair]
    if not pairs:
        return None
    ours, theirs = np.array(pairs).T
    scatter = np.median(np.abs(np.diff(theirs))) if len(pairs) > 1 else 0
    limit = max(GROSS * np.median(np.abs(theirs)), 3 * scatter)
    is_negated = len(pairs) > 1 and (ours * theirs < 0).all()
    if np.median(np.abs(ours - theirs)) <= limit and not is_negated:
        return None
    return Parity(
        "fail", f"the timed runs' median loss is {np.median(ours):.4g} against {np.median(theirs):.4g}"
    )
