"""Picks the set-ups to try next by an upper confidence bound, and the one that looks best."""

import math
from collections.abc import Sequence

import numpy as np

from stepbench.analysis.search.history import (
    BASELINE,
    LESS_MEMORY,
    Change,
    History,
    Prices,
    SearchSpace,
    Setup,
    Trial,
    chances,
    with_change,
)
from stepbench.analysis.search.model import fitted

ROUND = 5
"""The most set-ups in a round, beside the baseline."""
RUNS_PER_CHANGE = 7
SHARE, CHEAP_SHARE = 0.5, 0.25
"""The budget's shares for all exploring, and for combining cheap changes while a slow one is untried."""
_HOPE = 2
"""The upper confidence bound lies this many standard deviations above the mean."""
_WORTH_A_CHECK = 0.1
"""A set-up needs more than this chance of passing parity to be picked."""


class Explorer:
    """Picks set-ups from the exploring rounds alone, so that later ones stay fresh for whatever it picks."""

    def __init__(self, space: SearchSpace, history: History, further: Sequence[Trial] = ()) -> None:
        """`further` are the runs that have judged an earlier finalist."""
        self._space, self._history, self._trials = space, history, history.of("explore")
        self._prices = Prices(self._trials, space.slow)
        self._spent_s = sum(trial.seconds for trial in self._trials)
        self._tried = {trial.setup for trial in self._trials if trial.rate} | history.failed
        sound = (t for t in (*self._trials, *further) if t.rate and t.setup not in history.failed)
        self._model = fitted(
            space, tuple(sorted(sound, key=lambda trial: (trial.round, sorted(trial.setup))))
        )

        self._seen = BASELINE.union(*self._tried)
        held = {setup for setup, has_held in history.parity.items() if has_held}
        self._chances = (
            chances(space, history.failed, history.tried - history.failed)
            * (chances(space, history.parity.keys() - held, held) > _WORTH_A_CHECK)
            * ~space.table[:, [change not in self._seen for change in space.changes]].any(1)
        )
        # A change must earn its place.
        self._merits = self._model.gains - space.resolution / 2 * space.table.sum(1)
        leader = int(np.argmax(expected := np.round(self._merits * self._chances, 9)))
        self.best = space.setups[leader] if expected[leader] > 0 else BASELINE
        self.promise = math.exp(self._model.gains[space.places[self.best]])
        """The best set-up's speed-up, as the model predicts it."""
        self.needs_s = 0.0
        """The budget that would allow what `next` had to leave out."""

    @property
    def untried(self) -> list[Change]:
        return [change for change in self._space.changes if change not in self._seen]

    def next(self) -> list[Setup]:
        """Gives the next round's set-ups, or none once nothing promises more."""
        cheap = [change for change in self.untried if change not in self._space.slow]
        slow = [change for change in self.untried if change in self._space.slow]
        return (
            self._affordable([self._nearest(BASELINE, change) for change in cheap])
            or (self._promising(CHEAP_SHARE) if slow else [])
            or self._affordable([self._nearest(self.best, change) for change in slow])[:1]
            or self._affordable(self._second_chances())
            or self._promising(SHARE)
        )

    def _nearest(self, setup: Setup, change: Change) -> Setup:
        """Gives the set-up with this change added, or the nearest that has it if the settings forbid that."""
        if (wanted := with_change(setup, change)) in self._space.places:
            return wanted
        return min((each for each in self._space.setups if change in each), key=lambda s: len(s ^ wanted))

    def _second_chances(self) -> list[Setup]:
        """Retries failed changes beside others: a kernel may need another type, or a batch more memory."""
        history, found = self._history, []
        sound = BASELINE.union(*(history.tried - history.failed))
        memory = {each: mb for each, mb in history.memory_mb.items() if each in self._tried - history.failed}
        leanest = min(memory, key=memory.__getitem__, default=BASELINE)
        is_lean = bool(memory) and memory[leanest] < LESS_MEMORY * memory.get(BASELINE, 0)
        for change in sorted(self._seen - sound):
            homes = [self.best, leanest] if is_lean else [self.best]
            if sum(change in each for each in history.failed) <= len(homes):
                wanted = (with_change(home, change) for home in homes)
                found += [each for each in wanted if each in self._space.places and each not in self._tried]
        return list(dict.fromkeys(found))

    def _promising(self, share: float) -> list[Setup]:
        """Gives the set-ups whose upper confidence bound leads the best, the likelier and cheaper first."""
        space, best = self._space, self._space.places[self.best]
        runs = sum(bool(trial.setup) for trial in self._trials)
        room = min(ROUND, RUNS_PER_CHANGE * len(self._seen) - runs)
        if room <= 0:
            return []
        prices = self._prices.of_all(space)
        appeal = self._chances / np.sqrt(np.maximum(1, prices / max(1e-9, self._prices.of(BASELINE)) / 2))
        is_vague = self._model.doubts(space.places[BASELINE], [])[best] > self._model.noise
        places = [best] if self.best and (is_vague or self.best not in self._tried) else []
        while len(places) < room:
            leads = self._merits - self._merits[best] + _HOPE * self._model.doubts(best, places)
            promise = np.round((leads - space.resolution / 2) * appeal, 9)
            promise[[*places, space.places[BASELINE]]] = 0
            if promise.max() <= 0:
                break
            places.append(int(promise.argmax()))
        wanted = [space.setups[place] for place in places]
        if not (others := [each for each in wanted if each != self.best or each not in self._tried]):
            return []
        # The best runs again only beside a rival.
        return self._affordable(others, share) and self._affordable([*others, *wanted], share)

    def _affordable(self, setups: list[Setup], share: float = SHARE) -> list[Setup]:
        left_s = share * self._space.budget_s - self._spent_s - self._prices.of(BASELINE)
        taken = list[Setup]()
        for setup in dict.fromkeys(setups):
            # The first change is tried whatever the budget.
            is_first = not (self._seen or taken) and setup.isdisjoint(self._space.slow)
            if self._prices.of(setup) <= left_s or is_first:
                left_s -= self._prices.of(setup)
                taken.append(setup)
        if share == SHARE and setups and not taken:
            wanted_s = self._spent_s + sum(map(self._prices.of, [BASELINE, *setups]))
            self.needs_s = max(self.needs_s, wanted_s / share)
        return taken[:ROUND]
