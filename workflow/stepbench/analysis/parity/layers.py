"""Finds the first layer whose output differs between two forward passes, and says how it differs."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from stepbench.analysis.parity.limits import FP32, Arithmetic, Array, Side, coarsest, norms, share
from stepbench.analysis.parity.misses import MARGIN, percent
from stepbench.records import Parity
from stepbench.records.probe import Probe

_SAME = 1e-5


def all_agree(ours: Probe, theirs: Probe) -> bool:
    errors = [_error(mine, other) for _, mine, other in _pairs(ours, theirs)]
    return bool(errors) and all(each < _SAME for each in errors)


def first_losses_agree(ours: Side, theirs: Side) -> bool:
    probe, reference, kind = _finest(ours, theirs)
    return bool(np.isclose(probe.losses[0], reference.losses[0], rtol=kind.usual_noise / 10, atol=0))


def with_the_place(failure: Parity, ours: Side, theirs: Side) -> Parity:
    """Adds where the forward passes part, if the two fail in a first step that has the same inputs."""
    probe, reference, kind = _finest(ours, theirs)
    if failure.step != 1 or not np.array_equal(probe.rows[0], reference.rows[0]):
        return failure
    where = _where_they_part(probe, reference, kind)
    return replace(failure, detail=f"{failure.detail}; {where}") if where else failure


def _finest(ours: Side, theirs: Side) -> tuple[Probe, Probe, Arithmetic]:
    if ours.twin and theirs.twin:
        return ours.twin, theirs.twin, FP32
    return ours.probe, theirs.probe, coarsest(ours.arithmetic, theirs.arithmetic)


def _where_they_part(ours: Probe, theirs: Probe, kind: Arithmetic) -> str:
    """Gives a clause on the first step, or an empty text if the two have no layer in common."""
    pairs, limit = list(_pairs(ours, theirs)), MARGIN * kind.usual_noise
    for (name, layer, _, line), mine, other in pairs:
        if not _error(mine, other) <= limit:
            which = f"{name} ({layer})" if name else f"the model itself ({layer})"
            place = f", called at {line}," if line else ""
            return f"the first layer to differ is {which}{place} whose output {_how(mine, other)}"
    if not pairs or kind is not FP32:
        return ""
    if np.isclose(ours.losses[0], theirs.losses[0], rtol=_SAME, atol=0):
        return "the layers' outputs and the loss agree"
    return "the layers' outputs agree, and the loss does not"


def _pairs(ours: Probe, theirs: Probe) -> Iterator[tuple[list[str], Array, Array]]:
    """Pairs the layers by their names, or in order where they are alike but for those."""
    mine, others = ours.layers.tolist(), theirs.layers.tolist()
    if [each[1:3] for each in mine] == [each[1:3] for each in others]:
        yield from zip(mine, ours.outputs, theirs.outputs, strict=True)
        return
    by_name = {(name, shape): place for place, (name, _, shape, _) in enumerate(others)}
    for layer, output in zip(mine, ours.outputs, strict=True):
        if (place := by_name.get((layer[0], layer[2]))) is not None:
            yield layer, output, theirs.outputs[place]


def _error(ours: Array, theirs: Array) -> float:
    """An output may hold infinities on purpose, as a mask does."""
    if not (np.isfinite(ours).all() or np.isfinite(theirs).all()):
        return 0
    return float(share(norms(ours - theirs), norms(theirs)))


def _how(ours: Array, theirs: Array) -> str:
    if not np.isfinite(ours).all():
        return "is not finite"
    if not (np.isfinite(theirs).all() and theirs.any()):
        return "has other values"
    if not ours.any():
        return "is zero"
    slope, error = float(ours @ theirs / (theirs @ theirs)), _error(ours, theirs)
    if _error(ours, slope * theirs) < min(0.01, 0.1 * error):
        return "has the opposite sign" if np.isclose(slope, -1, 0.01) else f"is {slope:.3g} times as large"
    return f"is off by {percent(error)}" if slope > 0.3 else "has unrelated values"
