"""Reads a PyTorch trace's JSON, piece by piece, into columns."""

import functools
import math
from collections import defaultdict
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stepbench.errors import InputError
from stepbench.readers.files import UnknownFormat
from stepbench.readers.profiles import json_files
from stepbench.readers.profiles.kineto_events import Events, Inputs, Trace

_KINDS = {
    **dict.fromkeys(("kernel", "Kernel"), "kernels"),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), "copies"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), "launches"),
    **dict.fromkeys(("cpu_op", "Operator"), "operators"),
    "user_annotation": "annotations",
    **dict.fromkeys(("Trace", "python_function", "overhead"), "unused"),
}
_LATER_GPU = {"kernel", "gpu_memcpy", "gpu_memset"}
_TYPES = {
    **dict.fromkeys(("name", "thread", "device", "inputs"), np.int32),
    **dict.fromkeys(("start_us", "duration_us", "correlation", "external_id"), np.float64),
}
_LATEST_US = 4e15
"""Is the year 2096. Sums and differences of earlier times fit into 64 bits as nanoseconds."""
_NULL = msgspec.Raw(b"null")


class _Arguments(msgspec.Struct, gc=False):
    device: Any = None
    correlation: float | None = math.nan
    external_id: float | None = msgspec.field(default=math.nan, name="External id")
    early_external_id: float | None = msgspec.field(default=None, name="external id")
    # Shapes stay text until they are needed, since most repeat.
    dims: msgspec.Raw = msgspec.field(default=_NULL, name="Input Dims")
    early_dims: msgspec.Raw = msgspec.field(default=_NULL, name="Input dims")
    types: msgspec.Raw = msgspec.field(default=_NULL, name="Input type")


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    ts: float = 0
    dur: float = 0
    """Microseconds, like `ts`, whatever the file's `displayTimeUnit` says."""
    pid: int | str = 0
    tid: int | str = 0
    args: _Arguments | None = None


class _Distributed(msgspec.Struct):
    rank: int | None = None
    world_size: int | None = None


class _Device(msgspec.Struct):
    name: str = ""


class _File(msgspec.Struct):
    deviceProperties: list[_Device] = []
    traceEvents: list[_Event] | None = None
    distributedInfo: _Distributed | None = None


_NO_ARGUMENTS = _Arguments()


def read_trace(path: Path) -> Trace:
    columns, file = _ColumnBuilder(), _File()
    for piece in json_files.decode_in_pieces(path, _File | list[_Event], "traceEvents"):
        file = piece if isinstance(piece, _File) else _File(traceEvents=piece)
        if file.traceEvents is None:
            raise UnknownFormat("is in no known format: JSON without `traceEvents`")
        columns.add(file.traceEvents)
    if columns.kinds == {"foreign"}:
        raise UnknownFormat("is in no known format: a Chrome trace, but not from the PyTorch profiler")
    return columns.trace(file)


class _ColumnBuilder:
    def __init__(self) -> None:
        self.kinds: set[str] = set()
        self._columns = defaultdict[str, defaultdict[str, bytearray]](lambda: defaultdict(bytearray))
        # Both give a new key the next number.
        self._texts = defaultdict[int | str, int](count().__next__)
        self._inputs = defaultdict[tuple[bytes, bytes], int](count(1).__next__, {(b"null", b"null"): 0})

    def add(self, events: list[_Event]) -> None:
        by_kind = {kind: list[_Event]() for kind in (*_KINDS.values(), "foreign")}
        by_category = defaultdict(lambda: by_kind["foreign"], {cat: by_kind[_KINDS[cat]] for cat in _KINDS})
        for event in events:
            if event.ph == "X":
                by_category[event.cat].append(event)
        for kind, group in by_kind.items():
            if group:
                self.kinds.add(kind)
            if group and kind not in ("unused", "foreign"):
                for key, values in self._values(kind, group).items():
                    self._columns[kind][key] += np.fromiter(values, _TYPES[key], len(values)).data

    def _values(self, kind: str, events: list[_Event]) -> dict[str, list[Any]]:
        texts, arguments = self._texts, [event.args or _NO_ARGUMENTS for event in events]
        values: dict[str, list[Any]] = {
            "name": [texts[event.name] for event in events],
            "thread": [texts[event.tid] for event in events],
            "start_us": [event.ts for event in events],
            "duration_us": [event.dur for event in events],
        }
        if kind in ("kernels", "copies", "launches"):
            values["correlation"] = [each.correlation for each in arguments]
        if kind in ("kernels", "copies"):
            # Early traces, which have capitalised categories, give the process as `pid`.
            values["device"] = [
                texts[event.pid if event.cat in _LATER_GPU else _early_device(event)] for event in events
            ]
        if kind == "kernels":
            values["external_id"] = [each.early_external_id or each.external_id for each in arguments]
        if kind == "operators":
            values["external_id"] = [each.external_id for each in arguments]
            values["inputs"] = [
                0 if each.dims is each.early_dims is _NULL else self._number_of_inputs(each)
                for each in arguments
            ]
        return values

    def _number_of_inputs(self, arguments: _Arguments) -> int:
        dims = arguments.early_dims if arguments.dims is _NULL else arguments.dims
        return self._inputs[bytes(dims), bytes(arguments.types)]

    def trace(self, file: _File) -> Trace:
        texts, inputs = [str(text) for text in self._texts], list(self._inputs)
        kernels, copies, launches, operators, annotations = (
            self._events(kind, texts)
            for kind in ("kernels", "copies", "launches", "operators", "annotations")
        )
        is_step = operators.has_name(lambda name: name.startswith("ProfilerStep#"))
        if is_step.any():
            operators, annotations = operators[~is_step], operators[is_step] + annotations
        distributed, devices = (
            file.distributedInfo or _Distributed(),
            {each.name for each in file.deviceProperties},
        )
        return Trace(
            kernels,
            copies,
            launches,
            operators,
            annotations,
            inputs=functools.cache(lambda number: _decode_inputs(*inputs[number])),
            rank=distributed.rank,
            world_size=distributed.world_size,
            device_name=devices.pop() if len(devices) == 1 else "",
        )

    def _events(self, kind: str, texts: list[str]) -> Events:
        columns = self._columns[kind]
        events = Events(
            {key: np.frombuffer(columns[key], _TYPES[key]) for key in self._values(kind, [])}, texts
        )
        # A range on the host that never ended may have any length, which does no harm.
        limit = _LATEST_US if kind in ("kernels", "copies") else 2**64
        is_possible = (abs(events.start_us) < limit) & (abs(events.duration_us) < limit / 4)
        if not is_possible.all():
            raise InputError(f"has a call of {next(events[~is_possible].names())[:80]} at no possible time")
        return events


def _early_device(event: _Event) -> int | str:
    named = event.args.device if event.args else None
    return named if isinstance(named, int | str) else event.pid


def _decode_inputs(dims: bytes, types: bytes) -> Inputs:
    try:
        return Inputs(
            msgspec.json.decode(dims, type=list[object] | None) or [],
            msgspec.json.decode(types, type=list[str] | None) or [],
        )
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"is not a valid trace: the shapes or types of an operator's inputs: {error}"
        ) from None
