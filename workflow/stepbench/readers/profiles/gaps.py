"""The signs that a profile lacks kernels, or that their categories say little."""

import re
from collections import Counter

from stepbench.readers.categories import OTHER, Categories
from stepbench.records import Profile

_DIRECT = re.compile(r"(?P<api>cuda|cu|hip)(Ext|Module|ExtModule)?Launch(Cooperative)?Kernel")
_GRAPH = re.compile(r"(cuda|cu|hip)GraphLaunch")
MOST_MISSING = 0.1
"""The share of launches that may lack a kernel. A few of the last have not run when a profiler stops."""
MOST_UNCLASSIFIED = 0.25


def is_launch(call: str) -> bool:
    return bool(_DIRECT.match(call) or _GRAPH.match(call))


def hidden_graphs(launches: int, format: str) -> str:
    cure = "--cuda-graph-trace=node" if format.startswith("nsys") else "a later torch, or without graphs"
    return f"it is incomplete: {launches:,} CUDA graph launches hide their kernels; profile with {cure}"


def lost_times(calls: int) -> str:
    return f"{calls:,} calls have lost their times, so the totals may be too low"


def missing_kernels(profile: Profile, launch_calls: Counter[str]) -> list[str]:
    by_api = Counter[str]()
    for name, calls in launch_calls.items():
        by_api[found["api"] if (found := _DIRECT.match(name)) else "graph"] += calls
    graphs, recorded = by_api.pop("graph", 0), sum(kernel.calls for kernel in profile.kernels)
    # Each launch of a graph runs one kernel at least.
    if graphs and recorded < by_api.total() + graphs:
        return [hidden_graphs(graphs, profile.format)]
    # One interface may be recorded calling another.
    if (launched := max(by_api.values(), default=0)) - recorded > max(10, MOST_MISSING * launched):
        return [
            f"it is incomplete: it has {recorded:,} kernels of {launched:,} that were launched; profile "
            "fewer steps, and wait for the GPU before the profiler stops"
        ]
    return []


def unclassified(profile: Profile, categories: Categories) -> list[str]:
    entries = categories.of_all(profile)
    unknown = [kernel for kernel, category in entries if category == OTHER]
    share = sum(kernel.total_ns for kernel in unknown) / (sum(kernel.total_ns for kernel, _ in entries) or 1)
    if share <= MOST_UNCLASSIFIED:
        return []
    return [f"{share:.0%} of its time has no category, as that of {unknown[0].name[:80]}; see `categories`"]
