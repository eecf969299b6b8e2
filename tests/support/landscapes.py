"""Made-up speeds of eight two-valued settings, and a search taken through them with no process."""

import itertools
import math
import random
from dataclasses import dataclass, field

from stepbench.analysis.search.history import BASELINE, History, SearchSpace, Trial
from stepbench.analysis.search.policy import decision


def setups(count):
    bits = itertools.product((0, 1), repeat=count)
    return tuple(frozenset((axis, 1) for axis, bit in enumerate(each) if bit) for each in bits)


def on(*axes):
    return frozenset((axis, 1) for axis in axes)


@dataclass
class Landscape:
    effects: dict = field(default_factory=dict)
    """The log of the factor that each set of changes adds, where a set-up has all of them."""
    crashes: list = field(default_factory=list)
    wrong: list = field(default_factory=list)
    count: int = 8
    noise: float = 0.01
    drift: float = 0
    seconds: dict = field(default_factory=dict)
    """What a set of changes adds to a run's one second."""

    def gain(self, setup):
        return math.exp(sum(effect for part, effect in self.effects.items() if part <= setup))

    def fails(self, setup):
        return any(part <= setup for part in self.crashes)

    def is_wrong(self, setup):
        return any(part <= setup for part in self.wrong)

    @property
    def best(self):
        return max(self.gain(s) for s in setups(self.count) if not (self.fails(s) or self.is_wrong(s)))


def tangled(seed, **fields):
    """One setting crashes, one helps only with a second, and one helps alone and hurts with that second."""
    draw = random.Random(seed)
    crashing, dependent, second, rival, *rest = draw.sample(range(8), 8)
    alone = draw.uniform(0.03, 0.15)
    effects = {
        on(second): draw.uniform(-0.05, 0.05),
        on(dependent): draw.choice([0, draw.uniform(-0.05, 0)]),
        on(dependent, second): draw.uniform(0.08, 0.3),
        on(rival): alone,
        on(rival, second): -alone - draw.uniform(0.03, 0.15),
    }
    effects |= {
        on(axis): draw.choice([0, draw.uniform(-0.1, 0.2), draw.uniform(-0.03, 0.03)]) for axis in rest
    }
    return Landscape(effects, [on(crashing)], **fields)


def search(landscape, seed=0, history=None, stop_after=math.inf, **given):
    """Gives how it stands at its end, and its history."""
    usual = {"slow": frozenset(), "budget_s": 1800, "resolution": 0.02, "most_rounds": 20}
    terms, history = SearchSpace(setups(landscape.count), **usual | given), history or History()
    while (found := decision(terms, history)).step and len(history.trials) < stop_after:
        history = History(list(history.trials), set(history.failed), dict(history.parity))
        if not found.step.stage:
            history.parity |= {setup: not landscape.is_wrong(setup) for setup in found.step.setups}
            continue
        draw = random.Random(f"{seed} {(name := f'{len(history.trials):04}')}")
        level = draw.gauss(0, landscape.drift)
        for setup in (BASELINE, *found.step.setups):
            rate = landscape.gain(setup) * math.exp(level + draw.gauss(0, landscape.noise))
            seconds = 1 + sum(more for part, more in landscape.seconds.items() if part <= setup)
            failed = landscape.fails(setup)
            history.trials.append(Trial(setup, name, found.step.stage, None if failed else rate, seconds))
            history.failed |= {setup} if failed else set()
    return found, history
