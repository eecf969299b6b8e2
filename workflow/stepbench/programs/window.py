"""Which timed steps count. A script's evaluating, saving and compiling are no part of a step."""

from dataclasses import dataclass

from stepbench.worker.protocol import Step, WorkerReport

LEAST_PLAIN = 0.25
"""This share of the steps must be plain.

With fewer, none is left out, and the calls that evaluate or save are taken off each.
"""


@dataclass(frozen=True)
class Window:
    """Has an entry for each timed step, for all ranks at once: while one saves, the others wait."""

    disturbed: list[bool]
    set_aside: list[bool]
    less_ms: list[float]
    evaluation_s: float

    @property
    def kept(self) -> list[bool]:
        return [not (one or other) for one, other in zip(self.disturbed, self.set_aside, strict=True)]


def window_of(reports: list[WorkerReport]) -> Window:
    """Leaving a step out whole also takes the loader, the metrics and the files around those calls."""
    first = reports[0]
    by_rank = [each.timed for each in reports]
    steps, count = list(zip(*by_rank, strict=True)), len(by_rank[0])
    evaluates = [any(each) for each in zip(*map(_evaluations, by_rank), strict=True)]
    saving_ms = [1000 * max(sum(step.saves_s) for step in ranks) for ranks in steps]
    compiles = [any(step.graphs for step in ranks) for ranks in steps]
    is_aside = list(map(any, zip(evaluates, saving_ms, compiles, strict=True)))
    plain_ms = [ranks[0].ms for ranks, aside in zip(steps, is_aside, strict=True) if not aside]
    if len(plain_ms) >= LEAST_PLAIN * count:
        usual_ms, less_ms = sum(plain_ms) / len(plain_ms), [0.0] * count
        spent_ms = [max(0, steps[n][0].ms - saving_ms[n] - usual_ms) for n in range(count) if evaluates[n]]
    else:
        is_aside = [False] * count
        spent_ms = [1000 * max(step.evaluation_s for step in ranks) for ranks in steps]
        less_ms = [1000 * max(step.evaluation_s + sum(step.saves_s) for step in ranks) for ranks in steps]
    window = Window(first.disturbed_steps(), is_aside, less_ms, sum(spent_ms) / 1000)
    return window if any(window.kept) else Window([False] * count, is_aside, less_ms, window.evaluation_s)


def _evaluations(steps: list[Step]) -> list[bool]:
    """A frozen teacher is called in every step. What is called only in some is taken for evaluation."""
    usual = sorted(step.spare_calls for step in steps)[(len(steps) - 1) // 4]
    return [bool(step.evaluation_s) or step.spare_calls > usual for step in steps]
