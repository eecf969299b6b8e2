"""Says how a script's samples were counted, and where that count is in doubt."""

from collections import Counter
from itertools import compress

from stepbench.records import Samples
from stepbench.worker.protocol import BatchSource, Step, WorkerReport


def describe_samples(reports: list[WorkerReport], kept: list[bool], given: float | None) -> Samples:
    """`kept` marks the timed steps that count, and `given` is `samples_per_step`."""
    first, source = reports[0], reports[0].batches
    as_given = f"{given:g} a step, as `samples_per_step` says" if given else ""
    if not source.callee:
        doubt = "" if given else "no batch was seen going into a module, so a step counts as one sample"
        return Samples(as_given or "one a step", bool(given), doubt=doubt)
    steps = list(compress(first.timed, kept))
    usual = Counter((step.samples, step.micro_batches) for step in steps).most_common(1)[0][0]
    example = next(step for step in steps if (step.samples, step.micro_batches) == usual)
    shapes = {(*step.shape[: source.axis], *step.shape[source.axis + 1 :]) for step in steps}
    return Samples(
        as_given or _how(example, steps, source, first.ranks),
        bool(given),
        list(shapes.pop()) if len(shapes) == 1 else None,
        int(sum(each.steps[0].samples for each in reports)),
        first.steps[0].micro_batches,
        "" if given else _doubt(example, steps, source, first.ranks),
        source.loader_workers,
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
