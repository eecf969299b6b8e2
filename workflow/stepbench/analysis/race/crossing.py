"""Finds where a curve first reaches a level, and which level the baseline is held to."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepbench.records import Curve

_SHARE_OF_THE_RUN, _SHARE_OF_THE_WAY = 0.02, 0.05
"""A loss is averaged over the lesser of these shares of the samples: in a run, and up to the level."""
_NARROWINGS = 4
_PLACES_IN_A_WINDOW = 8
_TARGET_SHARE, _NOISE_MARGIN = 0.8, 2
"""The default target is reached by this share of the first run, and eased by so many times its noise."""
_FEWEST_FOR_NOISE = 6

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Finish:
    """Says when one run reached the target. If it never did, the figures are those of its end."""

    seconds: float
    steps: float | None
    samples: float | None
    has_reached: bool = True
    can_still_reach: bool = False
    """It was cut short before it got there, and neither ended by itself nor diverged."""


def window_of(baseline: Curve, others: list[Curve], level: float | None = None) -> float:
    """Gives the samples over which all losses are averaged. It holds at least the largest batch."""
    least = max(each.samples[-1] / len(each.samples) for each in (baseline, *others) if each.samples)
    window = max(least, _SHARE_OF_THE_RUN * baseline.samples[-1])
    if level is None:
        return window
    for _ in range(_NARROWINGS):  # A wide window sees an early crossing only roughly.
        way = finish_of(baseline, window, level, higher_is_better=False).samples or 0
        window = max(least, min(window, _SHARE_OF_THE_WAY * way))
    return window


def smoothed(curve: Curve, window: float) -> tuple[Floats, Floats]:
    """Gives the seconds and the values. With a window, each is the mean of that many samples around it."""
    if not (window and curve.values):
        return np.array(curve.seconds), np.array(curve.values)
    samples = np.array([0, *curve.samples])
    sums = np.cumsum([0, *np.diff(samples) * curve.values])
    half = min(window, samples[-1]) / 2
    middles = np.append(np.arange(half, samples[-1] - half, window / _PLACES_IN_A_WINDOW), samples[-1] - half)
    means = (np.interp(middles + half, samples, sums) - np.interp(middles - half, samples, sums)) / (2 * half)
    return np.interp(middles, curve.samples, curve.seconds), means


def finish_of(curve: Curve, window: float, level: float, higher_is_better: bool) -> Finish:
    seconds, values = smoothed(curve, window)
    if not len(reached := np.flatnonzero(values >= level if higher_is_better else values <= level)):
        samples = curve.samples[-1] if curve.samples else None
        return Finish(curve.end_s, curve.end_steps or None, samples, False, curve.ending == "cut")
    first = reached[0]
    at_s = float(seconds[first])
    if window and first:
        share = (level - values[first - 1]) / (values[first] - values[first - 1])
        at_s = float(seconds[first - 1] + share * (seconds[first] - seconds[first - 1]))
    if not curve.steps:
        return Finish(at_s, None, None)
    if not window:
        return Finish(at_s, curve.steps[first], curve.samples[first])
    steps, samples = (float(np.interp(at_s, curve.seconds, each)) for each in (curve.steps, curve.samples))
    return Finish(at_s, steps, samples)


def default_level(curve: Curve, window: float, higher_is_better: bool) -> float:
    """Gives a level that the run reaches well before its end, so that most other seeds reach it too."""
    seconds, values = smoothed(curve, window)
    sign = -1 if higher_is_better else 1
    best = float(min(sign * values[seconds <= max(_TARGET_SHARE * curve.end_s, seconds[0])]))
    apart = values[len(values) // 2 :: _PLACES_IN_A_WINDOW if window else 1]
    # The median leaves out spikes, and second differences leave out the steady fall.
    noise = 0.6 * np.median(np.abs(np.diff(apart, 2))) if len(apart) >= _FEWEST_FOR_NOISE else 0
    return sign * _rounded_up(best + _NOISE_MARGIN * float(noise), digits=3 if window else 4)


def _rounded_up(value: float, digits: int) -> float:
    if not value:
        return 0
    unit = 10 ** (math.floor(math.log10(abs(value))) + 1 - digits)
    return float(f"{math.ceil(value / unit - 1e-9) * unit:.{digits}g}")
