"""Finds the rank that the others wait for."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from stepbench.readers.categories import COMMUNICATION, Categories
from stepbench.records import Profile

LEAST_SHARE = 0.02
"""A wait shorter than this share of the median rank's kernel time is noise."""
LEAST_SHARE_ON_A_CPU = 0.1
"""Ranks on a CPU compete with all else on the machine, so their times differ more by chance."""


class Straggler(NamedTuple):
    rank: int
    wait_ms: float
    """How long the median other rank waits for it."""
    compute_ms: float
    """How much longer it computes than that one. The rest of the wait comes from its host."""


def straggler(profiles: list[Profile], categories: Categories) -> Straggler | None:
    """Finds the last rank to arrive. The others wait inside their collectives, so it spends least there."""
    if len({profile.rank or 0 for profile in profiles}) < 2:
        return None
    per_step, times = all(each.steps for each in profiles), defaultdict[int, list[tuple[float, float]]](list)
    for profile in profiles:
        kernels = [(each.total_ns, kind == COMMUNICATION) for each, kind in categories.of_all(profile)]
        share = 1e-6 / profile.devices / (profile.steps if profile.steps and per_step else 1)
        sending, everything = sum(ns for ns, sends in kernels if sends), sum(ns for ns, _ in kernels)
        times[profile.rank or 0].append((share * sending, share * (everything - sending)))
    comm, compute = (
        {rank: statistics.fmean(each[n] for each in own) for rank, own in times.items()} for n in (0, 1)
    )
    has_comm = all(comm.values())
    rank = min(comm, key=comm.__getitem__) if has_comm else max(compute, key=compute.__getitem__)
    usual_comm, usual_compute = (
        statistics.median(each[other] for other in times if other != rank) for each in (comm, compute)
    )
    longer = compute[rank] - usual_compute
    wait = usual_comm - comm[rank] if has_comm else longer
    least = LEAST_SHARE_ON_A_CPU if profiles[0].on_cpu else LEAST_SHARE
    return Straggler(rank, wait, longer) if wait > least * (usual_comm + usual_compute) else None
