"""Says in words what bounds a step."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepbench.analysis.advice import roofline
from stepbench.analysis.advice.bounds import LEAST_SHARE, Bound
from stepbench.analysis.advice.cures import Advice, of_a_point
from stepbench.analysis.breakdown import Breakdown
from stepbench.analysis.stragglers import Straggler
from stepbench.report.numbers import number, ratio

if TYPE_CHECKING:  # `stepbench kernels` is spared the third of a second that it takes to import
    from stepbench.analysis.findings import Findings


_NAMES = {
    "loader": "waiting for the loader",
    "launches": "the host's launches",
    "synchronisation": "host-device synchronisation",
    "copies": "memory copies that no kernel hides",
    "communication": "exposed communication",
}
_MOST_POINTS, _MOST_SHAPES = 4, 3


def sentences(advice: Advice) -> list[str]:
    return [*(_bound(advice, bound) for bound in advice.bounds), *waiting(advice.found), *_alignment(advice)]


def waiting(found: Breakdown | None) -> list[str]:
    """Says that the device is often idle, and which rank the others wait for, even if no cause is known."""
    said = []
    if found and (share := found.idle_share) and share >= LEAST_SHARE:
        said.append(f"The device is idle for {share:.0%} of the profile.")
    if found and found.late:
        said.append(f"In the profile, the {slow_rank(found.late, found.is_per_step)}")
    return said


def slow_rank(late: Straggler, is_per_step: bool) -> str:
    """Names the rank that the others wait for and why, in words that follow "The"."""
    if late.compute_ms > late.wait_ms / 2:
        cause = f"It computes {number(late.compute_ms)} ms longer."
    else:
        cause = "It computes little or no longer, so look at its host and its loader."
    unit = "a step" if is_per_step else "in all"
    return f"others wait for rank {late.rank}, {number(late.wait_ms)} ms {unit}. {cause}"


def next_steps(findings: Findings) -> list[str]:
    """Advises on the points that a reader will go on with: the recommended ones, or else the baselines."""
    rows = [row for row in findings.rows if row.recommended]
    rows = rows or [row for row in findings.rows if row.baseline in (row, None) or row.point.source]
    advised = [(row, advice) for row in rows if (advice := of_a_point(row)).bounds or waiting(advice.found)]
    return [f"What bounds '{row.label}': {' '.join(_gist(advice))}" for row, advice in advised[:_MOST_POINTS]]


def _gist(advice: Advice) -> list[str]:
    named = (each for each in advice.bounds if each is advice.bounds[0] or each.kind == "unknown")
    return [*(_bound(advice, bound) for bound in named), *waiting(advice.found), *_alignment(advice)]


def _bound(advice: Advice, bound: Bound) -> str:
    whole = "step" if not advice.found or advice.found.is_per_step else "capture"
    if bound.kind == "unknown":
        return f"But the profile does not show where {bound.share:.0%} of the {whole} goes."
    said = f"{bound.share:.0%} of the {whole} goes to {_NAMES.get(bound.kind, bound.kind)}"
    if bound.most_gain:
        said += f"; without that it would be {ratio(bound.most_gain)}x as fast at most"
    return f"{said}.{_doubt(advice, bound)} Try {advice.cure(bound)}."


def _doubt(advice: Advice, bound: Bound) -> str:
    if bound.kind == "launches" and not advice.settings:
        return " That is under the profiler, which slows the host, so the true share is smaller."
    if bound.kind == "communication" and advice.found and len(advice.found.profiles) == 1:
        return " This is one rank, which may be waiting for a slower one."
    return ""


def _alignment(advice: Advice) -> list[str]:
    odd = roofline.misaligned(advice.products)
    shapes = "; ".join(
        f"{each.arithmetic} {each.gemm.m} x {each.gemm.n} x {each.gemm.k} (pad "
        + ", ".join(f"{size} to {size + -size % each.multiple}" for size in each.misaligned)
        + ")"
        for each in odd[:_MOST_SHAPES]
    )
    more = f"; and {len(odd) - _MOST_SHAPES} more" if len(odd) > _MOST_SHAPES else ""
    return [f"These products miss the tensor cores' alignment: {shapes}{more}."] if odd else []
