"""Compares the probes of format 1, which hold one step, against the fixed limits that they were made for."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepbench.analysis.parity.limits import yardsticks
from stepbench.records import Parity
from stepbench.records.probe import OneStep


class Errors(NamedTuple):
    """Holds relative errors, measured by norm."""

    loss: float
    gradients: float
    worst_gradient: float
    """The largest error in any one tensor's gradient."""
    update: float
    """Adam's first update is the gradient's sign, which rounding flips wherever the gradient is small."""
    update_size: float


TOLERANCES = {
    "fp32": Errors(1e-4, 2e-3, 1e-2, 0.1, 2e-3),
    "tf32": Errors(3e-3, 3e-2, 0.1, 0.3, 2e-2),
    "fp16": Errors(3e-3, 3e-2, 0.1, 0.3, 2e-2),
    "bf16": Errors(2e-2, 0.1, 0.25, 0.5, 5e-2),
}


def compare(probe: OneStep, reference: OneStep, precision: str) -> Parity:
    if not all(
        np.isfinite(values).all() for values in (reference.loss, reference.gradients, reference.updates)
    ):
        return Parity("error", "the step that it is compared with is not finite")
    if not reference.gradients.any():
        return Parity("error", "every gradient is zero, so there is nothing to compare")
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(reference.gradients.astype(float), axis=1)
        gaps = np.linalg.norm(probe.gradients.astype(float) - reference.gradients, axis=1)
        by_tensor = gaps / yardsticks(reference.names.tolist(), norms)
        size = _norm(reference.updates)
        errors = Errors(
            loss=_share(abs(probe.loss - reference.loss), abs(reference.loss)),
            gradients=_share(_norm(gaps), _norm(norms)),
            worst_gradient=float(by_tensor.max()),
            update=_share(_norm(probe.updates - reference.updates), size),
            update_size=_share(abs(_norm(probe.updates) - size), size),
        )
    worst = str(probe.names[by_tensor.argmax()]).rpartition(" ")[0] if gaps.any() else ""
    subjects = (
        "the loss",
        "the gradient",
        f"the gradient of {worst}",
        "the first update",
        "the update's size",
    )
    misses = [
        f"{subject} is off by {error:.2g}, over the {limit:g} allowed in {precision}"
        if math.isfinite(error)
        else f"{subject} is not finite"
        for subject, error, limit in zip(subjects, errors, TOLERANCES[precision], strict=True)
        if not error <= limit
    ]
    stored = {name: error if math.isfinite(error) else None for name, error in errors._asdict().items()}
    return Parity(
        "fail" if misses else "pass",
        "; ".join(misses[:3]) or f"within the limits of {precision}",
        stored,
        worst,
    )


def _norm(values: NDArray[Any]) -> float:
    return float(np.linalg.norm(values.astype(float)))


def _share(part: Any, whole: Any) -> float:
    return 0.0 if part == 0 else float(np.divide(part, whole))
