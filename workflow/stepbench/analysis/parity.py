"""Whether two points computed the same step, from the probes that their parity passes left."""

import math
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepbench.passes.parity import probe_path, probed_ranks
from stepbench.readers.figures import worst_parity
from stepbench.records import Parity, Point
from stepbench.records.probe import Probe

SMALL_TENSOR = 0.25


class Errors(NamedTuple):
    """Relative, by norm."""

    loss: float
    gradients: float
    worst_gradient: float
    """Of one tensor."""
    update: float
    """Adam's first update is the gradient's sign, which rounding flips wherever the gradient is small."""
    update_size: float


TOLERANCES = {
    "fp32": Errors(1e-4, 2e-3, 1e-2, 0.1, 2e-3),
    "tf32": Errors(3e-3, 3e-2, 0.1, 0.3, 2e-2),
    "fp16": Errors(3e-3, 3e-2, 0.1, 0.3, 2e-2),
    "bf16": Errors(2e-2, 0.1, 0.25, 0.5, 5e-2),
}
"""From the finest arithmetic to the coarsest."""


def arithmetic(*points: Point) -> str:
    """The coarsest that any of them uses. In `fp32`, a GPU's convolutions may use TF32."""
    names = ("precision", "allreduce_dtype", "accumulate_dtype")
    used = [point.settings[name] for point in points for name in names]
    used += ["tf32" for point in points if point.settings["device"] != "cpu"]
    return str(max(used, key=list(TOLERANCES).index))


def compare_folders(folder: Path, reference: Path, ranks: int, precision: str) -> Parity:
    try:
        checks = [
            compare(_load(probe_path(folder, rank)), _load(probe_path(reference, rank)), precision)
            for rank in probed_ranks(ranks)
        ]
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        return Parity("error", f"a probe cannot be read ({error}); run the sweep again")
    worst = worst_parity(checks)
    assert worst
    return worst


def _load(path: Path) -> Probe:
    with np.load(path) as arrays:
        return Probe(**arrays)


def compare(probe: Probe, reference: Probe, precision: str) -> Parity:
    if odd := sorted(set(probe.names.tolist()) ^ set(reference.names.tolist())):
        return Parity(
            "error", f"the two models differ in the name or shape of a parameter: {odd[0]}", worst=odd[0]
        )
    if not all(
        np.isfinite(values).all() for values in (reference.loss, reference.gradients, reference.updates)
    ):
        return Parity("error", "the step that it is compared with is not finite")
    if not reference.gradients.any():
        return Parity("error", "every gradient is zero, so there is nothing to compare")
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(reference.gradients.astype(float), axis=1)
        gaps = np.linalg.norm(probe.gradients.astype(float) - reference.gradients, axis=1)
        by_tensor = gaps / _yardsticks(reference.names.tolist(), norms)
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


def _yardsticks(names: list[str], norms: NDArray[Any]) -> NDArray[Any]:
    """Some gradients are zero but for rounding, as that of a bias before a batch norm.

    So a vector is held to the largest norm in its layer, and every tensor to a share of the median at least.
    """
    layers = [name.rpartition(".")[0] or name for name in names]
    largest: dict[str, float] = {}
    for layer, norm in zip(layers, norms, strict=True):
        largest[layer] = max(norm, largest.get(layer, 0))
    is_matrix = ["x" in name.rpartition(" ")[2] for name in names]
    held_to = np.where(is_matrix, norms, [largest[layer] for layer in layers])
    return np.maximum(held_to, SMALL_TENSOR * np.median(norms[norms > 0]))


def _norm(values: NDArray[Any]) -> float:
    return float(np.linalg.norm(values.astype(float)))


def _share(part: Any, whole: Any) -> float:
    return 0.0 if part == 0 else float(np.divide(part, whole))
