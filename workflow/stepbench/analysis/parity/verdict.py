"""Decides from two sides' probes whether the mathematics held, and if not, where it first did not."""

import math

import numpy as np

from stepbench.analysis.parity import misses
from stepbench.analysis.parity.limits import (
    FP32,
    Array,
    Side,
    coarsest,
    expected_noise,
    gaps,
    noise_of_twins,
    norms,
    share,
    sizes,
    yardsticks_by_step,
)
from stepbench.records import Parity
from stepbench.records.probe import Probe
from stepbench.records.rank import Curves


def compare(point: Side, reference: Side) -> Parity:
    if unlike := _unlike_tensors(point.probe, reference.probe):
        return unlike
    steps = min(len(each.losses) for side in (point, reference) for each in (side.probe, side.twin) if each)
    point, reference = usable(point, steps), usable(reference, steps)
    if not is_finite(reference.probe):
        return Parity("error", "the steps that it is compared with are not finite")
    if not reference.probe.gradients.any():
        return Parity("error", "every gradient is zero, so there is nothing to compare")
    if reference.noise_share > reference.arithmetic.most_noise:
        return Parity(
            "not checked",
            f"two passes of what it is compared with differ by {reference.noise_share:.0%} in their "
            "gradients; draw batches and random numbers from a seed",
        )
    kind = coarsest(point.arithmetic, reference.arithmetic)
    pairs = [(point.probe, reference.probe, expected_noise(point, reference), kind)]
    dropout = _unlike_dropout(point.twin, reference.twin) if point.twin and reference.twin else ""
    if point.twin and reference.twin and kind is not FP32:
        pairs.append((point.twin, reference.twin, noise_of_twins(point, reference), FP32))
    if found := [(miss, pair) for pair in pairs if (miss := misses.first(*pair))]:
        miss, (probe, other, *_) = min(found, key=lambda each: (each[0].step, each[0].order))
        detail = dropout or miss.text + (" when both run in fp32" if probe is not point.probe else "")
        return measured(Parity("fail", detail, worst=miss.tensor, step=miss.step), probe, other)
    if dropout:
        return measured(Parity("fail", dropout), point.probe, reference.probe)
    is_measured = reference.twin and (point.twin or reference.arithmetic is kind)
    limits = (
        f"what {kind.name} rounding does to this model" if is_measured else f"the fixed limits of {kind.name}"
    )
    detail = f"{steps_in_words(steps)} within {limits}"
    return measured(Parity("pass", detail), point.probe, reference.probe)


def why_splits_differ(probe: Probe, reference: Probe) -> str:
    """Says why two splits of one global batch may differ with no fault in either, or gives an empty text."""
    if layer := str(probe.batch_norm) or str(reference.batch_norm):
        return f"its batch norm {layer} takes the statistics of each micro-batch"
    if probe.loss_draws or reference.loss_draws:
        return "its loss draws random numbers for each micro-batch"
    if rows_differ(probe, reference):
        return "its steps hold other rows; cut the micro-batches of all ranks from one stream of rows"
    return ""


def why_machines_differ(probe: Probe, reference: Probe) -> str:
    """Says why two kinds of device or versions of torch may differ: their generators need not agree."""
    if probe.loss_draws and reference.loss_draws:
        return "its loss draws random numbers, on another device or torch"
    if rows_differ(probe, reference):
        return "its batches differ, on another device or torch"
    if weights_differ(probe, reference):
        return "its initial weights differ, on another device or torch"
    return ""


def weights_differ(probe: Probe, reference: Probe, within: float = 1e-3) -> bool:
    ours, theirs = (
        each.own_weights if len(each.own_weights) else each.weights for each in (probe, reference)
    )
    return ours.shape == theirs.shape and not np.allclose(ours, theirs, within)


def rows_differ(probe: Probe, reference: Probe) -> bool:
    """Says whether the batches of any step differ in more than the one bin that padding fills."""
    steps = min(len(probe.rows), len(reference.rows))
    return bool(((probe.rows[:steps] != reference.rows[:steps]).sum(-1) > 1).any())


def _unlike_dropout(probe: Probe, reference: Probe) -> str:
    """Says how the dropouts differ. The steps may not show it, as a norm cancels a dropout's stand-in."""
    ours, theirs = (
        {place: float(rate) for text in each.dropout.tolist() for rate, place in [text.split(" ", 1)]}
        for each in (probe, reference)
    )
    if (mine := sorted(set(ours.values()))) != (others := sorted(set(theirs.values()))):
        return f"its rates of dropout are {mine or 'none'} against {others or 'none'}"
    # Where each has places of its own, dropout may have moved, as into an attention kernel.
    if ours.keys() <= theirs.keys() or ours.keys() >= theirs.keys():
        for place, _ in sorted(ours.items() ^ theirs.items()):
            return f"its dropout at {place} is {ours.get(place, 0)} against {theirs.get(place, 0)}"
    return ""


def _unlike_tensors(probe: Probe, reference: Probe) -> Parity | None:
    ours, theirs = (set(each.names.tolist()) for each in (probe, reference))
    if ours == theirs:
        return None
    for row, name in enumerate(reference.names.tolist() if ours < theirs else []):
        if name not in ours and reference.gradients[:, row].any():
            tensor = misses.tensor_name(reference, row)
            return Parity("fail", f"it does not train {tensor}", worst=tensor, step=1)
    return unlike_models(probe.names, reference.names)


def unlike_models(ours: Array, theirs: Array) -> Parity | None:
    if odd := sorted(set(ours.tolist()) ^ set(theirs.tolist())):
        whose = "the other's" if odd[0] in theirs else "its"
        detail = f"no match was found for {whose} parameter {odd[0]}; `parity_map` can give one"
        return Parity("error", detail, worst=odd[0])
    return None


def steps_in_words(count: int) -> str:
    return f"{count} step{'s' if count > 1 else ''}"


def first_steps(probe: Probe, count: int) -> Probe:
    return probe._replace(
        **{name: getattr(probe, name)[:count] for name in ("losses", "gradients", "updates")}
    )


def usable(side: Side, steps: int) -> Side:
    twin = side.twin and first_steps(side.twin, steps)
    if twin and not (is_finite(twin) and np.array_equal(twin.names, side.probe.names)):
        twin = None
    return Side(first_steps(side.probe, steps), twin, side.arithmetic)


def is_finite(probe: Probe) -> bool:
    return all(np.isfinite(values).all() for values in (probe.losses, probe.gradients, probe.updates))


def measured(parity: Parity, probe: Probe, reference: Probe) -> Parity:
    """Adds the relative errors of the step at which the probes part, or else the largest of any step."""
    with np.errstate(all="ignore"):
        gap, size, names = gaps(probe, reference), sizes(reference), reference.names.tolist()
        by_tensor = share(gap.gradient, yardsticks_by_step(names, size.gradient))
        errors = {
            name: share(norms(part), norms(whole))
            for name, part, whole in zip(("loss", "gradients", "update"), gap, size, strict=True)
        }
    parity.curves = Curves(probe.losses.tolist(), reference.losses.tolist(), errors["gradients"].tolist())
    steps = slice(parity.step - 1, parity.step) if parity.step else slice(None)
    if not parity.worst and by_tensor[steps].any():
        parity.worst = misses.tensor_name(reference, int(by_tensor[steps].max(0).argmax()))
    rows = [row for row in range(len(names)) if misses.tensor_name(reference, row) == parity.worst]
    for name, values in (errors | {"worst_gradient": by_tensor[:, rows]}).items():
        error = float(values[steps].max(initial=0))
        parity.errors[name] = error if math.isfinite(error) else None
    return parity
