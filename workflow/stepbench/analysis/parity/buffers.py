"""Compares how the buffers of two models change, such as a batch norm's statistics."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stepbench.analysis.parity.limits import Array, Side, coarsest, norms
from stepbench.analysis.parity.misses import MARGIN, percent
from stepbench.records import Parity
from stepbench.worker.protocol import COPY

_FLOOR, _ROUNDING = 0.05, 1e-6


@dataclass(frozen=True, eq=False)
class _Buffer:
    name: str
    shape: str
    changes: Array
    """Sketches what each step adds to it."""
    noise: float

    @property
    def size(self) -> float:
        return _size(self.changes)

    @property
    def is_in_a_copy(self) -> bool:
        return self.name.startswith(COPY)

    def gap_to(self, other: "_Buffer") -> float:
        return _size(self.changes - other.changes)

    def agrees_with(self, other: "_Buffer", allowed: float) -> bool:
        if self.is_in_a_copy and other.is_in_a_copy and self.size and other.size:
            return True  # A copy may follow its model a step earlier or later.
        return not self.gap_to(other) > allowed * max(self.size, other.size) + MARGIN * other.noise


def compare(ours: Side, theirs: Side) -> Parity | None:
    """Gives what speaks against our buffers, or None if each of the other's changes as one of ours does.

    It is for the first rank, which saves them. DDP overwrites those of the others, and FSDP does not.
    """
    steps = min(len(each.buffers) for side in (ours, theirs) for each in (side.probe, side.twin) if each)
    if not steps:  # The passes of earlier releases have no buffers.
        return None
    allowed = _FLOOR + MARGIN * coarsest(ours.arithmetic, theirs.arithmetic).usual_noise
    mine, others = _buffers(ours, steps), _buffers(theirs, steps)
    pairs = _take_pairs(mine, others, lambda each: (each.name, each.shape))
    pairs += _take_pairs(mine, others, lambda each: (each.is_in_a_copy, _last_word(each.name), each.shape))
    for own, other in pairs:
        if not own.agrees_with(other, allowed):
            return Parity("fail", f"its buffer {own.name} {_how(own, other)}", worst=own.name)
    for other in others:
        candidates = [own for own in mine if own.shape == other.shape]
        if other.size and not any(own.agrees_with(other, allowed) for own in candidates):
            return Parity(
                "not checked", f"the other's buffer {other.name} changes, and none like it was found in it"
            )
    return None


def _buffers(side: Side, steps: int) -> list[_Buffer]:
    """Lists those of the model in its order, and then those of its copies, of which moving ones go first."""
    probe, twin, found = side.probe, side.twin, []
    for slot, label in enumerate(probe.buffer_names.tolist()):
        changes = np.diff(probe.buffers[:steps, slot], axis=0)
        noise = _ROUNDING * _size(probe.buffers[:steps, slot])
        if twin and np.array_equal(twin.buffer_names, probe.buffer_names):
            noise += _size(changes - np.diff(twin.buffers[:steps, slot], axis=0))
        name, _, shape = label.rpartition(" ")
        found.append(_Buffer(name, shape, changes, noise))
    return sorted(found, key=lambda each: (each.is_in_a_copy, each.is_in_a_copy and not each.size))


def _take_pairs(
    mine: list[_Buffer], others: list[_Buffer], kind_of: Callable[[_Buffer], object]
) -> list[tuple[_Buffer, _Buffer]]:
    """Pairs the buffers of a kind in order where both have as many, and removes them from the lists."""
    pairs: list[tuple[_Buffer, _Buffer]] = []
    for kind in dict.fromkeys(map(kind_of, mine)):
        own, other = ([each for each in side if kind_of(each) == kind] for side in (mine, others))
        if len(own) == len(other):
            pairs += zip(own, other, strict=True)
    for own_buffer, other_buffer in pairs:
        mine.remove(own_buffer)
        others.remove(other_buffer)
    return pairs


def _how(own: _Buffer, other: _Buffer) -> str:
    if not own.size:
        return "never changes, and should"
    if not other.size:
        return "changes, and should not"
    return f"changes by other amounts, which are off by {percent(own.gap_to(other) / other.size)}"


def _last_word(name: str) -> str:
    return name.rpartition(".")[2]


def _size(values: Array) -> float:
    return float(norms(values.astype(float).flatten()))
