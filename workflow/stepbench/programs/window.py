"""What a run's timed steps say about the whole training. Nothing that recurs is left out."""

import statistics
from dataclasses import dataclass, field
from itertools import compress

from stepbench.programs import chores
from stepbench.records import ChoreKind, Survey
from stepbench.worker.protocol import WorkerReport

ONE_LAUNCH_DOUBT = 0.1
"""A chore's cost may be off by this share where only the survey has measured it."""
GROWTH_DOUBT = 0.5
"""The growth of the plain step rests on a few short probes, and may be off by this share."""


@dataclass
class Window:
    """Describes the timed steps of all ranks at once: while one saves, the others wait."""

    kept: list[bool]
    """Marks the steps that no other process disturbed."""
    inside_ms: float
    """Is the time that chores took in those steps."""
    chores_ms: dict[ChoreKind, float] = field(default_factory=dict)
    """Gives what each kind of chore adds to a step, on average over the whole run."""
    doubt_ms: float = 0
    """Says how far their sum may be off, however many runs are made."""
    more_tokens: float = 1
    """Where the step grows, gives the whole run's tokens in a step over the window's."""


def window_of(reports: list[WorkerReport], survey: Survey | None = None) -> Window:
    """With a survey, each chore counts as often as it comes in the whole run. Else it counts as it came."""
    first, disturbed = reports[0], reports[0].disturbed_steps()
    kept = [True] * len(disturbed) if all(disturbed) else [not each for each in disturbed]
    steps = chores.of_all_ranks([each.timed for each in reports])
    places = (place - first.warmup for place in survey.pauses) if survey else ()
    split = list(compress(chores.split(steps, [each for each in places if 0 <= each < len(steps)]), kept))
    met: dict[ChoreKind, list[float]] = {}
    for step in split:
        for kind, ms in step.chores_ms.items():
            met.setdefault(kind, []).append(ms)
    window = Window(kept, sum(map(sum, met.values())))
    if not survey:
        window.chores_ms = {kind: sum(times) / len(split) for kind, times in met.items()}
        return window
    for chore in survey.chores:
        if chore.is_steady and chore.kind in met:
            window.chores_ms[chore.kind] = statistics.fmean(met[chore.kind]) / chore.every
        else:
            window.chores_ms[chore.kind] = chore.ms_per_step
            window.doubt_ms += ONE_LAUNCH_DOUBT * chore.ms_per_step
    if survey.grown_step_ms:
        growth_ms = survey.grown_step_ms - statistics.fmean(step.plain_ms for step in split)
        window.chores_ms["growth"] = growth_ms
        window.doubt_ms += GROWTH_DOUBT * abs(growth_ms)
        if tokens := statistics.fmean(step.counts.get("tokens", 0) for step in compress(steps, kept)):
            window.more_tokens = survey.tokens_per_step / tokens
    return window
