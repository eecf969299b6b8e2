"""Compares two runs as they are. They often agree to rounding, and then no further pass is needed.

Where they do not, that may be chance or chaos. So only a sudden parting that neither explains is a fault.
"""

import numpy as np

from stepbench.analysis.parity import layers, misses, verdict
from stepbench.analysis.parity.limits import (
    FP32,
    Array,
    Distances,
    Side,
    coarsest,
    gaps,
    norms,
    share,
    sizes,
    yardsticks_by_step,
)
from stepbench.records import Parity
from stepbench.records.probe import Probe

Groups = list[tuple[list[str], list[str]]]
_LAST_BITS = 1e-5
_VISIBLE, _VISIBLE_IN_A_WARM_UP = 2.0**-16, 2.0**-10
"""A smaller update, as a share of its weights, is too coarsely rounded to show a fault of the optimiser. An
anchored pass does better only in a warm-up, since it takes the peak rate."""
_TOGETHER, _APART, _APART_AFTER_ONE_FORWARD_PASS = 1e-3, 0.25, 0.02
_SAME_LOSS = 1e-6


def aligned(ours: Probe, theirs: Probe, groups: Groups, identical: set[str]) -> tuple[Probe, Probe]:
    """Adds up the sketches of each group of tensors, under their names. An `identical` one keeps its own."""
    slots = [_slots_by_tensor(each) for each in (ours, theirs)]
    names, places = [], list[list[list[int]]]()
    for mine, others in groups:
        if not (set(mine) <= slots[0].keys() and set(others) <= slots[1].keys()):
            continue  # Another stage of a pipeline holds them.
        our_slots = [slot for name in mine for slot in slots[0][name]]
        their_slots = [slot for name in others for slot in slots[1][name]]
        if mine[0] in identical:
            names += theirs.names[their_slots].tolist()
            places += ([[one], [other]] for one, other in zip(our_slots, their_slots, strict=True))
        else:
            shape = str(theirs.names[their_slots[0]]).rpartition(" ")[2]
            names.append(f"{' + '.join(others)} {shape}")
            places.append([our_slots, their_slots])
    return _summed(ours, names, [each[0] for each in places]), _summed(
        theirs, names, [each[1] for each in places]
    )


def tensors_of(probe: Probe) -> set[str]:
    return set(_slots_by_tensor(probe))


def agreement(ours: Side, theirs: Side, warms_up: bool = False) -> Parity | None:
    """Gives a pass if the two are within the limits of fp32, with next to no allowance for noise."""
    probe, reference = _of_equal_length(ours.probe, theirs.probe)
    size = sizes(reference)
    if not (verdict.is_finite(reference) and size.gradient.any() and size.update.any()):
        return None
    gradient = yardsticks_by_step(reference.names.tolist(), size.gradient)
    noise = Distances(np.zeros_like(size.loss), _LAST_BITS * gradient, _LAST_BITS * size.update)
    if misses.first(probe, reference, noise, FP32):
        return None
    least = (_VISIBLE_IN_A_WARM_UP if warms_up else _VISIBLE) * norms(reference.weights)
    if (norms(size.update) > least).sum() < min(misses.LEAST_STEPS, len(probe.losses)):
        return None
    detail = f"{verdict.steps_in_words(len(probe.losses))} as it really runs, within what fp32 rounding does"
    return verdict.measured(Parity("pass", detail), probe, reference)


def sudden_parting(ours: Side, theirs: Side, both_repeat: bool) -> Parity | None:
    """Gives a failure if the two go together, and then part widely in a step that chance cannot have changed.

    `both_repeat` says that they start from the same weights, and that each takes the same steps in every run.
    """
    probe, reference = _of_equal_length(ours.probe, theirs.probe)
    if not (len(probe.names) and verdict.is_finite(probe) and verdict.is_finite(reference)):
        return None
    kind = coarsest(ours.arithmetic, theirs.arithmetic)
    loss, gradient, update = (
        share(norms(gap), norms(size))
        for gap, size in zip(gaps(probe, reference), sizes(reference), strict=True)
    )
    # Adam's first updates are the signs of the gradients, which magnifies their errors.
    is_together = (gradient < _TOGETHER) & (update < _TOGETHER**0.5)
    step = int(is_together.argmin())
    if is_together.all() or not np.array_equal(probe.rows[: step + 1], reference.rows[: step + 1]):
        return None
    forward_agrees = loss[step] < _SAME_LOSS and (step > 0 or layers.all_agree(probe, reference))
    has_chance = any(each.loss_draws or str(each.batch_norm) for each in (probe, reference))
    if forward_agrees and step == 0:
        limit = max(_APART_AFTER_ONE_FORWARD_PASS, misses.MARGIN * kind.usual_noise)
    elif forward_agrees or (both_repeat and kind is FP32 and not has_chance):
        limit = max(_APART, misses.MARGIN * kind.usual_noise)
    else:
        return None
    if gradient[step] <= limit and not (gradient[step] < _TOGETHER and update[step] > _APART):
        return None
    found = verdict.compare(Side(probe, None, kind), Side(reference, None, kind))
    return found if found.state == "fail" and found.step == step + 1 else None


def _of_equal_length(ours: Probe, theirs: Probe) -> tuple[Probe, Probe]:
    steps = min(len(ours.losses), len(theirs.losses))
    return verdict.first_steps(ours, steps), verdict.first_steps(theirs, steps)


def _slots_by_tensor(probe: Probe) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for slot in range(len(probe.names)):
        name = misses.tensor_name(probe, slot)
        found.setdefault(name.rpartition("[")[0] if name.endswith("]") else name, []).append(slot)
    return found


def _summed(probe: Probe, names: list[str], places: list[list[int]]) -> Probe:
    def summed(values: Array) -> Array:
        found = np.zeros((len(values), len(places), values.shape[2]))
        for number, slots in enumerate(places):
            found[:, number] = values[:, slots].sum(1)
        return found

    return probe._replace(
        names=np.array(names),
        gradients=summed(probe.gradients),
        updates=summed(probe.updates),
        weights=np.array([norms(probe.weights[slots]) for slots in places]),
    )
