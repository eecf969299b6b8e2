"""Compares what training leaves behind besides its weights and buffers: averages, evaluations and rates."""

import msgspec
import numpy as np

from stepbench.analysis.parity.limits import Array, norms, share
from stepbench.analysis.parity.misses import percent
from stepbench.records import Parity
from stepbench.records.probe import Trail
from stepbench.worker.protocol import Copies, Evaluation

_OTHER_PACE, _OTHER_PACE_ON_ONE_PATH = 2, 1.05
_SAME_RATE = _SAME_OUTPUT = 1e-4
_OTHER_EVALUATION = 0.25
"""A script may evaluate in a coarser type than it trains in."""


def of_averages(ours: Trail, theirs: Trail, trails_agree: bool) -> Parity | None:
    """Compares the moving averages of the weights by how much of the weights' way they have gone."""
    mine, other = (Copies(*each.copies.tolist()) for each in (ours, theirs))
    if not (mine.matrices and other.averages):
        return None
    if mine.averages / mine.matrices < other.averages / other.matrices / 2:
        if mine.unmoved / mine.matrices > other.unmoved / other.matrices:
            return Parity(
                "fail", "its copy of the weights never moves, where the other's is a moving average"
            )
        return Parity(
            "not checked", "the other keeps a moving average of its weights, and none was found in it"
        )
    shares = np.clip([mine.share, other.share], 1e-9, 0.99)
    odds = shares / (1 - shares)
    if odds.max() > odds.min() * (_OTHER_PACE_ON_ONE_PATH if trails_agree else _OTHER_PACE):
        gone = f"has gone {percent(mine.share)} of their way, against {percent(other.share)}"
        return Parity("fail", f"its moving average of the weights {gone}")
    return None


def of_evaluations(ours: Trail, theirs: Trail, trails_agree: bool) -> Parity | None:
    """Compares what the trained models give out in evaluation mode, which no training step shows."""
    mine, other = (
        msgspec.json.decode(each.evaluation.item(), type=Evaluation | None) for each in (ours, theirs)
    )
    if not (mine and other):
        return None
    if mine.draws and not other.draws:
        return Parity("fail", "its model draws random numbers in evaluation mode, where the other draws none")
    is_one_call = (mine.real_steps, mine.batch) == (other.real_steps, other.batch)
    if not (trails_agree and is_one_call) or mine.draws or other.draws:
        return None
    # One model may give out logits, and the other probabilities.
    give_out_the_same = _error(mine.in_training, other.in_training) < _SAME_OUTPUT
    if give_out_the_same and (error := _error(mine.sums, other.sums)) > _OTHER_EVALUATION:
        return Parity(
            "fail", f"its training agrees, and its model's output in evaluation is off by {percent(error)}"
        )
    return None


def of_schedules(ours: Trail, theirs: Trail) -> Parity | None:
    """A scheduler may or may not count a step that overflowed, so the rates need agree in only one way."""
    step = _first_unlike(ours.schedule, theirs.schedule)
    if step is None or _first_unlike(_without_skipped(ours), _without_skipped(theirs)) is None:
        return None
    mine, other = (_rates_in_words(each.schedule[step]) for each in (ours, theirs))
    said = (
        f"{mine} against {other}"
        if mine != other
        else f"other rates to some groups of weights, within {mine}"
    )
    return Parity("fail", f"at step {step + 1:,} its schedule gives {said}", step=step + 1)


def _error(ours: list[float | None], theirs: list[float | None]) -> float:
    if not ours or len(ours) != len(theirs):
        return np.nan
    mine, other = np.array(ours, float), np.array(theirs, float)
    return float(share(norms(mine - other), norms(other)))


def _without_skipped(trail: Trail) -> Array:
    return np.delete(trail.schedule, trail.skipped[trail.skipped <= len(trail.schedule)] - 1, axis=0)


def _first_unlike(ours: Array, theirs: Array) -> int | None:
    steps = min(len(ours), len(theirs))
    # A schedule that ends at zero may end at a rounding error.
    least = 1e-7 * theirs.max(initial=0)
    differs = ~np.isclose(ours[:steps], theirs[:steps], _SAME_RATE, least).all(1)
    return int(differs.argmax()) if differs.any() else None


def _rates_in_words(rates: Array) -> str:
    lowest, highest, _ = rates
    return f"the rate {lowest:.5g}" if lowest == highest else f"rates from {lowest:.5g} to {highest:.5g}"
