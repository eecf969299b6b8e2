"""Compares what training leaves behind besides its weights: buffers, averages, evaluations and rates."""

import msgspec
import numpy as np

from stepbench.analysis.parity.limits import Array, Side, coarsest, norms, share
from stepbench.analysis.parity.misses import MARGIN, percent
from stepbench.records import Parity
from stepbench.records.probe import Probe, Trail
from stepbench.worker.protocol import COPY, Copies, Evaluation

_BUFFER_FLOOR, _BUFFER_ROUNDING = 0.05, 1e-6
_OTHER_PACE, _OTHER_PACE_ON_ONE_PATH = 2, 1.05
_SAME_RATE = _SAME_OUTPUT = 1e-4
_OTHER_EVALUATION = 0.25
"""A script may evaluate in a coarser type than it trains in."""


def of_buffers(ours: Side, theirs: Side) -> Parity | None:
    """Gives a failure if a buffer that both have moves otherwise, as a batch norm's statistics may.

    It is for the first rank, which saves them. DDP overwrites those of the others, and FSDP does not.
    """
    if not (pairs := _buffer_pairs(ours.probe, theirs.probe)):
        return None
    steps = min(len(each.buffers) for side in (ours, theirs) for each in (side.probe, side.twin) if each)
    allowed = _BUFFER_FLOOR + MARGIN * coarsest(ours.arithmetic, theirs.arithmetic).usual_noise
    for mine, other in pairs:
        moves = [
            np.diff(side.probe.buffers[:steps, slot], axis=0)
            for side, slot in ((ours, mine), (theirs, other))
        ]
        our_size, their_size, gap = (_size(each) for each in (*moves, moves[0] - moves[1]))
        noise = _BUFFER_ROUNDING * _size(theirs.probe.buffers[:steps, other])
        if theirs.twin and np.array_equal(theirs.twin.buffer_names, theirs.probe.buffer_names):
            noise += _size(moves[1] - np.diff(theirs.twin.buffers[:steps, other], axis=0))
        if gap > allowed * max(our_size, their_size) + MARGIN * noise:
            name = str(ours.probe.buffer_names[mine]).rpartition(" ")[0]
            if name.startswith(COPY) and our_size and their_size:
                continue  # A copy may follow a step earlier or later.
            if not (our_size and their_size):
                how = "changes, and should not" if our_size else "never changes, and should"
            else:
                how = f"changes by other amounts, which are off by {percent(gap / their_size)}"
            return Parity("fail", f"its buffer {name} {how}", worst=name)
    return None


def of_averages(ours: Trail, theirs: Trail, take_one_path: bool) -> Parity | None:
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
    if odds.max() > odds.min() * (_OTHER_PACE_ON_ONE_PATH if take_one_path else _OTHER_PACE):
        gone = f"has gone {percent(mine.share)} of their way, against {percent(other.share)}"
        return Parity("fail", f"its moving average of the weights {gone}")
    return None


def of_evaluations(ours: Trail, theirs: Trail, take_one_path: bool) -> Parity | None:
    """Compares what the trained models give out in evaluation mode, which no training step shows."""
    mine, other = (
        msgspec.json.decode(each.evaluation.item(), type=Evaluation | None) for each in (ours, theirs)
    )
    if not (mine and other):
        return None
    if mine.draws and not other.draws:
        return Parity("fail", "its model draws random numbers in evaluation mode, where the other draws none")
    is_one_call = (mine.real_steps, mine.batch) == (other.real_steps, other.batch)
    if not (take_one_path and is_one_call) or mine.draws or other.draws:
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


def _buffer_pairs(ours: Probe, theirs: Probe) -> list[tuple[int, int]]:
    """Pairs the buffers by their names. The rest go in order, where both have as many of a kind and shape."""
    mine, others = (
        {name: place for place, name in enumerate(each.buffer_names.tolist())} for each in (ours, theirs)
    )
    pairs = [(mine.pop(name), others.pop(name)) for name in list(mine) if name in others]
    for kind in dict.fromkeys(map(_kind, mine)):
        own, other = (
            [place for name, place in side.items() if _kind(name) == kind] for side in (mine, others)
        )
        pairs += zip(own, other, strict=True) if len(own) == len(other) else ()
    return pairs


def _kind(name: str) -> tuple[bool, str]:
    return name.startswith(COPY), name.rpartition(".")[2]


def _error(ours: list[float | None], theirs: list[float | None]) -> float:
    if not ours or len(ours) != len(theirs):
        return np.nan
    mine, other = np.array(ours, float), np.array(theirs, float)
    return float(share(norms(mine - other), norms(other)))


def _size(values: Array) -> float:
    return float(norms(values.astype(float).flatten()))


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
