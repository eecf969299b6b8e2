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
from stepbench.readers.profiles import forked, json_files
from stepbench.readers.profiles.kineto_events import Events, Inputs, Trace

_KEY = "traceEvents"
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
    read_share = functools.partial(_read_share, path)
    shares = json_files.divide(path, _KEY, forked.usable_cores())
    # Where a share fails, reading the whole file shows whether a cut was wrong, or where the file is damaged.
    first, *later = (len(shares) > 1 and forked.on_all(read_share, shares)) or [read_share(json_files.WHOLE)]
    while later:
        first.extend(later.pop(0))
    if first.kinds == {"foreign"}:
        raise UnknownFormat("is in no known format: a Chrome trace, but not from the PyTorch profiler")
    return first.trace()


def _read_share(path: Path, share: json_files.Share) -> "_TraceBuilder":
    builder = _TraceBuilder()
    for piece in json_files.decode_in_pieces(path, _File | list[_Event], _KEY, share):
        file = piece if isinstance(piece, _File) else _File(traceEvents=piece)
        if file.traceEvents is None:
            raise UnknownFormat("is in no known format: JSON without `traceEvents`")
        builder.add(file.traceEvents)
        builder.file = msgspec.structs.replace(file, traceEvents=None)
    return builder


class _TraceBuilder:
    def __init__(self) -> None:
        self.kinds: set[str] = set()
        self.file = _File()
        self._columns = defaultdict[tuple[str, str], bytearray](bytearray)
        # Both give a new key the next number.
        self._texts = defaultdict[int | str, int](count().__next__)
        self._inputs = defaultdict[tuple[bytes, bytes], int](count(1).__next__, {(b"null", b"null"): 0})

    def __getstate__(self) -> dict[str, object]:
        """Pickles a finished share without the counters, which cannot be sent to another process."""
        return vars(self) | {"_texts": list(self._texts), "_inputs": list(self._inputs)}

    def extend(self, later: "_TraceBuilder") -> None:
        """Appends the next share of the file, which has numbered its texts and inputs in its own way."""
        self.kinds |= later.kinds
        self.file = later.file
        texts = np.array([self._texts[each] for each in later._texts], np.int32)
        inputs = np.array([self._inputs[each] for each in later._inputs], np.int32)
        renumbered = {"name": texts, "thread": texts, "device": texts, "inputs": inputs}
        for (kind, key), column in later._columns.items():
            values = np.frombuffer(column, _TYPES[key])
            self._columns[kind, key] += (renumbered[key][values] if key in renumbered else values).data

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
                    self._columns[kind, key] += np.fromiter(values, _TYPES[key], len(values)).data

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

    def trace(self) -> Trace:
        texts, inputs = [str(text) for text in self._texts], list(self._inputs)
        kernels, copies, launches, operators, annotations = (
            self._events(kind, texts)
            for kind in ("kernels", "copies", "launches", "operators", "annotations")
        )
        is_step = operators.has_name(lambda name: name.startswith("ProfilerStep#"))
        if is_step.any():  # as in early traces
            operators, annotations = operators[~is_step], operators[is_step] + annotations
        distributed = self.file.distributedInfo or _Distributed()
        devices = {each.name for each in self.file.deviceProperties}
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
        events = Events(
            {key: np.frombuffer(self._columns[kind, key], _TYPES[key]) for key in self._values(kind, [])},
            texts,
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
