"""Simulated races: noisy curves whose true times to a level are known."""

import math

import numpy as np

from stepbench.analysis.race import crossing
from stepbench.analysis.race.results import RaceResult, seed_pairs, speedup_of
from stepbench.analysis.statistics import ALPHA_OF_A_LOOK, LOOKS, MOST_ROUNDS, TestConfig, last_look
from stepbench.analysis.stopping import needs_another_round
from stepbench.records import Curve

LENGTH_S, STEP_S = 4, 0.01


def curve(random, learning=1.0, step_s=STEP_S, batch=16, luck=0.15, noise=0.1, ending="cut"):
    """Its loss falls from 5 towards 1 with the samples. A seed learns faster or slower by `luck`."""
    pace, count = learning * math.exp(random.normal(0, luck)), round(LENGTH_S / step_s)
    numbers = np.arange(1, count + 1)
    values = (
        1 + 4 / (1 + pace * numbers * batch / 1000) + random.normal(0, noise * (16 / batch) ** 0.5, count)
    )
    seconds = (numbers - 1) * step_s * math.exp(random.normal(0, 0.05))
    lists = (values, seconds, numbers, numbers * batch)
    return Curve(*(each.tolist() for each in lists), float(seconds[-1]), count, ending)


def race(seed, ending="cut", **changes):
    """Runs seeds under the stopping rule. Gives the speed-up, and the count of censored runs."""
    random = np.random.default_rng(seed)
    first = curve(random)
    others, test = [curve(random, **changes)], TestConfig(alpha=ALPHA_OF_A_LOOK)
    level = crossing.default_level(first, crossing.window_of(first, others), False)
    window = crossing.window_of(first, others, level)
    sides = [RaceResult(level, window, {}) for _ in range(2)]
    for number in range(MOST_ROUNDS):
        for side, given in zip(sides, (changes, {}), strict=True):
            run = curve(random, ending=ending, **given)
            side.finishes[number] = crossing.finish_of(run, window, level, False)
        found = list(seed_pairs(*sides).values())
        looked = speedup_of(found[: last_look(len(found))], test)
        if len(found) >= LOOKS[0] and not needs_another_round(looked, len(found), MOST_ROUNDS, False):
            break
    return speedup_of(found, test), sum(len(side.finishes) - len(side.reached) for side in sides)
