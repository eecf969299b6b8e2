"""Finds where two probes part by more than rounding explains: in distance, or in scale."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepbench.analysis.parity.limits import Arithmetic, Array, Distances, gaps, series, share, sizes
from stepbench.records.probe import Probe

MARGIN = 5
"""A limit is this many times the noise, plus a floor."""
LOSS_FLOOR = 1e-4
ONCE, THRICE, MOSTLY = 0.1, 1e-2, 2e-4
"""The floors for an error in one step, three, or most. One flipped ReLU moves a gradient by percents."""
LEAST_STEPS = 4
"""A bias is averaged over at least this many steps."""
_FP32_EPSILON = 2.0**-23


class Miss(NamedTuple):
    """Records one place where two probes differ by more than rounding allows."""

    step: int
    """Counted from 1."""
    order: int
    """Within a step the loss comes first, then the gradients, then the update."""
    excess: float
    """The error over its limit."""
    tensor: str
    text: str


def first(probe: Probe, reference: Probe, noise: Distances, kind: Arithmetic) -> Miss | None:
    """Gives the first miss, if any. A distance is preferred, since a bias places the step only roughly."""
    with np.errstate(all="ignore"):
        gap, size = gaps(probe, reference), sizes(reference)
        if found := list(_too_far(probe, reference, noise, gap, size)):
            return min(found, key=lambda miss: (miss.step, miss.order, -miss.excess))
        biased = _biased(probe, reference, noise, gap, size, kind)
        return min(biased, key=lambda miss: (miss.order, -miss.excess), default=None)


def tensor_name(probe: Probe, row: int) -> str:
    return str(probe.names[row]).rpartition(" ")[0]


def _too_far(
    probe: Probe, reference: Probe, noise: Distances, gap: Distances, size: Distances
) -> Iterator[Miss]:
    steps = len(probe.losses)
    # Adam's first update is the gradient's sign, so an error e in the gradient makes one of its root.
    inherited = 2 * np.maximum.accumulate(np.sqrt(np.minimum(share(gap.gradient, size.gradient), 1)))
    further = Distances(
        np.zeros(()), np.zeros(()), inherited * size.update + 2 * _FP32_EPSILON * reference.weights
    )
    often = ((1, ONCE), (3, THRICE), (max(3, steps // 2), MOSTLY))
    for order, what in enumerate(Distances._fields):
        yardstick = np.maximum(size[order], np.median(size[order], axis=0))
        for count, floor in often if order else ((1, LOSS_FLOOR),):
            limit = MARGIN * noise[order] + further[order] + floor * yardstick
            excess = np.nan_to_num(share(gap[order], limit), nan=np.inf, posinf=np.inf)
            over = (excess > 1) & ((excess > 1).sum(0) >= count)
            if not over.any():
                continue
            step = int(over.any(1).argmax())
            row = int(np.where(over[step], excess[step], 0).argmax())
            tensor = tensor_name(probe, row) if order else ""
            error, allowed = (float(share(x[step, row], size[order][step, row])) for x in (gap[order], limit))
            if not math.isfinite(gap[order][step, row]):
                text = f"the {what} of {tensor} is not finite" if order else f"the {what} is not finite"
            elif not order:
                text = f"the loss is {probe.losses[step]:.6g} against {reference.losses[step]:.6g}"
            elif not math.isfinite(error):
                text = f"the {what} of {tensor} should be zero"
            else:
                text = f"the {what} of {tensor} is off by {percent(error)}"
                text += f", and rounding allows {percent(allowed)}"
            yield Miss(step + 1, order, float(excess[step, row]), tensor, f"at step {step + 1} {text}")


def _biased(
    probe: Probe, reference: Probe, noise: Distances, gap: Distances, size: Distances, kind: Arithmetic
) -> Iterator[Miss]:
    """Finds tensors that are scaled wrongly. Rounding has no direction, so it leaves the slope near 1."""
    ours, theirs = series(probe), series(reference)
    for order in (1, 2):
        slope = np.einsum("sti,sti->st", ours[order] - theirs[order], theirs[order]) / size[order] ** 2
        # Noise across the tensor shortens its projection by up to its square.
        across = np.maximum((gap[order] / size[order]) ** 2 - slope**2, 0)
        counts = (noise[order] < size[order] / 2) & (noise.gradient < size.gradient / 2)
        lasting = np.zeros_like(slope)
        if order == 2:
            # So does a part of the reference's update that is all noise, which the other may lack.
            across += (noise.update / size.update) ** 2
            # Momentum carries one step's error into the next, so the steps do not average it out.
            lasting = noise.update / size.update
            counts &= size.update > 2**10 * _FP32_EPSILON * reference.weights
        # The last column is the median tensor, whose floor is half of a single one's.
        slope, across, lasting = (
            np.column_stack([np.where(counts, each, 0), _medians(each, counts)])
            for each in (slope, across, lasting)
        )
        lasting[:, -1] /= np.sqrt(np.maximum(counts.sum(1), 1))
        counts = np.column_stack([counts, counts.any(1)])
        floors = np.append(np.full(len(probe.names), 2 * kind.bias), kind.bias)

        count = _from_each_step_on(counts)
        mean, square, lost = (
            _from_each_step_on(each) / count for each in (slope, slope**2, across + lasting)
        )
        error = np.sqrt(np.maximum(square - mean**2, 0) / (count - 1))
        limit = floors + lost + MARGIN * error
        excess = np.where(counts & (count >= LEAST_STEPS), np.abs(mean) / limit, 0)
        if excess.max() <= 1:
            continue
        row = len(probe.names) if excess[:, -1].max() > 1 else int(excess.max(0).argmax())
        # The longest stretch that has nearly the full bias in its first step too.
        is_onset = (excess[:, row] > 1) & (slope[:, row] / mean[:, row] > 0.5)
        step = int(is_onset.argmax() if is_onset.any() else excess[:, row].argmax())
        worst = row if row < len(probe.names) else int(excess[step, :-1].argmax())
        what, tensor, bias = Distances._fields[order], tensor_name(probe, worst), float(mean[step, row])
        subject = f"the {what} of {tensor} is" if row == worst else f"most {what}s, as that of {tensor}, are"
        text = (
            f"from step {step + 1} on {subject} {percent(abs(bias))} "
            f"too {'large' if bias > 0 else 'small'}, and rounding allows {percent(limit[step, row])}"
        )
        yield Miss(step + 1, order, float(excess[step, row]), tensor, text)


def _medians(values: Array, counts: Array) -> Array:
    """Gives the median of each row's values that count, or 0. numpy's own would take a call for each row."""
    ordered, count, rows = np.sort(np.where(counts, values, np.inf)), counts.sum(1), np.arange(len(values))
    return np.where(count, (ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2, 0)


def _from_each_step_on(values: Array) -> Array:
    return np.cumsum(values[::-1], axis=0)[::-1]


def percent(value: float) -> str:
    return f"{100 * value:,.0f}%" if value >= 0.1 else f"{100 * value:.2g}%"
