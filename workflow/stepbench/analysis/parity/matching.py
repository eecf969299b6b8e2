"""Matches the weights of two models that are written differently: renamed, fused, split or interleaved.

It goes by equal initial rows, then by the user's map, then by name, and last by shape and order of first use.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from stepbench.analysis.parity.limits import Array
from stepbench.records.probe import Probe, Trail
from stepbench.worker.protocol import Match

Runs = dict[str, list[tuple[str, int, int]]]


class Weight(NamedTuple):
    name: str
    shape: list[int]
    keys: Array
    """Holds a fingerprint of each row's initial values."""
    call: int | None = None
    """Gives the place of its layer among the calls, where that layer has no others in it."""


def models_of(*passes: tuple[Trail, Probe]) -> list[list[Weight]]:
    """Gives each model's weights in the order of first use, or of their making where that is unknown."""
    found = []
    for trail, probe in passes:
        shapes = [[int(size) for size in text.split("x") if size] for text in trail.shapes.tolist()]
        keys = np.split(trail.keys, np.cumsum([(shape or [1])[0] for shape in shapes])[:-1])
        weights = list(map(Weight, trail.names.tolist(), shapes, keys))
        if all(len(each.layers) for _, each in passes):
            calls = {name: place for place, name in enumerate(probe.layers[:, 0].tolist())}
            outer = {name.rpartition(".")[0] for name in calls}
            leaves = {name: place for name, place in calls.items() if name not in outer}
            weights = [each._replace(call=leaves.get(each.name.rpartition(".")[0])) for each in weights]
            weights.sort(key=lambda weight: _first_use(weight.name, calls))
        found.append(weights)
    return found


def identical(ours: list[Weight], theirs: list[Weight]) -> list[str]:
    """Names the tensors that both have, with the same initial values."""
    others = {each.name: each for each in theirs}
    return [
        each.name
        for each in ours
        if (other := others.get(each.name))
        and each.shape == other.shape
        and np.array_equal(each.keys, other.keys)
    ]


def match(ours: list[Weight], theirs: list[Weight], given: Mapping[str, str]) -> Match | None:
    """Gives None where the names do already, and where no match was found."""
    sizes = {each.name: len(each.keys) for each in theirs}
    runs: Runs = {name: [(name, 0, sizes[name])] for name in identical(ours, theirs)}
    # With one seed, layers that are made in another order get each other's values, which proves nothing.
    by_values, is_guessed = _by_values(*_left(ours, theirs, runs)), False
    if by_values and _crosses_names(by_values, theirs):
        by_values = None
    if by_values is not None:
        runs |= by_values
        is_guessed = _crosses_calls(by_values, ours, theirs)
    else:
        for mine, others in _as_given(*_left(ours, theirs, runs), given):
            runs |= _in_order(mine, others) or {}
        mine, others = _left(ours, theirs, runs)
        shapes = {each.name: each.shape for each in others}
        runs |= {
            each.name: [(each.name, 0, len(each.keys))]
            for each in mine
            if shapes.get(each.name) == each.shape
        }
        for mine, others in _by_width(*_left(ours, theirs, runs)):
            proven = _by_values(mine, others)
            is_guessed |= proven is None or _crosses_calls(proven, ours, theirs)
            runs |= proven or _in_order(mine, others) or {}
    if any(_left(ours, theirs, runs)) or all(
        each == [(name, 0, sizes.get(name))] for name, each in runs.items()
    ):
        return None
    shapes = {each.name: each.shape for each in theirs}
    return Match(shapes, runs, needs_weights=by_values is None, is_guessed=is_guessed)


def groups(runs: Runs) -> list[tuple[list[str], list[str]]]:
    """Gives the smallest sets of our tensors and of theirs that hold the same rows."""
    by_theirs: dict[str, tuple[list[str], list[str]]] = {}
    for name, own in runs.items():
        others = list(dict.fromkeys(other for other, *_ in own))
        joined = {id(by_theirs[other]): by_theirs[other] for other in others if other in by_theirs}.values()
        mine = [*(each for group in joined for each in group[0]), name]
        others = list(dict.fromkeys([*(each for group in joined for each in group[1]), *others]))
        by_theirs |= dict.fromkeys(others, (mine, others))
    return list({id(group): group for group in by_theirs.values()}.values())


def _crosses_names(runs: Runs, theirs: list[Weight]) -> bool:
    """Says whether a tensor that both have by name would be matched with none of its namesake's rows."""
    names = {each.name for each in theirs}
    return any(name in names and all(other != name for other, *_ in own) for name, own in runs.items())


def _crosses_calls(runs: Runs, ours: list[Weight], theirs: list[Weight]) -> bool:
    """Says whether the matched layers would work in another order than ours do."""
    calls = {each.name: each.call for each in theirs}
    called = (each.name for each in ours if each.name in runs and each.call is not None)
    firsts = [call for name in called if (call := calls[runs[name][0][0]]) is not None]
    return firsts != sorted(firsts)


def _first_use(name: str, calls: dict[str, int]) -> int:
    """Gives the place of the tensor's layer among the calls, or that of the nearest layer around it."""
    while name:
        if (name := name.rpartition(".")[0]) in calls:
            return calls[name]
    return len(calls)


def _left(ours: list[Weight], theirs: list[Weight], runs: Runs) -> tuple[list[Weight], list[Weight]]:
    taken = {other for own in runs.values() for other, *_ in own}
    return [each for each in ours if each.name not in runs], [
        each for each in theirs if each.name not in taken
    ]


def _by_width(ours: list[Weight], theirs: list[Weight]) -> Iterator[tuple[list[Weight], list[Weight]]]:
    for width in dict.fromkeys(tuple(each.shape[1:]) for each in (*ours, *theirs)):
        mine, others = ([each for each in side if tuple(each.shape[1:]) == width] for side in (ours, theirs))
        yield mine, others


def _by_values(ours: list[Weight], theirs: list[Weight]) -> Runs | None:
    """Matches rows that start from the same values. Equal ones, such as zeros, are taken in order."""
    runs: Runs = {}
    for mine, others in _by_width(ours, theirs):
        our_keys, their_keys = _keys(mine), _keys(others)
        our_order, their_order = (np.argsort(each, kind="stable") for each in (our_keys, their_keys))
        if not np.array_equal(our_keys[our_order], their_keys[their_order]):
            return None
        runs |= _runs(mine, others, their_order[np.argsort(our_order)])
    return runs


def _in_order(ours: list[Weight], theirs: list[Weight]) -> Runs | None:
    count, widths = len(_keys(ours)), {tuple(each.shape[1:]) for each in (*ours, *theirs)}
    return _runs(ours, theirs, np.arange(count)) if count == len(_keys(theirs)) and len(widths) == 1 else None


def _keys(weights: list[Weight]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *(each.keys for each in weights)])


def _runs(ours: list[Weight], theirs: list[Weight], places: Array) -> Runs:
    """`places` gives, for each of our rows, its place among all of theirs."""
    starts, found = np.cumsum([0, *(len(each.keys) for each in theirs)]), Runs()
    for weight, own in zip(
        ours, np.split(places, np.cumsum([len(each.keys) for each in ours])), strict=False
    ):
        owners = np.searchsorted(starts, own, side="right") - 1
        breaks = [0, *(np.flatnonzero((np.diff(own) != 1) | (np.diff(owners) != 0)) + 1).tolist(), len(own)]
        found[weight.name] = [
            (theirs[owners[first]].name, int(own[first] - starts[owners[first]]), end - first)
            for first, end in itertools.pairwise(breaks)
        ]
    return found


def _as_given(
    ours: list[Weight], theirs: list[Weight], given: Mapping[str, str]
) -> Iterator[tuple[list[Weight], list[Weight]]]:
    """Applies `parity_map`. An entry holds wherever its names stand in a longer one, as in every block."""
    mine, others = ({each.name: each for each in side} for side in (ours, theirs))
    for entry in given.items():
        our_parts, their_parts = ([part.strip() for part in text.split(",")] for text in entry)
        for name in mine:
            before, found, after = f".{name}.".rpartition(f".{our_parts[0]}.")
            our_names, their_names = (
                [f"{before}.{part}.{after}".strip(".") for part in parts]
                for parts in (our_parts, their_parts)
            )
            if found and set(our_names) <= mine.keys() and set(their_names) <= others.keys():
                yield [mine[each] for each in our_names], [others[each] for each in their_names]
