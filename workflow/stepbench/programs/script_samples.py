"""Says how a script's samples were counted, and where that count is in doubt."""

import statistics
from collections import Counter
from collections.abc import Callable
from itertools import compress

from stepbench.records import Samples
from stepbench.worker.protocol import BatchSource, Step, WorkerReport

_AGREEMENT = 0.05


def count_samples(
    reports: list[WorkerReport], kept: list[bool], given: float | None
) -> tuple[Samples, Callable[[Step], float]]:
    """Gives how samples are counted, and the function that counts one rank's in a step.

    `kept` marks the timed steps that count, and `given` is `samples_per_step`.
    """
    first, source = reports[0], reports[0].batches
    if not source.callee:
        doubt = "no batch was seen going into a module, so a step counts as one sample"
        found = Samples("one a step", False, doubt=doubt)
        per_step = given or 1
    else:
        found, per_step = _of_its_batches(reports, list(compress(first.timed, kept))), given or 0
    if given:
        found.how, found.is_given, found.doubt = f"{given:g} a step, as `samples_per_step` says", True, ""
    if per_step:
        return found, lambda step: per_step / first.ranks
    if all(map(_has_a_telling_loader, reports)):
        usual = statistics.median_low(step.drawn for step in first.timed if step.drawn) * first.ranks
        found.how = f"{usual} a step, as its loader gives them out"
        found.shape, found.doubt, found.is_from_its_loader = None, "", True
        return found, lambda step: step.drawn
    return found, lambda step: step.samples


def _has_a_telling_loader(report: WorkerReport) -> bool:
    """Says whether its loader counts other samples than the model's input shows, as for graphs or pairs.

    A loader of single rows says nothing, since each row may be a whole batch.
    """
    steps = report.timed
    drawn, counted = sum(step.drawn for step in steps), sum(step.samples for step in steps)
    feeds_it = 2 * sum(step.drawn > 0 for step in steps) > len(steps) and report.batches.loader_batch != 1
    # A loader may run one step ahead, so its count can be off by that much.
    slack = max(step.drawn for step in steps) if len(steps) > 2 else 0
    return feeds_it and abs(drawn - counted) > max(_AGREEMENT * drawn, slack)


def _of_its_batches(reports: list[WorkerReport], steps: list[Step]) -> Samples:
    first, source = reports[0], reports[0].batches
    usual = Counter((step.samples, step.micro_batches) for step in steps).most_common(1)[0][0]
    example = next(step for step in steps if (step.samples, step.micro_batches) == usual)
    shapes = {(*step.shape[: source.axis], *step.shape[source.axis + 1 :]) for step in steps}
    return Samples(
        _how(example, steps, source, first.ranks),
        False,
        list(shapes.pop()) if len(shapes) == 1 else None,
        int(sum(each.steps[0].samples for each in reports)),
        first.steps[0].micro_batches,
        _doubt(example, steps, source, first.ranks),
        source.loader_workers,
        is_from_its_loader=source.loader_batch != 1 and all(step.drawn == step.samples for step in steps),
    )


def _how(example: Step, steps: list[Step], source: BatchSource, ranks: int) -> str:
    often = "a step mostly" if len({step.samples for step in steps}) > 1 else "a step"
    how = (
        f"{example.samples * ranks} {often}: dimension {source.axis} of the {example.shape} tensor that "
        f"{source.callee} is called with"
    )
    factors = [(example.micro_batches, "micro-batches"), (ranks, "ranks")]
    return how + "".join(f", times {count} {what}" for count, what in factors if count > 1)


def _doubt(example: Step, steps: list[Step], source: BatchSource, ranks: int) -> str:
    size = example.samples // max(1, example.micro_batches)
    if source.may_be_sequence_first and size != source.loader_batch:
        return "its model has layers that put the sequence first, so its samples may be miscounted"
    if source.loader_batch not in (None, size, example.samples, size * ranks):
        return f"its loader makes batches of {source.loader_batch}, and {size} samples were counted in each"
    if all(step.repeats for step in steps):
        return "its model is called several times for one backward pass, and only the first batch is counted"
    return ""
