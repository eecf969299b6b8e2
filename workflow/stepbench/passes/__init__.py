"""The kinds of job. Each is one object that says when it is planned, what it needs, runs and stores.

These modules load without torch: what a rank runs imports it inside `run`.
"""

from stepbench.passes.base import Pass
from stepbench.passes.batch import Search, Trial
from stepbench.passes.card import Card
from stepbench.passes.diagnosis import Curing, Sampling
from stepbench.passes.imports import Importing
from stepbench.passes.memory import FollowingMemory
from stepbench.passes.parity import FirstWeights, Probing, Trailing, Twin
from stepbench.passes.profile import Profiling
from stepbench.passes.timing import Checkpointing, Pilot, Timing, Tuning
from stepbench.records import Job

PASSES: dict[str, Pass] = {
    each.kind: each()
    for each in (
        Search,
        Trial,
        Tuning,
        Card,
        Timing,
        Pilot,
        Checkpointing,
        Profiling,
        Trailing,
        FirstWeights,
        Twin,
        Probing,
        Importing,
        Sampling,
        Curing,
        FollowingMemory,
    )
}
"""Lists the passes in the order in which a point's jobs are planned, and a rule runs them."""


def of(job: Job) -> Pass:
    return PASSES[job.kind]
