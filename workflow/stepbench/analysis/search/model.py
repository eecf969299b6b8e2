"""Predicts every set-up's speed from the runs so far, by a Gaussian process on the log of the throughput.

A set-up's gain is the sum of its changes' own effects, of smaller ones for each pair, and of still smaller
ones for each triple. Each round has a level of its own, so a machine that drifts favours no set-up.
"""

import functools
import itertools
import math
import statistics
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepbench.analysis.search.history import BASELINE, History, SearchSpace, Setup, Trial

Array = NDArray[np.floating[Any]]

OWN, PAIR, TRIPLE = 0.5, 0.08, 0.01
"""The prior standard deviations of the effect of one change, of a pair and of a triple."""
_LARGE_EFFECT = 0.2
"""A change that does this much alone is expected to do twice as much, in variance, beside another."""
_NOISES = (0.003, 0.006, 0.012, 0.025, 0.05, 0.1, 0.2)
_DRIFTS = (0.003, 0.03, 0.2)
"""Candidate standard deviations of a run and of a round. The pair that fits the runs best is taken."""
_JUMP, _DOUBT_OF_A_JUMP = 0.3, 6


class Model:
    def __init__(self, space: SearchSpace, trials: tuple[Trial, ...]) -> None:
        self._all = space.table.astype(float)
        alone = (History(list(trials)).ratios(Setup([each]), BASELINE, "explore") for each in space.changes)
        effects = [abs(math.log(statistics.geometric_mean(ratios or [1]))) for ratios in alone]
        self._weights = 1 + np.minimum(effects, 1) / _LARGE_EFFECT

        seen = self._all[[space.places[trial.setup] for trial in trials]]
        logs = np.log([trial.rate or 0 for trial in trials])
        logs -= logs.mean()
        rounds = np.array([trial.round for trial in trials])
        level, together = 1 + self._kernel(seen, seen), rounds[:, None] == rounds
        later = np.array([trial.is_split for trial in trials])
        # After an interrupt, the rest of a round may have had a level of its own.
        jumps = [0 * together]
        if later.any():
            jumps.append(_JUMP**2 * (together & later & later[:, None]))
        fits = {
            (noise, drift, jumped): level
            + drift**2 * together
            + noise**2 * np.eye(len(trials))
            + jumps[jumped]
            for noise, drift, jumped in itertools.product(_NOISES, _DRIFTS, range(len(jumps)))
        }
        best = min(fits, key=lambda key: _misfit(fits[key], logs) + _DOUBT_OF_A_JUMP * key[2])
        lower, self.noise = np.linalg.cholesky(fits[best]), best[0]
        self._known = np.linalg.inv(lower) @ self._kernel(seen, self._all)
        self.gains: Array = self._known.T @ np.linalg.solve(lower, logs)
        """The posterior mean of the log of each set-up's speed-up."""

    def doubts(self, against: int, pending: list[int]) -> Array:
        """Gives the standard deviation of each set-up's lead over `against`, once `pending` have run too."""
        known = self._known
        for place in pending:
            shared = self._covariances(place, known)
            known = np.vstack([known, shared / math.sqrt(max(0, shared[place]) + self.noise**2)])
        own = self._prior(*(self._all @ self._weights**power for power in range(4))) - (known**2).sum(0)
        return np.sqrt(np.maximum(0, own + own[against] - 2 * self._covariances(against, known)))

    def _covariances(self, place: int, known: Array) -> Array:
        return self._kernel(self._all[place : place + 1], self._all)[0] - known[:, place] @ known

    def _kernel(self, some: Array, others: Array) -> Array:
        return self._prior(*((some * self._weights**power) @ others.T for power in range(4)))

    @staticmethod
    def _prior(shared: Array, first: Array, second: Array, third: Array) -> Array:
        """Gives the prior covariance from power sums of shared changes' weights, by Newton's identities."""
        pairs, triples = (first**2 - second) / 2, (first**3 - 3 * first * second + 2 * third) / 6
        return OWN**2 * shared + PAIR**2 * pairs + TRIPLE**2 * triples


fitted = functools.lru_cache(maxsize=4)(Model)


def _misfit(covariances: Array, logs: Array) -> float:
    return float(logs @ np.linalg.solve(covariances, logs) + np.linalg.slogdet(covariances)[1])
