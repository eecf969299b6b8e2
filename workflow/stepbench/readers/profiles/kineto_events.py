"""The events of a PyTorch trace as columns of numbers, which need far less memory than their text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Numbers = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
NOWHERE = -1
"""Stands for the place of an event that was not found."""


@dataclass(frozen=True)
class Events:
    """Holds events of one kind, in the order of the file. Each kind has only the columns that it needs."""

    columns: dict[str, NDArray[Any]]
    texts: list[str]
    """Holds each name, thread and device of the trace once. Their columns hold places in this list."""

    @property
    def name(self) -> Numbers:
        return self.columns["name"]

    @property
    def thread(self) -> Numbers:
        """Gives the host's thread, or the device's stream."""
        return self.columns["thread"]

    @property
    def device(self) -> Numbers:
        return self.columns["device"]

    @property
    def start_us(self) -> Floats:
        return self.columns["start_us"]

    @property
    def duration_us(self) -> Floats:
        return self.columns["duration_us"]

    @property
    def end_us(self) -> Floats:
        return self.start_us + self.duration_us

    @property
    def correlation(self) -> Floats:
        """Joins a kernel or copy to its launch call. Ids are floats, so that NaN can stand for none."""
        return self.columns["correlation"]

    @property
    def external_id(self) -> Floats:
        """Joins a kernel to its operator."""
        return self.columns["external_id"]

    @property
    def inputs(self) -> Numbers:
        """Gives each operator's place in `Trace.inputs`."""
        return self.columns["inputs"]

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, which: Mask | Numbers) -> Events:
        places = np.flatnonzero(which) if which.dtype == bool else which
        return Events({key: column[places] for key, column in self.columns.items()}, self.texts)

    def __add__(self, other: Events) -> Events:
        shared = self.columns.keys() & other.columns.keys()
        return Events(
            {key: np.concatenate([self.columns[key], other.columns[key]]) for key in shared}, self.texts
        )

    def names(self) -> Iterator[str]:
        return map(self.texts.__getitem__, self.name.data)

    def calls_by_name(self) -> dict[str, int]:
        counts = np.bincount(self.name)
        return {self.texts[number]: int(counts[number]) for number in np.flatnonzero(counts)}

    def has_name(self, test: Callable[[str], object]) -> Mask:
        """Says of each event whether its name passes the test, which runs once for each name."""
        passes = np.bincount(self.name) > 0
        passes[passes] = [bool(test(self.texts[number])) for number in np.flatnonzero(passes)]
        return passes[self.name]

    def named(self, *prefixes: str) -> Events:
        return self[self.has_name(lambda name: name.startswith(prefixes))]

    def by_start(self) -> Events:
        return self[np.argsort(self.start_us, kind="stable")]


@dataclass(frozen=True)
class Inputs:
    """Holds the shapes and types of an operator's inputs, if the trace recorded them."""

    dims: list[object]
    types: list[str]


@dataclass
class Trace:
    kernels: Events
    copies: Events
    launches: Events
    """Holds all the host's calls to the GPU's runtime and driver."""
    operators: Events
    annotations: Events
    """Holds the ranges that `record_function` made, and the profiler's steps."""
    inputs: Callable[[int], Inputs]
    rank: int | None
    world_size: int | None
    device_name: str

    def on_host(self, *prefixes: str) -> Events:
        """Gives the ranges with such names. Early traces file most of them with the operators."""
        return self.operators.named(*prefixes) + self.annotations.named(*prefixes)


def last_places(keys: NDArray[Any], wanted: NDArray[Any]) -> Numbers:
    """Gives the place of the last key that equals each wanted one, or NOWHERE."""
    if not len(keys):
        return np.full(len(wanted), NOWHERE)
    order = np.argsort(keys, kind="stable")
    places = order[np.searchsorted(keys[order], wanted, side="right") - 1]
    return np.where(keys[places] == wanted, places, NOWHERE)


def distinct(numbers: Numbers) -> list[int]:
    """Lists each number once, in the order of first appearance."""
    return list(dict.fromkeys(numbers.data))
