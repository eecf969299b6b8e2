"""Divides a step among the things that can bound it. What a profile cannot show is left out."""

import statistics
from dataclasses import dataclass
from typing import Literal

from stepbench.analysis.breakdown import Breakdown
from stepbench.readers.categories import COMMUNICATION, OTHER

Kind = Literal[
    "loader",
    "launches",
    "synchronisation",
    "communication",
    "copies",
    "matrix products",
    "memory traffic",
    "unknown",
]
Shares = dict[Kind, float]

LEAST_SHARE = 0.15
LEAST_KERNELS = 20
MOST_UNCLASSIFIED = 0.25
LEAST_EXPLAINED = 0.6
"""If less of the step is explained, something unseen may bound it, and kernels are not blamed."""
_NEGLIGIBLE_WAIT = 0.02
"""A host that waits for its GPU for this share of the time finds it nearly done."""
PRODUCTS = ("gemm", "attention", "convolution")
TRAFFIC = ("normalisation", "softmax", "element-wise", "reduction", "optimiser", "embedding", "copy")
SMALL_OPERATOR_MS = 0.02
"""On a CPU, calling an operator that is shorter than this costs as much as its work."""
_LONGEST_GAP_MS, _GAPS_PER_OPERATOR = 0.005, 1.25
"""A CPU that spends more between operators, per call and in their own times, is not merely calling them."""


@dataclass(frozen=True)
class Bound:
    kind: Kind
    share: float
    """The share of the step's time that it takes."""

    @property
    def most_gain(self) -> float | None:
        """Gives the speed-up if it took no time, by Amdahl's law. A rest of under 1% sets no known limit."""
        return 1 / (1 - self.share) if self.share < 0.99 else None


def bounds(
    found: Breakdown | None, step_ms: float | None = None, data_wait: float | None = None
) -> list[Bound]:
    """Gives what bounds the step, largest first, and then the `unknown` share if that is larger still.

    `step_ms` and `data_wait` were measured without the profiler, which slows the host.
    """
    if not found or found.profiler.startswith("ncu") or found.calls < LEAST_KERNELS:
        return []
    shares = (_on_a_cpu if found.on_cpu else _on_a_gpu)(
        found, step_ms if found.is_per_step else None, data_wait
    )
    explained = sum(shares.values())
    is_hidden = bool(step_ms) and _hides_its_kernels(found, shares)
    if is_hidden or explained < LEAST_EXPLAINED or _is_mostly_unclassified(found):
        shares |= {"matrix products": 0, "memory traffic": 0}
    total = max(1, explained)
    known = large({kind: share / total for kind, share in shares.items()})
    return [
        *known,
        *(each for each in large({"unknown": 1 - explained}) if known and each.share > known[0].share),
    ]


def _hides_its_kernels(found: Breakdown, shares: Shares) -> bool:
    """A host that hardly waits for its GPU, and still leaves it idle, gains nothing from faster kernels."""
    if found.on_cpu or not (stalls := found.stalls()):
        return False
    return shares.get("launches", 0) >= LEAST_SHARE and stalls["sync"] < _NEGLIGIBLE_WAIT * stalls["span"]


def _is_mostly_unclassified(found: Breakdown) -> bool:
    return found.by_category().get(OTHER, 0) > MOST_UNCLASSIFIED * found.total_ms


def large(shares: Shares) -> list[Bound]:
    found = (Bound(kind, share) for kind, share in shares.items() if share >= LEAST_SHARE)
    return sorted(found, key=lambda bound: -bound.share)


def _on_a_gpu(found: Breakdown, step_ms: float | None, data_wait: float | None) -> Shares:
    if not (ranks := found.timelines()):
        return {}
    parts = {name: statistics.fmean(rank[name] for rank in ranks) for name in ranks[0]}
    busy_ms, stalls = sum(parts.values()) - parts["idle"], found.stalls()
    traced_ms = max(sum(parts.values()), stalls["span"] if stalls else 0)
    whole_ms = max(busy_ms, step_ms or traced_ms)
    idle_ms, causes = whole_ms - busy_ms, Shares()
    if stalls:
        # What the profiler added was the host's own work, and not a wait for data.
        loader_ms = min(idle_ms, stalls["loader"] if data_wait is None else data_wait * whole_ms)
        left = min(1, (idle_ms - loader_ms) / max(1e-9, traced_ms - busy_ms - stalls["loader"]))
        causes = {
            "loader": loader_ms,
            "synchronisation": left * stalls["sync"],
            "launches": left * stalls["launch"],
        }
    elif data_wait:
        causes = {"loader": min(idle_ms, data_wait * whole_ms)}

    products_ms, traffic_ms = _kernel_times(found, least_ms=0)
    copies_ms = found.copies_ms
    traffic_ms, kernels_ms = traffic_ms - copies_ms, found.total_ms - copies_ms
    scale = parts["compute"] / (kernels_ms - found.by_category().get(COMMUNICATION, 0) or 1)
    causes["copies"] = parts["exposed copies"]
    # The other ranks' figures hold their wait for the slowest.
    causes["communication"] = min(rank["exposed communication"] for rank in ranks)
    causes |= {"matrix products": scale * products_ms, "memory traffic": scale * traffic_ms}
    return {kind: ms / whole_ms for kind, ms in causes.items()} if whole_ms else {}


def _on_a_cpu(found: Breakdown, step_ms: float | None, data_wait: float | None) -> Shares:
    if not (stalls := found.stalls()) or not (traced_ms := found.step_ms or stalls["span"]):
        return {}
    products_ms, traffic_ms = _kernel_times(found, SMALL_OPERATOR_MS)
    large_ms = sum(
        each.ms
        for each in found.kernels
        if each.ms >= SMALL_OPERATOR_MS * each.calls and each.category != COMMUNICATION
    )
    whole_ms = max(large_ms, min(traced_ms, step_ms or traced_ms))
    shares: Shares = {
        "loader": stalls["loader"] / traced_ms if data_wait is None else data_wait,
        "communication": min(
            each.stalls.comm_ns / (each.stalls.span_ns or 1) for each in found.profiles if each.stalls
        ),
        "matrix products": products_ms / whole_ms,
        "memory traffic": traffic_ms / whole_ms,
    }
    rest = 1 - shares["loader"] - shares["communication"] - large_ms / whole_ms
    between_ms = traced_ms - found.total_ms - stalls["loader"]
    calls = sum(each.calls for each in found.kernels)
    # A busy host widens the gaps, and the small operators with them.
    longest_ms = max(_LONGEST_GAP_MS * calls, _GAPS_PER_OPERATOR * (found.total_ms - large_ms))
    return shares | ({"launches": rest} if rest > 0 and between_ms < longest_ms else {})


def _kernel_times(found: Breakdown, least_ms: float) -> tuple[float, float]:
    """Gives the milliseconds of the matrix products, and of the kernels that do little with each byte."""
    kernels = [each for each in found.kernels if each.ms >= least_ms * each.calls]
    return (
        sum(each.ms for each in kernels if each.category in PRODUCTS),
        sum(each.ms for each in kernels if each.category in TRAFFIC),
    )
