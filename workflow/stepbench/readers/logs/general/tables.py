"""Turns JSON Lines, CSV and MLflow's files of metrics into entries."""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator

from stepbench.errors import InputError
from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.entries import Entry, Fields, Tracker, put

MLFLOW_LINE = re.compile(r"(\d{13}) (\S+) (\d+)(?: .*)?")
_DELIMITERS = ",;\t"
_DECIMAL_COMMA = re.compile(r"\d,\d")
_IN_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:[. \u202f]\d{3})+(?:,\d+)?")
_NAME_COLUMNS = ("key", "metric", "metric_name", "name", "tag")
"""In a table with a row for each value, one of these columns names the value."""
_PHASE_COLUMNS = ("mode", "phase", "split", "stage")


def of_json_lines(lines: Iterable[str]) -> Iterator[Entry]:
    """A line that was cut short is no JSON, and is left out."""
    for line in lines:
        try:
            record = json.loads(line)  # Unlike msgspec, it reads the NaN that Python writes.
        except (ValueError, RecursionError):
            continue
        if isinstance(record, dict):
            yield _entry(record, line)


def delimiter_of(header: str, step: str | None) -> str | None:
    """Gives None unless the line is the header of a table with a counter."""
    delimiter = max(_DELIMITERS, key=header.count)
    cells = [cell.strip(' "\n') for cell in header.split(delimiter)]
    has_a_counter = step in cells or any(names.counter_kind(cell) is not None for cell in cells)
    return delimiter if len(cells) > 1 and has_a_counter else None


def of_csv(ended_lines: Iterable[str], delimiter: str, titles: int) -> Iterator[Entry]:
    """`titles` counts the lines above the header."""
    rows = csv.reader(itertools.islice(filter(str.strip, ended_lines), titles, None), delimiter=delimiter)
    try:
        header = [name.strip() for name in next(rows)]
        tracker = _exporter_of(header)
        for row in rows:
            if len(row) == len(header):
                cells = _with_decimal_points(row) if delimiter == ";" else row
                yield _entry(dict(zip(header, cells, strict=True)))._replace(tracker=tracker)
    except csv.Error as error:
        raise InputError(f"is not a sound CSV file: {error}, in line {rows.line_num}") from None


def _with_decimal_points(row: list[str]) -> list[str]:
    """Reads a spreadsheet's 1.234,5. A point parts thousands only in a row that has a decimal comma."""
    if any(map(_DECIMAL_COMMA.search, row)):
        row = [re.sub(r"[.\s]", "", cell) if _IN_THOUSANDS.fullmatch(cell.strip()) else cell for cell in row]
    return [cell.replace(",", ".") for cell in row]


def _exporter_of(header: list[str]) -> Tracker | None:
    columns = {name.lower() for name in header}
    if any(name.endswith("__MIN") for name in header):
        return "W&B"
    if {"wall time", "step", "value"} <= columns:
        return "TensorBoard"
    return "MLflow" if {"key", "step", "value"} <= columns else None


def of_mlflow(lines: Iterable[str], metric: str) -> Iterator[Entry]:
    """MLflow keeps each metric in a file of that name, with a time, a value and a step on each line."""
    for found in filter(None, map(MLFLOW_LINE.fullmatch, lines)):
        name = metric if names.is_a_loss(metric) else "value"
        yield _entry({"timestamp": found[1], name: found[2], "step": found[3]})._replace(tracker="MLflow")


def _entry(record: dict[str, object], text: str = "") -> Entry:
    by_lower_name = {name.lower(): name for name in record}
    name = next((record[by_lower_name[each]] for each in _NAME_COLUMNS if each in by_lower_name), None)
    if isinstance(name, str) and "value" in by_lower_name:
        record[name] = record.pop(by_lower_name["value"])
    fields = Fields()
    for key, value in record.items():
        if not key.endswith(("__MIN", "__MAX")):  # W&B's exports repeat each column so.
            put(fields, key, value)
    phases = (str(record[by_lower_name[each]]) for each in _PHASE_COLUMNS if each in by_lower_name)
    is_of_evaluation = any(map(names.is_of_evaluation, phases))
    return Entry(fields, text, f"evaluation {list(fields.values())[:8]}" if is_of_evaluation else "")
