"""Turns the lines that any trainer prints into entries."""

import re
from collections.abc import Iterable, Iterator

from stepbench.readers.logs.bars import ANY_BAR
from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.entries import (
    MEAN,
    TIMESTAMP,
    TOTAL,
    VALUE,
    Entry,
    Fields,
    Seconds,
    put_match,
)
from stepbench.readers.logs.timestamps import Timestamps, stamps_in

_FIRST_WORD = (
    "(?i:train|training|val|valid|validation|test|eval|total|global|data|step|batch|iter|epoch|elapsed|learning"
    "|consumed|remaining|last|avg|lm|max) "
)
_FIELD = re.compile(
    r"(?=[A-Za-z_])(?<![\w/.@-])"
    rf"(?P<name>(?:{_FIRST_WORD})?[A-Za-z_][\w/.@-]{{0,80}}+(?: ?\([A-Za-z/%]{{1,12}}\))?)"
    r"""(?:['"]? ?[:=]\s*['"]?|\s+|(?=\[))(?:\[ *|(?:np\.\w+|tensor)\()?"""
    rf"(?:{VALUE})(?: +\( *(?P<mean>\d+\.\d+)\))?"
)
_BRACKETS = re.compile(
    r"(?:\[ *(?P<epoch>\d{1,9})(?:/\d+)?\] ?)?\[ *(?P<done>\d{1,12}) ?/ *(?P<total>\d{1,12})\]"
    r"|(?<![\d.])(?P<count>\d{1,12})/ *(?P<of>\d{1,12}) (?P<unit>batches|steps|iters)\b"
)
_PER_STEP = re.compile(r"(?<![\w.])(\d{1,9}(?:\.\d+)?) ?((?:ms|s|sec) ?/ ?(?:it|iter|step|batch))\b")
_A_FRACTION, _A_UNIT_PER_STEP = re.compile(r"/ *\d+(?:\]| [bsi])"), re.compile(r"/ ?(?:it|step|batch)")
"""These two are quick to search for, and spare most lines the two above."""
_EVALUATING = re.compile(
    r"(?i)(?<![\w/.-])(?:val|valid|validat(?:e|ing|ion)|eval|evaluat(?:e|ing|ion)|test|testing|inference)"
    r"(?:[:)]|\.\.\.| +(?:\[|-|step|epoch|iter|batch|set|done|on|at))"
)
_SAVING = re.compile(
    r"(?i)\b(?:sav(?:ing|ed)|dumping)\b.{0,30}(?:checkpoint|ckpt|model|state|trace|snapshot)"
)
_LONGEST_SIGN = 200


def entries(lines: Iterable[str]) -> Iterator[Entry]:
    timestamps = Timestamps()
    for line in lines:
        text, fields = ANY_BAR.sub(" | ", line) if "%" in line else line, Fields()
        stamps = stamps_in(text)
        for stamp in stamps:  # Its digits are no field's value.
            text = text[: stamp.start()] + "~" * len(stamp[0]) + text[stamp.end() :]
        counter_at = _add_fields(fields, text)
        # A launcher puts its own time before the program's, and a date after the counter is a forecast.
        if before := [stamp for stamp in stamps if stamp.start() < counter_at]:
            fields[TIMESTAMP] = Seconds(timestamps.seconds(before[-1]))
        pause_words = _EVALUATING.search(text, 0, counter_at + len("Epoch(val)"))
        if not (pause_words or any(map(names.is_a_loss, fields))):
            pause_words = _SAVING.search(text)
        yield Entry(fields, line, text[pause_words.start() :][:_LONGEST_SIGN] if pause_words else "")


def _add_fields(fields: Fields, text: str) -> int:
    """Gives the place of the line's last counter, or its length if it has none."""
    counter_at, named_counts = None, set[int]()
    repeated = set[str]()
    for found in _FIELD.finditer(text):
        before = fields.get(name := found["name"])
        put_match(fields, name, found)
        if before not in (None, fields[name]) and (
            names.time_kind(name) or names.counter_kind(name) is not None
        ):
            repeated.add(name)
        if found["mean"]:
            fields[name + MEAN] = float(found["mean"])
        if names.counter_kind(name) is not None and found["number"]:
            counter_at = found.start()
            named_counts.add(found.start("number"))
    for name in repeated:  # Two lines have run together, or the words before them tell the values apart.
        del fields[name]
    for found in _BRACKETS.finditer(text) if _A_FRACTION.search(text) else ():
        done, total = ("done", "total") if found["done"] else ("count", "of")
        if found.start(done) not in named_counts:
            counter_at = found.start() if counter_at is None else counter_at
            name = found["unit"] or names.BRACKETS
            fields[name], fields[name + TOTAL] = float(found[done]), float(found[total])
            if found["epoch"] and found.start("epoch") not in named_counts:
                fields["epoch"] = float(found["epoch"])
    for value, unit in _PER_STEP.findall(text) if _A_UNIT_PER_STEP.search(text) else ():
        fields[unit.replace(" ", "")] = float(value)
    return len(text) if counter_at is None else counter_at
