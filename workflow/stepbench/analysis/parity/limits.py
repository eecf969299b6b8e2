"""Estimates what rounding may do to a model's losses, gradients and updates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepbench.records.probe import Probe

Array = NDArray[Any]
SMALL_TENSOR = 0.25


class Arithmetic(NamedTuple):
    """Describes the rounding of one floating-point type. Its noises and its bias are relative errors."""

    name: str
    usual_noise: float
    """The relative noise of a tensor's gradient. It is assumed where no twin shows the model's own."""
    coarseness: float
    """How much more noise it may make than fp32's last bits do."""
    bias: float
    """The most by which rounding alone was seen to scale a model's gradients or updates."""
    most_noise: float
    """If the whole gradient is noisier than this, a twin does not repeat its probe and measures nothing."""


FP32 = Arithmetic("fp32", 1e-4, 1, 5e-4, 0.05)
ARITHMETIC = {
    each.name: each
    for each in (
        FP32,
        Arithmetic("tf32", 0.02, 2**10, 3e-3, 0.25),
        Arithmetic("fp16", 0.02, 2**10, 3e-3, 0.25),
        Arithmetic("bf16", 0.05, 2**13, 7e-3, 0.25),
        Arithmetic("fp8", 0.15, 2**18, 0.02, 0.5),
    )
}
"""Lists the types from the finest to the coarsest."""


def arithmetic(settings: Mapping[str, Any]) -> Arithmetic:
    return coarsest(
        *(ARITHMETIC[settings[name]] for name in ("precision", "allreduce_dtype", "accumulate_dtype"))
    )


def coarsest(*kinds: Arithmetic) -> Arithmetic:
    return max(kinds, key=list(ARITHMETIC.values()).index)


class Distances(NamedTuple):
    """Holds norms, of shape [steps, 1] for the loss and [steps, tensors] for the others."""

    loss: Array
    gradient: Array
    update: Array


def series(probe: Probe) -> Distances:
    """Gives a probe's values themselves, with a last axis to take norms over."""
    return Distances(
        probe.losses[:, None, None], *(np.asarray(each, float) for each in (probe.gradients, probe.updates))
    )


def norms(values: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i", values, values))


def sizes(probe: Probe) -> Distances:
    return Distances(*map(norms, series(probe)))


def gaps(probe: Probe, other: Probe) -> Distances:
    return Distances(*(norms(a - b) for a, b in zip(series(probe), series(other), strict=True)))


def share(part: Any, whole: Any) -> Array:
    with np.errstate(all="ignore"):
        return np.where(part == 0, 0, np.divide(part, whole))


@dataclass(frozen=True)
class Side:
    """Holds one side of a comparison: a probe, and the twin probe that measures its rounding noise."""

    probe: Probe
    twin: Probe | None
    arithmetic: Arithmetic

    @cached_property
    def noise(self) -> Distances | None:
        """Gives each step's gap to the twin, raised to the usual one, since one step is a poor sample."""
        if self.twin is None:
            return None
        raised = []
        for gap, size in zip(gaps(self.probe, self.twin), sizes(self.twin), strict=True):
            usual = np.quantile(share(gap, np.maximum(size, gap)), 0.75, axis=0)
            raised.append(np.maximum(np.maximum(gap, usual * size), np.median(gap, axis=0)))
        return Distances(*map(np.maximum, raised, self.noise_of_zeros))

    @cached_property
    def noise_of_zeros(self) -> Distances:
        """Gives the noise of each tensor whose gradient is zero but for rounding, and 0 for the others.

        A bias before a batch norm has such a gradient. Its size depends on the order in which a kernel sums,
        so no twin can measure it. It only has to stay negligible, and so does SGD's update from it.
        """
        assert self.twin
        size, gap, names = sizes(self.twin), gaps(self.probe, self.twin), self.twin.names.tolist()
        gradient = FP32.usual_noise * yardsticks_by_step(names, size.gradient)
        update = FP32.usual_noise * yardsticks_by_step(names, size.update)
        is_all_noise = np.median(gap.gradient, axis=0) > np.median(size.gradient, axis=0) / 4
        is_zero = is_all_noise & (size.gradient < gradient)
        return Distances(np.zeros_like(size.loss), is_zero * gradient, is_zero * update)

    @cached_property
    def noise_share(self) -> float:
        """Gives the gap to the twin as a share of the whole gradient, in the median step."""
        if self.twin is None:
            return 0
        return float(
            np.median(share(norms(gaps(self.probe, self.twin).gradient), norms(sizes(self.twin).gradient)))
        )


def expected_noise(point: Side, reference: Side) -> Distances:
    """Gives the noise to allow: the reference's if it can tell, as a point's may hide a half-type fault."""
    kind = coarsest(point.arithmetic, reference.arithmetic)
    if reference.noise and reference.arithmetic is kind:
        return reference.noise
    # A flipped ReLU makes noise grow with the root of the type's precision.
    has_kinks = (reference.twin or reference.probe).has_kinks
    usual = kind.usual_noise**0.5 if has_kinks and kind is not FP32 else kind.usual_noise
    assumed = _assumed_noise(reference.probe, kind, usual)
    if not (reference.noise and point.noise):
        return assumed
    scale, size = kind.coarseness / reference.arithmetic.coarseness, sizes(reference.probe)
    ceilings = Distances(assumed.loss, usual * size.gradient, usual * size.update)
    return Distances(
        *(
            np.maximum(theirs, np.minimum(own, np.maximum(scale * theirs, ceiling)))
            for own, theirs, ceiling in zip(point.noise, reference.noise, ceilings, strict=True)
        )
    )


def noise_of_twins(point: Side, reference: Side) -> Distances:
    """Gives the noise to allow between the twins. Both are in fp32, which only an fp32 side has measured."""
    side = point if point.arithmetic is FP32 and reference.arithmetic is not FP32 else reference
    assert side.noise
    # The noise shrinks by the root of the coarseness, as it does where a model has kinks.
    finer = side.arithmetic.coarseness**0.5
    gradient = np.maximum(side.noise.gradient / finer, side.noise_of_zeros.gradient)
    # Adam makes whole steps out of a gradient that is all noise, however fine.
    return Distances(side.noise.loss / finer, gradient, side.noise.update)


def _assumed_noise(probe: Probe, kind: Arithmetic, of_gradients: float) -> Distances:
    size, names = sizes(probe), probe.names.tolist()
    gradient = yardsticks_by_step(names, size.gradient)
    # Adam makes whole steps where part of a tensor has no gradient but noise, as the keys' share of a bias.
    update = np.where(_is_matrix(names), kind.usual_noise**0.5, 0.5) * size.update
    loss = np.maximum(size.loss, np.median(size.loss))
    return Distances(kind.usual_noise / 10 * loss, of_gradients * gradient, update)


def yardsticks(names: list[str], sizes: Array) -> Array:
    """Gives the norm that each tensor's error is measured against.

    Some gradients are zero but for rounding, as that of a bias before a batch norm. So a vector is held to
    the largest norm in its layer, and every tensor to a share of the median at least.
    """
    layers, is_matrix = _layers(tuple(names))
    largest = np.zeros(len(names))
    np.fmax.at(largest, layers, sizes)
    held_to = np.where(is_matrix, sizes, largest[layers])
    return np.maximum(held_to, SMALL_TENSOR * np.median(sizes[sizes > 0]) if sizes.any() else 0)


def yardsticks_by_step(names: list[str], sizes: Array) -> Array:
    """Gives the yardsticks for norms of shape [steps, tensors]."""
    return np.stack([yardsticks(names, step) for step in sizes])


@lru_cache(maxsize=4)
def _layers(names: tuple[str, ...]) -> tuple[Array, Array]:
    """Gives the number of each tensor's layer, and whether the tensor is a matrix."""
    layers = np.unique([name.rpartition(".")[0] or name for name in names], return_inverse=True)[1]
    return layers, np.array(_is_matrix(list(names)))


def _is_matrix(names: list[str]) -> list[bool]:
    return ["x" in name.rpartition(" ")[2] for name in names]
