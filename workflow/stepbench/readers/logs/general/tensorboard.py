"""Turns TensorBoard's event files into entries.

protobuf alone decodes them. TensorBoard is large, and installing tensorboardX would change which logger
Lightning gives the user's script.
"""

import functools
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from stepbench.errors import InputError
from stepbench.readers.files import open_unpacked
from stepbench.readers.logs.general.entries import Entry

_HEAD, _TAIL = struct.Struct("<QI"), struct.Struct("<I")
"""A record is its length and that length's checksum, then an event and that event's checksum."""
_LARGEST_READ = 2**22
"""A larger event holds a picture or a graph, and is skipped."""
_MESSAGES = {
    "Event": [(1, "wall_time", "DOUBLE"), (2, "step", "INT64"), (5, "summary", "Summary")],
    "Summary": [(1, "values", "repeated Value")],
    "Value": [(1, "tag", "BYTES"), (2, "simple_value", "FLOAT"), (8, "tensor", "Tensor")],
    "Tensor": [
        (1, "dtype", "INT32"),
        (4, "content", "BYTES"),
        (5, "floats", "repeated FLOAT"),
        (6, "doubles", "repeated DOUBLE"),
        (8, "texts", "repeated BYTES"),
    ],
}
"""Lists the fields that we read, by their numbers in TensorFlow's event, summary and tensor protos."""
_PACKED = {1: struct.Struct("<f"), 2: struct.Struct("<d")}


def is_an_event_file(path: Path) -> bool:
    with open_unpacked(path) as file:
        head = file.read(_HEAD.size)
    return len(head) == _HEAD.size and head[4:8] == bytes(4) and _HEAD.unpack(head)[1] == _checksum(head[:8])


def entries(paths: Iterable[Path]) -> Iterator[Entry]:
    """Gives an entry for each scalar and each text."""
    from google.protobuf.message import DecodeError

    for path in paths:
        for record in _records(path):
            try:
                event = _event_class().FromString(record)
            except DecodeError:
                raise InputError("holds records that are not TensorBoard's events") from None
            for value in event.summary.values:
                if (number := _number(value)) is not None:
                    tag = value.tag.decode(errors="replace")
                    fields = {tag: number, "step": event.step, "wall_time": event.wall_time}
                    yield Entry(fields, tracker="TensorBoard")
                for text in value.tensor.texts:
                    yield Entry({}, text.decode(errors="replace"))


def _records(path: Path) -> Iterator[bytes]:
    """Ends quietly at a record that is cut short, as the last of a run that is still going may be."""
    with open_unpacked(path) as file:
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            size, checksum = _HEAD.unpack(head)
            _check(head[:8], checksum, file.tell())
            if size > _LARGEST_READ:
                file.seek(size + _TAIL.size, 1)
                continue
            record, tail = file.read(size), file.read(_TAIL.size)
            if len(tail) == _TAIL.size:
                _check(record, _TAIL.unpack(tail)[0], file.tell())
                yield record


def _check(content: bytes, checksum: int, place: int) -> None:
    if _checksum(content) != checksum:
        raise InputError(f"is a damaged event file: a checksum before byte {place:,} is wrong")


def _checksum(content: bytes) -> int:
    """Gives TFRecord's masked CRC-32C."""
    import google_crc32c

    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _number(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if (packed := _PACKED.get(tensor.dtype)) and len(tensor.content) == packed.size:
        return float(packed.unpack(tensor.content)[0])
    numbers = tensor.floats or tensor.doubles
    return float(numbers[0]) if len(numbers) == 1 else None


@functools.cache
def _event_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="stepbench_events.proto", package="stepbench")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for number, name, declared in fields:
            repeated, _, kind = declared.rpartition(" ")
            field = described.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".stepbench.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind}")
    return message_factory.GetMessages([file])["stepbench.Event"]
