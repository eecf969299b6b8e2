"""Loads what each column means from columns.yaml."""

import functools
import re
from pathlib import Path

import msgspec
import yaml


class Column(msgspec.Struct, frozen=True, array_like=True):
    title: str
    unit: str
    meaning: str


class Layout(msgspec.Struct):
    row: str
    """What one row stands for."""
    columns: dict[str, Column]
    """The columns that are always there, in order."""
    further: dict[str, Column] = {}
    """The columns that may be there. A part of a name in angle brackets stands for any text."""

    def column(self, name: str) -> Column:
        if known := self.columns.get(name) or self.further.get(name):
            return known
        for pattern, column in self.further.items():
            before, *parts = re.split("(<.+>)", pattern)
            if parts and name.startswith(before) and name.endswith(parts[1]):
                word = name.removeprefix(before).removesuffix(parts[1]).replace("_", " ")
                title, unit = (text.replace(parts[0], word) for text in (column.title, column.unit))
                return Column(
                    title.capitalize() if title.endswith("/s") and title == unit else title,
                    unit,
                    column.meaning,
                )
        raise KeyError(f"columns.yaml does not define {name}")


class Layouts(msgspec.Struct):
    files: dict[str, Layout]
    pages: dict[str, Layout]

    def __getitem__(self, name: str) -> Layout:
        return self.files.get(name) or self.pages[name]


@functools.cache
def layouts() -> Layouts:
    return msgspec.convert(yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()), Layouts)
