"""The self time of each operator in a PyTorch trace of a CPU."""

from collections.abc import Iterator

import numpy as np

from stepbench.readers.profiles.kineto_events import Mask, Trace, distinct


def self_times(trace: Trace) -> Iterator[tuple[str, float]]:
    """Yields each operator's self time, in microseconds: its time less that of the operators it called.

    An unfused optimiser is made of common operators, so those inside an update get a name of their own.
    """
    operators, texts = trace.operators, trace.operators.texts
    names, in_update = operators.name.data, _in_update(trace).data
    starts, durations, ends = operators.start_us.data, operators.duration_us.data, operators.end_us.data
    stack: list[int] = []
    own: list[float] = []

    def finished() -> tuple[str, float]:
        place = stack.pop()
        return texts[names[place]] + (" in Optimizer.step" if in_update[place] else ""), max(0, own.pop())

    order = np.lexsort((-operators.duration_us, operators.start_us))
    threads = operators.thread[order]
    for thread in sorted(distinct(threads), key=texts.__getitem__):
        for place in order[threads == thread].data:
            while stack and ends[stack[-1]] <= starts[place] + durations[place] / 2:
                yield finished()
            if stack:
                own[-1] -= durations[place]
            stack.append(place)
            own.append(durations[place])
        while stack:
            yield finished()


def _in_update(trace: Trace) -> Mask:
    """Says of each operator whether it starts in an optimiser's update."""
    starts = trace.operators.start_us
    if not (updates := trace.on_host("Optimizer.step#")):
        return np.zeros(len(starts), bool)
    # An update begins after the forward and backward passes of a closure, as in Lightning.
    passes = np.sort(np.append(trace.operators.named("autograd::engine").end_us, -np.inf))
    begins = np.maximum(updates.start_us, passes[passes.searchsorted(updates.end_us, side="right") - 1])
    order = np.lexsort((updates.end_us, begins))
    before = begins[order].searchsorted(starts, side="right")
    return (before > 0) & (starts < updates.end_us[order][before - 1])
